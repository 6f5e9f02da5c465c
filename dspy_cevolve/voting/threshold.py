"""The review threshold: the lowest confidence from which answers can be shown to be right often enough.

Thresholds are tested from the top down, and the first one that fails ends the search. Tests in an order that is fixed
beforehand need no correction, so the promise fails in at most one calibration of twenty.
"""

import numpy as np

RISK = 0.05
# For partial scores: the shares of its capital that each gambler stakes on every answer, and its share of the capital.
_STAKES = np.array([0.999, 0.75, 0.5, 0.25, 0.1])
_CAPITAL = np.array([0.3, 0.2, 0.2, 0.2, 0.1])


def find_threshold(
    confidences: np.ndarray, rights: np.ndarray, precision: float, weights: np.ndarray | None = None
) -> float | None:
    """`rights` are 1 or 0, or partial scores. None if these answers cannot show the precision."""
    order = np.argsort(-confidences, kind="stable")
    confidences, rights = confidences[order], rights[order]
    if precision <= 0:
        return float(confidences[-1])
    ends = np.flatnonzero(np.append(np.diff(confidences) != 0, True))  # the last answer of each confidence
    if weights is not None:  # the mean of these reaches the precision exactly if the weighted mean does
        rights = precision + (rights - precision) * weights[order] / weights.max()
    shown = _p_values(rights, precision)[ends] <= RISK
    start = _most_promising(confidences, ends, precision)
    if not shown[start]:
        return None
    passed = np.append(shown[start:], False).argmin()
    return float(confidences[ends[start + passed - 1]])


def _most_promising(confidences: np.ndarray, ends: np.ndarray, precision: float) -> int:
    """Where to begin. The very top has too few answers to show anything, so the confidences say where it is likeliest.

    They tend to understate the surest answers, so they are read as if a third of their doubt were not there.
    """
    counts = ends + 1
    hoped = 1 - np.cumsum(1 - confidences)[ends] / counts * 2 / 3
    enough = precision**counts <= RISK  # if all of them are right
    if not enough.any():
        return len(ends) - 1
    promise = (hoped - precision) * np.sqrt(counts)
    return int(np.where(enough, promise, -np.inf).argmax())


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
