"""Runs individuals on the validation set a batch at a time, and keeps count of what is still to be run."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ..individual import Individual
from ..protocols import Evaluator
from ..result import is_perfect
from .estimates import Estimates

NO_EFFECT_EVIDENCE = 6  # failures of its parent that a child must share, with no difference at all, to be dropped


class Races:
    """`size` is the number of validation examples in use."""

    def __init__(self, evaluator: Evaluator, estimates: Estimates) -> None:
        self._evaluator, self._estimates = evaluator, estimates
        self._requested: dict[Individual, np.ndarray] = {}  # the examples that it has been given, finished or not
        self._means: dict[Individual, float] = {}
        self.size = 0
        self.in_flight: Counter[Individual] = Counter()  # the rollouts of each that have not come back
        self._given: Counter[Individual] = Counter()
        self._returned: Counter[Individual] = Counter()

    @property
    def examples(self) -> range:
        return range(self.size)

    def open_examples(self, individual: Individual) -> np.ndarray:
        return np.flatnonzero(~self._mask(individual)[: self.size])

    def missing(self, individuals: Iterable[Individual]) -> int:
        """The rollouts that it takes to score them all in full."""
        return sum(self.size - self._given[one] for one in dict.fromkeys(individuals))

    def cost(self, individuals: Iterable[Individual]) -> float:
        """What those rollouts take from the budget, where a longer prompt may cost more."""
        evaluator = self._evaluator
        unfinished = [one for one in dict.fromkeys(individuals) if self.missing([one])]
        return sum(self.missing([one]) * evaluator.rollout_cost(evaluator.answer_cost(one)) for one in unfinished)

    def scores(self, individual: Individual) -> np.ndarray:
        return self._estimates.scores(individual)[: self.size]

    def count(self, individual: Individual) -> int:
        """The examples on which its score has come back."""
        return self._returned[individual]

    def step(self, individual: Individual, batch: int) -> int:
        """The examples to run it on next. The more it has survived, the more it takes to change the picture."""
        return max(batch, self.count(individual) // 4)

    def is_complete(self, individual: Individual) -> bool:
        return self.count(individual) == self.size

    def are_complete(self, individuals: Iterable[Individual]) -> bool:
        return all(map(self.is_complete, individuals))

    def is_flawless(self, individual: Individual) -> bool:
        """So far."""
        return self.count(individual) > 0 and is_perfect(self.mean(individual))

    def mean(self, individual: Individual) -> float:
        return self._means[individual]

    def scores_alike(self, child: Individual, parent: Individual) -> bool:
        ours, theirs = self.scores(child), self.scores(parent)
        both = ~np.isnan(ours + theirs)
        return bool((ours[both] == theirs[both]).all() and (theirs[both] < 1).sum() >= NO_EFFECT_EVIDENCE)

    async def run(self, individual: Individual, examples: Sequence[int]) -> None:
        self._mask(individual)[list(examples)] = True
        self._given[individual] = int(self._mask(individual).sum())
        handed_out = Counter({individual: len(examples)})
        self.in_flight += handed_out
        self._estimates.observe(individual, examples, await self._evaluator.run(individual, "metric", examples))
        self.in_flight -= handed_out
        scores = self.scores(individual)
        self._returned[individual] = int((~np.isnan(scores)).sum())
        self._means[individual] = round(float(np.nansum(scores)) / max(1, self._returned[individual]), 9)

    def _mask(self, individual: Individual) -> np.ndarray:
        if individual not in self._requested:
            self._requested[individual] = np.zeros(self._evaluator.metric_size, dtype=bool)
        return self._requested[individual]
