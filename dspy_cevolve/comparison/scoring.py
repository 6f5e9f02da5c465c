"""An objective on one set of examples, with intervals that count their different inputs."""

from collections.abc import Sequence

import dspy
import numpy as np

from .._util.copies import copy_keys
from ..aggregators import Rule
from ..aggregators.answers import answer_code
from .intervals import mean_interval, paired_interval
from .objective import Graded, Objective

RESAMPLES = 500


class Scoring:
    """`rule` says which answers are equal, on `fields`. `weights` undo a draw that favoured some examples."""

    def __init__(
        self,
        objective: Objective,
        examples: Sequence[dspy.Example],
        rule: Rule,
        fields: Sequence[str],
        weights: np.ndarray | None = None,
    ) -> None:
        self.objective, self.examples, self.rule, self.fields = objective, examples, rule, fields
        self._weights = weights
        self._keys = copy_keys(example.inputs() for example in examples)
        self.different_inputs = len(set(self._keys))
        self._labels = self._codes([example.labels() for example in examples])

    def graded(self, scores: Sequence[float], predictions: Sequence[dspy.Prediction | None]) -> Graded:
        return Graded(np.array(scores, dtype=float), self._codes(predictions), self._labels, self.examples, predictions)

    def score(self, graded: Graded) -> float:
        return self.objective(graded, self._weights)

    def interval(self, graded: Graded, baseline: Graded | None = None) -> tuple[float, float, float]:
        """The score and its 95% interval, or those of its difference from `baseline`.

        The plain mean has a formula. Any other score is resampled, and its interval is never narrower than the mean's,
        since a few answers that are all right resample to certainty.
        """
        if baseline is None:
            mean, low, high = mean_interval(graded.scores, self._keys)
        else:
            mean, low, high = paired_interval(graded.scores, baseline.scores, self._keys)
        if self.objective.is_mean and self._weights is None:
            return mean, low, high

        def measure(weights: np.ndarray | None) -> float:
            return self.objective(graded, weights) - (0.0 if baseline is None else self.objective(baseline, weights))

        score = measure(self._weights)
        least, most = np.quantile([measure(weights) for weights in self._resamples()], [0.025, 0.975])
        low, high = min(least, score - (mean - low)), max(most, score + (high - mean))
        return score, float(max(low, 0 if baseline is None else -1)), float(min(high, 1))

    def _resamples(self) -> np.ndarray:
        """For each resample, how often each example counts. The copies of an input are drawn together."""
        inputs, count = np.unique(self._keys, return_inverse=True)[1], self.different_inputs
        drawn = np.random.RandomState(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
        return drawn[:, inputs] * (1.0 if self._weights is None else self._weights)

    def _codes(self, rows: Sequence[dspy.Example | None]) -> np.ndarray:
        """The mean reads no answers."""
        fields = () if self.objective.is_mean else self.fields
        return np.array([answer_code(self.rule.read_fields(row, fields)) for row in rows], dtype=np.int64)
