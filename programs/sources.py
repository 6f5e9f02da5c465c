"""Upstream rows, from the Hugging Face Hub or from a folder."""

import csv
import gzip
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dspy_cevolve._util.extras import require
from dspy_cevolve.errors import ConfigError

Row = dict[str, Any]
Folder = str | Path | None
FORMATS = (".jsonl", ".json", ".csv", ".parquet")


def file_format(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).suffix


def read_rows(path: Path) -> Iterator[Row]:
    """The rows of a JSON Lines, JSON, CSV or Parquet file. The text formats may be gzipped."""
    kind = file_format(path)
    if kind not in FORMATS:
        raise ConfigError(f"{path} is not one of {', '.join(FORMATS)}.")
    parquet = require("pyarrow.parquet", "programs") if kind == ".parquet" else None
    try:
        if parquet:
            for batch in parquet.ParquetFile(path).iter_batches():
                yield from batch.to_pylist()
            return
        opener: Any = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            if kind == ".csv":
                yield from csv.DictReader(file)
            elif kind == ".jsonl":
                yield from (json.loads(line) for line in file if line.strip())
            else:
                content = json.load(file)
                yield from content if isinstance(content, list) else [content]
    except (OSError, EOFError, ValueError, csv.Error) as error:
        raise ConfigError(f"{path} cannot be read: {error}. Download it again.") from error


@dataclass(frozen=True)
class Source:
    """One split of a data set: where it is on the Hub, and which files of a folder hold it."""

    hub: str
    split: str
    folder: str
    patterns: tuple[str, ...]  # searched for in each file's path; the first that any file matches is used
    configs: tuple[str | None, ...] = (None,)
    unused: tuple[str, ...] = ()  # large columns that are not worth decoding
    advice: str = ""

    def files(self, data_dir: str | Path) -> list[Path]:
        """Files in the data set's subfolder of `data_dir`, or in `data_dir` if it has that subfolder's name."""
        root = Path(data_dir).expanduser().resolve()
        if not root.is_dir():
            raise ConfigError(f"The data folder {root} does not exist.")
        if (root / self.folder).is_dir() or root.name.lower() != self.folder:
            root /= self.folder
        paths = sorted(path for path in root.rglob("*") if file_format(path) in FORMATS and path.is_file())
        for pattern in self.patterns:
            if found := [path for path in paths if re.search(pattern, path.relative_to(root).as_posix(), re.I)]:
                return found
        return []

    def rows(self, data_dir: Folder, *, optional: bool = False) -> list[Row]:
        if data_dir is None:
            return [row for config in self.configs for row in self._download(config)]
        files = self.files(data_dir)
        if not files and not optional:
            raise ConfigError(
                f"No file in {Path(data_dir) / self.folder} has a name that matches {' or '.join(self.patterns)}. Put "
                f"the {self.split} split of {self.hub} there, or give no data folder to download it. {self.advice}"
            )
        return [row for path in files for row in read_rows(path)]

    def _download(self, config: str | None) -> list[Row]:
        datasets = require("datasets", "programs")
        try:
            try:
                table = datasets.load_dataset(self.hub, config, split=self.split)
            except RuntimeError as error:
                if "script" not in str(error):
                    raise
                # `datasets` no longer runs loading scripts; the Hub keeps a Parquet copy of such data sets.
                table = datasets.load_dataset(self.hub, config, split=self.split, revision="refs/convert/parquet")
        except Exception as error:
            raise ConfigError(
                f"{self.hub} could not be loaded from the Hugging Face Hub ({error}). To work from files, put them "
                f"in DATA_DIR/{self.folder} and give that data folder. {self.advice}"
            ) from error
        return table.remove_columns([name for name in self.unused if name in table.column_names]).to_list()
