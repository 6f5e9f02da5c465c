"""Pools what the members and the classifier say into one probability for each label.

Each source gives a number for each label: the evidence of the members' answers, a member's log-probabilities, or the
classifier's. A source's lean is subtracted. The rest is a logistic model with one weight for each source and one bias
for each label, which are pulled towards equal weights and the classes' shares.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

FLOOR = -12.0  # of a log-probability
CASCADE_FLOOR = -22.0  # hosted models are so sure of most answers that only such values tell which to send on
WEIGHT_VARIANCE, BIAS_VARIANCE = 0.5, 0.3

# What each answer is worth if it is right, or else for each expected label what each answer is worth.
Worth = list[float] | list[list[float]]


@dataclass(frozen=True)
class Pool:
    """The sources are in the order of `plan.sources`."""

    weights: list[float]
    leans: list[list[float]]  # by source and label
    biases: list[float]  # beside the log of the classes' shares
    reads_probabilities: bool = False
    reads_classifier: bool = False
    worth: Worth | None = None  # None: the pool only gives the probabilities, and the rule decides
    floor: float = FLOOR  # of the members' log-probabilities

    def probabilities(self, sources: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """`sources` is by row, source and label, with NaN for a member that failed."""
        centred = np.nan_to_num(sources - np.array(self.leans))
        return _softmax(np.einsum("rsl,s->rl", centred, self.weights) + self.biases + np.log(shares))

    def best(self, probabilities: np.ndarray) -> np.ndarray:
        """The place of the label with the best expected score. Rounded, so that every machine gives the same."""
        worth = np.array(self.worth)
        return (probabilities * worth if worth.ndim == 1 else probabilities @ worth).round(9).argmax(axis=1)


def fit_pool(
    sources: np.ndarray, expected: np.ndarray, prior_weights: Sequence[float], shares: Sequence[float]
) -> Pool:
    """By Newton's method. `expected` has the place of each row's label, and `shares` are those it was drawn with."""
    _, count, labels = sources.shape
    leans = np.nansum(sources, axis=0) / np.maximum((~np.isnan(sources)).sum(axis=0), 1)
    leans[0] = 0  # the evidence of the answers has been corrected already
    centred, wanted = np.nan_to_num(sources - leans), np.eye(labels)[expected]
    prior = np.concatenate([prior_weights, np.zeros(labels)])
    pull = np.concatenate([np.full(count, 1 / WEIGHT_VARIANCE), np.full(labels, 1 / BIAS_VARIANCE)])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        chances = _softmax(np.einsum("rsl,s->rl", centred, values[:count]) + values[count:] + np.log(shares))
        return pull @ (values - prior) ** 2 / 2 - np.log((chances * wanted).sum(axis=1) + 1e-300).sum(), chances

    values = prior / 2
    least, chances = loss(values)
    for _ in range(50):
        errors = wanted - chances
        gradient = np.concatenate([np.einsum("rsl,rl->s", centred, errors), errors.sum(axis=0)])
        spread = centred - np.einsum("rsl,rl->rs", centred, chances)[:, :, None]
        weighted = spread * chances[:, None, :]
        mixed, of_weights = weighted.sum(axis=0), np.tensordot(weighted, spread, axes=([0, 2], [0, 2]))
        hessian = np.block([[of_weights, mixed], [mixed.T, np.diag(chances.sum(axis=0)) - chances.T @ chances]])
        step = np.linalg.solve(hessian + np.diag(pull), gradient - pull * (values - prior))
        while (reached := loss(values + step))[0] > least + 1e-9:  # a full step can overshoot
            step /= 2
        values, (least, chances) = values + step, reached
        if np.abs(step).max() < 1e-2:
            break
    return Pool(values[:count].round(4).tolist(), leans.round(3).tolist(), values[count:].round(4).tolist())


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
