"""The voting stage: the islands look for the best group."""

from collections.abc import Sequence

import numpy as np

from ..individual import Group, Individual
from ..protocols import Evaluator, SearchObserver
from ..result import choose_result, is_perfect
from .estimates import Estimates
from .groups import GroupFitness
from .population import Population
from .races import Races
from .stage import Race

FINALISTS = 8  # the best individuals, from which the last group is chosen
SPARE_MEMBERS = 3  # residents that are scored in full and have no seat, per island


class VotingStage:
    """A child lives by what it adds to the group. It is run first where its partners disagree."""

    name = "voting"
    reason_to_drop = "The group was expected to vote better without it."

    def __init__(
        self,
        evaluator: Evaluator,
        observer: SearchObserver,
        estimates: Estimates,
        races: Races,
        population: Population,
        fitness: GroupFitness,
    ) -> None:
        self._evaluator, self._observer, self._estimates = evaluator, observer, estimates
        self._races, self._population, self._fitness = races, population, fitness
        self._best_with: dict[Individual, float] = {}  # the fitness of the best group that holds it
        self.has_voted = False  # on the seats, since they were given out by the members' own scores

    def parent(self, index: int) -> tuple[Individual, Group]:
        seat, seats = self._population.seats[index], self._population.seats
        if seat is None:
            return self._population.ranked(self._population.islands[index])[0], ()
        return seat, self._fitness.in_order(seats) if len(self._population.group) > 1 else ()

    def next_race(self, running: Sequence[Race], batch: int, spare: float, *, overlap: bool) -> Race | None:
        """The most promising challenger that could still be scored in full, after those that are more promising."""
        busy = {*self._races.in_flight, *(race.challenger for race in running)}
        vote_cost = self._evaluator.vote_cost(exact=False)
        challengers = [(one, index) for index in range(len(self._population.islands)) for one in self._open(index)]
        tried = {one: self._races.count(one) > 0 or (overlap and one in busy) for one, _ in challengers}
        for one, index in sorted(challengers, key=lambda pair: (tried[pair[0]], -self._promise(*pair))):
            cost = self._races.cost([one]) + self._races.missing([one]) * vote_cost
            if cost > spare:
                continue
            if one in busy and not (overlap and self._races.missing([one])):
                spare -= cost / 2
                continue
            member, partners = self._seating(index)
            examples = self._fitness.decisive_first(partners, self._races.open_examples(one))
            size = self._races.step(one, batch)
            if tried[one] and one not in busy and not self._fitness.has_compared(one, member, partners):
                size = 0  # what it has been run on already may settle it
            return Race(one, index, one, tuple(examples[:size].tolist()))
        return None

    async def judge(self, race: Race) -> None:
        if self._races.is_complete(race.challenger):
            await self.reseat()
        else:
            await self._fitness.compare(race.challenger, *self._seating(race.island))

    async def reseat(self) -> None:
        """Seat the fittest group of residents that are scored in full, once the members themselves are."""
        population = self._population
        if not self._races.are_complete(population.group):
            return
        pools = [list(filter(self._races.is_complete, island)) for island in population.islands]
        ranked = await self._fitness.ranked(population.seats, pools)
        self._best_with = {}
        for seats in reversed(ranked):
            self._best_with.update(dict.fromkeys(self._fitness.in_order(seats), self._fitness.fitness(seats)))
        # An island may have dropped one of them while the votes were scored.
        for seats in ranked:
            if all(seat is None or seat in island for seat, island in zip(seats, population.islands, strict=True)):
                population.seats = list(seats)
                break
        self.has_voted = True
        for member in population.group:
            population.record(member, kept=True)
        if population.group and not self._evaluator.vote_cost(exact=False):
            group, examples = self._fitness.in_order(population.seats), self._races.examples
            await choose_result(self._evaluator, self._observer, group, len(population.seats), examples, exact=False)

    async def final_group(self) -> Group:
        """The fittest group, from any islands, that fits the cost limit and votes no worse than its best member."""
        evaluator, examples = self._evaluator, self._races.examples
        scored = self._population.ranked(list(filter(self._races.is_complete, self._population.residents())))
        singles = [one for one in scored if evaluator.answer_cost(one) <= evaluator.max_answer_cost]
        alone = singles[0] if singles else evaluator.seed
        if self._races.is_flawless(alone):
            return (alone,)
        seats = self._population.seats
        options = await self._fitness.ranked(seats, [scored[:FINALISTS]] * len(seats))
        for option in options:
            group = self._fitness.in_order(option)
            beats_outsider = alone in group or (self._fitness.score(option) or 0) >= self._population.level(alone)
            if beats_outsider and self._fitness.beats_its_members(option) and evaluator.fits_cost(group, examples):
                return group
        # A rule that asks a model may yet do better than what stood in for it. The last check will tell.
        return next((self._fitness.in_order(option) for option in [*options, seats] if alone in option), (alone,))

    def cost_of_judging(self, batch: int) -> float:
        return self._races.size + 2 * batch

    def weakest_first(self, index: int) -> list[Individual]:
        island = self._population.islands[index]
        complete = [one for one in island if self._races.is_complete(one) and one not in self._population.seats]
        complete.sort(key=lambda one: self._best_with.get(one, -np.inf))
        tried = [one for one in self._open(index) if self._races.count(one)]
        return [*complete[:-SPARE_MEMBERS], *sorted(tried, key=lambda one: self._promise(one, index))]

    def is_perfect(self) -> bool:
        group = self._population.group
        if not self._races.are_complete(group):
            return False
        return any(map(self._races.is_flawless, group)) or is_perfect(self._fitness.score(group) or 0)

    def is_measured(self) -> bool:
        return self.has_voted and self._races.is_complete(self._evaluator.seed)

    def fittest(self) -> list[tuple[Individual, float]]:
        """A member's voting score is that of its group. Any other resident has only its own score."""
        score = self._fitness.score(self._population.seats)
        members = [self.parent(index)[0] for index in range(len(self._population.islands))]
        group = self._population.group if score is not None else ()
        return [(one, score or 0.0) if one in group else (one, self._population.level(one)) for one in members]

    def _open(self, index: int) -> list[Individual]:
        challengers = [one for one in self._population.islands[index] if one not in self._population.seats]
        return [one for one in challengers if not self._races.is_complete(one)]

    def _seating(self, index: int) -> tuple[Individual | None, Group]:
        """The island's member, and its partners."""
        member = self._population.seats[index]
        return member, tuple(one for one in self._population.group if one != member)

    def _promise(self, challenger: Individual, index: int) -> float:
        return self._fitness.promise(challenger, *self._seating(index))
