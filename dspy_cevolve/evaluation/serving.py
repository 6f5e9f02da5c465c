"""How a group would do as it is served: calibrated, and stopping early if the limit on its cost demands that."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..search.individual import Group, Individual
from ..search.result import EPSILON
from ..spend import Spend
from ..voting.calibration import Calibration
from ..voting.sample import Sample, read_answer, read_label
from .group_scorer import GroupScorer
from .rollout_scores import RolloutScores
from .worker import RolloutContext, RolloutJob

Examples = tuple[int, ...]  # of the validation split


@dataclass(frozen=True)
class Serving:
    """A group's calibration, and the `stop_at` that keeps it within the limit."""

    sample: Sample
    calibration: Calibration
    stop_at: float | None
    fits: bool

    def winners(self) -> list[int | None]:
        """For each example the member whose prediction is the result, or None where the rule itself must say."""
        sample, served = self.sample, self.calibration.served(self.stop_at)
        leaders = [sample.held_out_leaders(asked) for asked in range(1, sample.size + 1)]
        winners: list[int | None] = []
        for example, asked in enumerate(served.asked):
            if asked < self.calibration.settled_after[example]:
                winners.append(int(leaders[asked - 1][example]))
            else:
                winners.append(int(leaders[-1][example]) if sample.rule.learns else None)
        return winners


class ServingEstimator:
    """Works from the answers that the search has paid for. Nothing is run or judged here."""

    def __init__(
        self, task: RolloutContext, rollout_scores: RolloutScores, group_scorer: GroupScorer, max_answer_cost: float
    ) -> None:
        self.max_answer_cost = max_answer_cost
        self._task, self._rollout_scores, self._group_scorer = task, rollout_scores, group_scorer
        self._labels = [
            read_label(group_scorer.rule, example, group_scorer.fields) for example in task.examples["metric"]
        ]
        self._answers = lru_cache(64)(self._load_answers)
        self._before_vote = lru_cache(16)(self.serving)

    def expected_scores(self, group: Group, examples: Examples, vote_scores: np.ndarray) -> np.ndarray:
        """`vote_scores` are those of the full vote, without calibration."""
        if len(group) == 1 or not examples:
            return vote_scores
        if not self._surely_fits(group) and (serving := self._before_vote(group, examples)).stop_at is not None:
            winners = serving.winners()
            pairs = zip(serving.sample.scores, winners, vote_scores, strict=True)
            return np.array([vote if winner is None else scores[winner] for scores, winner, vote in pairs])
        if self._group_scorer.rule.learns:
            sample = self._sample(group, examples)
            return sample.scores_of(sample.held_out_leaders(len(group)))
        return vote_scores

    def fits_cost(self, group: Group, examples: Examples) -> bool:
        if self._surely_fits(group):
            return True
        entries = [self._rollout_scores.entries(member, "metric") for member in group]
        if not examples or not all(example in table for table in entries for example in examples):
            return False
        return self._before_vote(group, examples).fits

    def serving(self, group: Group, examples: Examples, vote_scores: Sequence[float] | None = None) -> Serving:
        sample = self._sample(group, examples)
        sample.vote_scores = None if self._group_scorer.rule.counts_answers else vote_scores
        calibration = Calibration.fit(sample)
        limit = (self.max_answer_cost + EPSILON) * self._seed_tokens()
        if calibration.cost().tokens <= limit:
            return Serving(sample, calibration, None, fits=True)
        stop_at = calibration.stop_within(limit)
        return Serving(sample, calibration, stop_at, fits=stop_at is not None)

    def _surely_fits(self, group: Group) -> bool:
        """Whether the full vote fits even if the rule makes its own request every time."""
        if self.max_answer_cost == math.inf:
            return True
        cost = sum(map(self._rollout_scores.answer_cost, group))
        if len(group) > 1:
            cost += self._group_scorer.rule_cost().tokens / self._seed_tokens()
        return cost <= self.max_answer_cost + EPSILON

    def _seed_tokens(self) -> float:
        return max(1.0, self._rollout_scores.mean_spend(self._task.template.seed).tokens)

    def _sample(self, group: Group, examples: Examples) -> Sample:
        tables = [self._rollout_scores.entries(member, "metric") for member in group]
        return Sample(
            rule=self._group_scorer.rule,
            inputs=[self._group_scorer.inputs_of("metric", example) for example in examples],
            answers=list(zip(*(self._answers(member, examples) for member in group), strict=True)),
            scores=np.array([[table[example].score for example in examples] for table in tables]).T,
            labels=[self._labels[example] for example in examples],
            costs=[self._cost(member) for member in group],
            rule_cost=self._group_scorer.rule_cost(),
        )

    def _cost(self, member: Individual) -> Spend:
        tokens = self._rollout_scores.answer_cost(member) * self._seed_tokens()
        return Spend(calls=self._rollout_scores.mean_spend(member).calls, tokens=tokens)

    def _load_answers(self, member: Individual, examples: Examples) -> list[Hashable]:
        rule, entries = self._group_scorer.rule, self._rollout_scores.entries(member, "metric")
        if rule.counts_answers:
            return [entries[example].answer for example in examples]
        rollouts = [self._rollout_scores.rollout(RolloutJob(member, "metric", example)) for example in examples]
        return [read_answer(rule, rollout.prediction) for rollout in rollouts]
