"""Writes a table row by row. No cell that it writes runs as a formula in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from ..._util.extras import require
from ...errors import ConfigError
from .values import as_text, to_json

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet")
_LIBRARIES = {".xlsx": "openpyxl", ".parquet": "pyarrow"}
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_EXCEL_ROWS, _EXCEL_CHARS = 1_048_575, 32_767

Rows = Iterable[Sequence[Any]]


def check_writable(path: Path, rows: int, longest_cell: int) -> None:
    """Refuse, before any model call, what `write_table` could not write in full."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ConfigError(f"Cannot write {path}: its name must end in one of {', '.join(SUFFIXES)}.")
    if suffix in _LIBRARIES:
        require(_LIBRARIES[suffix], "files")
    if suffix == ".xlsx" and (rows > _EXCEL_ROWS or longest_cell > _EXCEL_CHARS):
        raise ConfigError(
            f"A workbook holds {_EXCEL_ROWS:,} rows and {_EXCEL_CHARS:,} characters per cell, which is too little "
            "for this data. Give --output a name that ends in .csv."
        )


def write_table(path: Path, suffix: str, columns: list[str], rows: Rows, separator: str = ",") -> None:
    """`suffix` says in which format."""
    suffix = suffix.lower()
    if suffix in (".csv", ".tsv"):
        _delimited(path, columns, rows, "\t" if suffix == ".tsv" else ";" if separator == ";" else ",")
    elif suffix in (".json", ".jsonl"):
        _json(path, _unique(columns), rows, lines=suffix == ".jsonl")
    elif suffix == ".xlsx":
        _workbook(path, columns, rows)
    else:
        _parquet(path, _unique(columns), rows)


def _unique(columns: list[str]) -> list[str]:
    return [f"{name}_{index + 1}" if name in columns[:index] else name for index, name in enumerate(columns)]


def _inert(value: Any) -> str:
    text = as_text(value).replace("\0", "")
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def as_given(cell: Any) -> Any:
    """A cell of a written file, without the quote that kept it from running as a formula."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _delimited(path: Path, columns: list[str], rows: Rows, separator: str) -> None:
    # Without the byte-order mark, Excel reads UTF-8 as the local code page.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL)
        writer.writerow(map(_inert, columns))
        writer.writerows(map(_inert, row) for row in rows)


def _json(path: Path, columns: list[str], rows: Rows, lines: bool) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write("" if lines else "[")
        for index, row in enumerate(rows):
            text = to_json(dict(zip(columns, row, strict=True)), ensure_ascii=False)
            file.write(f"{text}\n" if lines else f"{',' if index else ''}\n{text}")
        file.write("" if lines else "\n]\n")


def _workbook(path: Path, columns: list[str], rows: Rows) -> None:
    openpyxl = require("openpyxl", "files")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Labelled")

    def cell(value: Any) -> Any:
        exact_number = isinstance(value, int | float) and abs(value) < 1e15
        plain_date = isinstance(value, date | datetime | time) and not getattr(value, "tzinfo", None)
        if value is None or exact_number or plain_date:
            return value
        made = openpyxl.cell.WriteOnlyCell(sheet, _NOT_XML.sub("", as_text(value)))
        made.data_type = "s"  # openpyxl takes a text that begins with = for a formula
        made.quotePrefix = bool(_FORMULA.match(made.value))
        return made

    sheet.append([cell(name) for name in columns])
    try:
        for row in rows:
            sheet.append([cell(value) for value in row])
    finally:
        book.save(path)  # also closes and removes openpyxl's own temporary file


def _parquet(path: Path, columns: list[str], rows: Rows) -> None:
    """Every column is text: a type taken from the first rows might not fit the later ones."""
    arrow, parquet = require("pyarrow", "files"), require("pyarrow.parquet", "files")
    schema = arrow.schema([(name, arrow.string()) for name in columns])
    remaining = iter(rows)
    with parquet.ParquetWriter(path, schema) as writer:
        while batch := list(islice(remaining, 4096)):
            texts = [
                [None if cell is None else as_text(cell).encode(errors="replace") for cell in column]
                for column in zip(*batch, strict=True)
            ]
            writer.write_table(arrow.table(texts, schema=schema))
