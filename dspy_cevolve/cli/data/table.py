"""What every reader returns, the limits that they share, and the search for a header row."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ..._util.text import clip
from ...errors import ConfigError

MAX_EXAMPLES = 1_000_000
_MOST_LISTED = 8
MAX_CELL_CHARS = 1_000_000
MAX_LINE_CHARS = 16_000_000
MAX_COLUMNS = 2_000
MAX_NESTING = 32
MAX_DOCUMENT_BYTES = 256_000_000  # of what has to be held whole: a JSON document, or a workbook's shared texts
MAX_WORKBOOK_BYTES = 2_000_000_000
HEADER_ROWS = 50

Line = tuple[int, Sequence[Any]]


class DataError(ConfigError):
    """A data file cannot be read, or does not fit the signature."""

    file: str | None = None  # where it is not the command's DATA


@dataclass(frozen=True)
class TableRow:
    """`number` is the one that the user's editor shows. `problem` says why the cells cannot be trusted."""

    number: int
    cells: Sequence[Any]
    problem: str = ""
    short: bool = False  # it ends before the header does, so a cell may be missing anywhere in it


@dataclass(frozen=True)
class Table:
    """`rows()` reads the file afresh and holds one row at a time. Each row has a cell for each column."""

    form: str
    columns: list[str]
    rows: Callable[[], Iterator[TableRow]]
    unit: str = "row"
    separator: str = ","
    notes: list[str] = field(default_factory=list)

    def place(self, number: int) -> str:
        """A row's name, at the start of a sentence."""
        return f"{self.unit.capitalize()} {number}"

    def places(self, numbers: Sequence[int]) -> str:
        return f"{self.unit}{'s' * (len(numbers) > 1)} {listing(numbers)}"

    def has(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.columns)

    def position(self, name: str) -> int:
        """The index of the column that `name` means, whatever its case and spacing."""
        found = [index for index, column in enumerate(self.columns) if name_key(column) == name_key(name)]
        if len(found) > 1:
            found = [index for index in found if self.columns[index] == name] or found
        if len(found) > 1:
            raise DataError(f"Columns {found[0] + 1} and {found[1] + 1} are both called {name!r}. Rename one of them.")
        if not found:
            field_name = re.sub(r"\W+", "_", name)
            raise DataError(
                f"There is no column {name!r}. The columns are {listing(map(repr, self.columns), 30)}. Use those names "
                f'in --signature, or point a field at one: --column "{field_name}=COLUMN" (COLUMN.KEY inside a nested '
                "record). The file needs a header."
            )
        return found[0]


def name_key(name: Any) -> str:
    """`Ticket Text`, `ticket_text` and `TICKET-TEXT ` are one name."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return "".join(char for char in text if unicodedata.category(char)[0] in "LNM") or text.strip()


def is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def listing(items: Iterable[Any], most: int = _MOST_LISTED) -> str:
    texts = [clip(str(item)) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


class RowNumbers:
    """Counts rows and lists the first few, so that a million take no more memory than those."""

    def __init__(self) -> None:
        self._first: list[int] = []
        self._count = 0

    def append(self, number: int) -> None:
        self._first, self._count = [*self._first, number][:_MOST_LISTED], self._count + 1

    def __len__(self) -> int:
        return self._count

    def __str__(self) -> str:
        more = self._count - len(self._first)
        return listing(self._first) + (f" and {more:,} more" if more else "")


@dataclass(frozen=True)
class Header:
    number: int
    cells: Sequence[Any]
    matches: int  # wanted names that it holds
    above: int  # filled rows before it

    @property
    def width(self) -> int:
        return sum(not is_blank(cell) for cell in self.cells)

    @property
    def reach(self) -> int:
        """The width, counting an empty first cell: pandas and R leave their column of row numbers unnamed."""
        return self.width + (self.width > 1 and is_blank(self.cells[0]))


def find_header(lines: Iterable[Line], wanted: Sequence[str]) -> Header | None:
    """The first row that holds most of the wanted names, or else the first that is as full as the table's rows."""
    keys = {name_key(name) for name in wanted}
    filled = (line for line in lines if not all(map(is_blank, line[1])))
    headers = [
        Header(number, cells, len(keys & {name_key(cell) for cell in cells if not is_blank(cell)}), above)
        for above, (number, cells) in enumerate(islice(filled, HEADER_ROWS))
    ]
    if not headers:
        return None
    usual = Counter(header.reach for header in reversed(headers)).most_common(1)[0][0]
    # Width breaks the tie between a header and a title above it that happens to be a column's name.
    return max(headers, key=lambda header: (header.matches, header.reach >= usual))


def grid_table(form: str, lines: Callable[[], Iterable[Line]], header: Header, separator: str = "") -> Table:
    """The table under `header`. With a `separator`, a filled cell past the last column means a broken row."""
    named = [index for index, cell in enumerate(header.cells) if not is_blank(cell)]
    first, end = (0 if separator else named[0]), named[-1] + 1
    if end - first > MAX_COLUMNS:
        raise DataError(f"Row {header.number} has {end - first:,} columns; the limit is {MAX_COLUMNS:,}.")
    columns = ["" if is_blank(cell) else str(cell).strip() for cell in header.cells[first:end]]

    def rows() -> Iterator[TableRow]:
        for number, line in lines():
            cells = [*line[first:end], *[None] * (end - max(len(line), first))]
            if number <= header.number or all(map(is_blank, line)) or _repeats(cells, columns):
                continue
            problem = ""
            if separator and not all(map(is_blank, line[end:])):
                cells[-1] = separator.join(line[end - 1 :])
                problem = (
                    f"it has {len(line)} cells under {end} column names; name every column, and put "
                    f"quotes round a text that contains {separator!r}"
                )
            yield TableRow(number, cells, problem, short=bool(separator) and len(line) < end)

    notes = [f"The header is row {header.number}; what stands above it is left out."] if header.above else []
    return Table(form, columns, rows, separator=separator or ",", notes=notes)


def _repeats(cells: Sequence[Any], columns: list[str]) -> bool:
    """Files that were joined end to end carry the header again."""
    pairs = zip(cells, columns, strict=True)
    return len(columns) > 1 and all(str(cell or "").strip("\ufeff ") == column for cell, column in pairs)


def check_size(value: Any, where: str, depth: int = 0) -> None:
    if isinstance(value, str) and len(value) > MAX_CELL_CHARS:
        raise DataError(f"{where} has a text of {len(value):,} characters; the limit is {MAX_CELL_CHARS:,}.")
    if isinstance(value, dict | list):
        if depth >= MAX_NESTING:
            raise too_deep(where)
        for item in value.values() if isinstance(value, dict) else value:
            check_size(item, where, depth + 1)


def too_deep(where: str) -> DataError:
    return DataError(f"{where} is nested more than {MAX_NESTING} levels deep, which is the limit.")
