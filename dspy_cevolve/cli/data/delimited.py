"""CSV, TSV and their relatives."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from .table import MAX_CELL_CHARS, DataError, Header, Line, Table, find_header, grid_table
from .text import TextFile

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_NO_SEPARATOR = "\x1f"


def read_delimited(file: TextFile, wanted: Sequence[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    headers = {mark: header for mark in _SEPARATORS if (header := find_header(_start(file, mark), wanted))}
    if not headers:
        list(islice(_records(file, ","), 1000))  # If the first row cannot be parsed, this says why.
        raise DataError("The file is empty.")
    separator = max(headers, key=lambda mark: _fit(headers[mark]))
    header = headers[separator]
    if len(header.cells) == 1:
        separator = _NO_SEPARATOR  # In a single column, commas belong to the text.
    quoted = _uses_quotes(file, separator, header)
    form = f"text in {file.encoding}, " + (
        f"separated by {_SEPARATORS[separator]}" if separator in _SEPARATORS else "one column"
    )
    return grid_table(
        form, lambda: _records(file, separator, quoted), header, separator if separator in _SEPARATORS else ""
    )


def _fit(header: Header) -> tuple[int, bool, int, int]:
    return header.matches, header.width > 1, -header.number if header.width > 1 else 0, header.width


def _start(file: TextFile, separator: str) -> Iterator[Line]:
    with suppress(_BadRow):
        yield from _records(file, separator, strict=False)


class _BadRow(DataError):
    unclosed = False  # the file ends inside a quoted cell


def _records(file: TextFile, separator: str, quoted: bool = True, strict: bool = True) -> Iterator[Line]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    lines = (line.replace("\0", "") for line in file.lines())
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"a cell of more than {MAX_CELL_CHARS:,} characters, which is the limit, or an unclosed quote"
        else:
            cause = 'a quote (") that is not closed at the end of its cell. Inside a quoted cell, write a quote twice'
        bad_row = _BadRow(f"Row {number + 1} has {cause}.")
        bad_row.unclosed = "end of data" in str(error)
        raise bad_row from None


def _uses_quotes(file: TextFile, separator: str, header: Header) -> bool:
    """Many programs write texts between separators as they are. A quote is then part of the text."""

    def count_plain_rows() -> int | None:
        count = 0
        for number, cells in _records(file, separator, quoted=False):
            if number == header.number and cells != list(header.cells):
                return None
            if number > header.number and cells and len(cells) != len(header.cells):
                return None
            count += 1
        return count

    try:
        rows = sum(1 for _ in _records(file, separator))
    except _BadRow as error:
        with suppress(_BadRow):
            # Only between tabs is a quote that never closes more likely to be text than a file that was cut short.
            if (separator == "\t" or not error.unclosed) and count_plain_rows() is not None:
                return False
        raise error
    # Between tabs, a stray opening quote and a later closing one would silently swallow the rows between them.
    return separator != "\t" or count_plain_rows() in (None, rows)
