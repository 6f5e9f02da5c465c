"""Who lives on the islands, what the rounds have shown about them, and what the observer is told of it."""

from collections.abc import Sequence

import numpy as np

from ..individual import Individual
from ..protocols import Evaluator, SearchObserver, founders
from .children import Child


class Population:
    """Every child is remembered, since a loser on its island can be the best partner."""

    def __init__(self, evaluator: Evaluator, observer: SearchObserver, num_islands: int) -> None:
        self._evaluator, self._observer = evaluator, observer
        members = evaluator.initial_group
        self.parents = [members[island % len(members)] for island in range(num_islands)]  # one for each island
        self.children: dict[Individual, Child] = {}
        self.shortlist: list[Individual] = []  # those that lasted to the end of a round, the latest first
        # For each row, the children that were compared with their parent on it, and how much they differed in all.
        self.compared, self.differed = np.zeros(evaluator.metric_size), np.zeros(evaluator.metric_size)

    def scores(self, individual: Individual) -> np.ndarray:
        return self._evaluator.cached_scores(individual, "metric")[: self._evaluator.metric_size]

    def scored(self, rows: range) -> list[Individual]:
        """All that have been run on each of these rows."""
        everyone = [*founders(self._evaluator), *self.children]
        return [one for one in everyone if not np.isnan(self.scores(one)[rows]).any()]

    def end_round(self, children: list[Individual], survivors: list[Individual]) -> list[Individual]:
        """Returns the children that lasted and beat their parents."""
        winners = []
        for one in children:
            changes = self.scores(one) - self.scores(self.children[one].origin.parents[0])
            self.compared += ~np.isnan(changes)
            self.differed += np.nan_to_num(np.abs(changes))
            self.report([one], kept=one in survivors)
            if one in survivors and round(np.nansum(changes), 9) > 0:
                winners.append(one)
        self.shortlist = list(dict.fromkeys([*survivors, *self.shortlist]))
        return winners

    def settle(self, island: int, parent: Individual, iteration: int) -> None:
        """Make it the island's parent. One that was born on another island migrates."""
        child = self.children.get(parent)
        if child and child.origin.island != island and parent != self.parents[island]:
            self._observer.on_migration(parent, child.origin.island, island, iteration)
        self.parents[island] = parent

    def report(self, individuals: Sequence[Individual], *, kept: bool) -> None:
        reason = "" if kept else "Others in its round did better on the same examples."
        for one in individuals:
            if child := self.children.get(one):
                self._observer.on_child(
                    one, child.origin, kept=kept, draft=child.draft, estimate=self.estimate(one), reason=reason
                )

    def estimate(self, individual: Individual) -> float:
        """Its mean score, with its nearest ancestor's in place of each that it lacks."""
        scores = self.scores(individual)
        while individual in self.children:
            individual = self.children[individual].origin.parents[0]
            scores = np.where(np.isnan(scores), self.scores(individual), scores)
        return float(np.nanmean(scores))
