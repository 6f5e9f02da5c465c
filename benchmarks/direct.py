"""Drives a strategy on a replayed or simulated task with no DSPy in between, in a fraction of a second a run.

It counts one call for a rollout and one for an evolver request, as a real run on these tasks does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dspy_cevolve.aggregators.trust import Trust
from dspy_cevolve.budget import PLANNED_SHARE
from dspy_cevolve.search.individual import Demo, Group, Individual, Retrieved
from dspy_cevolve.search.paper.search import Paper, PaperSearch
from dspy_cevolve.search.protocols import EVOLVER_LAG, Draft, MutationRequest, PlanScore, Split, seeded_rng
from dspy_cevolve.search.racing.search import Racing, RacingSearch
from dspy_cevolve.search.scheduler import Turn, drive
from dspy_cevolve.voting.fitting import Fit
from dspy_cevolve.voting.plan import UNTIL_SETTLED
from dspy_cevolve.voting.table import AnswerTable

from .search.recorded import NO_ANSWER
from .search.weighting import table_of, weighted_accuracy
from .search.world import Question, World

PROBE, ISLANDS = 8, 3


@dataclass(frozen=True)
class Result:
    instructions: list[str]  # strongest first
    calls: int
    rollouts: int
    children: int
    validation: list[Question]  # the examples that the result was chosen on
    trust: Trust | None  # what `Weighted` learnt, under `Racing`

    def accuracy(self, world: World, questions: Sequence[Question]) -> float:
        if self.trust is None:
            return world.accuracy(self.instructions, questions)
        return weighted_accuracy(world, self.instructions, self.trust, questions)


@dataclass(frozen=True)
class Table:
    """One individual on one set."""

    answers: np.ndarray
    paid: np.ndarray
    known: np.ndarray  # the scores that the search has seen


class WorldEvaluator:
    """A search's evaluator and its observer."""

    def __init__(self, world: World, calls: float, rollouts: float, seed: int, lots: bool) -> None:
        self.seed = Individual((world.seed_instruction,))
        count = len(world.feedback)
        self.spare_size = max(0, min(count // 2, count - 20, 300)) if world.has_valset and not lots else 0
        self.feedback_size, self.metric_size = count - self.spare_size, len(world.metric)
        self.initial_group: Group = (self.seed,)
        self.max_answer_cost, self.confirming = math.inf, range(0)
        self.models: tuple[str, ...] = ()
        self.rules: Sequence[str] = ["majority" if lots else "weighted"]
        self.classes: Sequence[str] = [question.gold for question in world.feedback[: self.feedback_size]]
        self.group: Group = (self.seed,)
        self.examples: Sequence[int] = ()
        self.fresh: Sequence[int] = ()
        self.rollouts = self.edits = 0
        self.children: set[Individual] = set()
        self._world, self._caps, self._seed, self._draws_lots = world, (calls, rollouts), seed, lots
        self._sets = {
            "feedback": world.feedback[: self.feedback_size],
            "metric": seeded_rng(seed, "order").sample(world.metric, self.metric_size)
            + world.feedback[self.feedback_size :],
        }
        self._gold = {split: np.array([hash(one.gold) for one in questions]) for split, questions in self._sets.items()}
        self._lots = np.random.default_rng(seed).random((ISLANDS, count + self.metric_size))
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
        backers = (answers[:, None] == answers[None]).sum(axis=0) * (answers != hash(NO_ANSWER))
        lots = self._lots[: len(group), chosen] if self._draws_lots else 0
        return (answers[(backers + lots).argmax(axis=0), range(len(chosen))] == self._gold[split][chosen]).astype(float)

    async def plan_score(self, group: Group, examples: Sequence[int], *, exact: bool = False) -> PlanScore:
        scores = await self.vote(group, "metric", examples)
        if self._draws_lots or len(group) == 1:
            return PlanScore(float(scores.mean()), scores, len(group), fits=True)
        fit = Fit(self.answer_table(group, examples), quick=True)
        _, scores = fit.served(UNTIL_SETTLED)
        return PlanScore(float(scores.mean()), scores, float(fit.asked(UNTIL_SETTLED).mean()), fits=True)

    def answer_table(self, group: Group, examples: Sequence[int]) -> AnswerTable:
        return table_of(self._world, [member.instructions[0] for member in group], self.questions(examples))

    def questions(self, examples: Sequence[int]) -> list[Question]:
        return [self._sets["metric"][example] for example in examples]

    def use_rule(self, name: str) -> None:
        """There is only one."""

    def answer_cost(self, individual: Individual) -> float:
        return 1.0

    async def evolve(self, mutation: MutationRequest) -> Draft:
        self.edits += 1
        await Turn(self.rollouts + self.edits + EVOLVER_LAG)
        scores = self.cached_scores(mutation.parent, "feedback")
        shown = [(self._world.feedback[example], bool(scores[example])) for example in mutation.examples]
        text = self._world.propose(mutation.parent.instructions[0], shown, (self._seed, mutation.serial))
        return Draft(Individual((text,), mutation.parent.demos))

    async def demo(self, individual: Individual, example: int) -> Demo | None:
        return Demo(example, (("self", str(example)),))

    @property
    def has_stages(self) -> bool:
        return False

    @property
    def labelled_stages(self) -> tuple[str, ...]:
        return ()

    async def relabelled_demo(self, individual: Individual, example: int) -> Demo | None:
        return None

    def best_demos(self, count: int) -> list[Demo]:
        return []

    def nearest(self, count: int) -> Retrieved:
        return ()

    def blame(self, individual: Individual, example: int) -> list[float]:
        return [1.0] * len(individual.instructions)

    def remaining_rollouts(self) -> float:
        calls, rollouts = self._caps
        return min(PLANNED_SHARE * calls - self.rollouts - self.edits, PLANNED_SHARE * rollouts - self.rollouts)

    def rollout_cost(self, answer_cost: float) -> float:
        return 1.0

    def edit_cost(self) -> float:
        return float(self._caps[0] < math.inf)

    def vote_cost(self, *, exact: bool = True) -> float:
        return 0.0

    def on_child(self, child: Individual, *arguments: Any, **options: Any) -> None:
        self.children.add(child)

    def on_migration(self, *arguments: Any) -> None:
        """Not kept."""

    def on_iteration(self, *arguments: Any) -> None:
        """Not kept."""

    def on_best_group(self, group: Group, examples: Sequence[int], fresh: Sequence[int] = ()) -> None:
        self.group, self.examples, self.fresh = group, examples, fresh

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
    islands: int = ISLANDS,
) -> Result:
    evaluator = WorldEvaluator(world, calls or math.inf, rollouts or math.inf, seed, lots=isinstance(strategy, Paper))
    drive(evaluator.run(evaluator.seed, "metric", range(PROBE)))
    if isinstance(strategy, Paper):
        drive(PaperSearch(strategy, evaluator, evaluator, islands, seed).run())
    else:
        drive(RacingSearch(strategy, evaluator, evaluator, islands, seed).run())
    return Result(
        [member.instructions[0] for member in evaluator.group],
        evaluator.rollouts + evaluator.edits,
        evaluator.rollouts,
        len(evaluator.children),
        evaluator.questions(evaluator.examples),
        None
        if isinstance(strategy, Paper)
        else evaluator.answer_table(evaluator.group, [*evaluator.examples, *evaluator.fresh]).trust,
    )
