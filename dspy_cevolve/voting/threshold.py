"""The review threshold: the lowest confidence from which answers can be shown to be right often enough.

Thresholds are tested from the top down, and the first one that fails ends the search. Tests in an order that is fixed
without a look at their results need no correction, so the promise fails in at most one calibration of twenty.
"""

import math

import numpy as np

RISK = 0.05
STEP = 0.001  # between two confidences
# For partial scores: the shares of its capital that each gambler stakes on every answer, and its share of the capital.
_STAKES = np.array([0.999, 0.75, 0.5, 0.25, 0.1])
_CAPITAL = np.array([0.3, 0.2, 0.2, 0.2, 0.1])


def find_threshold(
    confidences: np.ndarray, rights: np.ndarray, precision: float, weights: np.ndarray | None = None
) -> float | None:
    """`rights` are 1 or 0, or partial scores. None if these answers cannot show the precision."""
    if precision <= 0:
        return float(confidences.min())
    if weights is not None:
        kept = plain_sample(weights)
        confidences, rights = confidences[kept], rights[kept]
    order = np.argsort(-confidences, kind="stable")
    confidences, rights = confidences[order], rights[order]
    ends = np.flatnonzero(np.append(np.diff(confidences) != 0, True))  # the last answer of each confidence
    ends = ends[_most_promising(confidences, ends) :]
    passed = np.append(_p_values(rights, precision)[ends] <= RISK, False).argmin()
    return float(confidences[ends[passed - 1]]) if passed else None


def recall_threshold(confidences: np.ndarray, rights: np.ndarray, recall: float) -> float | None:
    """From the rows of one class: the lowest threshold at which that share of them is right or goes to review."""
    if recall <= 0:
        return 0.0
    order = np.lexsort((confidences, rights < 1))  # the wrong answers come last, and the surest of them at the end
    rows, wrong = len(rights), int((rights < 1).sum())
    for reviewed in range(wrong + 1 if rows else 0):
        if _p_values((np.arange(rows) < rows - wrong + reviewed).astype(float), recall)[-1] <= RISK:
            return round(float(confidences[order[rows - wrong + reviewed - 1]]) + STEP, 3) if reviewed else 0.0
    return None


def rows_needed(recall: float) -> float:
    """Of a class, to show that recall even if none of them is missed."""
    return math.ceil(math.log(RISK) / math.log(recall)) if recall < 1 else math.inf


def plain_sample(weights: np.ndarray) -> np.ndarray:
    """Which rows to keep so that all weigh the same: each by a chance that is in proportion to its weight.

    The rows that this drops count for little, and the exact test on the others shows more than a test on weights does.
    """
    return np.random.RandomState(1).random_sample(len(weights)) < weights / weights.max()  # its numbers never change


def _most_promising(confidences: np.ndarray, ends: np.ndarray) -> int:
    """Where to begin, since the very top has too few answers to show anything.

    It is where the highest precision could be shown, if the answers were right as often as their confidences say.
    The precision that is asked for plays no part, so a higher one never gives a lower threshold.
    """
    from scipy.special import betaincinv

    right, wrong = np.cumsum(confidences)[ends], np.cumsum(1 - confidences)[ends]
    return int(np.nan_to_num(betaincinv(right, wrong + 1, RISK)).argmax())  # Clopper and Pearson's lower bound


def _p_values(rights: np.ndarray, precision: float) -> np.ndarray:
    """For each number of the first answers: how likely scores this good are, if their true mean is the precision.

    Pass/fail scores get the exact binomial test. Partial scores get a test by betting (Waudby-Smith and Ramdas), which
    gains from a small variance: betting that each score passes the precision multiplies the capital twentyfold in at
    most one case of twenty.
    """
    if np.isin(rights, (0, 1)).all():
        from scipy.special import bdtrc

        return bdtrc(np.cumsum(rights) - 1, np.arange(1, len(rights) + 1), precision)
    growth = np.cumsum(np.log1p(np.outer(rights / precision - 1, _STAKES)), axis=0)
    return 1 / np.maximum(np.exp(np.minimum(growth, 50)) @ _CAPITAL, 1)
