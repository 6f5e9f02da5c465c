"""What an output's cells are: labels, lists, JSON, worked solutions, or several answers that are each right."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from ..._util.final_answer import marked_answer
from ..._util.text import clip
from .fields import Field
from .table import DataError, check_size, listing
from .values import as_text, clean, label_key, parse_structure

MAX_LABELS = 100
MAX_LABEL_CHARS = 80

Values = dict[str, Any]
Rows = dict[int, Values]  # by their number in the file

# The assertions of prompt-testing tools, which share a column with plain answers.
_ASSERTION = re.compile(r"(not-)?(i?contains(-\w+)?|equals|regex|starts-with|llm-rubric|similar(\([\d.]+\))?|is-json):")


class AnyOf(list[Any]):
    """The answers of a cell that lists several, for a field that takes one."""


def accepted_name(output: str) -> str:
    """Where an example keeps all its right answers. The output itself holds the first."""
    return f"accepted_{output}"


def listed_items(cell: Any) -> list[Any] | None:
    """The items of a list, or of `{"choices": [...]}`. A text must list texts: `[0, 1]` may be an interval."""
    value = parse_structure(cell)
    if isinstance(value, dict) and list(value) == ["choices"]:
        value = value["choices"]
    kinds = str if isinstance(cell, str) else str | int | float
    return value if isinstance(value, list) and all(isinstance(item, kinds) for item in value) else None


def interpret_output(field: Field, rows: Rows, unit: str, notes: list[str]) -> Field:
    """Recognise the answers that a comparison of texts would score wrongly, and convert them in `rows`."""
    cells = {number: row[field.name] for number, row in rows.items()}
    if any(isinstance(cell, AnyOf) for cell in cells.values()):
        for row in rows.values():
            answers = list(row[field.name]) if isinstance(row[field.name], AnyOf) else [row[field.name]]
            row[field.name], row[accepted_name(field.name)] = answers[0], answers
        notes.append(f"Any one listed {field.name} is right. If all are expected, write {field.name}: list[str].")
        return replace(field, form="any of")
    if field.labels or field.annotation not in ("", "str", "dict"):
        return field
    if not field.annotation and _are_lists(list(cells.values())):
        for row in rows.values():
            if (items := listed_items(row[field.name])) is not None:
                row[field.name] = items
        notes.append(f"All the items of {field.name} are expected. If any one is right, write {field.name}: str.")
        return field
    records = {number: value for number, cell in cells.items() if _is_record(value := parse_structure(cell))}
    if 2 * len(records) > len(cells):
        _check_all_are_records(field, cells, records, unit)
        for number, record in records.items():
            check_size(record, f"{unit.capitalize()} {number}")
            rows[number][field.name] = record
        return _as_records(field, list(records.values()))
    for number, cell in cells.items():
        if _ASSERTION.match(as_text(cell)):
            raise DataError(
                f"{unit.capitalize()} {number}: {clip(cell)!r} in column {field.column!r} is a test's assertion, not "
                "an answer. Put the right answer there, or pass a --metric that reads such assertions."
            )
    solved = [cell for cell in cells.values() if marked_answer(as_text(cell))]
    if 2 * len(solved) > len(cells):
        ending = "\\boxed{RESULT}" if "\\boxed" in solved[0] else "a last line: #### RESULT"
        return replace(field, annotation="str", form="worked solution", description=f"The working, then {ending}")
    return field


def _are_lists(cells: list[Any]) -> bool:
    """Beside lists, a short text is a list of one. Among sentences, a text that looks like a list is a text."""
    others = [parse_structure(cell) for cell in cells if listed_items(cell) is None]
    return len(others) < len(cells) and all(isinstance(one, str) and len(one) <= MAX_LABEL_CHARS for one in others)


def _is_record(value: Any) -> bool:
    """An object, or a list of objects."""
    return isinstance(value, dict) or (isinstance(value, list) and all(isinstance(item, dict) for item in value))


def _check_all_are_records(field: Field, cells: dict[int, Any], records: dict[int, Any], unit: str) -> None:
    for number, cell in cells.items():
        if number not in records:
            raise DataError(
                f"{unit.capitalize()} {number}: {clip(as_text(cell))!r} in column {field.column!r} is not a JSON "
                "object, as most of the answers are. Correct it or remove the row."
            )


def _as_records(field: Field, records: list[Any]) -> Field:
    lists = any(isinstance(record, list) for record in records)
    objects = [item for record in records for item in (record if isinstance(record, list) else [record])]
    keys = listing((key for key, _ in Counter(key for item in objects for key in item).most_common()), 40)
    if lists:
        return replace(field, annotation="list", description=f"A JSON list of objects with the keys {keys}")
    return replace(field, annotation="dict", description=f"A JSON object with the keys {keys}")


def infer_type(field: Field, rows: Rows, unit: str, notes: list[str]) -> Field:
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
