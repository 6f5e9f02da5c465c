"""The evaluator of a real run: what the search asks for becomes jobs, and their results come back in a fixed order."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._util.digest import digest
from ..evolver.evolver import Evolver
from ..lm.meter import JobAccount, JobCost
from ..search.individual import Demo, Group, Individual, Retrieved
from ..search.protocols import EVOLVER_LAG, Draft, MutationRequest, PlanScore, Split
from ..search.scheduler import Turn
from .answering import Answered, answer_row
from .banks import BankSource, Training
from .blame import blame
from .demos import DemoSource
from .dispatch import Dispatcher
from .feedback import FeedbackBuilder
from .group_scorer import GroupScorer
from .plan import Plan
from .rollout_scores import RolloutScores
from .serving import Aims, Row, Serving, ServingEstimator
from .worker import RolloutContext, RolloutJob

REPLY_DOES_NOT_FIT = "The evolver's max_tokens no longer fitted under the cap. Lower it, or raise the cap."


class ProgramEvaluator:
    """Implements `search.protocols.Evaluator` for a DSPy program."""

    def __init__(
        self,
        task: RolloutContext,
        dispatcher: Dispatcher,
        plan: Plan,
        rollout_scores: RolloutScores,
        scorers: Sequence[GroupScorer],
        evolver: Evolver,
        classes: Sequence[str],
        initial_group: Group,
        aims: Aims,
        training: Training,
    ) -> None:
        """`scorers` has one for each rule that the search may choose."""
        group_scorer, self._scorers = scorers[0], scorers
        self.rules: Sequence[str] = [scorer.rule.name for scorer in scorers]
        self.seed, self.classes = task.template.seed, classes
        self.initial_group, self.models = initial_group, tuple(task.template.lms)
        self.estimator = ServingEstimator(task, rollout_scores, group_scorer, aims)
        self.feedback_size, self.metric_size = len(task.examples["feedback"]), self.estimator.validation_rows
        self.spare_size, self.max_answer_cost = aims.spare, aims.max_answer_cost
        self.confirming = self.estimator.spare_rows if aims.classes else range(0)
        self.rollout_scores, self.group_scorer, self.plan = rollout_scores, group_scorer, plan
        self.takes_demos = True  # False where they could change no prompt
        self.problems: Counter[str] = Counter()  # why drafts gave no child
        self._dispatcher, self._evolver, self._task = dispatcher, evolver, task
        self._feedback = FeedbackBuilder(task, rollout_scores, group_scorer, classes, self.metric_size)
        self._demos, self._banks = DemoSource(task, rollout_scores), BankSource(task, rollout_scores, training)
        self._clock = 0  # jobs handed out

    async def run(self, individual: Individual, split: Split, examples: Sequence[int]) -> np.ndarray:
        await self._roll((individual,), split, examples)
        entries = self.rollout_scores.entries(individual, split)
        return np.array([entries[example].score for example in examples], dtype=float)

    def cached_scores(self, individual: Individual, split: Split) -> np.ndarray:
        return self.rollout_scores.cached_scores(individual, split)

    async def vote(self, group: Group, split: Split, examples: Sequence[int], *, exact: bool = True) -> np.ndarray:
        await self._roll(group, split, examples)
        slots = self.group_scorer.request(group, split, examples, exact)
        await self._turn(sum(isinstance(slot, str) for slot in slots))
        return np.array(self.group_scorer.collect(slots), dtype=float)

    async def plan_score(self, group: Group, examples: Sequence[int], *, exact: bool = False) -> PlanScore:
        rule, vote_scores = self.group_scorer.rule, None
        if (len(group) > 1 and not rule.counts_answers) or (rule.custom and exact):
            vote_scores = (await self.vote(group, "metric", examples, exact=exact)).tolist()
        else:
            await self._roll(group, "metric", examples)
        return self.estimator.plan_score(group, examples, vote_scores, exact=exact)

    def use_rule(self, name: str) -> None:
        if (scorer := self._scorers[self.rules.index(name)]) is not self.group_scorer:
            task, scores, self.group_scorer = self._task, self.rollout_scores, scorer
            scores.use_rule(scorer.rule)
            self.estimator = ServingEstimator(task, scores, scorer, self.estimator.aims)
            self._feedback = FeedbackBuilder(task, scores, scorer, self.classes, self.metric_size)

    async def serve(self, group: Group, serving: Serving, rows: Sequence[Row]) -> list[Answered]:
        """The answers that the ensemble gives on these rows. Every member is run, so that they can calibrate it too."""
        for split in dict.fromkeys(split for split, _ in rows):
            await self.vote(group, split, [example for other, example in rows if other == split])
        scores, scorer = self.rollout_scores, self.group_scorer
        return [answer_row(scores, scorer, group, serving, row, self.estimator.classified([row])) for row in rows]

    def answer_cost(self, individual: Individual) -> float:
        return self.rollout_scores.answer_cost(individual)

    async def evolve(self, mutation: MutationRequest) -> Draft:
        if not self.plan.fits("edit"):
            self.problems[REPLY_DOES_NOT_FIT] += 1
            return Draft(None, problem=REPLY_DOES_NOT_FIT)
        parent, examples = self._feedback.parent(mutation), self._feedback.examples(mutation)

        def work(account: JobAccount) -> dict[str, Any]:
            def charging(role: str) -> Any:
                return account.charging(role, "evolver", shared=role == "compressor")

            draft = self._evolver.write(mutation, parent, examples, charging)
            return {**vars(draft), "child": draft.child and draft.child.instructions}

        self.plan.expect("edit")
        pending = self._dispatcher.local("draft", _draft_key(mutation), work)
        await self._turn(1, lag=EVOLVER_LAG)
        result = self._dispatcher.wait(pending)
        self.plan.book("edit", JobCost.load(result["bill"]))
        child = result["child"] and replace(mutation.parent, instructions=tuple(result["child"]))
        if child is None:
            self.problems[result["problem"]] += 1
        return Draft(child, result["reply"], result["feedback"], result["problem"])

    async def demo(self, individual: Individual, example: int) -> Demo | None:
        if not self.takes_demos:
            return None
        if labelled := self._demos.labelled(example):
            return labelled
        author = self._demos.author(individual, example)
        await self._roll((author,), "feedback", [example])
        return self._demos.bootstrapped(RolloutJob(author, "feedback", example))

    @property
    def has_stages(self) -> bool:
        return self._task.has_stages

    @property
    def labelled_stages(self) -> Collection[str]:
        return self._demos.labelled_stages.keys() if self.takes_demos else ()

    async def relabelled_demo(self, individual: Individual, example: int) -> Demo | None:
        await self._roll((individual,), "feedback", [example])
        return self._demos.relabelled(RolloutJob(individual, "feedback", example))

    def best_demos(self, count: int) -> list[Demo]:
        return self._demos.best(count) if self.takes_demos else []

    def nearest(self, count: int) -> Retrieved:
        return self._banks.nearest(count) if self.takes_demos else ()

    def blame(self, individual: Individual, example: int) -> list[float]:
        names = self._task.template.names
        if len(names) == 1:
            return [1.0]
        rollout = self.rollout_scores.rollout(RolloutJob(individual, "feedback", example))
        return blame(names, rollout, self._task.examples["feedback"][example])

    def remaining_rollouts(self) -> float:
        return self.plan.remaining_rollouts()

    def rollout_cost(self, answer_cost: float) -> float:
        spend = self.rollout_scores.mean_spend(self.seed) * answer_cost
        return self.plan.rollout_cost(spend.tokens, spend.dollars if self.models else None)

    def edit_cost(self) -> float:
        return self.plan.cost("edit") if self.plan.fits("edit") else math.inf

    def vote_cost(self, *, exact: bool = True) -> float:
        return self.plan.cost(self.group_scorer.kind(exact))

    async def _roll(self, members: Sequence[Individual | None], split: Split, examples: Sequence[int]) -> None:
        jobs = [job for member in members for job in self.rollout_scores.request(member, split, examples)]
        await self._turn(len(jobs))
        self.rollout_scores.collect(jobs)

    async def _turn(self, jobs: int, lag: int = 0) -> None:
        if jobs:
            self._clock += jobs
            await Turn(self._clock + lag)


def _draft_key(mutation: MutationRequest) -> str:
    groups = [[member.id for member in group] for group, _ in mutation.groups]
    parts: list[Any] = [mutation.parent.id, mutation.examples, mutation.serial, mutation.focus, mutation.angle, groups]
    if mutation.rewrite:  # the keys are those under which stored runs hold their drafts
        parts += [[], True]
    return digest("draft", *parts)
