"""What is aimed at: one number on 0 to 1, from all of a program's answers."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dspy
import numpy as np

from ..aggregators.answers import ABSENT
from ..aggregators.rule import function_name
from ..errors import ConfigError, MetricError

NAMES = ("mean", "macro_f1", "balanced_accuracy")
MOST_REPEATS = 20  # of a weighted example, for a function that takes no weights


@dataclass(frozen=True)
class Graded:
    """One program's answers, with an entry for each example. Answers and labels are `answer_code`s."""

    scores: np.ndarray
    answers: np.ndarray  # ABSENT where the program failed
    labels: np.ndarray  # ABSENT where the example has none
    # Only an objective of the user's own reads these.
    examples: Sequence[dspy.Example] = ()
    predictions: Sequence[dspy.Prediction | None] = ()


class Objective:
    """The mean of the metric, macro F1, balanced accuracy, or a function `(examples, predictions) -> score`."""

    def __init__(self, spec: str | Callable[..., Any] = "mean") -> None:
        if not (spec in NAMES if isinstance(spec, str) else callable(spec)):
            raise ConfigError(
                f"objective must be one of {', '.join(map(repr, NAMES))}, or a function (examples, predictions) that "
                f"returns a score from 0 to 1; got {spec!r}."
            )
        self.function: Callable[..., Any] | None = spec if callable(spec) else None
        self.name: str = spec if isinstance(spec, str) else function_name(spec)

    @property
    def is_mean(self) -> bool:
        return self.function is None and self.name == "mean"

    @property
    def needs_labels(self) -> bool:
        return self.function is None and not self.is_mean

    def __call__(self, graded: Graded, weights: np.ndarray | None = None) -> float:
        """An example counts as often as its weight says. The classes are those that the examples have as labels."""
        weights = np.ones(len(graded.scores)) if weights is None else weights
        if self.function is not None:
            return self._own(self.function, graded, weights)
        if self.is_mean:
            return float(np.average(graded.scores, weights=weights))
        classes = np.unique(graded.labels[(graded.labels != ABSENT) & (weights > 0)])
        if not len(classes):
            raise ConfigError(f'objective="{self.name}" needs examples that have the expected answer as a label.')
        is_label, is_answer = graded.labels[:, None] == classes, graded.answers[:, None] == classes
        found, expected, given = weights @ (is_label & is_answer), weights @ is_label, weights @ is_answer
        by_class = found / expected if self.name == "balanced_accuracy" else 2 * found / (expected + given)
        return float(by_class.mean())

    def _own(self, function: Callable[..., Any], graded: Graded, weights: np.ndarray) -> float:
        """A failed answer is a prediction in which every field is None."""
        unit = max(weights[weights > 0].min(), weights.max() / MOST_REPEATS)
        rows = np.repeat(np.arange(len(weights)), np.rint(weights / unit).astype(int)).tolist()
        fields = next((one for one in graded.predictions if one is not None), graded.examples[0].labels())
        blank = dspy.Prediction(dict.fromkeys(fields.keys()))
        predictions = [blank if one is None else one for one in graded.predictions]
        try:
            score: Any = function([graded.examples[row] for row in rows], [predictions[row] for row in rows])
        except Exception as error:
            raise MetricError(
                f"The objective {self.name} raised {type(error).__name__}: {error}\nIt must give a score for any few "
                "examples, also where they lack a class or a prediction's fields are None."
            ) from error
        if not (isinstance(score, numbers.Real) and math.isfinite(score) and -1e-6 <= float(score) <= 1 + 1e-6):
            raise MetricError(f"The objective {self.name} returned {score!r}. Return a number from 0 to 1.")
        return min(1.0, max(0.0, float(score)))
