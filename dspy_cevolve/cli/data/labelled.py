"""A table to labelled examples: one spelling for each label, and an account of every row left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from ..._util.text import clip
from .cells import UnusableRow, cell_reader, is_chat, with_roles
from .fields import SCALARS, Field, Fields
from .outputs import AnyOf, Rows, Values, infer_type, interpret_output, listed_items
from .read import Source
from .table import MAX_EXAMPLES, DataError, Table, TableRow, check_size, is_blank, listing
from .values import as_text, clean, convert, is_spreadsheet_error, label_key

MAX_EXAMPLE_CHARS = 1_000_000_000


@dataclass(frozen=True)
class Labelled:
    """`fields` carry what was inferred. `instructions` is the system text that a file of chats shares."""

    table: Table
    fields: Fields
    examples: list[Values]
    notes: list[str]
    instructions: str | None = None

    def counts(self, field: Field) -> dict[str, int]:
        counts = Counter(example[field.name] for example in self.examples if field.labels)
        return {as_text(label): counts[label] for label in sorted(field.labels, key=lambda label: -counts[label])}


class EmptyRow(UnusableRow):
    """One row lacks a value that is needed."""


def row_reader(
    table: Table, inputs: Sequence[Field], outputs: Sequence[Field] = (), any_of: bool = False
) -> Callable[[TableRow], Values]:
    """A function from a row to its fields' values. One text among several inputs may be empty.

    With `any_of`, a list under an output that is declared as one value is read as several right answers.
    """
    readers = {field.name: cell_reader(table, field.column) for field in with_roles(table, inputs, outputs)}
    single = {field.name for field in outputs if any_of and (field.labels or field.annotation in SCALARS)}
    allowed = {field.name: _labels_by_key(field) for field in (*inputs, *outputs)}
    needed = [*outputs, *[field for field in inputs if field.labels or field.annotation in ("int", "float", "bool")]]

    def value(field: Field, cell: Any) -> Any:
        if field.name in single and (answers := listed_items(cell)) is not None:
            if not (answers := [answer for answer in answers if not is_blank(answer)]):
                raise EmptyRow(f"no value for {field.name}")
            return AnyOf(converted(field, answer) for answer in answers)
        return converted(field, cell)

    def converted(field: Field, cell: Any) -> Any:
        try:
            if not field.labels:
                return convert(cell, field.annotation)
            if label_key(cell) in allowed[field.name]:
                return allowed[field.name][label_key(cell)]
            raise ValueError(f"is not one of {listing(field.labels)}")
        except ValueError as error:
            raise UnusableRow(f"{clip(as_text(cell))!r} in column {field.column!r} {error}") from None

    def read(row: TableRow) -> Values:
        if row.problem:
            raise UnusableRow(row.problem)
        cells = {name: reader(row) for name, reader in readers.items()}
        check_size(cells, f"{table.unit.capitalize()} {row.number}")
        if all(is_blank(cells[field.name]) for field in inputs):
            raise EmptyRow(f"no value for {listing(field.name for field in inputs)}")
        for field in needed:
            if is_blank(cells[field.name]):
                raise EmptyRow(f"no value for {field.name}")
        for name, cell in cells.items():
            if is_spreadsheet_error(cell):
                raise EmptyRow(f"a spreadsheet error for {name}")
        return {field.name: value(field, cells[field.name]) for field in (*inputs, *outputs)}

    return read


def _labels_by_key(field: Field) -> dict[str, Any]:
    labels: dict[str, Any] = {}
    for label in field.labels:
        if (first := labels.setdefault(label_key(label), label)) != label:
            raise DataError(f"The labels {first!r} and {label!r} of {field.name} count as one spelling. Rename one.")
    return labels


def read_labelled(source: Source, fields: Fields, limit: int | None = None, interpret: bool = True) -> Labelled:
    """Without `interpret`, answers stay as they are written, for a metric of the user's own."""
    table = source.open([field.column for field in fields.all])
    with source.named_in_errors():
        rows, notes = _read(table, fields, limit, interpret)
        check_decimal_marks(table, fields.inputs, fields.outputs)
        instructions = _system_text(table, rows) if is_chat(table, fields.inputs, fields.outputs) else None
        outputs = fields.outputs
        if interpret:
            outputs = tuple(interpret_output(field, rows, table.unit, notes) for field in outputs)
    outputs = tuple(infer_type(field, rows, table.unit, notes) for field in outputs)
    if instructions:
        notes.append(f"The chats share a system text, which is the default seed prompt: {clip(instructions)!r}")
    examples = list(rows.values())
    for field in fields.inputs:
        if empty := [number for number, row in rows.items() if row[field.name] == ""]:
            notes.append(f"Kept, with an empty {field.name}: {_rows(table.unit, empty)}.")
    distinct = len({input_key(example, fields) for example in examples})
    if distinct < len(examples):
        notes.append(f"Rows with the same input as an earlier row: {len(examples) - distinct:,}.")
    return Labelled(table, replace(fields, outputs=outputs), examples, notes, instructions)


def _system_text(table: Table, rows: Rows) -> str | None:
    system = cell_reader(table, "system")
    last = max(rows)
    read = takewhile(lambda row: row.number <= last, table.rows())
    texts = {clean(system(row)) for row in read if row.number in rows}
    if len(texts) > 1:
        raise DataError(
            f"The chats have {len(texts):,} different system texts, so none can be the seed prompt. Make it an input: "
            '--signature "system, user -> assistant".'
        )
    return texts.pop() or None


def input_key(example: Values, fields: Fields) -> tuple[str, ...]:
    return tuple(as_text(example[field.name]).casefold() for field in fields.inputs)


def _read(table: Table, fields: Fields, limit: int | None, any_of: bool) -> tuple[Rows, list[str]]:
    read = row_reader(table, fields.inputs, fields.outputs, any_of)
    rows: Rows = {}
    left_out: dict[str, list[int]] = defaultdict(list)
    size, last, short = 0, None, []
    for row in table.rows():
        try:
            rows[row.number], last = read(row), row
        except EmptyRow as error:
            left_out[str(error)].append(row.number)
            continue
        except UnusableRow as error:
            raise DataError(f"{table.unit.capitalize()} {row.number}: {error}.") from None
        short += [row.number] * row.short
        if len(rows) == limit:
            break
        size += sum(len(as_text(value)) for value in rows[row.number].values())
        if len(rows) > MAX_EXAMPLES or size > MAX_EXAMPLE_CHARS:
            raise DataError(
                f"Labelled data is limited to {MAX_EXAMPLES:,} rows and {MAX_EXAMPLE_CHARS:,} characters. "
                "A few hundred rows are enough: --limit N reads the first N."
            )
    if last and _is_totals(last, rows, fields):
        del rows[last.number]
        left_out["the table's totals"].append(last.number)
    notes = [f"Left out, with {why}: {_rows(table.unit, numbers)}." for why, numbers in left_out.items()]
    if short:
        notes.append(f"Kept, with fewer cells than the header, so some may be shifted: {_rows(table.unit, short)}.")
    if not rows:
        raise DataError(" ".join(["There are no labelled rows under the header.", *notes]))
    return rows, [*table.notes, *notes]


def _is_totals(last: TableRow, rows: Rows, fields: Fields) -> bool:
    """A closing row that begins with "Total", and whose outputs are numbers that no other row has."""
    first = next(cell for cell in last.cells if not is_blank(cell))
    if len(rows) < 2 or not re.fullmatch(r"(grand )?(total|sum)s?:?", label_key(first)):
        return False
    outputs = {field.name: rows[last.number][field.name] for field in fields.outputs}
    return all(
        re.fullmatch(r"-?[\d., ]+", clean(value)) and sum(row[name] == value for row in rows.values()) == 1
        for name, value in outputs.items()
    )


def _rows(unit: str, numbers: list[int]) -> str:
    return f"{unit}{'s' * (len(numbers) > 1)} {listing(numbers)}"


def check_decimal_marks(table: Table, inputs: Sequence[Field], outputs: Sequence[Field] = ()) -> None:
    """Beside decimal commas, 1.234 probably has a thousands point."""
    for field in with_roles(table, inputs, outputs):
        if field.annotation not in ("int", "float"):
            continue
        read, comma, point = cell_reader(table, field.column), None, None
        for row in table.rows():
            if isinstance(cell := read(row), str):
                comma = comma or re.fullmatch(r"[^,]*\d,(\d\d?|\d{4,})", cell.strip())
                point = point or (row if re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", cell.strip()) else None)
            if comma and point:
                raise DataError(
                    f"{table.unit.capitalize()} {point.number}: {read(point)!r} in column {field.column!r} is "
                    f"ambiguous beside the decimal comma of {comma[0]!r}. Write numbers without thousands marks."
                )
