"""Bytes to lines: compression, encodings and line ends."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from .table import MAX_LINE_CHARS, DataError

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
]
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


def open_text(path: Path, encoding: str | None, longest: int = MAX_LINE_CHARS) -> TextFile:
    if encoding is None:
        return TextFile(path, _detect(path, longest), longest)
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise DataError(f"--encoding {encoding} is not an encoding. Examples: utf-8, cp1251, shift_jis.") from None
    return TextFile(path, encoding, longest)


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def _lines(path: Path, encoding: str, longest: int) -> Iterator[str]:
    with io.TextIOWrapper(open_bytes(path), encoding, errors="surrogateescape") as file:
        number = 0
        try:
            while line := file.readline(longest + 1):
                number += 1
                if len(line) > longest:
                    raise DataError(f"Line {number} is longer than the limit of {longest:,} characters.")
                yield line
        except UnicodeError:
            raise DataError(f"The text after line {number} is not valid {encoding}. {_ADVICE}") from None


def _detect(path: Path, longest: int) -> str:
    with open_bytes(path) as file:
        start = file.read(4096)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 16 and min(even, odd) < max(even, odd) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    if len(re.findall(rb"[\x00-\x08\x0e-\x1a]", start)) > max(8, len(start) / 20):
        raise DataError("This is not a text file. Save it as CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    return _utf8_or_western(path, longest)


def _utf8_or_western(path: Path, longest: int) -> str:
    """Any bytes decode as Windows-1252, so it is chosen only where the result looks like Western text."""
    first_bad = first_good = high = in_runs = 0
    for number, line in enumerate(_lines(path, "utf-8", longest), 1):
        if line.isascii():
            continue
        if not _UNDECODED.search(line):
            first_good = first_good or number
            continue
        first_bad = first_bad or number
        runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", line.encode("utf-8", "surrogateescape"))]
        high += sum(runs)
        in_runs += sum(length for length in runs if length > 2)
    if not first_bad:
        return "utf-8"
    if in_runs > high / 3:
        raise DataError(f"Line {first_bad} is neither UTF-8 nor Western European text. {_ADVICE}")
    if first_good:
        raise DataError(f"The file mixes encodings: line {first_good} is UTF-8 and line {first_bad} is not. {_ADVICE}")
    return "windows-1252"
