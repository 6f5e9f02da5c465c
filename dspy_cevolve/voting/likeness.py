"""How like the labelled rows an input is: the share of its wording that recurs in them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._util.arrays import pack, unpack
from .._util.copies import copy_keys
from ..text.features import MAX_CHARS, count_features
from .classifier import text_fields, text_of

FEWEST_ROWS, MOST_ROWS, MOST_FEATURES = 30, 2000, 50_000
RECURS = 2  # rows that must have a feature. What only one row says is not kept.
UNUSUAL = 0.01  # the share of ordinary inputs that may be taken for unlike ones
MARGIN = 0.8  # of the median likeness; nothing above it is unlike, however alike the rows are
UNLIKE_CONFIDENCE = 0.5  # at most
_WITH_DIGITS = re.compile(r"[a-zA-Z]{0,20}\d[a-zA-Z\d]*")  # dates, amounts and ids are new every month


@dataclass(frozen=True, eq=False)
class KnownText:
    """The hashes of the words, pairs of words and runs of characters that the labelled rows share."""

    fields: list[str]
    columns: np.ndarray  # ascending
    rows_with: np.ndarray  # for each of those
    usual: np.ndarray  # each labelled row's likeness to the others

    @classmethod
    def fit(cls, inputs: Sequence[Mapping[str, Any]]) -> "KnownText | None":
        """None if the inputs are few, or hold no text that recurs."""
        different = dict(zip(copy_keys(inputs), inputs, strict=True))
        rows = [different[key] for key in sorted(different)[:MOST_ROWS]]
        if len(rows) < FEWEST_ROWS or not (fields := text_fields(rows)):
            return None
        columns, rows_with = np.unique(_features(rows, fields).indices, return_counts=True)
        commonest = np.sort(np.argsort(-rows_with, kind="stable")[: min(MOST_FEATURES, (rows_with >= RECURS).sum())])
        if not len(commonest):
            return None
        known = cls(fields, columns[commonest].astype("<i4"), rows_with[commonest].astype("<i2"), np.zeros(len(rows)))
        known.usual[:] = np.sort(known.likeness(rows, own=True))
        return known

    def likeness(self, inputs: Sequence[Mapping[str, Any]], *, own: bool = False) -> np.ndarray:
        """From 0 to 1, with rare features counting most. One of its `own` rows is compared with the others."""
        features = _features(inputs, self.fields)
        places = np.minimum(np.searchsorted(self.columns, features.indices), len(self.columns) - 1)
        rows_with = np.where(self.columns[places] == features.indices, self.rows_with[places] - own, 0)
        weights = 1 + np.log((1 + len(self.usual)) / np.maximum(rows_with, RECURS))
        rows = np.repeat(np.arange(len(inputs)), np.diff(features.indptr))
        known, total = (np.bincount(rows, one, len(inputs)) for one in (weights * (rows_with >= RECURS), weights))
        return np.where(total > 0, known / np.maximum(total, 1e-9), 1.0).round(3)

    @cached_property
    def edge(self) -> float:
        """An input of lower likeness is unlike the labelled rows."""
        return float(min(np.quantile(self.usual, UNUSUAL, method="lower"), MARGIN * np.median(self.usual)))

    def highest_confidence(self, inputs: Mapping[str, Any]) -> float:
        """Nothing has measured how often the answer to an unlike input is right, so it cannot be a sure one."""
        likeness = float(self.likeness([inputs])[0])
        return 1.0 if likeness >= self.edge else round(UNLIKE_CONFIDENCE * likeness / self.edge, 3)

    def dump(self) -> dict[str, Any]:
        return {
            "fields": self.fields,
            **{name: pack(getattr(self, name)) for name in ("columns", "rows_with", "usual")},
        }

    @classmethod
    def load(cls, state: Mapping[str, Any]) -> "KnownText":
        known = cls(list(state["fields"]), *(unpack(state[name]) for name in ("columns", "rows_with", "usual")))
        if not (len(known.columns) == len(known.rows_with) > 0 and len(known.usual)):
            raise ValueError("the arrays of the known text differ in length")
        return known


def _features(inputs: Sequence[Mapping[str, Any]], fields: Sequence[str]) -> Any:
    return count_features([_WITH_DIGITS.sub(" ", text_of(one, fields)[:MAX_CHARS]) for one in inputs])
