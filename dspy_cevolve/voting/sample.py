"""The members' scored answers on some examples, which is all that calibration needs."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dspy
import numpy as np

from ..aggregators import Rule
from ..aggregators.answers import ABSENT, answer_code
from ..aggregators.rule import given
from ..aggregators.trust import Trust
from ..comparison.compare import compare
from ..program.metric import Metric
from ..spend import NOTHING, Spend

FOLDS = 5


@dataclass
class Sample:
    """A row for each example and a column for each member."""

    rule: Rule
    inputs: Sequence[Mapping[str, Any]]
    answers: Sequence[Sequence[Hashable]]  # None where a member failed
    scores: np.ndarray
    labels: Sequence[Hashable]  # in the form of an answer; None where an example has none
    costs: Sequence[Spend] = ()  # of each member's answer, on average
    rule_cost: Spend = NOTHING  # of the rule's own requests, on an example that needs them
    vote_scores: Sequence[float] | None = None  # where the result need not be the leader's prediction

    @property
    def size(self) -> int:
        return self.scores.shape[1]

    @cached_property
    def codes(self) -> np.ndarray:
        return np.array([list(map(answer_code, row)) for row in self.answers], dtype=np.int64)

    @cached_property
    def trust(self) -> Trust | None:
        """What the rule learns from all the examples."""
        return Trust.fit(self.codes, self._voter_scores, self._label_codes) if self.rule.learns else None

    def leaders(self, asked: int) -> np.ndarray:
        """For each example the leader among the first `asked` members, as the ensemble will be served."""
        if self.trust is not None:
            return self.trust.winners(self.codes[:, :asked])
        rows = [row[:asked] for row in self.answers]
        pairs = zip(self.inputs, rows, strict=True)
        return np.array([self.rule.leader(inputs, row) if given(row) else 0 for inputs, row in pairs])

    def held_out_leaders(self, asked: int) -> np.ndarray:
        """As `leaders`, but a rule that learns has not seen the example."""
        if not self.rule.learns:
            return self.leaders(asked)
        leaders = np.zeros(len(self.answers), dtype=int)
        for held_out, trust in self._fold_trusts:
            leaders[held_out] = trust.winners(self.codes[held_out, :asked])
        return leaders

    def scores_of(self, leaders: np.ndarray) -> np.ndarray:
        return self._voter_scores[np.arange(len(leaders)), leaders]

    @cached_property
    def _voter_scores(self) -> np.ndarray:
        """An answer that the rule cannot read counts for nothing, even if the metric likes it."""
        return np.where(self.codes == ABSENT, 0.0, self.scores)

    @cached_property
    def _label_codes(self) -> np.ndarray:
        return np.array(list(map(answer_code, self.labels)), dtype=np.int64)

    @cached_property
    def _fold_trusts(self) -> list[tuple[np.ndarray, Trust]]:
        return [
            (held_out, Trust.fit(self.codes[~held_out], self._voter_scores[~held_out], self._label_codes[~held_out]))
            for held_out in folds(len(self.answers))
        ]


def folds(count: int) -> list[np.ndarray]:
    """For each fold, which examples it holds out. They are dealt at random, since labels may come in a cycle."""
    dealt = np.random.RandomState(0).permutation(count) % FOLDS  # this generator's numbers never change
    return [dealt == fold for fold in range(min(FOLDS, count))]


def read_answer(rule: Rule, prediction: dspy.Prediction | None) -> Hashable:
    """The member's answer, or None if it failed or the rule's `key` cannot read it."""
    try:
        return None if prediction is None else rule.answer(prediction)
    except Exception:
        return None


def read_label(rule: Rule, example: dspy.Example, names: Sequence[str]) -> Hashable:
    """The example's label in the form of an answer, if it has one for each of the voting fields `names`."""
    labels = example.labels()
    if not names or not all(name in labels for name in names):
        return None
    return read_answer(rule, dspy.Prediction({name: labels[name] for name in names}))


def run_members(
    members: Sequence[dspy.Module],
    rule: Rule,
    examples: Sequence[dspy.Example],
    metric: Callable[..., Any],
    score_range: tuple[float, float],
    num_threads: int | None,
) -> Sample:
    """Run each member once on each example, and score the answers and their votes."""
    programs = {f"member {index}": member for index, member in enumerate(members)}
    result = compare(programs, examples, metric, num_threads=num_threads, score_range=score_range)
    examples = [examples[index] for index in result.indices]
    predictions = list(zip(*(row.predictions for row in result.rows), strict=True))
    first = next((one for row in predictions for one in given(row)), dspy.Prediction())
    sample = Sample(
        rule=rule,
        inputs=[dict(example.inputs().items()) for example in examples],
        answers=[[read_answer(rule, prediction) for prediction in row] for row in predictions],
        scores=np.array([row.scores for row in result.rows]).T,
        labels=[read_label(rule, example, rule.names(first)) for example in examples],
        costs=[Spend(calls=row.calls, tokens=row.tokens) for row in result.rows],
    )
    if not rule.counts_answers:
        _score_votes(sample, examples, predictions, Metric(metric, score_range), num_threads)
    return sample


def _score_votes(
    sample: Sample, examples: Sequence[dspy.Example], predictions: Sequence[Any], metric: Metric, threads: int | None
) -> None:
    """Only the votes that are not settled are run and scored: a settled one has its leader's score."""

    def vote(index: int) -> Any:
        return sample.rule.vote(dict(sample.inputs[index]), predictions[index])

    def grade(asked: dspy.Example, prediction: dspy.Prediction) -> float:
        return metric.grade(examples[asked.index], prediction).score

    scores = sample.scores_of(sample.leaders(sample.size))
    disputed = [index for index, row in enumerate(sample.answers) if given(row) and not sample.rule.can_stop(row)]
    if disputed:
        questions = [dspy.Example(index=index).with_inputs("index") for index in disputed]
        result = compare({"the vote": vote}, questions, grade, num_threads=threads)
        row = result.rows[0]
        scores[[disputed[index] for index in result.indices]] = row.scores
        sample.rule_cost = Spend(calls=row.calls, tokens=row.tokens)
    sample.vote_scores = scores.tolist()
