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
    if not args.signature:
        return _columns_only(source.open(), args)
    data = read_labelled(source, parse_signature(args.signature).with_columns(args.column), args.limit)
    metric, shown = fit_metric(data.fields.outputs, data.examples), data.examples[: args.show]
    lines = [
        *_overview(data.table, len(data.examples)),
        *_label_counts(data),
        f"Metric: {metric}",
        *_first_rows(shown),
        *[f"Note: {note}" for note in data.notes],
    ]
    return Result(
        lines,
        {
            "format": data.table.form,
            "columns": data.table.columns,
            "rows": len(data.examples),
            "signature": str(data.fields),
            "labels": {field.name: data.counts(field) for field in data.fields.outputs if field.labels},
            "metric": str(metric),
            "examples": shown,
            "notes": data.notes,
        },
    )


def _columns_only(table: Table, args: Namespace) -> Result:
    count = sum(1 for _ in islice(table.rows(), args.limit))
    shown = [dict(zip(table.columns, row.cells, strict=True)) for row in islice(table.rows(), min(args.show, count))]
    notes = [*table.notes, 'Add --signature "INPUT -> OUTPUT", with column names, to see the labels and the metric.']
    return Result(
        [*_overview(table, count), *_first_rows(shown), *[f"Note: {note}" for note in notes]],
        {"format": table.form, "columns": table.columns, "rows": count, "examples": shown, "notes": notes},
    )


def _overview(table: Table, rows: int) -> list[str]:
    return [f"Format: {table.form}", f"Columns: {listing(table.columns, 50)}", f"Rows: {rows:,}"]


def _label_counts(data: Labelled) -> list[str]:
    lines = []
    for field in data.fields.outputs:
        if counts := data.counts(field):
            width = len(f"{max(counts.values()):,}")
            lines += [f"Labels of {field.name}:", *[f"  {n:>{width},}  {label}" for label, n in counts.items()]]
    return lines


def _first_rows(rows: list[dict[str, Any]]) -> list[str]:
    texts = [", ".join(f"{name}={clip(as_text(value))!r}" for name, value in row.items()) for row in rows]
    return ["First rows:", *[f"  {text}" for text in texts]]
