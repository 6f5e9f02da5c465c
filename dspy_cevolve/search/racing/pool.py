"""The champion of a `Racing` search, and the changes to it that are under test."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..individual import Individual
from ..protocols import Draft, Evaluator, Origin, SearchObserver
from .effects import Effects
from .merge import merged
from .tuning import Tuning

LEAST_GAIN = 0.0005
UNTESTED_DOUBT = 0.002  # at least, however alike the changes before it were
LENGTH_PRICE = 0.005  # the gain that a prompt e times as long must bring
OTHER_EXAMPLES = 0.04  # what they are worth in a partner, since they make other mistakes


@dataclass(frozen=True)
class Child:
    individual: Individual
    origin: Origin
    draft: Draft | None = None


@dataclass(frozen=True)
class Change:
    """The step from `base` to `changed`, which can be applied to other individuals too."""

    base: Individual
    changed: Individual
    child: Child  # that brought it
    undoes: bool = False


class Pool:
    def __init__(
        self, evaluator: Evaluator, observer: SearchObserver, effects: Effects, tuning: Tuning, islands: int
    ) -> None:
        self._evaluator, self._journal, self._effects, self._tuning, self._islands = (
            evaluator,
            observer,
            effects,
            tuning,
            islands,
        )
        self.champion = evaluator.seed
        self.changes: dict[Individual, Change] = {}  # by what each makes of the champion
        self.stage, self.iteration = "warmup", 0
        self._champions = {evaluator.seed}  # so far
        self._kept = {evaluator.seed: True}  # those in the lineage

    def enter(self, child: Child) -> None:
        """Its parent may be an earlier champion. If the change no longer fits, the child competes as a whole."""
        self._hold(Change(child.origin.parents[0], child.individual, child), child.individual)

    def apply(self, change: Change, target: Individual) -> Individual | None:
        if target == change.base:
            return change.changed
        new = merged(change.base, change.changed, target)
        if new is None or max(map(len, new.instructions)) > self._evaluator.max_chars:
            return None
        return new

    def mix(self, changes: Iterable[Change]) -> Individual:
        """The champion with those of the changes that fit together."""
        one, carried = self.champion, self._effects.carried[self.champion]
        for change in changes:
            if new := self.apply(change, one):
                one, carried = new, self._effects.moved(carried, change.base, change.changed)
        self._effects.carried.setdefault(one, carried)
        return one

    def decide(self) -> list[Child]:
        """Adopt the changes that now seem to help, and drop the surest of the rest. Returns whose were adopted."""
        adopted, passed = [], {self.champion}
        while tested := [one for one in self.changes if one not in passed and self._effects.tested(self.champion, one)]:
            best = max(tested, key=self._net_gain)
            if self._net_gain(best) <= LEAST_GAIN:
                break
            if not self.changes[best].undoes:
                adopted.append(self.changes[best].child)
            self._adopt(best)
            passed.add(best)
        if len(self.changes) > (room := max(self._tuning.pool, 2 * self._islands)):
            partners = self.ranked()[: self._islands]
            for one in sorted(self.changes, key=lambda one: (one in partners, self.doubt(one)))[:-room]:
                self.record(self.changes.pop(one).child, kept=False)
        return adopted

    def doubt(self, neighbour: Individual) -> float:
        doubt = self._effects.belief(self.champion, neighbour).doubt
        return doubt if self._effects.tested(self.champion, neighbour) else max(doubt, UNTESTED_DOUBT)

    def ranked(self) -> list[Individual]:
        """The champion, then its neighbours as partners. A vote is about as good as its middle member."""

        def merit(one: Individual) -> tuple[bool, float]:
            others = bool(one.demos) and one.demos != self.champion.demos
            return self._effects.tested(self.champion, one), self._net_gain(one) + OTHER_EXAMPLES * others

        return [self.champion, *sorted(self.changes, key=merit, reverse=True)]

    def seat(self, one: Individual, island: int) -> None:
        """Put a neighbour of the champion in the lineage."""
        if self._kept.get(one):
            return
        change = self.changes[one]
        self.record(change.child, kept=True)
        parents = (self.champion,) if change.undoes else (self.champion, change.child.individual)
        origin = Origin(parents, island, self.stage, self.iteration, "undo" if change.undoes else "merge")
        self.record(Child(one, origin), kept=True)

    def record(self, child: Child, *, kept: bool) -> None:
        if child.individual not in self._kept or kept > self._kept[child.individual]:
            self._kept[child.individual] = kept
            estimate = self._effects.level(child.individual)
            self._journal.on_child(child.individual, child.origin, kept=kept, draft=child.draft, estimate=estimate)

    def _net_gain(self, one: Individual) -> float:
        growth = math.log((1 + one.length) / (1 + self.champion.length))
        return self._effects.gain(self.champion, one) - LENGTH_PRICE * growth

    def _adopt(self, new: Individual) -> None:
        source = self.changes[new].child.origin.island
        self.seat(new, source)
        for island in range(self._islands):
            if island != source and new not in self._champions:
                self._journal.on_migration(new, source, island, self.iteration)
        self._champions.add(new)
        change = self.changes.pop(new)
        old, others, self.champion, self.changes = self.champion, self.changes, new, {}
        if self._tuning.undo:
            self._hold(Change(new, old, change.child, undoes=not change.undoes), old)
        for neighbour, other in others.items():
            self._hold(other, neighbour)

    def _hold(self, change: Change, whole: Individual) -> None:
        neighbour = self.mix([change])
        if neighbour == self.champion and self.apply(change, self.champion) is None:
            neighbour, change = whole, replace(change, base=self.champion, changed=whole)
        if neighbour == self.champion or neighbour in self.changes:
            self.record(change.child, kept=False)
        else:
            self.changes[neighbour] = change
