"""Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._util.extras import require
from ...errors import CEvolveError
from .table import MAX_DOCUMENT_BYTES, MAX_WORKBOOK_BYTES, DataError, Line, Table, find_header, grid_table, listing

_LAST_ROW = 1_048_576  # Excel's own


def read_workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> Table:
    """The named sheet, or else the first that has the wanted columns, visible sheets before hidden ones."""
    with _opened(path) as book:
        sheets = sorted(book.worksheets, key=lambda page: page.sheet_state != "visible")
        chosen = [page for page in sheets if sheet is None or page.title.casefold() == sheet.casefold()]
        if not chosen:
            raise DataError(f"There is no sheet {sheet!r}. The sheets are {listing(book.sheetnames)}.")
        headers = {page.title: header for page in chosen if (header := find_header(_lines(page), wanted))}
    if not headers:
        raise DataError("The workbook is empty." if sheet is None else f"The sheet {sheet!r} is empty.")
    title = max(headers, key=lambda name: headers[name].matches if wanted else headers[name].width > 1)

    def lines() -> Iterator[Line]:
        with _opened(path) as book:
            yield from _lines(book[title])

    table = grid_table(f"xlsx, sheet {title!r}", lines, headers[title])
    others = [name for name, header in headers.items() if name != title and header.matches == headers[title].matches]
    if others:
        table.notes.append(f"Only sheet {title!r} is read; --sheet picks {listing(others)}.")
    return table


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    openpyxl = require("openpyxl", "files")
    warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
    with path.open("rb") as file:
        try:
            _check_archive(zipfile.ZipFile(file))
            yield openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        except CEvolveError:
            raise
        except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
            raise DataError(f"The workbook is damaged ({error}). Open it and save it again as xlsx or CSV.") from error


def _check_archive(archive: zipfile.ZipFile) -> None:
    parts = archive.infolist()
    if not any(part.filename.startswith("xl/") and part.filename.endswith(".xml") for part in parts):
        raise DataError("This is a zip archive but not an xlsx workbook. Unpack it, or save it as xlsx or CSV.")
    held = sum(part.file_size for part in parts if not part.filename.startswith(("xl/worksheets/", "xl/media/")))
    if held > MAX_DOCUMENT_BYTES or sum(part.file_size for part in parts) > MAX_WORKBOOK_BYTES:
        raise DataError(
            f"The workbook unpacks to more than the limit of {MAX_WORKBOOK_BYTES // 10**9} GB, or "
            f"{MAX_DOCUMENT_BYTES // 10**6} MB of shared text. Save it as CSV, which may be any size."
        )


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # Some exporters state a size that hides rows.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > _LAST_ROW:
            raise DataError(f"Sheet {sheet.title!r} goes past row {_LAST_ROW:,}, the last that a workbook can have.")
        yield number, [_shown(cell) for cell in cells]


def _shown(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return re.sub("_x(00[01][0-9A-Fa-f])_", lambda match: chr(int(match[1], 16)), value)
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # 7 under the format 000 is the code 007
    return value
