"""Makes children. Each kind changes one thing about its parent: an instruction, or the demos."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any

from ..individual import Demo, Group, Individual
from ..protocols import Draft, Evaluator, MutationRequest, Origin
from ..result import is_perfect
from ..scheduler import gather
from .budget import Allowance

ANGLES = (  # one for each island, so that the members of a group go about the task in different ways
    "Prefer clear rules and definitions that settle such cases.",
    "Prefer a procedure, such as steps to take and things to check before answering.",
    "Prefer contrasts that tell easily confused cases apart.",
)
BATCH, MOST_BATCHES = 8, 5  # of training examples, in which to look for failures
FAILURES, SUCCESSES = 4, 2  # shown to the evolver
MOST_SHOWN = 6  # times that a failure is shown before others are looked for
FEWER_DEMOS = 0.2  # the chance that a new set of demos has half the largest size
NEAREST = 6  # demos that are retrieved for each input
NEAREST_TRIES = 2  # children that retrieve, and as many again for each that wins
DEMO_TRIES = 3  # at finding examples that the program can solve


@dataclass(frozen=True)
class Child:
    """A new individual, and how it came about."""

    individual: Individual
    origin: Origin
    draft: Draft


def _promise(wins: int, attempts: int) -> float:
    return ((wins + 1) / (attempts + 3)) ** 2


class Breeder:
    """To add a kind of child, add a method to `kinds`. A kind is used more often the more its children have won."""

    def __init__(
        self, evaluator: Evaluator, max_demos: int, rng: random.Random, allowance: Callable[[], Allowance]
    ) -> None:
        self._evaluator, self._max_demos, self._rng, self._allowance = evaluator, max_demos, rng, allowance
        self.kinds: dict[str, Callable[[Origin, Group], Coroutine[Any, Any, Draft]]] = {"edit": self._edit}
        if max_demos:
            self.kinds = {"examples": self._new_demos, **self.kinds}
        if max_demos and evaluator.labelled_stages:
            self.kinds = {"relabelled": self._relabelled_demos, **self.kinds}
        self.attempts: Counter[str] = Counter()
        self.wins: Counter[str] = Counter()
        self._edits: Counter[int] = Counter()  # by the place of the instruction
        self._winning_edits: Counter[int] = Counter()
        self._shown: dict[Individual, Counter[int]] = defaultdict(Counter)
        self._orders: dict[Individual, list[int]] = {}
        self._retrieving: set[Individual] = set()

    def choose_kinds(self, count: int) -> list[str]:
        """For up to that many children. At first all kinds have equal shares. Edits take at most half the budget."""
        kinds = list(self.kinds)
        if self.attempts:
            weights = [_promise(self.wins[kind], self.attempts[kind]) for kind in kinds]
            chosen = self._rng.choices(kinds, weights, k=max(0, count))
        else:
            chosen = sorted((kinds * count)[:count], key=kinds.index)
        while "edit" in chosen and not self._affords(2 * chosen.count("edit") * self._evaluator.edit_cost()):
            chosen.remove("edit")
            chosen += kinds[:-1][:1]
        return chosen

    async def breed(self, origin: Origin, group: Group) -> Child | None:
        """`group` is the parent's, if the child is to be written from that group's failures."""
        if origin.operator == "examples" and (child := self._with_nearest(origin.parents[0])):
            self.attempts["nearest"] += 1
            return Child(child, replace(origin, operator="nearest"), Draft(child))
        self.attempts[origin.operator] += 1
        draft = await self.kinds[origin.operator](origin, group)
        return Child(draft.child, origin, draft) if draft.child and self._fits(draft.child) else None

    def credit(self, winner: Child) -> None:
        self.wins[winner.origin.operator] += 1
        pairs = enumerate(zip(winner.individual.instructions, winner.origin.parents[0].instructions, strict=True))
        self._winning_edits.update(place for place, (new, old) in pairs if new != old)

    async def _edit(self, origin: Origin, group: Group) -> Draft:
        parent, serial = origin.parents[0], self.attempts["edit"] - 1
        blames = await self._failures(parent)
        focus = self._focus(parent, list(blames.values()))
        examples = await self._to_show(parent, group, {one: blame[focus] for one, blame in blames.items()})
        groups = ((group, None),) if len(group) > 1 and examples else ()
        if not groups:
            others = [one for one, score in self._scores(parent).items() if is_perfect(score) or not examples]
            examples += self._rng.sample(others, min(SUCCESSES, len(others)))
        angle = ANGLES[origin.island % len(ANGLES)]
        request = MutationRequest(parent, tuple(examples), serial, focus, groups, angle, rewrite=True)
        return await self._evaluator.evolve(request)

    def _focus(self, parent: Individual, blames: list[list[float]]) -> int:
        """The instruction with the most blame, times its promise. That falls with each edit, so others get a turn."""
        places = list(range(len(parent.instructions)))
        totals = [sum(blame[place] for blame in blames) for place in places]
        weights = [
            round((total if any(totals) else 1) * _promise(self._winning_edits[place], self._edits[place]), 9)
            for place, total in enumerate(totals)
        ]
        self._rng.shuffle(places)
        focus = max(places, key=weights.__getitem__)
        self._edits[focus] += 1
        return focus

    async def _new_demos(self, origin: Origin, group: Group) -> Draft:
        """Classes get equal shares, and in each the group's failures come first. The best traces fill any gap."""
        parent, rows, size = origin.parents[0], range(len(self._evaluator.classes)), self._demo_count()
        failures = await self._to_show(parent, group, dict.fromkeys(await self._failures(parent), 1)) if group else []
        waiting = list(dict.fromkeys([*failures, *self._rng.sample(rows, min(len(rows), 2_000))]))
        demos: list[Demo] = []
        for _ in range(DEMO_TRIES):
            picks = self._take_evenly(waiting, size, demos)
            if self._affords(len(picks)):
                demos += filter(None, await gather(self._evaluator.demo(parent, example) for example in picks))
            taken = {demo.example for demo in demos}
            others = [demo for demo in self._evaluator.best_demos(size) if demo.example not in taken]
            if len(demos) + len(others) >= size:
                break
        return self._with_demos(replace(parent, demos=(), nearest=()), [*demos, *others][:size])

    async def _relabelled_demos(self, origin: Origin, group: Group) -> Draft:
        """For the labelled stages alone, so the stages before them repeat the parent's calls."""
        parent, evaluator, size = origin.parents[0], self._evaluator, self._demo_count()
        known = self._scores(parent)
        rows = self._order(parent)[: max(len(known), 2 * size)]  # edits are written from the same rollouts
        picks = self._take_evenly(self._rng.sample(rows, len(rows)), size, [])
        if not self._affords(sum(example not in known for example in picks)):
            picks = [example for example in picks if example in known]
        demos = list(filter(None, await gather(evaluator.relabelled_demo(parent, example) for example in picks)))
        return self._with_demos(parent.without_demos(evaluator.labelled_stages), demos)

    def _demo_count(self) -> int:
        return math.ceil(self._max_demos / 2) if self._rng.random() < FEWER_DEMOS else self._max_demos

    def _take_evenly(self, waiting: list[int], size: int, demos: list[Demo]) -> list[int]:
        """Takes from `waiting` what the demos lack of that size, each time the first of the class that has least."""
        classes, picks = self._evaluator.classes, list[int]()
        held = Counter(classes[demo.example] for demo in demos)
        while waiting and len(demos) + len(picks) < size:
            picks.append(min(waiting, key=lambda example: held[classes[example]]))
            held[classes[picks[-1]]] += 1
            waiting.remove(picks[-1])
        return picks

    def _with_demos(self, base: Individual, demos: list[Demo]) -> Draft:
        """As many of them as fit."""
        while demos and not self._fits(replace(base, demos=(*base.demos, *demos))):
            demos.pop()
        self._rng.shuffle(demos)
        return Draft(replace(base, demos=(*base.demos, *demos)) if demos else None)

    def _with_nearest(self, parent: Individual) -> Individual | None:
        """With demos that are retrieved for each input. A parent has one such child, before any with fixed demos."""
        if self.attempts["nearest"] >= NEAREST_TRIES * (1 + self.wins["nearest"]):
            return None
        counts = range(min(NEAREST, self._max_demos), 0, -1)
        children = (replace(parent, demos=(), nearest=self._evaluator.nearest(count)) for count in counts)
        child = next(filter(self._fits, children), None)
        if child is None or not child.nearest or child == parent or child in self._retrieving:
            return None
        self._retrieving.add(child)
        return child

    async def _failures(self, parent: Individual) -> dict[int, list[float]]:
        """Training examples that the parent fails, with their blame. It runs on more if they are few, or worn out."""
        shown, failures = self._shown[parent], dict[int, list[float]]()
        for batch in range(MOST_BATCHES + 1):
            scores = self._scores(parent)
            blames = {one: self._evaluator.blame(parent, one) for one in scores if not is_perfect(scores[one])}
            failures = {one: blame for one, blame in blames.items() if any(blame)}
            is_first = not scores and parent == self._evaluator.seed  # which has the most children
            size = 2 * BATCH if is_first and self._affords(8 * BATCH) else BATCH
            unseen = [one for one in self._order(parent) if one not in scores][:size]
            has_enough = sum(shown[one] < MOST_SHOWN for one in failures) >= 2
            if has_enough or batch == MOST_BATCHES or (scores and not self._affords(size)):
                break
            await self._evaluator.run(parent, "feedback", unseen)
        return failures

    async def _to_show(self, parent: Individual, group: Group, blame: dict[int, float]) -> list[int]:
        """Of these failures, a few with much blame that have been shown least. Lost votes come first."""
        shown, failures = self._shown[parent], [one for one in blame if blame[one]]
        self._rng.shuffle(failures)
        failures = sorted(failures, key=lambda one: (shown[one] + 1) / blame[one])[:FAILURES]
        shown.update(failures)
        if len(group) < 2:
            return failures
        votes = await self._evaluator.vote(group, "feedback", failures, exact=False)
        return [example for _, example in sorted(zip(votes, failures, strict=True))]

    def _order(self, parent: Individual) -> list[int]:
        """One for each parent, so that its children share its rollouts. Rare classes come early."""
        if parent not in self._orders:
            classes = self._evaluator.classes
            sizes = Counter(classes)
            draws = [round(self._rng.expovariate(sizes[name] ** -0.5), 9) for name in classes]
            self._orders[parent] = sorted(range(len(classes)), key=draws.__getitem__)[: 10 * MOST_BATCHES * BATCH]
        return self._orders[parent]

    def _scores(self, parent: Individual) -> dict[int, float]:
        scores = self._evaluator.cached_scores(parent, "feedback")
        return {one: scores[one] for one in self._order(parent) if not math.isnan(scores[one])}

    def _affords(self, rollouts: float) -> bool:
        return rollouts <= self._allowance().spendable()

    def _fits(self, individual: Individual) -> bool:
        """On several models a dear member may fit by being asked seldom, which only its plan can tell."""
        evaluator = self._evaluator
        return bool(evaluator.models) or evaluator.answer_cost(individual) <= evaluator.max_answer_cost
