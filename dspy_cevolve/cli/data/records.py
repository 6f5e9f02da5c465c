"""JSON and JSON Lines."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from ..._util.text import clip
from .table import (
    MAX_COLUMNS,
    MAX_DOCUMENT_BYTES,
    DataError,
    Table,
    TableRow,
    check_size,
    find_header,
    grid_table,
    name_key,
    too_deep,
)
from .text import TextFile

_DECODER = json.JSONDecoder(strict=False)
_LINES_ADVICE = "JSON Lines may be any size, and --limit N reads its first N rows."


def read_json(file: TextFile, wanted: Sequence[str]) -> Table:
    """The content decides between the two forms, because their extensions are often swapped."""
    start = list(islice(_filled_lines(file), 2))
    if not start:
        raise DataError("The file is empty.")
    if len(start) == 2 and _is_whole_value(start[0][1]):
        return _table(f"JSON Lines in {file.encoding}", "line", lambda: _values(file), wanted)
    records = _unwrap(_document(file), wanted)
    return _table(f"JSON in {file.encoding}", "record", lambda: enumerate(records, 1), wanted)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("//")


def _filled_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(file.lines(), 1) if line.strip() and not _is_comment(line))


def _is_whole_value(line: str) -> bool:
    try:
        _DECODER.raw_decode(line.lstrip())
    except (ValueError, RecursionError):
        return False
    return True


def _values(file: TextFile) -> Iterator[tuple[int, Any]]:
    for number, line in _filled_lines(file):
        yield number, _parse(line.lstrip("\ufeff").rstrip().removesuffix(","), number)


def _document(file: TextFile) -> Any:
    text = bytearray()
    for line in file.lines():
        text += b"\n" if _is_comment(line) else line.encode()
        if len(text) > MAX_DOCUMENT_BYTES:
            raise DataError(f"A JSON document is read whole, up to {MAX_DOCUMENT_BYTES // 10**6} MB. {_LINES_ADVICE}")
    return _parse(text.decode(), 1)


def _parse(text: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except MemoryError:
        raise DataError(f"The JSON document has too many rows for this computer's memory. {_LINES_ADVICE}") from None
    except RecursionError:
        raise too_deep(f"The value that starts on line {first_line}") from None
    except json.JSONDecodeError as error:
        before, after = text[: error.pos].rstrip(), text[error.pos :].lstrip()
        stray_comma = before.endswith(",") and after.startswith(("]", "}"))
        cause = "there is a comma after the last item" if stray_comma else error.msg.removesuffix(" at").lower()
        raise DataError(
            f"Line {first_line + error.lineno - 1} is not valid JSON at column {error.colno}: {cause}."
        ) from None
    except ValueError:
        raise DataError(f"The value that starts on line {first_line} has a number with too many digits.") from None


def _unwrap(document: Any, wanted: Sequence[str]) -> list[Any]:
    """The records of a list, of an object that holds the list, or of an object of columns (as pandas writes)."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if isinstance(turns := document.get("messages"), list) and any(
        isinstance(one, dict) and "role" in one for one in turns
    ):
        return [document]  # a single chat
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]
    keys, values = {name_key(name) for name in wanted}, list(document.values())

    def fits(record: Any) -> bool:
        return isinstance(record, dict) and keys <= {name_key(name) for name in record}

    if not (keys and fits(document)):
        lists = {name: value for name, value in document.items() if isinstance(value, list) and value}
        lists = {name: value for name, value in lists.items() if isinstance(value[0], dict)}
        lists = {name: value for name, value in lists.items() if any(map(fits, value))} or lists
        if len(lists) > 1:
            raise DataError(f"The file holds several lists of records ({', '.join(lists)}). Keep one of them.")
        if lists:
            return next(iter(lists.values()))
        if keys and values and all(map(fits, values)):
            return values
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        return [{name: column[index] for name, column in document.items()} for index in values[0]]
    return [document]


def _table(form: str, unit: str, records: Callable[[], Iterable[tuple[int, Any]]], wanted: Sequence[str]) -> Table:
    if all(isinstance(record, list) for _, record in records()):
        if header := find_header(records(), wanted):
            return replace(grid_table(form, records, header), unit=unit)
        raise DataError("The file has no records.")
    column_of = _columns(records(), unit)
    columns = list(dict.fromkeys(column_of.values()))

    def rows() -> Iterator[TableRow]:
        for number, record in records():
            if record:
                cells = {column_of[name]: value for name, value in record.items()}
                yield TableRow(number, [cells.get(column) for column in columns])

    return Table(form, columns, rows, unit=unit)


def _columns(records: Iterable[tuple[int, Any]], unit: str) -> dict[str, str]:
    """Each key's column. `Label` in one record and `label` in another share one, unless a record has both."""
    keys: dict[str, str] = {}
    clashes: set[str] = set()
    for number, record in records:
        where = f"{unit.capitalize()} {number}"
        check_size(record, where)
        if record is None:
            continue
        if not isinstance(record, dict):
            raise DataError(f'{where} is {clip(json.dumps(record))}, not an object like {{"text": "..."}}.')
        keys.update({name: name_key(name) for name in record if name not in keys})
        if len(keys) > MAX_COLUMNS:
            raise DataError(f"{where} brings the number of different keys past the limit of {MAX_COLUMNS:,}.")
        clashes.update(key for key, count in Counter(keys[name] for name in record).items() if count > 1)
    first: dict[str, str] = {}
    return {name: name if key in clashes else first.setdefault(key, name) for name, key in keys.items()}
