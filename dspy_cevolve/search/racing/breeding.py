"""Makes the children of a `Racing` search: one for each island in an iteration."""

import math
import random
from collections.abc import Callable, Sequence

from ..individual import Group, Individual
from ..protocols import Draft, Evaluator, MutationRequest, Origin
from ..scheduler import gather
from .effects import Effects
from .heats import Heat, Heats
from .lessons import Lessons
from .operators import BARREN, Operator
from .pool import Child, Pool
from .showing import with_new_examples

ANGLES = (  # one for each island
    "Prefer a clear rule that settles such cases.",
    "Prefer a step of procedure, such as something to check before answering.",
    "Prefer a contrast that tells easily confused cases apart.",
)
EXAMPLES_TESTING = 3  # a runner carries many edits, but one set of worked examples
INERT = 3  # the barren attempts that a set which changes no score counts for
AUDITION = 12  # examples on which worked examples must change a score


class Breeder:
    def __init__(
        self,
        evaluator: Evaluator,
        effects: Effects,
        pool: Pool,
        heats: Heats,
        lessons: Lessons,
        max_demos: int,
        affords: Callable[[float], bool],
    ) -> None:
        self._evaluator, self._effects, self._pool, self._heats, self._lessons = (
            evaluator,
            effects,
            pool,
            heats,
            lessons,
        )
        self._max_demos, self._affords = max_demos, affords
        self._edit = Operator("edit", 1)
        self._examples = Operator("examples", EXAMPLES_TESTING, barren=0 if max_demos else BARREN)
        self._examples_matter = self._auditioning = False
        self._serial = self._edits = 0
        self.busy = 0  # children in the making
        self.testing = 0.0  # that the children so far call for, in that of one edit

    @property
    def spent(self) -> bool:
        return self._edit.spent and self._examples.spent

    def choose(self, count: int, spare: float, rng: random.Random, *, frugal: bool) -> list[Operator]:
        """Up to `count` operators, by what a child of each promises."""
        examples, unproven = self._examples, not self._examples_matter
        if unproven and not examples.barren and (frugal or not self._auditioning):
            # The first worked examples are the likeliest large gain, or else none. A frugal search waits to see which.
            return [examples] if not self._auditioning and spare >= 0 else []
        chosen: list[Operator] = []
        for _ in range(count):
            edits = 1 + chosen.count(self._edit)
            able = [self._edit] if spare >= self._lessons.batch + edits * self._evaluator.edit_cost() else []
            if spare >= 0 and not (unproven and (self._auditioning or examples in chosen)):
                able.append(examples)
            if able := [one for one in able if not one.spent]:
                promises = [self._effects.prospect(self._pool.champion, one.name).promise + 1e-6 for one in able]
                weights = [(promise / (1 + one.barren)) ** 2 for one, promise in zip(able, promises, strict=True)]
                chosen += rng.choices(able, weights)
        return chosen

    async def breed(self, operators: Sequence[Operator], seats: Group, group: Group, rng: random.Random) -> None:
        """`seats` holds each island's parent, and `group` their vote, if they differ."""
        order, lanes = self._lessons.draw(rng), []
        for operator in operators:
            island, self._serial = self._serial % len(seats), self._serial + 1
            origin = Origin((seats[island],), island, self._pool.stage, self._pool.iteration, operator.name)
            if operator is self._edit:
                # Every predictor has its turn, and in time with every island.
                count = len(self._evaluator.seed.instructions)
                focus = (self._edits + self._edits // math.lcm(count, len(seats))) % count
                self._edits += 1
                lanes.append(self._edited(origin, self._serial, focus, group, order))
            else:
                self._auditioning = True
                lanes.append(self._shown_examples(origin, random.Random(rng.getrandbits(64))))
            self.testing += operator.testing
        self.busy += len(lanes)
        await gather(lanes)

    def adopted(self, child: Child) -> None:
        """An evolver that had nothing new for one champion may have for the next."""
        (self._edit if child.draft else self._examples).losses = self._edit.barren = 0

    async def _edited(self, origin: Origin, serial: int, focus: int, group: Group, order: Sequence[int]) -> None:
        parent, champion = origin.parents[0], self._pool.champion
        failures, successes = await self._lessons.find(parent, focus, order, self._affords)
        if group:
            failures = await self._lessons.lost_first(group, failures, successes)
        angle = ANGLES[origin.island % len(ANGLES)]
        mutation = MutationRequest(
            parent, (*failures, *successes), serial, focus, ((group, None),) if group else (), angle
        )
        draft = await self._evaluator.evolve(mutation)
        self.busy -= 1
        if child := self._new(draft.child, origin, self._edit, draft):
            self._edit.barren = 0
            self._pool.enter(child)
        elif champion == self._pool.champion:
            self._edit.barren += 1

    async def _shown_examples(self, origin: Origin, rng: random.Random) -> None:
        one = await with_new_examples(self._evaluator, origin.parents[0], self._max_demos, rng, self._affords)
        if child := self._new(one, origin, self._examples):
            if self._examples_matter or await self._audition(child):
                self._examples.barren = 0
                self._pool.enter(child)
            else:
                self._examples.barren += INERT
                self._pool.record(child, kept=False)
        else:
            self._examples.barren += 1
        self.busy -= 1
        self._auditioning = False

    async def _audition(self, child: Child) -> bool:
        """Worked examples lengthen every call, so they must be seen to do something."""
        runners, size = (child.individual, *child.origin.parents), self._heats.batch_size
        batches = [self._heats.next_batch() for _ in range(max(1, AUDITION // size))]
        if not self._affords(size * len(batches)):
            return True  # the finals will tell
        heats = await gather(self._heats.run(Heat(runners, batch)) for batch in dict.fromkeys(batches))
        self._examples_matter = any((scores[0] != scores[1]).any() for scores in heats)
        return self._examples_matter

    def _new(
        self, one: Individual | None, origin: Origin, operator: Operator, draft: Draft | None = None
    ) -> Child | None:
        if one is None or one in self._effects.carried:
            return None
        operator.losses += 1
        self._effects.add_child(one, origin.parents[0], operator.name)
        return Child(one, origin, draft)
