"""The voting stage's fitness: how well a group votes, and what a challenger would add to it."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..individual import Group, Individual
from ..protocols import Evaluator
from ..result import EPSILON
from .estimates import Estimates
from .races import Races
from .tuning import Tuning

MOST_GROUPS = 60  # scored for one choice
MOST_PAID_GROUPS = 3  # the same, where scoring a vote costs calls
DISAGREEMENT = 0.4  # the share of the decisive examples on which a challenger is expected to score unlike the member

Seats = Sequence[Individual | None]


class GroupFitness:
    """A group's fitness is its vote's score plus a part of its members' own, since the vote's alone fits noise."""

    def __init__(
        self,
        evaluator: Evaluator,
        estimates: Estimates,
        races: Races,
        tuning: Tuning,
        affords: Callable[[float], bool],
    ) -> None:
        self._evaluator, self._estimates, self._races = evaluator, estimates, races
        self._tuning, self._affords = tuning, affords
        self._scores: dict[tuple[Group, int], float] = {}  # of groups whose members are scored in full
        self._disputes: dict[tuple[Group, int, int], np.ndarray] = {}
        self._vote_gains: dict[tuple[Individual, Individual | None, Group], float] = {}

    def in_order(self, seats: Seats) -> Group:
        """As they would vote: best first."""
        members = [member for member in seats if member is not None]
        return tuple(sorted(members, key=lambda one: (-self._races.mean(one), one.length)))

    def score(self, seats: Seats) -> float | None:
        """The vote's, if it is known."""
        return self._scores.get((self.in_order(seats), self._races.size))

    def fitness(self, seats: Seats) -> float:
        group = self.in_order(seats)
        own = np.mean([self._estimates.gain(member) for member in group]) * len(seats)
        return round((self.score(seats) or 0.0) + self._tuning.own_weight * float(own), 9)

    def beats_its_members(self, seats: Seats) -> bool:
        group = self.in_order(seats)
        return (self.score(seats) or 0.0) >= self._races.mean(group[0]) - EPSILON

    async def ranked(self, seats: Seats, pools: Sequence[Sequence[Individual]]) -> list[Seats]:
        """The groups within two swaps of `seats`, fittest first. Each seat is filled from its own pool.

        Two, because members that err alike gain nothing from one who does not: it is outvoted.
        """
        options: dict[frozenset[Individual | None], Seats] = {}
        for places in itertools.combinations(range(len(seats)), min(2, len(seats))):
            for picks in itertools.product(*([seats[place], *pools[place]] for place in places)):
                swapped = dict(zip(places, picks, strict=True))
                option = [swapped.get(place, seat) for place, seat in enumerate(seats)]
                if len(set(self.in_order(option))) == len(self.in_order(option)):
                    options.setdefault(frozenset(option), option)
        most = max(len(self.in_order(option)) for option in options.values())
        full = [option for option in options.values() if 0 < len(self.in_order(option)) == most]
        full.sort(key=lambda option: -sum(map(self._estimates.gain, self.in_order(option))))
        await self._score_groups([option for option in full if self.score(option) is None])
        # While the votes were scored, a resident may have been dropped and forgotten.
        remembered = [option for option in full if all(map(self._estimates.tracks, self.in_order(option)))]
        return sorted(
            (option for option in remembered if self.score(option) is not None), key=self.fitness, reverse=True
        )

    def decisive_first(self, partners: Group, examples: np.ndarray) -> np.ndarray:
        """Where the partners disagree, the third member decides. Next come the examples that they both miss."""
        if not partners:
            return examples
        scores = np.array([self._races.scores(partner)[examples] for partner in partners])
        return examples[np.lexsort((scores.max(axis=0), -np.ptp(scores, axis=0)))]

    def has_compared(self, challenger: Individual, member: Individual | None, partners: Group) -> bool:
        return (challenger, member, partners) in self._vote_gains

    async def compare(self, challenger: Individual, member: Individual | None, partners: Group) -> None:
        """Score the group with the challenger in the member's seat, on the examples that it has been run on."""
        examples = np.flatnonzero(~np.isnan(self._races.scores(challenger))).tolist()
        gain = 0.0
        if examples and member is not None:
            seated = self.in_order([member, *partners])
            swapped = tuple(challenger if one == member else one for one in seated)
            after = await self._evaluator.vote(swapped, "metric", examples, exact=False)
            before = await self._evaluator.vote(seated, "metric", examples, exact=False)
            gain = float((after - before).sum()) / self._races.size
        self._vote_gains[challenger, member, partners] = gain

    def promise(self, challenger: Individual, member: Individual | None, partners: Group) -> float:
        """An optimistic guess at what the challenger would add to the group's fitness in the member's seat."""
        if member is None:
            return 1 + self._estimates.gain(challenger)
        own, weight = self._estimates.gap(challenger, member), self._tuning.own_weight
        decisive = np.isnan(self._races.scores(challenger)) & self._disputed(partners)
        deviation = math.hypot(math.sqrt(DISAGREEMENT * decisive.sum()) / self._races.size, weight * own.deviation)
        gain = self._vote_gains.get((challenger, member, partners), 0.0) + weight * own.mean
        return round(gain + self._tuning.optimism * deviation, 9)

    def _disputed(self, partners: Group) -> np.ndarray:
        """Whether each example is one on which the partners leave the result open."""
        key = partners, self._races.size, sum(map(self._races.count, partners))  # their last scores may still be out
        if key not in self._disputes:
            scores = [self._races.scores(partner) for partner in partners]
            self._disputes[key] = np.ptp(scores, axis=0) > 0 if len(scores) > 1 else np.ones(key[1], dtype=bool)
        return self._disputes[key]

    async def _score_groups(self, options: list[Seats]) -> None:
        examples = self._races.examples
        for number, option in enumerate(options[:MOST_GROUPS]):
            cost = len(examples) * self._evaluator.vote_cost(exact=False)
            if cost and (number >= MOST_PAID_GROUPS or not self._affords(cost)):
                break
            group = self.in_order(option)
            scores = await self._evaluator.expected_scores(group, examples, exact=False)
            self._scores[group, len(examples)] = float(scores.mean())
