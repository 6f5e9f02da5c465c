"""Training rows, among which the nearest to an input are found."""

import json
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._util.digest import digest
from .features import Vectorizer, count_features

_in_memory: "weakref.WeakValueDictionary[str, Bank]" = weakref.WeakValueDictionary()


class Bank:
    """One predictor's demos. It never changes, so copies of a program share it. Get one from `bank_of`."""

    # With slots, what walks a program's attributes passes the rows by.
    __slots__ = ("__weakref__", "_index", "_keys", "_seen", "_vectorizer", "fields", "id", "rows", "values")

    def __init__(self, identity: str, fields: Sequence[str], rows: Mapping[str, str]) -> None:
        self.id, self.fields, self.rows = identity, list(fields), dict(rows)
        self.values: list[dict[str, Any]] = [dict(json.loads(text)) for text in rows.values()]
        self._keys = list(rows)
        self._seen: dict[str, set[Any]] = {}
        counts = count_features([self._text(row) for row in self.values])
        self._vectorizer = Vectorizer.fit(counts, np.flatnonzero(counts.getnnz(axis=0)))
        self._index = self._vectorizer.vectors(counts).T.tocsr()  # for each feature, the rows that have it

    def nearest(self, inputs: Mapping[str, Any], count: int, but: Collection[str] = ()) -> list[dict[str, Any]]:
        """The nearest first, without the rows that have the keys in `but`. The inputs are JSON values."""
        vector = self._vectorizer.vectors(count_features([self._text(inputs)]))
        likeness = vector.data @ self._index[vector.indices]
        # Rounded and without ties, so that every machine finds the same rows.
        ranks = np.arange(len(likeness)) - np.rint(likeness * 1e4).astype(np.int64) * len(likeness)
        most = min(count + len(but), len(ranks))
        places = np.argpartition(ranks, most - 1)[:most]
        return [self.values[at] for at in places[np.argsort(ranks[places])] if self._keys[at] not in but][:count]

    def labels(self, field: str) -> set[Any]:
        """The plain values that the field has in any row."""
        if field not in self._seen:
            self._seen[field] = {value for row in self.values if isinstance(value := row.get(field), str | int)}
        return self._seen[field]

    def _text(self, row: Mapping[str, Any]) -> str:
        values = [row[name] for name in self.fields if row.get(name) is not None]
        return "\n".join(one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for one in values)

    def dump(self) -> dict[str, Any]:
        return {"fields": list(self.fields), "rows": dict(self.rows)}

    def __reduce__(self) -> tuple[Any, ...]:
        return bank_of, (self.fields, self.rows)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Bank":
        return self

    def __repr__(self) -> str:
        return f"Bank({len(self.rows):,} rows)"


def bank_of(fields: Sequence[str], rows: Mapping[str, str]) -> Bank:
    """`fields` are the inputs that are compared. `rows` has each demo as JSON, under its example's copy key.

    Equal banks are one object. Stored pickles name this function, and the class `Nearest`.
    """
    rows = dict(sorted(rows.items()))
    identity = digest(fields, rows)[:12]
    return _in_memory.get(identity) or _in_memory.setdefault(identity, Bank(identity, fields, rows))


@dataclass(frozen=True, slots=True)
class Nearest:
    """How many of which rows a predictor is shown for each input."""

    bank: Bank
    count: int

    @property
    def length(self) -> int:
        """The characters that they are likely to add to a prompt."""
        return self.count * sum(map(len, self.bank.rows.values())) // len(self.bank.rows)

    def dump(self) -> dict[str, Any]:
        """It names the bank, which is stored apart, and only once."""
        return {"count": self.count, "rows": len(self.bank.rows), "bank": self.bank.id}

    @classmethod
    def load(cls, state: Mapping[str, Any], banks: Mapping[str, Any]) -> "Nearest":
        """`banks` has each `Bank.dump` under its id."""
        count, saved = state["count"], banks[state["bank"]]
        if type(count) is not int or count < 1 or not saved["rows"]:
            raise ValueError("retrieved demos need a count above 0, and rows")
        return cls(bank_of(saved["fields"], saved["rows"]), count)
