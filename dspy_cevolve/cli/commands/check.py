"""`cevolve check`: a file as the other commands would read it."""

from argparse import Namespace
from itertools import islice
from typing import Any

from ..._util.text import clip
from ..console import Console, Result
from ..data.fields import Fields, parse_signature
from ..data.labelled import read_labelled
from ..data.read import Source
from ..data.table import Table, listing
from ..data.values import as_text
from ..task.metrics import fit_metric


def run(args: Namespace, console: Console) -> Result:
    fields = parse_signature(args.signature).with_columns(args.column) if args.signature else None
    table = Source.from_options(args).open(fields.all if fields else ())
    found = _labelled(table, fields, args.show) if fields else _unlabelled(table, args.show)
    lines = [f"Format: {table.form}", f"Columns: {listing(table.columns, 50)}", f"Rows: {found['rows']:,}"]
    for name, counts in found.get("labels", {}).items():
        width = len(f"{max(counts.values()):,}")
        lines += [f"Labels of {name}:", *[f"  {count:>{width},}  {label}" for label, count in counts.items()]]
    if fields:
        lines.append(f"Metric: {found['metric']}")
    lines.append("First rows:")
    for row in found["examples"]:
        lines.append("  " + ", ".join(f"{name}={clip(as_text(value))!r}" for name, value in row.items()))
    lines += [f"Note: {note}" for note in found["notes"]]
    return Result(lines, {"format": table.form, "columns": table.columns, **found})


def _labelled(table: Table, fields: Fields, show: int) -> dict[str, Any]:
    data = read_labelled(table, fields)
    metric = fit_metric(data.fields.outputs, data.examples)
    return {
        "rows": len(data.examples),
        "signature": str(data.fields),
        "labels": data.label_counts(),
        "metric": str(metric),
        "examples": data.examples[:show],
        "notes": [*data.notes, *metric.warnings()],
    }


def _unlabelled(table: Table, show: int) -> dict[str, Any]:
    shown = [dict(zip(table.columns, row.cells, strict=True)) for row in islice(table.rows(), show)]
    notes = [*table.notes, 'Add --signature "INPUT -> OUTPUT", with column names, to see the labels and the metric.']
    return {"rows": sum(1 for _ in table.rows()), "examples": shown, "notes": notes}
