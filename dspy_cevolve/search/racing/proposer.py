"""Makes the children of a `Racing` search: a new instruction, or new demos."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from ..individual import Group, Individual
from ..protocols import Draft, Evaluator, MutationRequest, Origin
from .demos import with_new_demos
from .estimates import Estimates, Gap
from .feedback import BATCH, FeedbackSampler
from .population import Child, Population

ANGLES = (  # one for each island, so that the members of a group go about the task in different ways
    "Prefer clear rules and definitions that settle such cases.",
    "Prefer a procedure, such as steps to take and things to check before answering.",
    "Prefer contrasts that tell easily confused cases apart.",
)
MOST_FAILED_ATTEMPTS = 8  # in a row with no new child, after which an operator is given up
NO_EFFECT = 3  # the failed attempts that demos which change no score count for
FEWER_DEMOS = 0.2  # the chance that a new set of demos has half the largest size
TRIED_SHOWN = 4


@dataclass
class Operator:
    """A way to make a child."""

    name: str
    failed_attempts: int = 0

    @property
    def is_spent(self) -> bool:
        return self.failed_attempts >= MOST_FAILED_ATTEMPTS


class Proposer:
    """Chooses an operator by what it promises for the parent, and applies it."""

    def __init__(
        self,
        evaluator: Evaluator,
        estimates: Estimates,
        population: Population,
        failures: int,
        max_demos: int,
        rng: random.Random,
        affords: Callable[[float], bool],
    ) -> None:
        self._evaluator, self._estimates, self._population = evaluator, estimates, population
        self._max_demos, self._rng, self._affords = max_demos, rng, affords
        self.sampler = FeedbackSampler(evaluator, failures, rng, affords)
        self._edit = Operator("edit")
        self._demos = Operator("examples", failed_attempts=0 if max_demos else MOST_FAILED_ATTEMPTS)
        self._demos_without_effect = 0
        self._uses: Counter[str] = Counter()
        self._tried: dict[Individual, list[Individual]] = defaultdict(list)
        self._changes: dict[Individual, float] = {}  # of each child against its parent, as last estimated

    @property
    def is_spent(self) -> bool:
        return self._edit.is_spent and self._demos.is_spent

    def choose(self, parent: Individual, spare: float) -> Operator | None:
        """None if no operator is left that `spare` rollouts can pay for."""
        able = [self._demos] if spare >= 0 else []
        if spare >= BATCH + self._evaluator.edit_cost():
            able.append(self._edit)
        able = [operator for operator in able if not operator.is_spent]
        if not able:
            return None
        weights = [self._promise(parent, operator) for operator in able]
        if sum(self._uses.values()) < 2 * len(self._population.islands):  # nothing is known yet, so they take turns
            operator = min(able, key=lambda one: self._uses[one.name])
        else:
            operator = self._rng.choices(able, weights)[0]
        self._uses[operator.name] += 1
        return operator

    async def propose(self, operator: Operator, origin: Origin, serial: int, group: Group) -> Child | None:
        """`group` is the one that the parent sits in, if the child is to be written from that group's failures."""
        parent, draft = origin.parents[0], None
        if operator is self._edit:
            draft = await self._rewrite(origin, serial, group)
            child = draft.child
        else:
            child = await self._with_demos(parent, group)
        if child is None or self._population.is_known(child) or self._costs_too_much(child):
            operator.failed_attempts += 1
            return None
        if operator is self._edit:
            self._tried[parent].append(child)
        operator.failed_attempts = 0 if operator is self._edit else self._demos_without_effect
        return Child(child, origin, draft)

    def note_result(self, child: Child, gap: Gap) -> None:
        """For the evolver, which is told how its earlier edits of a parent did."""
        self._changes[child.individual] = round(gap.mean, 2)

    def note_no_effect(self, child: Child) -> None:
        """Demos lengthen every call, so they are given up if they do nothing."""
        if child.draft is None and not child.origin.parents[0].demos:
            self._demos_without_effect += NO_EFFECT
            self._demos.failed_attempts += NO_EFFECT

    def note_new_parent(self) -> None:
        """An evolver that had nothing new for one parent may have for the next."""
        self._edit.failed_attempts = 0

    async def _rewrite(self, origin: Origin, serial: int, group: Group) -> Draft:
        parent, edits = origin.parents[0], self._uses["edit"] - 1
        # Every predictor has its turn, and in time on every island.
        predictors = len(parent.instructions)
        focus = (edits + edits // math.lcm(predictors, len(self._population.islands))) % predictors
        failures = await self.sampler.failures(parent, focus, group)
        tried = [(child, self._changes[child]) for child in self._tried[parent] if child in self._changes]
        request = MutationRequest(
            parent,
            tuple(failures if group and failures else [*failures, *self.sampler.successes(parent, failures)]),
            serial,
            focus,
            groups=((group, None),) if group and failures else (),
            angle=ANGLES[origin.island % len(ANGLES)],
            tried=tuple(tried[-TRIED_SHOWN:]),
            rewrite=True,
        )
        return await self._evaluator.evolve(request)

    async def _with_demos(self, parent: Individual, group: Group) -> Individual | None:
        rng = random.Random(self._rng.getrandbits(64))
        size = math.ceil(self._max_demos / 2) if rng.random() < FEWER_DEMOS else self._max_demos
        failures = await self.sampler.failures(parent, None, group) if group else []
        return await with_new_demos(self._evaluator, parent, size, failures, rng, self._affords)

    def _costs_too_much(self, child: Individual) -> bool:
        return self._evaluator.answer_cost(child) > self._evaluator.max_answer_cost

    def _promise(self, parent: Individual, operator: Operator) -> float:
        prospect = self._estimates.prospect(parent, "edit" if operator is self._edit else "demos")
        expected_improvement = max(prospect.mean, 0) + prospect.doubt()
        return (expected_improvement / (1 + operator.failed_attempts)) ** 2 + 1e-12
