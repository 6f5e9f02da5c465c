"""`cevolve check`: a file as the other commands would read it."""

from argparse import Namespace
from itertools import islice
from typing import Any

from ..._util.text import clip
from ..console import Console, Result
from ..data.fields import parse_signature
from ..data.labelled import Labelled, read_labelled
from ..data.read import Source
from ..data.table import Table, listing
from ..data.values import as_text
from ..task.metrics import fit_metric


def run(args: Namespace, console: Console) -> Result:
    source = Source.from_options(args)
    if args.signature:
        found = _labelled(read_labelled(source, parse_signature(args.signature).with_columns(args.column), args.limit))
    else:
        found = _unlabelled(source.open(), args)
    found["examples"] = found["examples"][: args.show]
    lines = [f"Format: {found['format']}", f"Columns: {listing(found['columns'], 50)}", f"Rows: {found['rows']:,}"]
    for name, counts in found.get("labels", {}).items():
        width = len(f"{max(counts.values()):,}")
        lines += [f"Labels of {name}:", *[f"  {count:>{width},}  {label}" for label, count in counts.items()]]
    if args.signature:
        lines.append(f"Metric: {found['metric']}")
    lines.append("First rows:")
    for row in found["examples"]:
        lines.append("  " + ", ".join(f"{name}={clip(as_text(value))!r}" for name, value in row.items()))
    return Result([*lines, *[f"Note: {note}" for note in found["notes"]]], found)


def _labelled(data: Labelled) -> dict[str, Any]:
    metric = fit_metric(data.fields.outputs, data.examples)
    return {
        "format": data.table.form,
        "columns": data.table.columns,
        "rows": len(data.examples),
        "signature": str(data.fields),
        "labels": {field.name: data.counts(field) for field in data.fields.outputs if field.labels or field.tags},
        "metric": str(metric),
        "examples": data.examples,
        "notes": [*data.notes, *metric.warnings()],
    }


def _unlabelled(table: Table, args: Namespace) -> dict[str, Any]:
    count = sum(1 for _ in islice(table.rows(), args.limit))
    shown = [dict(zip(table.columns, row.cells, strict=True)) for row in islice(table.rows(), min(args.show, count))]
    notes = [*table.notes, 'Add --signature "INPUT -> OUTPUT", with column names, to see the labels and the metric.']
    return {"format": table.form, "columns": table.columns, "rows": count, "examples": shown, "notes": notes}
