"""The islands of a `Racing` search: who lives on each, and who holds its seat in the group."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..individual import Group, Individual
from ..protocols import Draft, Evaluator, Origin, SearchObserver, founders
from .estimates import Estimates
from .tuning import Tuning


@dataclass(frozen=True)
class Child:
    """A new individual, and how it came about."""

    individual: Individual
    origin: Origin
    draft: Draft | None = None


class Population:
    """An island's residents compete for its seat. No individual holds two seats, so a seat may be empty."""

    def __init__(
        self, evaluator: Evaluator, observer: SearchObserver, estimates: Estimates, tuning: Tuning, num_islands: int
    ) -> None:
        self._evaluator, self._observer, self._estimates, self._tuning = evaluator, observer, estimates, tuning
        members = evaluator.initial_group
        self.islands = [list(members[index::num_islands] or members[:1]) for index in range(num_islands)]
        self.seats: list[Individual | None] = [None] * num_islands
        self.children: dict[Individual, Child] = {}  # all that were ever made
        self._kept: dict[Individual, bool] = {}  # what the observer has been told

    @property
    def group(self) -> Group:
        return tuple(member for member in self.seats if member is not None)

    def residents(self) -> list[Individual]:
        return list(dict.fromkeys(one for island in self.islands for one in island))

    def is_known(self, individual: Individual) -> bool:
        return individual in self.children or individual in founders(self._evaluator)

    def add(self, child: Child) -> None:
        self.children[child.individual] = child
        self._estimates.add_child(child.individual, child.origin.parents[0])
        self.islands[child.origin.island].append(child.individual)

    def drop(self, individual: Individual, index: int, reason: str) -> None:
        self.islands[index].remove(individual)
        self.record(individual, kept=False, reason=reason)

    def ranked(self, individuals: list[Individual]) -> list[Individual]:
        """Best first, by their own estimated scores."""
        return sorted(individuals, key=lambda one: -self._estimates.gain(one))

    def seat_best(self, may_sit: Callable[[Individual, Group], bool]) -> None:
        """Give each island's seat to its best resident that may sit beside those seated so far."""
        self.seats = [None] * len(self.islands)
        for individual in self.ranked(self.residents()):
            free = [index for index, seat in enumerate(self.seats) if seat is None]
            homes = [index for index in free if individual in self.islands[index]]
            if homes and may_sit(individual, self.group):
                self.seats[homes[0]] = individual

    def migrate(self, iteration: int, has_evidence: Callable[[Individual], bool]) -> None:
        """An island that has clearly fallen behind receives a copy of the best individual that it could use."""
        ranked = self.ranked([one for one in self.residents() if has_evidence(one)])
        for index, island in enumerate(self.islands):
            best = next((one for one in ranked if one in island), self._evaluator.seed)
            seat = self.seats[index] or self._evaluator.seed
            unseated = [one for one in ranked if one not in self.seats]
            # The best of all makes a better parent, and the best without a seat a better member.
            for migrants, resident in ((ranked, best), (unseated, seat)):
                if migrants and migrants[0] not in island and self._clearly_leads(migrants[0], resident):
                    source = next(place for place, other in enumerate(self.islands) if migrants[0] in other)
                    self.record(migrants[0], kept=True)
                    self._observer.on_migration(migrants[0], source, index, iteration)
                    island.append(migrants[0])

    def record(self, individual: Individual, *, kept: bool, reason: str = "") -> None:
        """Tell the observer of a child, once it is seated, bred from or dropped."""
        child = self.children.get(individual)
        if child is None or self._kept.get(individual) in (True, kept):
            return
        self._kept[individual] = kept
        self._observer.on_child(
            individual, child.origin, kept=kept, draft=child.draft, estimate=self.level(individual), reason=reason
        )

    def level(self, individual: Individual) -> float:
        """Its estimated score, on the scale of the seed's measured one."""
        seed = self._estimates.scores(self._evaluator.seed)
        level = float(np.nanmean(seed)) + self._estimates.gain(individual)
        return min(1.0, max(0.0, level))

    def _clearly_leads(self, migrant: Individual, resident: Individual) -> bool:
        gap = self._estimates.gap(migrant, resident)
        return gap.mean > self._tuning.migration_lead * gap.deviation
