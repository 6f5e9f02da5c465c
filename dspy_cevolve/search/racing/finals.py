"""From the strongest individuals of a search to one group, scored on the whole metric set."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..individual import Group, Individual
from ..protocols import Evaluator, SearchObserver, missing
from ..result import Choice, choose_result
from ..scheduler import gather

MOST_GROUPS = 60  # scored in one round
TRUST = 100  # the examples that a finalist's lead from the search is worth
SHORTEST_ROUND = 24
OVERDRAFT = 0.04  # of the finals' rollouts, which may come from the part of a cap that is not planned


class Finals:
    """Successive halving: a quarter of the examples, then half, then all, each with as many finalists as fit."""

    def __init__(
        self,
        evaluator: Evaluator,
        observer: SearchObserver,
        leads: Mapping[Individual, float],
        seats: int,
        size: int,
        admit: Callable[[Individual, int], None],
    ) -> None:
        """`leads` has the likeliest members first. `admit` is told of each finalist that is run, with an island."""
        self._evaluator, self._journal, self._leads, self._seats, self._size = evaluator, observer, leads, seats, size
        self._admit = admit

    async def run(self) -> Choice:
        alive = list(self._leads)
        rounds = sorted({max(math.ceil(self._size / part), min(self._size, SHORTEST_ROUND)) for part in (4, 2, 1)})
        while rounds:
            alive = self._affordable(alive, rounds[0], len(rounds))
            if len(alive) <= self._seats:  # there is nothing left to choose
                rounds = rounds[-1:]
            examples = range(rounds.pop(0))
            for place, one in enumerate(alive):
                self._admit(one, place % self._seats)
            await gather(self._evaluator.run(one, "metric", examples) for one in alive)
            strength = self._strength(alive, examples)
            alive.sort(key=lambda one: (-strength[one], one.length))
            group = await self._best_group(alive, strength, examples)
            choice = await choose_result(self._evaluator, self._journal, group, self._seats, examples, exact=not rounds)
            alive = [*group, *(one for one in alive if one not in group)]
        return choice

    def _missing(self, individuals: Sequence[Individual], examples: int) -> int:
        return missing(self._evaluator, individuals, range(examples))

    def _affordable(self, alive: Sequence[Individual], examples: int, rounds_left: int) -> list[Individual]:
        """As many as fit, while a group can still be scored on every example."""
        seated = list(alive[: self._seats])
        spare = self._evaluator.remaining_rollouts() - self._size * self._evaluator.vote_cost()
        while len(seated) > 1 and (1 - OVERDRAFT) * self._missing(seated, self._size) > max(spare, 0):
            seated.pop()
        if len(seated) < self._seats:
            return seated
        # Each round's group is put to the vote, and whoever ends in the group may have none of the later examples yet.
        spare -= rounds_left * examples * self._evaluator.vote_cost(exact=False)
        spare = (spare - self._missing(seated, examples) - self._seats * (self._size - examples)) / rounds_left
        for one in alive[self._seats :]:
            if (cost := self._missing([one], examples)) <= spare:
                seated.append(one)
                spare -= cost
        return seated

    def _strength(self, alive: Sequence[Individual], examples: range) -> dict[Individual, float]:
        means = np.array([self._evaluator.cached_scores(one, "metric")[: len(examples)].mean() for one in alive])
        leads = np.array([self._leads[one] for one in alive])
        weight = len(examples) / (len(examples) + TRUST)
        blend = weight * means + (1 - weight) * (leads - leads.mean() + means.mean())
        return {one: round(float(value), 9) for one, value in zip(alive, blend, strict=True)}

    async def _best_group(
        self, alive: list[Individual], strength: Mapping[Individual, float], examples: range
    ) -> Group:
        """By the vote's score plus the members' mean: the vote's alone would fit noise."""
        evaluator = self._evaluator
        groups = list(itertools.islice(itertools.combinations(alive, min(self._seats, len(alive))), MOST_GROUPS))
        if len(groups) > 1:  # what the first one costs tells how many more will fit
            await evaluator.vote(groups[0], "metric", examples, exact=False)
        if cost := evaluator.vote_cost(exact=False) * len(examples):
            finish = self._missing(groups[0], self._size) + self._size * evaluator.vote_cost()
            groups = groups[: max(1, int(min((evaluator.remaining_rollouts() - finish) / cost, len(groups))))]
        if len(groups) == 1:
            return groups[0]
        votes = await gather(evaluator.vote(group, "metric", examples, exact=False) for group in groups)
        weight = len(examples) / (len(examples) + TRUST)
        fitness = [
            round(weight * float(scores.mean()) + (2 - weight) * sum(strength[one] for one in group) / len(group), 9)
            for group, scores in zip(groups, votes, strict=True)
        ]
        return groups[fitness.index(max(fitness))]
