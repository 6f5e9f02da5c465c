"""One way in for every kind of data file."""

import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from .arrow import read_dataset, read_parquet
from .delimited import read_delimited
from .fields import Field
from .records import read_json
from .table import MAX_DOCUMENT_BYTES, MAX_LINE_CHARS, DataError, Table
from .text import open_bytes, open_text
from .workbook import read_workbook

_JSON = {".json", ".jsonl", ".ndjson"}
_DELIMITED = {".csv", ".tsv", ".tab"}
_FILE_ENDINGS = {*_JSON, *_DELIMITED, ".txt", ".xlsx", ".xlsm", ".xls", ".parquet", ".gz"}


@dataclass(frozen=True)
class Source:
    """A file, a folder or a Hub id, with the options that say how to read it."""

    name: str
    encoding: str | None = None
    sheet: str | None = None
    subset: str | None = None
    split: str | None = None
    limit: int | None = None  # only so many rows are read

    @classmethod
    def from_options(cls, args: Namespace) -> "Source":
        return cls(args.data, args.encoding, args.sheet, args.subset, args.split, args.limit)

    @property
    def suffix(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix

    @property
    def stem(self) -> str:
        name = Path(self.name.removeprefix("hf:")).resolve().name.removesuffix(".gz")
        return Path(name).stem if self.suffix in _FILE_ENDINGS else name

    def open(self, fields: Sequence[Field] = ()) -> Table:
        """The header, the separator and the sheet are recognised by the columns of the `fields`."""
        table = self._table([field.column for field in fields])
        return replace(table, rows=lambda: islice(table.rows(), self.limit))

    def _table(self, wanted: Sequence[str]) -> Table:
        path = Path(self.name)
        if path.is_dir() or self._is_hub_id():
            return read_dataset(self.name.removeprefix("hf:"), self.subset, self.split)
        if not path.exists():
            raise DataError("There is no such file. (A Hugging Face data set is written owner/name, or hf:name.)")
        if not path.is_file():
            raise DataError("The data is read more than once, so it must be a file and not a pipe or a device.")
        with open_bytes(path) as file:
            start = file.read(256)
        if start.startswith(b"PK\x03\x04"):
            return read_workbook(path, wanted, self.sheet)
        if start.startswith(b"PAR1\x15") or self.suffix == ".parquet":
            return read_parquet(path)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise DataError("This is an old .xls workbook, or one with a password. Save it as xlsx or CSV.")
        is_json = self.suffix in _JSON or (self.suffix not in _DELIMITED and re.match(rb'\W*[\[{]\s*["{]', start))
        text = open_text(path, self.encoding, MAX_DOCUMENT_BYTES if is_json else MAX_LINE_CHARS)
        table = read_json(text, wanted) if is_json else read_delimited(text, wanted)
        if not self.encoding and not text.encoding.startswith("utf"):
            table.notes.append(f"The text seems to be {text.encoding}. If letters look wrong, give --encoding.")
        return table

    def _is_hub_id(self) -> bool:
        """A mistyped path must not become a request to the Hub."""
        if self.name.startswith("hf:"):
            return True
        owner = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+", self.name)
        return owner is not None and not Path(owner[1]).exists() and self.suffix not in _FILE_ENDINGS
