"""Drives a strategy on a replayed or simulated task with no DSPy in between, in a fraction of a second a run.

It counts one call for a rollout and one for an evolver request, as a real run on these tasks does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dspy_cevolve.budget import PLANNED_SHARE
from dspy_cevolve.search.individual import Demo, Group, Individual
from dspy_cevolve.search.paper.search import Paper, PaperSearch
from dspy_cevolve.search.protocols import EVOLVER_LAG, Draft, MutationRequest, Split, seeded_rng
from dspy_cevolve.search.racing.search import Racing, RacingSearch
from dspy_cevolve.search.racing.tuning import Tuning
from dspy_cevolve.search.scheduler import Turn, drive

from .search.world import World

PROBE, ISLANDS = 8, 3


@dataclass(frozen=True)
class Result:
    instructions: list[str]  # strongest first
    calls: int
    rollouts: int
    children: int


@dataclass(frozen=True)
class Table:
    """One individual on one set."""

    answers: np.ndarray
    paid: np.ndarray
    known: np.ndarray  # the scores that the search has seen


class WorldLab:
    """A lab and its journal."""

    def __init__(self, world: World, calls: float, rollouts: float, seed: int, lots: bool) -> None:
        self.seed = Individual((world.seed_instruction,))
        self.feedback_size, self.metric_size = len(world.feedback), len(world.metric)
        self.max_chars = 8000
        self.classes: Sequence[str] = [question.gold for question in world.feedback]
        self.group: Group = (self.seed,)
        self.rollouts = self.edits = self.children = 0
        self._world, self._caps, self._seed, self._draws_lots = world, (calls, rollouts), seed, lots
        self._sets = {
            "feedback": world.feedback,
            "metric": seeded_rng(seed, "order").sample(world.metric, self.metric_size),
        }
        self._gold = {split: np.array([hash(one.gold) for one in questions]) for split, questions in self._sets.items()}
        self._lots = np.random.default_rng(seed).random((ISLANDS, self.feedback_size + self.metric_size))
        self._tables: dict[tuple[Individual, Split], Table] = {}

    async def run(self, individual: Individual, split: Split, examples: Sequence[int]) -> np.ndarray:
        return await self.vote((individual,), split, examples)

    def cached_scores(self, individual: Individual, split: Split) -> np.ndarray:
        return self._table(individual, split).known.copy()

    async def vote(self, group: Group, split: Split, examples: Sequence[int], *, exact: bool = True) -> np.ndarray:
        chosen = np.array(examples, dtype=int)
        tables = [self._table(member, split) for member in group]
        if any(np.isnan(table.known[chosen]).any() for table in tables):
            for table in tables:
                self.rollouts += int((~table.paid[chosen]).sum())
                table.paid[chosen] = True
            await Turn(self.rollouts + self.edits)
            for table in tables:
                table.known[chosen] = table.answers[chosen] == self._gold[split][chosen]
        if len(group) == 1:
            return tables[0].known[chosen]
        answers = np.array([table.answers[chosen] for table in tables])
        backers = (answers[:, None] == answers[None]).sum(axis=0)
        lots = self._lots[: len(group), chosen] if self._draws_lots else 0
        return (answers[(backers + lots).argmax(axis=0), range(len(chosen))] == self._gold[split][chosen]).astype(float)

    async def evolve(self, mutation: MutationRequest) -> Draft:
        self.edits += 1
        await Turn(self.rollouts + self.edits + EVOLVER_LAG)
        scores = self.cached_scores(mutation.parent, "feedback")
        shown = [(self._world.feedback[example], bool(scores[example])) for example in mutation.examples]
        text = self._world.propose(mutation.parent.instructions[0], shown, (self._seed, mutation.serial))
        return Draft(Individual((text,), mutation.parent.demos))

    async def demo(self, individual: Individual, example: int) -> Demo | None:
        return Demo(example, (("self", str(example)),))

    def reaches(self, individual: Individual, example: int, focus: int) -> bool:
        return True

    def remaining_rollouts(self) -> float:
        calls, rollouts = self._caps
        return min(PLANNED_SHARE * calls - self.rollouts - self.edits, PLANNED_SHARE * rollouts - self.rollouts)

    def edit_cost(self) -> float:
        return float(self._caps[0] < math.inf)

    def vote_cost(self, *, exact: bool = True) -> float:
        return 0.0

    def on_child(self, *arguments: Any, **options: Any) -> None:
        self.children += 1

    def on_migration(self, *arguments: Any) -> None:
        """Not kept."""

    def on_iteration(self, *arguments: Any) -> None:
        """Not kept."""

    def on_best_group(self, group: Group, examples: Sequence[int]) -> None:
        self.group = group

    def _table(self, individual: Individual, split: Split) -> "Table":
        if (individual, split) not in self._tables:
            answers, questions = self._world.answers(individual.instructions[0]), self._sets[split]
            self._tables[individual, split] = Table(
                np.array([hash(answers[question.index]) for question in questions]),
                np.zeros(len(questions), dtype=bool),
                np.full(len(questions), np.nan),
            )
        return self._tables[individual, split]


def search(
    world: World,
    strategy: Paper | Racing,
    *,
    calls: float | None = None,
    rollouts: float | None = None,
    seed: int = 0,
    tuning: Tuning | None = None,
) -> Result:
    evaluator = WorldLab(world, calls or math.inf, rollouts or math.inf, seed, lots=isinstance(strategy, Paper))
    drive(evaluator.run(evaluator.seed, "metric", range(PROBE)))
    if isinstance(strategy, Paper):
        drive(PaperSearch(strategy, evaluator, evaluator, ISLANDS, seed).run())
    else:
        drive(RacingSearch(strategy, evaluator, evaluator, ISLANDS, seed, tuning).run())
    return Result(
        [member.instructions[0] for member in evaluator.group],
        evaluator.rollouts + evaluator.edits,
        evaluator.rollouts,
        evaluator.children,
    )
