"""A table to labelled examples, with an account of every row left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..._util.text import clip, copy_form
from .cells import UnusableRow, cell_reader, cell_readers, is_chat
from .fields import Field, Fields
from .outputs import Values, accepted_name, listed_items, typed_output
from .table import MAX_EXAMPLES, DataError, Table, TableRow, check_size, is_blank, listing
from .values import as_text, clean, convert, is_spreadsheet_error, label_key, labels_by_key, parse_structure

MAX_EXAMPLE_CHARS = 1_000_000_000

Rows = dict[int, Values]  # by their number in the file
LeftOut = dict[str, list[int]]  # the numbers of the rows, by the reason


@dataclass(frozen=True)
class Labelled:
    """`fields` carry what was inferred. `instructions` is the system text that a file of chats shares."""

    table: Table
    fields: Fields
    examples: list[Values]
    notes: list[str]
    instructions: str | None
    numbers: list[int]  # of the examples, in the file
    kept: list[Values]  # an earlier run's rows, under the same types

    def label_counts(self) -> dict[str, dict[str, int]]:
        """For each output that has labels or tags, the number of rows with each, the commonest first."""
        found = {}
        for field in self.fields.outputs:
            if labels := field.labels or field.tags:
                counts = Counter(dict.fromkeys(labels, 0))
                counts.update(label for row in self.examples for label in _labels_in(row, field))
                found[field.name] = {as_text(label): count for label, count in counts.most_common()}
        return found


class EmptyRow(UnusableRow):
    """One row lacks a value that is needed."""


def row_reader(table: Table, inputs: Sequence[Field], outputs: Sequence[Field] = ()) -> Callable[[TableRow], Values]:
    """A function from a row to its inputs' values and its outputs' cells. One text among several may be empty."""
    readers = cell_readers(table, inputs, outputs)
    for field in (*inputs, *outputs):
        labels = field.labels or field.tags
        for label in labels:
            if (other := labels_by_key(labels)[label_key(label)]) != label:
                raise DataError(
                    f"The labels {label!r} and {other!r} of {field.name} count as one spelling. Rename one."
                )

    def read(row: TableRow) -> Values:
        if row.problem:
            raise UnusableRow(row.problem)
        cells = {name: reader(row) for name, reader in readers.items()}
        check_size(cells, table.place(row.number))
        if all(is_blank(cells[field.name]) for field in inputs):
            raise EmptyRow(f"no value for {listing(field.name for field in inputs)}")
        for name, cell in cells.items():
            if is_spreadsheet_error(cell):
                raise EmptyRow(f"a spreadsheet error for {name}")
        for field in inputs:
            empty_text = is_blank(cells[field.name]) and field.type is str
            cells[field.name] = "" if empty_text else _value(field, cells[field.name])
        return cells

    return read


def _value(field: Field, cell: Any) -> Any:
    """A blank cell is None where the field is optional, and else an empty list where it is a list."""
    if is_blank(cell):
        if not (field.optional or field.is_list):
            raise EmptyRow(f"no value for {field.name}")
        return None if field.optional else []
    try:
        if field.form == "record":
            cell = _record(field, cell)
        return convert(cell, field.annotation)
    except ValueError as error:
        raise UnusableRow(f"{clip(as_text(cell))!r} in column {field.column!r} {error}") from None


def _record(field: Field, cell: Any) -> Any:
    record = parse_structure(cell)
    if not isinstance(record, dict | list):
        raise ValueError("is not a JSON object, as most of the answers are. Correct it or remove the row")
    return [record] if field.is_list and isinstance(record, dict) else record


def _answered(row: Values, fields: Fields) -> Values:
    """The row with its outputs' cells as values."""
    row = dict(row)
    for field in fields.outputs:
        cell = row[field.name]
        if field.form == "any of":
            listed = listed_items(cell)
            filled = [answer for answer in ([cell] if listed is None else listed) if not is_blank(answer)]
            row[accepted_name(field.name)] = [_value(field, answer) for answer in filled or [None]]
            cell = filled[0] if filled else None
        row[field.name] = _value(field, cell)
    return row


def read_labelled(
    table: Table, fields: Fields, interpret: bool = True, earlier: Fields | None = None, kept: Sequence[Values] = ()
) -> Labelled:
    """Without `interpret`, answers stay as they are written, for a metric of the user's own.

    `earlier` are the fields of an ensemble that this data is to improve. Its `kept` rows help to decide the types.
    """
    left_out: LeftOut = defaultdict(list)
    notes: list[str] = []
    rows = _read(table, fields, left_out, notes)
    old = {number: as_cells(row, fields) for number, row in enumerate(kept, -len(kept))}  # no number of the file's
    before = {field.name: field for field in earlier.outputs} if earlier else {}
    outputs = [
        typed_output(field, _filled_cells(table, old | rows, field, fields), notes, interpret, before.get(field.name))
        for field in fields.outputs
    ]
    declared, fields = fields, replace(fields, outputs=tuple(outputs))
    rows = _with_answers(table, rows, fields, left_out, notes)
    old = {number: _answered(row, fields) for number, row in old.items()}
    notes[:0] = [f"Left out, with {why}: {table.places(numbers)}." for why, numbers in left_out.items()]
    if not rows:
        raise DataError(" ".join(["There are no labelled rows under the header.", *notes]))
    check_decimal_marks(table, fields.inputs, fields.outputs)
    if instructions := _system_text(table, rows, fields):
        notes.append(f"The chats share a system text, which is the default seed prompt: {clip(instructions)!r}")
    for given, field in zip(declared.outputs, fields.outputs, strict=True):
        if not given.annotation and (lone := _lone_labels(old | rows, field, table.unit)):
            notes.append(f"Labels that occur only once, and may be mistakes: {listing(lone)}.")
    if repeats := len(rows) - len({_input_key(row, fields) for row in rows.values()}):
        notes.append(f"Rows with the same input as an earlier row: {repeats:,}.")
    notes[:0] = table.notes
    return Labelled(table, fields, list(rows.values()), notes, instructions, list(rows), list(old.values()))


def as_cells(example: Values, fields: Fields) -> Values:
    """As a file would have it: an output lists all its right answers."""
    return {field.name: example.get(accepted_name(field.name), example[field.name]) for field in fields.all}


@contextmanager
def _reading_row(table: Table, number: int, left_out: LeftOut) -> Iterator[None]:
    """A row that lacks a value is left out, and one with a wrong value is refused."""
    try:
        yield
    except EmptyRow as error:
        left_out[str(error)].append(number)
    except UnusableRow as error:
        raise DataError(f"{table.place(number)}: {error}.") from None


def _filled_cells(table: Table, rows: Rows, field: Field, fields: Fields) -> dict[str, Any]:
    """By where they are. A row that repeats another is left out, so that its answer does not seem to recur."""
    first: dict[Any, int] = {}
    for number, row in rows.items():
        if not is_blank(row[field.name]):
            first.setdefault((_input_key(row, fields), as_text(row[field.name])), number)
    return {table.place(number): rows[number][field.name] for number in first.values()}


def _with_answers(table: Table, rows: Rows, fields: Fields, left_out: LeftOut, notes: list[str]) -> Rows:
    kept: Rows = {}
    for number, row in rows.items():
        with _reading_row(table, number, left_out):
            kept[number] = _answered(row, fields)
    for field in fields.all:
        if empty := [number for number in kept if is_blank(rows[number][field.name])]:
            notes.append(f"Kept, with an empty {field.name}: {table.places(empty)}.")
        if field in fields.outputs and len(left_out.get(f"no value for {field.name}", ())) > 1:
            advice = f"{field.name}: Optional" if field.labels else replace(field, optional=True)
            notes.append(f'If a blank means that there is nothing to find, keep those rows: "{advice}" in --signature.')
    return kept


def _labels_in(example: Values, field: Field) -> list[Any]:
    labels = [example[field.name]] if field.labels else (field.tags and example[field.name]) or []
    return [label for label in labels if label is not None]


def _lone_labels(rows: Rows, field: Field, unit: str) -> list[str]:
    uses = [(label, number) for number, row in rows.items() for label in _labels_in(row, field)]
    counts = Counter(label for label, _ in uses)
    return [f"{label!r} ({unit} {number})" for label, number in uses if counts[label] == 1 and number >= 0]


def _system_text(table: Table, rows: Rows, fields: Fields) -> str | None:
    if not is_chat(table, fields.inputs, fields.outputs):
        return None
    system = cell_reader(table, "system")
    texts = {clean(system(row)) for row in table.rows() if row.number in rows}
    if len(texts) > 1:
        raise DataError(
            f"The chats have {len(texts):,} different system texts, so none can be the seed prompt. Make it an input: "
            '--signature "system, user -> assistant".'
        )
    return texts.pop() or None


def _input_key(example: Values, fields: Fields) -> tuple[str, ...]:
    return tuple(copy_form(as_text(example[field.name])) for field in fields.inputs)


def _read(table: Table, fields: Fields, left_out: LeftOut, notes: list[str]) -> Rows:
    read = row_reader(table, fields.inputs, fields.outputs)
    rows: Rows = {}
    size, last, short = 0, None, []
    for row in table.rows():
        with _reading_row(table, row.number, left_out):
            values = rows[row.number] = read(row)
            size += sum(len(as_text(value)) for value in values.values())
            if not all(is_blank(values[field.name]) for field in fields.outputs):
                last = row
                short += [row.number] * row.short
        if len(rows) > MAX_EXAMPLES or size > MAX_EXAMPLE_CHARS:
            raise DataError(
                f"Labelled data is limited to {MAX_EXAMPLES:,} rows and {MAX_EXAMPLE_CHARS:,} characters. "
                "A few hundred rows are enough: --limit N reads the first N."
            )
    if last and _is_totals(last, rows, fields):
        del rows[last.number]
        left_out["the table's totals"].append(last.number)
    if short:
        notes.append(f"Kept, with fewer cells than the header, so some may be shifted: {table.places(short)}.")
    return rows


def _is_totals(last: TableRow, rows: Rows, fields: Fields) -> bool:
    """A closing row that begins with "Total", and whose outputs are numbers that no other row has."""
    first = next(cell for cell in last.cells if not is_blank(cell))
    if len(rows) < 2 or not re.fullmatch(r"(grand )?(total|sum)s?:?", label_key(first)):
        return False
    outputs = {field.name: label_key(rows[last.number][field.name]) for field in fields.outputs}
    return all(
        re.fullmatch(r"-?[\d., ]+", key) and sum(label_key(row[name]) == key for row in rows.values()) == 1
        for name, key in outputs.items()
    )


def check_decimal_marks(table: Table, inputs: Sequence[Field], outputs: Sequence[Field] = ()) -> None:
    """Beside decimal commas, 1.234 probably has a thousands point."""
    readers = cell_readers(table, inputs, outputs)
    for field in (*inputs, *outputs):
        if field.annotation not in (int, float):
            continue
        read, comma, point = readers[field.name], None, None
        for row in table.rows():
            if isinstance(cell := read(row), str):
                comma = comma or re.fullmatch(r"[^,]*\d,(\d\d?|\d{4,})", cell.strip())
                point = point or (row if re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", cell.strip()) else None)
            if comma and point:
                raise DataError(
                    f"{table.place(point.number)}: {read(point)!r} in column {field.column!r} is "
                    f"ambiguous beside the decimal comma of {comma[0]!r}. Write numbers without thousands marks."
                )
