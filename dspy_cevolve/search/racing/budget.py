"""How a `Racing` search divides its budget and its validation rows. Amounts are in rollouts."""

import math
from collections.abc import Sequence

import numpy as np

from ..individual import Group, Individual
from ..protocols import Evaluator, founders

FEWEST_ROWS = 30  # that are of use for choosing a result, or for confirming it
UNLIMITED = 1e9


class Allowance:
    """One budget. `start` is the result so far, and a raised budget keeps the rows that chose it `earlier`."""

    rows: range
    pool: range

    def __init__(self, evaluator: Evaluator, size: int, start: Group, earlier: "Allowance | None" = None) -> None:
        self._evaluator, self._size = evaluator, size
        self.starts = tuple(dict.fromkeys([*founders(evaluator), *start]))
        # The votes on each row in the last check. A rule of the user's own is paid for even with one member.
        self._votes = (3 if evaluator.vote_cost(exact=False) else 1) + (len(start) > 1)
        paid = int((~np.isnan(evaluator.cached_scores(evaluator.seed, "metric"))).sum())
        self._budget = max(1.0, min(evaluator.remaining_rollouts(), UNLIMITED) + paid)
        self.saved = 0.0  # for a later stage
        self.growth = 1.0  # a member's tokens as a multiple of the seed's
        self._used = len(earlier.pool) if earlier else 0
        self._divide(self._budget, earlier.rows if earlier else range(0))

    def shrink_for_growth(self) -> None:
        """Under a cap on tokens or dollars, children that are longer than the seed can be run on fewer rows."""
        before = self.rows
        self._divide(self._budget / self._evaluator.rollout_cost(self.growth), range(0))
        self.rows = before[: len(self.rows)]

    def _divide(self, budget: float, earlier: range) -> None:
        evaluator = self._evaluator
        most = budget / (len(self.starts) + self._size + self._votes * evaluator.vote_cost())
        fresh = int(min(max(FEWEST_ROWS, budget / 50), most / 4.5))
        lent = min(fresh - evaluator.spare_size, evaluator.metric_size // 3, evaluator.metric_size - FEWEST_ROWS)
        usable = max(evaluator.metric_size - (0 if evaluator.confirming else max(0, lent)), self._used)
        rows = max(int(min(1.8 * math.sqrt(budget), most / 2.5)), len(earlier), 8)

        self.rows = range(min(usable, rows))  # choose the result
        self.pool = range(min(usable, max(rows, int(budget / 10), self._used)))  # the warm-up draws from these
        self.unused = evaluator.confirming or range(len(self.pool), evaluator.metric_size + evaluator.spare_size)
        self.fresh = self.unused[:fresh]
        self.step = min(max(6, int(budget / 240)), 12)  # the rows that every child is run on

    def spendable(self) -> float:
        """What is neither saved nor needed to confirm a result."""
        evaluator = self._evaluator
        members = self._size * len(self.fresh) * evaluator.rollout_cost(self.growth)
        starts = sum(self.cost(one, self.fresh) for one in self.starts)
        votes = self._votes * (len(self.rows) + len(self.fresh)) * evaluator.vote_cost()
        return min(evaluator.remaining_rollouts(), UNLIMITED) - members - starts - votes - self.saved

    def affordable(self, entrants: Sequence[Individual], rows: Sequence[int], amount: float) -> list[Individual]:
        """Those that this amount can run on the rows, the earliest first."""
        able = []
        for one in entrants:
            if (cost := self.cost(one, rows)) <= max(0.0, amount):
                able.append(one)
                amount -= cost
        return able

    def cost(self, individual: Individual, rows: Sequence[int]) -> float:
        evaluator = self._evaluator
        missing = int(np.isnan(evaluator.cached_scores(individual, "metric")[list(rows)]).sum())
        return missing and missing * evaluator.rollout_cost(evaluator.answer_cost(individual))
