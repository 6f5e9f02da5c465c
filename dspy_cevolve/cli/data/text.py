"""Bytes to lines: compression, encodings and line ends."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chardet

from .table import DataError

_DETECTED_BYTES = 64_000_000  # the whole of nearly any file
_UNDECODED = re.compile("[\udc80-\udcff]")
_FENCE = re.compile(r"```\w*\s*")
_ADVICE = "Save it as UTF-8, or name its encoding, as in --encoding cp1251."


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    longest: int

    def lines(self) -> Iterator[str]:
        """Each line with its end as `\\n`. A Markdown fence round the whole file becomes empty lines."""
        fenced, held = False, ""
        for number, line in enumerate(_lines(self.path, self.encoding, self.longest), 1):
            if _UNDECODED.search(line):
                raise DataError(f"Line {number} is not valid {self.encoding}. {_ADVICE}")
            if number == 1:
                line = line.lstrip("\ufeff")
                if fenced := bool(_FENCE.fullmatch(line)):
                    line = "\n"
            if fenced and (not line.strip() if held else line.strip() == "```"):
                held += line
                continue
            yield from held.splitlines(keepends=True)
            held = ""
            yield line


def open_text(path: Path, encoding: str | None, longest: int) -> TextFile:
    if encoding is None:
        return TextFile(path, _detect(path), longest)
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise DataError(f"--encoding {encoding} is not an encoding. Examples: utf-8, cp1251, shift_jis.") from None
    return TextFile(path, encoding, longest)


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"The compressed file is damaged or cut short ({error}).") from error


def _lines(path: Path, encoding: str, longest: int) -> Iterator[str]:
    with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding, errors="surrogateescape") as file:
        number = 0
        try:
            while line := file.readline(longest + 1):
                number += 1
                if len(line) > longest:
                    raise DataError(f"Line {number} is longer than the limit of {longest:,} characters.")
                yield line
        except UnicodeError:
            raise DataError(f"The text after line {number} is not valid {encoding}. {_ADVICE}") from None


def _detect(path: Path) -> str:
    with open_bytes(path) as file:
        content = file.read(_DETECTED_BYTES)
    # chardet takes English with a few accents for Baltic text.
    found = chardet.detect(
        content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=_DETECTED_BYTES, exclude_encodings=["cp1257"]
    )["encoding"]
    if found is None and b"\0" in content:
        raise DataError("This is not a text file. Save it as CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    return "utf-8" if found in (None, "ascii") else str(found).lower()
