"""95% intervals for a mean score on 0 to 1, and for a difference between two programs on the same examples.

`groups` gives each score the key of its input (see `copy_key`). Copies of an input count once towards the width.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

Z = 1.959963984540054
Scores = Sequence[float] | np.ndarray
Groups = Sequence[Hashable] | None


class _Sample(NamedTuple):
    mean: float
    variance: float  # between the inputs
    size: float  # as many inputs of equal weight would say as much (Kish's effective size)


def mean_interval(scores: Scores, groups: Groups = None) -> tuple[float, float, float]:
    """The mean, and its interval.

    Pass/fail scores get Wilson's interval. Others get a normal interval after adding Z²/2 imaginary scores at each end
    (Agresti and Coull's adjustment), so that a few alike scores do not pass for certainty.
    """
    sample = _sample(np.asarray(scores, dtype=float), groups)
    return _wilson(sample) if np.isin(scores, (0, 1)).all() else _padded(sample, 0.0, Z * Z / 2)


def paired_interval(scores: Scores, baseline: Scores, groups: Groups = None) -> tuple[float, float, float]:
    """The mean of `scores - baseline`, and its interval.

    One imaginary win and one imaginary loss are added (for pass/fail scores, Bonett and Price's interval).
    """
    return _padded(_sample(np.subtract(scores, baseline, dtype=float), groups), -1.0, 1.0)


def _sample(values: np.ndarray, groups: Groups) -> _Sample:
    keys = range(len(values)) if groups is None else groups
    numbers: dict[Hashable, int] = {}
    members = [numbers.setdefault(key, len(numbers)) for key in keys]
    sizes, mean = np.bincount(members), float(values.mean())
    means = np.bincount(members, values) / sizes
    variance = float(np.average((means - mean) ** 2, weights=sizes))
    return _Sample(mean, variance, len(values) ** 2 / float((sizes**2).sum()))


def _wilson(sample: _Sample) -> tuple[float, float, float]:
    """By its formula, since SciPy's takes only whole counts."""
    mean, _, n = sample
    centre = (n * mean + Z * Z / 2) / (n + Z * Z)
    half = Z * math.sqrt(n * mean * (1 - mean) + Z * Z / 4) / (n + Z * Z)
    return mean, max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))


def _padded(sample: _Sample, floor: float, weight: float) -> tuple[float, float, float]:
    """A normal interval, with `weight` imaginary values at `floor` and as many at 1."""
    mean, variance, size = sample
    n = size + 2 * weight
    centre = (size * mean + weight * (floor + 1)) / n
    squares = (size * (variance + mean**2) + weight * (floor**2 + 1)) / n
    half = Z * math.sqrt(max(0.0, squares - centre**2) / n)
    return mean, max(floor, min(mean, centre - half)), min(1.0, max(mean, centre + half))
