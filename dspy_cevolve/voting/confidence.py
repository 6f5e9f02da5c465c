"""How likely a vote's result is to be right: a small logistic regression on how the members agreed."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ..aggregators import Rule
from ..aggregators.answers import ABSENT, EMPTY, answer_code, answer_words, overlap
from ..aggregators.trust import Trust, index_among
from .table import folds

# The prior mean and variance of each coefficient. With few examples, agreement counts as it usually does.
_INTERCEPT = (1.0, 9.0)
_AGREEMENT = (1.5, 1.0)
_OVERLAP = (1.0, 4.0)
_INVALID = (-4.0, 4.0)
_MEMBER = (0.0, 0.05)
_POOLED = ((0.0, 0.25), (1.0, 0.1))  # the intercept, and the log-odds that a pool gives its result
# Of the examples on which the members were chosen. Other examples show how much it is; without any, it is a guess.
_FLATTERY, _GUESSED_FLATTERY = (0.15, 4.0), (0.15, 1e-4)
# Even the least of these orders the classes, which is all that stopping after one member has to go on.
_CLASS_VARIANCES = (0.03, 0.4, 2.0)
CLASS_EVIDENCE = 1.0  # the gain in log-evidence that each step up must bring
CLASS_EXAMPLES, MAX_CLASSES = 3, 100
DECIMALS = 3  # so that a confidence that was printed can be typed back as a threshold


@dataclass(frozen=True)
class Features:
    """Of votes among the same members: a row of numbers for each vote, and the code of its leader's answer."""

    numbers: np.ndarray
    leading: np.ndarray
    pooled: bool = False

    @classmethod
    def of_chances(cls, chances: np.ndarray, leading: np.ndarray) -> "Features":
        chances = np.clip(chances, 1e-3, 1 - 1e-3)
        return cls(np.column_stack([np.ones(len(chances)), np.log(chances / (1 - chances))]), leading, pooled=True)

    @classmethod
    def of(
        cls, rule: Rule, trust: Trust | None, answers: Sequence[Sequence[Hashable]], leaders: np.ndarray
    ) -> "Features":
        codes = np.array([list(map(answer_code, row)) for row in answers], dtype=np.int64)
        valid = trust.is_valid(codes) if trust else (codes != ABSENT) & ~(rule.skip_empty & (codes == EMPTY))
        rows = np.arange(len(codes))
        leading = codes[rows, leaders]
        backs = valid & (codes == leading[:, None])
        # A new label may be right, so it speaks against another leader. Nothing shows that it speaks for itself.
        dissents = (valid | trust.is_new_label(codes) if trust else valid) & (codes != leading[:, None])
        agreement = (backs.sum(axis=1) - dissents.sum(axis=1)) / codes.shape[1]
        overlaps = np.ones(len(codes))
        if not rule.counts_answers:  # such answers are often alike without being equal
            overlaps = np.array([_overlap(row, leader) for row, leader in zip(answers, leaders, strict=True)])
        # In a unanimous vote, all but the first are 0.
        columns = [np.ones(len(codes)), agreement - 1, overlaps - 1, ~valid[rows, leaders], backs - 1.0]
        return cls(np.column_stack(columns), leading)

    def matrix(self, classes: Sequence[int]) -> np.ndarray:
        is_class = index_among(self.leading, classes)[:, None] == np.arange(len(classes))
        return np.hstack([self.numbers, is_class])


@dataclass(frozen=True)
class ConfidenceModel:
    """For the votes among certain members."""

    coefficients: list[float]
    classes: list[int]  # the answers that have an effect of their own, sorted

    def predict(self, features: Features) -> np.ndarray:
        confidence = _sigmoid(features.matrix(self.classes) @ self.coefficients)
        return np.minimum(confidence.round(DECIMALS), 1 - 10**-DECIMALS)


def fit_confidence(
    features: Features, rights: np.ndarray, weights: np.ndarray, chose: np.ndarray | None
) -> tuple[ConfidenceModel, np.ndarray]:
    """The model, and for each vote its log-odds under a model that has not seen it.

    The examples that `chose` the members have an intercept of their own, which is not served. So all examples show
    which votes are the surer ones, and only the others show how sure.
    """
    used = weights > 0
    weights = weights / _dispersion(rights[used])
    codes, counts = np.unique(features.leading[used], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: 0 if features.pooled else MAX_CLASSES]
    classes = sorted(codes[commonest[counts[commonest] >= CLASS_EXAMPLES]].tolist())

    priors = list(_POOLED) if features.pooled else [_INTERCEPT, _AGREEMENT, _OVERLAP, _INVALID]
    priors += [_MEMBER] * (features.numbers.shape[1] - len(priors))
    matrix = features.matrix(classes)
    with_flattery = np.column_stack([matrix, np.zeros(len(rights)) if chose is None else chose])
    flattery = _GUESSED_FLATTERY if with_flattery[used, -1].all() else _FLATTERY
    regressions = [
        _Regression(with_flattery, rights, [*priors, *[(0.0, variance)] * len(classes), flattery])
        for variance in _CLASS_VARIANCES[: None if classes else 1]
    ]
    solutions = [regression.solve(weights) for regression in regressions]
    evidence = [evidence - CLASS_EVIDENCE * place for place, (_, evidence) in enumerate(solutions)]
    chosen = int(np.argmax(evidence))

    held_out_logits = np.zeros(len(rights))
    for held_out in folds(len(rights)):
        held_out_logits[held_out] = matrix[held_out] @ regressions[chosen].solve(weights * ~held_out)[0][:-1]
    return ConfidenceModel(solutions[chosen][0][:-1].round(6).tolist(), classes), held_out_logits


class _Regression:
    """Logistic regression with a normal prior on each coefficient. Scores may lie between 0 and 1."""

    def __init__(self, matrix: np.ndarray, scores: np.ndarray, priors: Sequence[tuple[float, float]]) -> None:
        self.matrix, self._scores = matrix, scores
        self._means, self._variances = np.array(priors).T

    def solve(self, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """The likeliest coefficients, by Newton's method, and Laplace's estimate of the model's log-evidence."""
        coefficients = np.zeros_like(self._means)
        for _ in range(50):
            expected = _sigmoid(self.matrix @ coefficients)
            gradient = self.matrix.T @ (weights * (self._scores - expected))
            gradient -= (coefficients - self._means) / self._variances
            hessian = (self.matrix.T * (weights * expected * (1 - expected))) @ self.matrix
            hessian += np.diag(1 / self._variances)
            step = np.linalg.solve(hessian, gradient)
            longest = np.abs(step).max()
            coefficients = coefficients + step / max(1.0, longest / 2)  # a long step can overshoot
            if longest < 1e-2:
                break
        logits = self.matrix @ coefficients
        likelihood = weights @ (self._scores * logits - np.logaddexp(0, logits))
        penalty = ((coefficients - self._means) ** 2 / self._variances + np.log(self._variances)).sum()
        return coefficients, float(likelihood - (penalty + np.linalg.slogdet(hessian)[1]) / 2)


def _dispersion(scores: np.ndarray) -> float:
    """The variance of the scores over that of pass/fail scores. Graded scores vary less, so each one says more."""
    most = scores.mean() * (1 - scores.mean()) if len(scores) > 1 else 0
    return max(0.1, scores.var() / most) if most else 1.0


def _overlap(answers: Sequence[Hashable], leader: int) -> float:
    leading = answer_words(answers[leader])
    shares = [1.0 if answer == answers[leader] else overlap(leading, answer_words(answer)) for answer in answers]
    return sum(shares) / len(shares)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 * (1 + np.tanh(logits / 2))
