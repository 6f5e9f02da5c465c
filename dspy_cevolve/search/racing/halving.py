"""Successive halving, and the order of the rows that it runs on."""

import math
import random
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import numpy as np

from ..individual import Individual
from ..protocols import Evaluator
from .budget import Allowance

Ranking = Callable[[list[Individual], list[int]], Coroutine[Any, Any, list[Individual]]]  # on these rows, best first


async def halve(
    entrants: list[Individual], steps: Sequence[list[int]], rank: Ranking, allowance: Allowance, fewest: int
) -> list[Individual]:
    """Runs all on the first step's rows, the better half on the next, and so on. Returns the last ones, best first."""
    survivors: list[Individual] = []
    for rows in steps:
        amount = allowance.spendable() / (1 if rows is steps[-1] else 2)
        if entrants := allowance.affordable(entrants, rows, amount):
            survivors = await rank(entrants, rows)
            entrants = survivors[: max(fewest, math.ceil(len(survivors) / 2))]
    return survivors


class Differences:
    """Where children have scored unlike their parents. Such rows tell most about the next children."""

    def __init__(self, evaluator: Evaluator, rng: random.Random) -> None:
        self._evaluator, self._rng = evaluator, rng
        self._compared, self._changed = np.zeros(evaluator.metric_size), np.zeros(evaluator.metric_size)

    def compare(self, child: Individual, parent: Individual) -> float:
        """Takes note of them, and returns the child's total lead on the rows that both were run on."""
        ours, theirs = (self._evaluator.cached_scores(one, "metric")[: len(self._changed)] for one in (child, parent))
        self._compared += ~np.isnan(ours - theirs)
        self._changed += np.nan_to_num(np.abs(ours - theirs))
        return round(float(np.nansum(ours - theirs)), 9)

    def mean(self) -> float:
        return round(float(self._changed.sum() / max(1, self._compared.sum())), 9)

    def shuffled(self, rows: range) -> list[int]:
        """In a new order, so that no parent keeps its luck. Telling rows are likely to come early."""
        weights = ((self._changed + 0.3) / (self._compared + 2)) ** 2
        return sorted(rows, key=lambda row: round(self._rng.expovariate(weights[row]), 6))
