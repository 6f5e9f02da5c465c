"""Parquet files and Hugging Face data sets. Class numbers become the names that the data set gives them."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ..._util.extras import require
from ...errors import CEvolveError
from .table import MAX_COLUMNS, DataError, Table, TableRow, listing


def read_parquet(path: Path) -> Table:
    parquet = require("pyarrow.parquet", "files")

    def records() -> Iterator[dict[str, Any]]:
        with path.open("rb") as file:
            for batch in parquet.ParquetFile(file).iter_batches(batch_size=256):
                yield from batch.to_pylist()

    try:
        with path.open("rb") as file:
            schema = parquet.read_schema(file)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    except (ValueError, OSError) as error:
        raise DataError(f"The Parquet file is damaged: {error}") from error
    return _table("Parquet", schema.names, records, features)


def read_dataset(name: str, subset: str | None, split: str | None) -> Table:
    """A data set on the Hub, or a local folder in that layout, streamed."""
    datasets = require("datasets", "files")
    datasets.disable_progress_bars()
    try:
        splits = datasets.load_dataset(name, subset, streaming=True)
        split = split or ("train" if "train" in splits else next(iter(splits)))
        if split not in splits:
            raise DataError(f"There is no split {split!r}. The splits are {listing(splits)}.")
        data = splits[split]
        features = data.features.to_dict() if data.features else dict.fromkeys(next(iter(data), {}))
    except CEvolveError:
        raise
    except Exception as error:  # the Hub client's errors share no base class
        raise DataError(
            f"This is not a file, and it could not be loaded as a Hugging Face data set: {error} "
            "(--subset names a configuration; a gated set needs HF_TOKEN.)"
        ) from error
    return _table(f"Hugging Face data set, split {split!r}", list(features), lambda: data, features)


def _table(
    form: str, columns: list[str], records: Callable[[], Iterable[dict[str, Any]]], features: dict[str, Any]
) -> Table:
    if len(columns) > MAX_COLUMNS:
        raise DataError(f"There are {len(columns):,} columns; the limit is {MAX_COLUMNS:,}.")

    def rows() -> Iterator[TableRow]:
        number = 0
        try:
            for number, record in enumerate(records(), 1):
                yield TableRow(number, [_named(record.get(column), features.get(column)) for column in columns])
        except Exception as error:
            raise DataError(f"Row {number + 1} cannot be read: {error}") from error

    return Table(form, columns, rows)


def _named(cell: Any, feature: Any) -> Any:
    """A class number, or a list of them, by name. An unlabelled row has -1."""
    if isinstance(cell, list) and isinstance(feature, dict):
        return [_named(item, feature.get("feature")) for item in cell]
    if isinstance(cell, int) and isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        return feature["names"][cell] if cell >= 0 else None
    return cell
