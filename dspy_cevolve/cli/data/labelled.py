"""A table to labelled examples, with an account of every row left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Any

from ..._util.text import clip, copy_form
from .cells import UnusableRow, cell_reader, is_chat, with_roles
from .fields import Field, Fields
from .outputs import Values, accepted_name, listed_items, typed_output
from .read import Source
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
    instructions: str | None = None
    numbers: Sequence[int] = ()  # of the examples, in the file
    kept: Sequence[Values] = ()  # an earlier run's rows, under the same types

    def counts(self, field: Field) -> dict[str, int]:
        """The rows that have each of the field's labels or tags, the commonest first."""
        counts = Counter(label for example in self.examples for label in _labels_in(example, field))
        ranked = sorted(field.labels or field.tags, key=lambda label: -counts[label])
        return {as_text(label): counts[label] for label in ranked}


class EmptyRow(UnusableRow):
    """One row lacks a value that is needed."""


def row_reader(table: Table, inputs: Sequence[Field], outputs: Sequence[Field] = ()) -> Callable[[TableRow], Values]:
    """A function from a row to its inputs' values and its outputs' cells. One text among several may be empty."""
    readers = {field.name: cell_reader(table, field.column) for field in with_roles(table, inputs, outputs)}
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
        check_size(cells, f"{table.unit.capitalize()} {row.number}")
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


def _answers(field: Field, cell: Any) -> Values:
    if field.form != "any of":
        return {field.name: _value(field, cell)}
    listed = listed_items(cell)
    filled = [answer for answer in ([cell] if listed is None else listed) if not is_blank(answer)]
    answers = [_value(field, answer) for answer in filled or [None]]
    return {field.name: answers[0], accepted_name(field.name): answers}


def read_labelled(
    source: Source,
    fields: Fields,
    limit: int | None = None,
    interpret: bool = True,
    earlier: Fields | None = None,
    kept: Sequence[Values] = (),
) -> Labelled:
    """Without `interpret`, answers stay as they are written, for a metric of the user's own.

    `earlier` are the fields of an ensemble that this data is to improve. Its `kept` rows help to decide the types.
    """
    table = source.open([field.column for field in fields.all])
    left_out: LeftOut = defaultdict(list)
    notes: list[str] = []
    with source.named_in_errors():
        rows = _read(table, fields, limit, left_out, notes)
        old = dict(enumerate(kept, -len(kept)))  # their numbers are none of the file's
        before = {field.name: field for field in earlier.outputs} if earlier else {}
        outputs = []
        for field in fields.outputs:
            cells = _filled_cells(old | rows, field, fields, table.unit)
            outputs.append(typed_output(field, cells, notes, interpret, before.get(field.name)))
        declared, fields = fields, replace(fields, outputs=tuple(outputs))
        rows = _with_answers(rows, fields, table.unit, left_out, notes)
        old = {number: _answered(row, fields) for number, row in old.items()}
        notes[:0] = [f"Left out, with {why}: {_rows(table.unit, numbers)}." for why, numbers in left_out.items()]
        if not rows:
            raise DataError(" ".join(["There are no labelled rows under the header.", *notes]))
        check_decimal_marks(table, fields.inputs, fields.outputs)
        instructions = _system_text(table, rows) if is_chat(table, fields.inputs, fields.outputs) else None
    if instructions:
        notes.append(f"The chats share a system text, which is the default seed prompt: {clip(instructions)!r}")
    for given, field in zip(declared.outputs, fields.outputs, strict=True):
        if not given.annotation and (lone := _lone_labels(old | rows, field, table.unit)):
            notes.append(f"Labels that occur only once, and may be mistakes: {listing(lone)}.")
    examples = list(rows.values())
    distinct = len({_input_key(example, fields) for example in examples})
    if distinct < len(examples):
        notes.append(f"Rows with the same input as an earlier row: {len(examples) - distinct:,}.")
    return Labelled(table, fields, examples, [*table.notes, *notes], instructions, list(rows), list(old.values()))


def _filled_cells(rows: Rows, field: Field, fields: Fields, unit: str) -> dict[str, Any]:
    """By where they are. A row that repeats another is left out, so that its answer does not seem to recur."""
    first: dict[Any, int] = {}
    for number, row in rows.items():
        if not is_blank(row[field.name]):
            first.setdefault((_input_key(row, fields), as_text(row[field.name])), number)
    return {f"{unit.capitalize()} {number}": rows[number][field.name] for number in first.values()}


def _answered(row: Values, fields: Fields) -> Values:
    answers = [_answers(field, row.get(accepted_name(field.name), row[field.name])) for field in fields.outputs]
    return row | {name: value for answer in answers for name, value in answer.items()}


def _with_answers(rows: Rows, fields: Fields, unit: str, left_out: LeftOut, notes: list[str]) -> Rows:
    kept: Rows = {}
    for number, row in rows.items():
        try:
            kept[number] = _answered(row, fields)
        except EmptyRow as error:
            left_out[str(error)].append(number)
        except UnusableRow as error:
            raise DataError(f"{unit.capitalize()} {number}: {error}.") from None
    for field in fields.all:
        if empty := [number for number in kept if is_blank(rows[number][field.name])]:
            notes.append(f"Kept, with an empty {field.name}: {_rows(unit, empty)}.")
        if field in fields.outputs and len(left_out.get(f"no value for {field.name}", ())) > 1:
            advice = f"{field.name}: Optional" if field.labels else replace(field, optional=True)
            notes.append(f'If a blank means that there is nothing to find, keep those rows: "{advice}" in --signature.')
    return kept


def _labels_in(example: Values, field: Field) -> list[Any]:
    return [example[field.name]] if field.labels else (field.tags and example[field.name]) or []


def _lone_labels(rows: Rows, field: Field, unit: str) -> list[str]:
    numbers = defaultdict(list)
    for number, row in rows.items():
        for label in _labels_in(row, field):
            numbers[label].append(number)
    return [
        f"{label!r} ({unit} {where[0]})"
        for label, where in numbers.items()
        if len(where) == 1 and label and where[0] >= 0
    ]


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


def _input_key(example: Values, fields: Fields) -> tuple[str, ...]:
    return tuple(copy_form(as_text(example[field.name])) for field in fields.inputs)


def _read(table: Table, fields: Fields, limit: int | None, left_out: LeftOut, notes: list[str]) -> Rows:
    read = row_reader(table, fields.inputs, fields.outputs)
    rows: Rows = {}
    size, last, short = 0, None, []
    for row in islice(table.rows(), limit):
        try:
            values = rows[row.number] = read(row)
        except EmptyRow as error:
            left_out[str(error)].append(row.number)
            continue
        except UnusableRow as error:
            raise DataError(f"{table.unit.capitalize()} {row.number}: {error}.") from None
        if not all(is_blank(values[field.name]) for field in fields.outputs):
            last = row
            short += [row.number] * row.short
        size += sum(len(as_text(value)) for value in values.values())
        if len(rows) > MAX_EXAMPLES or size > MAX_EXAMPLE_CHARS:
            raise DataError(
                f"Labelled data is limited to {MAX_EXAMPLES:,} rows and {MAX_EXAMPLE_CHARS:,} characters. "
                "A few hundred rows are enough: --limit N reads the first N."
            )
    if last and _is_totals(last, rows, fields):
        del rows[last.number]
        left_out["the table's totals"].append(last.number)
    if short:
        notes.append(f"Kept, with fewer cells than the header, so some may be shifted: {_rows(table.unit, short)}.")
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


def _rows(unit: str, numbers: list[int]) -> str:
    return f"{unit}{'s' * (len(numbers) > 1)} {listing(numbers)}"


def check_decimal_marks(table: Table, inputs: Sequence[Field], outputs: Sequence[Field] = ()) -> None:
    """Beside decimal commas, 1.234 probably has a thousands point."""
    for field in with_roles(table, inputs, outputs):
        if field.annotation not in (int, float):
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
