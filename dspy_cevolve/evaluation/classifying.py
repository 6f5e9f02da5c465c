"""Fits a run's classifier to all the labelled rows, so that it votes on no row that it was fitted on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import dspy
import numpy as np

from .._util.copies import copy_keys
from ..search.protocols import Split
from ..text import Classifier
from ..voting.classifier import InputClassifier, text_fields, text_of

FEWEST_ROWS = 40
MANY_ROWS = 4000  # with more, the rows that may be scored are left out once, and not in turn
MOST_SCORED = 1000  # of that many, the validation rows that a search may then use
FOLDS = 5
EVIDENCE = 2.0  # in standard errors


@dataclass(frozen=True)
class RunClassifier:
    """`held_out` has the log-probabilities of the "metric" rows that may be scored, each from a fit without it."""

    served: InputClassifier
    held_out: dict[int, np.ndarray]
    validation_rows: int  # that a search may use

    @classmethod
    def fit(
        cls, examples: Mapping[Split, Sequence[dspy.Example]], places: np.ndarray, labels: int, spare: int
    ) -> "RunClassifier | None":
        """None if the text shows nothing. `places` has the label of each metric row, then of each feedback row."""
        metric = examples["metric"]
        inputs = [dict(example.inputs().items()) for example in (*metric, *examples["feedback"])]
        fields = text_fields(inputs)
        if not fields or (places < labels).sum() < FEWEST_ROWS:
            return None
        texts, keys = [text_of(one, fields) for one in inputs], np.array(copy_keys(inputs))

        def fit_without(rows: np.ndarray) -> InputClassifier:
            kept = np.flatnonzero((places < labels) & ~np.isin(keys, keys[rows]))
            return InputClassifier(fields, Classifier.fit([texts[row] for row in kept], places[kept].tolist(), labels))

        is_large = len(inputs) > MANY_ROWS
        usable = min(len(metric) - spare, MOST_SCORED) if is_large else len(metric) - spare
        scored = np.array(sorted({*range(usable + spare), *range(len(metric) - spare, len(metric))}))
        folds = [scored] if is_large else [rows for fold in range(FOLDS) if len(rows := scored[fold::FOLDS])]
        held_out: dict[int, np.ndarray] = {}
        for rows in folds:
            classifier = fit_without(rows)
            held_out.update(zip(rows.tolist(), classifier.logprobs([inputs[row] for row in rows]), strict=True))
        if not _beats_a_constant(np.array([held_out[row] for row in scored]), places[scored]):
            return None
        return cls(classifier if is_large else fit_without(scored[:0]), held_out, usable)


def _beats_a_constant(logprobs: np.ndarray, places: np.ndarray) -> bool:
    """Whether the labels get higher values on their own rows than on others, by more than chance."""
    known = np.flatnonzero(places < logprobs.shape[1])
    centred = logprobs[known] - logprobs[known].mean(axis=0)
    gains = centred[np.arange(len(known)), places[known]]
    return bool(gains.sum() > EVIDENCE * math.sqrt((gains**2).sum()))
