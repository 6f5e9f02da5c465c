"""A table to labelled examples: one spelling for each label, and an account of every row left out."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._util.text import clip
from .fields import Field, Fields
from .read import Source
from .table import DataError, Row, Table, check_size, is_blank, listing
from .values import as_text, clean, convert, is_spreadsheet_error, label_key

MAX_EXAMPLES = 1_000_000
MAX_EXAMPLE_CHARS = 1_000_000_000
MAX_LABELS = 100
MAX_LABEL_CHARS = 80

Values = dict[str, Any]


@dataclass(frozen=True)
class Labelled:
    """`fields` carry the label sets that were inferred."""

    table: Table
    fields: Fields
    examples: list[Values]
    notes: list[str]

    def counts(self, field: Field) -> dict[str, int]:
        counts = Counter(example[field.name] for example in self.examples if field.labels)
        return {as_text(label): counts[label] for label in sorted(field.labels, key=lambda label: -counts[label])}


class UnusableRow(DataError):
    """One row has a cell that its field cannot take."""


class EmptyRow(UnusableRow):
    """One row lacks a value that is needed."""


def row_reader(table: Table, inputs: Sequence[Field], outputs: Sequence[Field] = ()) -> Callable[[Row], Values]:
    """A function from a row to its fields' values. One text among several inputs may be empty."""
    positions = {field.name: table.position(field.column) for field in (*inputs, *outputs)}
    allowed = {field.name: _labels_by_key(field) for field in (*inputs, *outputs)}
    needed = [*outputs, *[field for field in inputs if field.labels or field.annotation in ("int", "float", "bool")]]

    def value(field: Field, cell: Any) -> Any:
        try:
            if not field.labels:
                return convert(cell, field.annotation)
            if label_key(cell) in allowed[field.name]:
                return allowed[field.name][label_key(cell)]
            raise ValueError(f"is not one of {listing(field.labels)}")
        except ValueError as error:
            raise UnusableRow(f"{clip(as_text(cell))!r} in column {field.column!r} {error}") from None

    def read(row: Row) -> Values:
        if row.problem:
            raise UnusableRow(row.problem)
        cells = {name: row.cells[position] for name, position in positions.items()}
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


def read_labelled(source: Source, fields: Fields, limit: int | None = None) -> Labelled:
    table = source.open([field.column for field in fields.all])
    with source.named_in_errors():
        rows, notes = _read(table, fields, limit)
        for field in fields.all:
            check_decimal_marks(table, field)
    outputs = tuple(_infer_type(field, rows, table.unit, notes) for field in fields.outputs)
    examples = list(rows.values())
    for field in fields.inputs:
        if empty := [number for number, row in rows.items() if row[field.name] == ""]:
            notes.append(f"Kept, with an empty {field.name}: {_rows(table.unit, empty)}.")
    distinct = len({input_key(example, fields) for example in examples})
    if distinct < len(examples):
        notes.append(f"Rows with the same input as an earlier row: {len(examples) - distinct:,}.")
    return Labelled(table, replace(fields, outputs=outputs), examples, notes)


def input_key(example: Values, fields: Fields) -> tuple[str, ...]:
    return tuple(as_text(example[field.name]).casefold() for field in fields.inputs)


def _read(table: Table, fields: Fields, limit: int | None) -> tuple[dict[int, Values], list[str]]:
    read = row_reader(table, fields.inputs, fields.outputs)
    rows: dict[int, Values] = {}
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


def _is_totals(last: Row, rows: dict[int, Values], fields: Fields) -> bool:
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


def check_decimal_marks(table: Table, field: Field) -> None:
    """Beside decimal commas, 1.234 probably has a thousands point."""
    if field.annotation not in ("int", "float"):
        return
    position, comma, point = table.position(field.column), None, None
    for row in table.rows():
        if isinstance(cell := row.cells[position], str):
            comma = comma or re.fullmatch(r"[^,]*\d,(\d\d?|\d{4,})", cell.strip())
            point = point or (row if re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", cell.strip()) else None)
        if comma and point:
            raise DataError(
                f"{table.unit.capitalize()} {point.number}: {point.cells[position]!r} in column {field.column!r} is "
                f"ambiguous beside the decimal comma of {comma[0]!r}. Write numbers without thousands marks."
            )


def _infer_type(field: Field, rows: dict[int, Values], unit: str, notes: list[str]) -> Field:
    """Give an output without a type the one that its values show, and respell its labels in `rows`."""
    values = [row[field.name] for row in rows.values()]
    if field.annotation or field.labels:
        return field
    if all(isinstance(value, dict) for value in values):
        return replace(field, annotation="dict")
    if any(isinstance(value, list) for value in values):
        for row in rows.values():
            items = row[field.name]
            row[field.name] = [clean(item) for item in (items if isinstance(items, list) else [items])]
        return replace(field, annotation="list[str]")
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in Counter(map(as_text, values)).items():
        spellings[label_key(text)][text] = count
    # A label set is small, and its members recur.
    if len(spellings) > min(MAX_LABELS, max(2, len(values) * 0.7)) or max(map(len, spellings)) > MAX_LABEL_CHARS:
        return field
    styles = Counter(_style(as_text(value)) for value in values)
    usual = {}
    for group in spellings.values():
        label = max(group, key=lambda text: (_is_tidy(text), group[text], styles[_style(text)]))
        usual.update(dict.fromkeys(group, label))
        if len(group) > 1:
            notes.append(f"Read {listing(repr(text) for text in group if text != label)} as the label {label!r}.")
    numbers = defaultdict(list)
    for number, row in rows.items():
        row[field.name] = usual[as_text(row[field.name])]
        numbers[row[field.name]].append(number)
    if lone := [f"{label!r} ({unit} {where[0]})" for label, where in numbers.items() if len(where) == 1]:
        notes.append(f"Labels that occur only once, and may be mistakes: {listing(lone)}.")
    return replace(field, labels=tuple(sorted(numbers)))


def _style(text: str) -> tuple[bool, bool, bool]:
    return text.isupper(), text[:1].isupper(), "_" in text


def _is_tidy(text: str) -> bool:
    return unicodedata.is_normalized("NFKC", text) and not re.search(r"\s\s|^[^.]*\.0*$", text)
