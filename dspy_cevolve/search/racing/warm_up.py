"""Warm-up: each island looks for its best individual."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..individual import Group, Individual
from ..protocols import Evaluator, SearchObserver
from .estimates import Estimates
from .population import Population
from .races import Races
from .stage import Race
from .tuning import Tuning

SETTLED = 0.0001  # a doubt this small is not worth a rollout


class WarmUp:
    """An individual lives by its own score. The next rollouts go where the order of two residents is most in doubt."""

    name = "warmup"
    reason_to_drop = "Others on its island were estimated to score more."

    def __init__(
        self,
        evaluator: Evaluator,
        observer: SearchObserver,
        estimates: Estimates,
        races: Races,
        population: Population,
        tuning: Tuning,
    ) -> None:
        self._evaluator, self._observer, self._estimates = evaluator, observer, estimates
        self._races, self._population, self._tuning = races, population, tuning
        self._starts: dict[Individual, int] = {}

    def parent(self, index: int) -> tuple[Individual, Group]:
        residents = list(filter(self.has_evidence, self._population.islands[index]))
        best = self._best(residents)

        def optimistic(resident: Individual) -> float:
            gap = self._estimates.gap(resident, best)
            return gap.mean + self._tuning.optimism * gap.deviation

        return max(residents, key=optimistic, default=best), ()

    def next_race(self, running: Sequence[Race], batch: int, spare: float, *, overlap: bool) -> Race | None:
        steps = Counter(race.challenger for race in running)
        doubts = {}
        for index, island in enumerate(self._population.islands):
            holder = self._holder(index)
            for one in island:
                if (overlap or not steps[one]) and one != holder and self._races.missing([one, holder]):
                    is_new = not self._races.count(one) and not steps[one]  # what was paid for gets a first batch
                    doubts[one, holder, index] = is_new + self._estimates.gap(one, holder).doubt()
            may_go_on = not steps[holder]
            if overlap:  # the longer it has been flawless, the more it is trusted with
                may_go_on = self._races.in_flight[holder] < 3 * self._races.count(holder)
            if may_go_on and self._races.is_flawless(holder) and self._races.missing([holder]):
                doubts[holder, holder, index] = 2.0  # it may be perfect, which would end the search
        if not doubts or max(doubts.values()) < SETTLED:
            return None
        # Each step that is still out will settle a part of the doubt.
        challenger, holder, index = max(doubts, key=lambda race: doubts[race] / (1 + steps[race[0]]))
        entrant = max((challenger, holder), key=lambda one: self._races.missing([one]))
        examples = self._next_examples(entrant, batch)
        if len(examples) > spare and entrant not in self._population.seats:  # a member's rollouts are set aside
            return None
        return Race(challenger, index, entrant, examples)

    async def judge(self, race: Race) -> None:
        self._population.seat_best(lambda one, seated: self.has_evidence(one))
        self.report_best()

    def cost_of_judging(self, batch: int) -> float:
        return 3 * batch

    def weakest_first(self, index: int) -> list[Individual]:
        tried = [one for one in self._population.islands[index] if self._races.count(one)]
        return self._population.ranked(tried)[::-1]

    def is_perfect(self) -> bool:
        races = self._races
        return any(races.is_complete(one) and races.is_flawless(one) for one in self._population.group)

    def has_evidence(self, individual: Individual) -> bool:
        is_start = individual not in self._population.children
        return is_start or self._races.count(individual) >= min(self._tuning.batch, self._races.size)

    def migrate(self, iteration: int) -> None:
        self._population.migrate(iteration, self.has_evidence)

    def is_measured(self) -> bool:
        return self._races.is_complete(self._evaluator.seed)

    def fittest(self) -> list[tuple[Individual, float]]:
        best = [self._best(island) for island in self._population.islands]
        return [(one, self._population.level(one)) for one in best]

    def report_best(self) -> None:
        """The best so far, for a run that is stopped."""
        seed, leader = self._evaluator.seed, self._best(self._population.residents())
        if self._evaluator.initial_group != (seed,):
            return  # an ensemble that the search began with stands until a group has been scored in full
        lead = self._races.scores(leader) - self._races.scores(seed)
        if np.nansum(lead) <= 0:
            leader, lead = seed, self._races.scores(seed)
        self._population.record(leader, kept=True)
        self._observer.on_best_group((leader,), np.flatnonzero(~np.isnan(lead)).tolist())

    def _next_examples(self, entrant: Individual, batch: int) -> tuple[int, ...]:
        """Siblings start on the same examples. Their children start on others, where the parent has had no luck."""
        examples = self._races.open_examples(entrant)
        if child := self._population.children.get(entrant):
            start = self._starts.setdefault(child.origin.parents[0], 2 * batch * len(self._starts))
            examples = np.roll(examples, -np.searchsorted(examples, start % self._races.size))
        return tuple(examples[: self._races.step(entrant, batch)].tolist())

    def _holder(self, index: int) -> Individual:
        return self._population.seats[index] or self._best(self._population.islands[index])

    def _best(self, individuals: list[Individual]) -> Individual:
        return max(filter(self.has_evidence, individuals), key=self._estimates.gain, default=self._evaluator.seed)
