"""A classifier of texts that costs no call, and its saved form."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .features import COLUMNS, Vectorizer, count_features
from .fitting import choose_columns, choose_rows, fit_weights

_VERSION = 1
_SAVED_AS = {"seen": "<i4", "columns": "<i4", "idf": "<f4", "weights": "i1", "scales": "<f4", "biases": "<f4"}
_LARGEST = 1e6  # far above any number that a fit gives, and far below an overflow


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """Logistic regression on TF-IDF. It answers from the rounded weights that it saves, so loading changes nothing.

    classifier = Classifier.fit(["where is my card", "I want a refund"], [0, 1], classes=2)
    classifier.log_probabilities(["refund, please"])
    """

    classes: int
    rows: int  # that it learned from, which of very much text are a sample
    vectorizer: Vectorizer
    seen: np.ndarray  # the classes that had a row, ascending
    weights: np.ndarray  # for each feature and seen class, a whole number of the feature's scale
    scales: np.ndarray
    biases: np.ndarray

    @classmethod
    def fit(cls, texts: Sequence[str], labels: Sequence[int], classes: int) -> "Classifier":
        """`labels` are numbers from 0 up to `classes`, not all of which need occur."""
        numbers = np.asarray(labels)
        rows = choose_rows(texts, numbers)
        seen, targets = np.unique(numbers[rows], return_inverse=True)
        counts = count_features([texts[row] for row in rows])
        vectorizer = Vectorizer.fit(counts, choose_columns(counts, targets))
        vectors = vectorizer.vectors(counts)
        del counts  # the largest thing in memory
        weights, biases = fit_weights(vectors, targets)
        scales = (np.abs(weights).max(axis=1) / 127 + 1e-12).astype(np.float32)
        rounded = np.rint(weights / scales[:, None]).astype(np.int8)
        return cls(int(classes), len(rows), vectorizer, seen, rounded, scales, biases.astype(np.float32))

    def log_probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """A row for each text and a column for each class. A class that had no row gets the chance of one more row."""
        vectors = self.vectorizer.vectors(count_features(list(texts)))
        logits = (vectors @ self._scaled_weights).astype(np.float64) + self.biases
        logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
        unseen_chance = 1 / (self.rows + self.classes)
        result = np.full((len(texts), self.classes), np.log(unseen_chance))
        result[:, self.seen] = logits + np.log1p(-unseen_chance * (self.classes - len(self.seen)))
        return result

    @cached_property
    def _scaled_weights(self) -> np.ndarray:
        return np.ascontiguousarray(self.weights * self.scales[:, None])

    def dump(self) -> dict[str, Any]:
        """As JSON values, with each array as one line of base64."""
        arrays = {**vars(self), **vars(self.vectorizer)}
        packed = {name: arrays[name].astype(kind).tobytes() for name, kind in _SAVED_AS.items()}
        texts = {name: base64.b64encode(data).decode() for name, data in packed.items()}
        return {"version": _VERSION, "classes": self.classes, "rows": self.rows, **texts}

    @classmethod
    def load(cls, state: Mapping[str, Any]) -> "Classifier":
        """What `dump` described. Raises ValueError if that is damaged."""
        try:
            if state["version"] != _VERSION:
                raise ValueError(f"it has version {state['version']!r}, and this dspy-cevolve reads {_VERSION}")
            seen, columns, idf, weights, scales, biases = (
                np.frombuffer(base64.b64decode(state[name], validate=True), kind) for name, kind in _SAVED_AS.items()
            )
            weights = weights.reshape(len(columns), len(seen))
            classifier = cls(state["classes"], state["rows"], Vectorizer(columns, idf), seen, weights, scales, biases)
            classifier._check()
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The saved classifier cannot be read: {error!r}") from error
        return classifier

    def _check(self) -> None:
        columns, idf = self.vectorizer.columns, self.vectorizer.idf
        if not all(type(count) is int and 0 < count < COLUMNS * 10 for count in (self.classes, self.rows)):
            raise ValueError("classes and rows must be counts")
        if not (len(columns) == len(idf) == len(self.scales) and len(self.seen) == len(self.biases) > 0):
            raise ValueError("its arrays differ in length")
        if not (_ascends_below(self.seen, self.classes) and _ascends_below(columns, COLUMNS)):
            raise ValueError("its classes or features are out of order or range")
        if not all((np.abs(array) < _LARGEST).all() for array in (idf, self.scales, self.biases)) or (idf < 1).any():
            raise ValueError("it holds a number that no fit gives")

    def __repr__(self) -> str:
        return f"Classifier({self.classes} classes, {len(self.scales):,} features, from {self.rows:,} rows)"


def _ascends_below(numbers: np.ndarray, limit: int) -> bool:
    return bool((np.diff([-1, *numbers.tolist(), limit]) > 0).all())
