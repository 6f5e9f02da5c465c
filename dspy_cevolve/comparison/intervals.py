"""95% intervals for a mean score, and for a difference between two programs on the same examples."""

import math
from collections.abc import Sequence

import numpy as np

from ..errors import ConfigError

Z = 1.959963984540054
Scores = Sequence[float] | np.ndarray


def mean_interval(scores: Scores) -> tuple[float, float, float]:
    """The mean, and its interval.

    Pass/fail scores get Wilson's interval. Others on 0 to 1 get a normal interval after adding Z²/2 imaginary scores
    at each end (Agresti and Coull's adjustment), so that a few alike scores do not pass for certainty. Scores on any
    other scale get Student's interval.
    """
    values = _checked(scores)
    mean, n = float(values.mean()), len(values)
    if values.min() < 0 or values.max() > 1:
        return _student(values)
    if np.isin(values, (0, 1)).all():
        centre = (n * mean + Z * Z / 2) / (n + Z * Z)
        half = Z * math.sqrt(n * mean * (1 - mean) + Z * Z / 4) / (n + Z * Z)
        return mean, max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))
    return _padded(values, 0.0, Z * Z / 2)


def paired_interval(scores: Scores, baseline: Scores) -> tuple[float, float, float]:
    """The mean of `scores - baseline`, and its interval.

    On 0 to 1, one imaginary win and one imaginary loss are added (for pass/fail scores, Bonett and Price's interval).
    Scores on any other scale get Student's interval.
    """
    ours, theirs = _checked(scores), _checked(baseline)
    if len(ours) != len(theirs):
        raise ConfigError(f"Paired scores must be equally many; got {len(ours)} and {len(theirs)}.")
    if min(ours.min(), theirs.min()) < 0 or max(ours.max(), theirs.max()) > 1:
        return _student(ours - theirs)
    return _padded(ours - theirs, -1.0, 1.0)


def _checked(scores: Scores) -> np.ndarray:
    values = np.asarray(scores, dtype=float)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise ConfigError("An interval needs a list of one or more finite scores.")
    return values


def _padded(values: np.ndarray, floor: float, weight: float) -> tuple[float, float, float]:
    """A normal interval, with `weight` imaginary values at `floor` and as many at 1."""
    mean, n = float(values.mean()), len(values) + 2 * weight
    centre = float(values.sum() + weight * (floor + 1)) / n
    squares = float((values**2).sum() + weight * (floor**2 + 1)) / n
    half = Z * math.sqrt(max(0.0, squares - centre**2) / n)
    return mean, max(floor, min(mean, centre - half)), min(1.0, max(mean, centre + half))


def _student(values: np.ndarray) -> tuple[float, float, float]:
    mean, n = float(values.mean()), len(values)
    half = _t(n - 1) * float(values.std(ddof=1)) / math.sqrt(n) if n > 1 else math.inf
    return mean, mean - half, mean + half


def _t(df: int) -> float:
    """The 97.5% point of Student's t: tabled up to 4 degrees of freedom, then its series in 1/df."""
    if df <= 4:
        return (12.7062, 4.3027, 3.1824, 2.7764)[df - 1]
    terms = ((Z**3 + Z) / 4, (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96, (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384)
    return Z + sum(term / df**power for power, term in enumerate(terms, 1))
