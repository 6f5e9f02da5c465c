"""One vote in progress: whom to ask next, and the result."""

import inspect
import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import dspy
import numpy as np

from .._util.dspy_internals import detached
from ..aggregators import Rule, resolve_rule
from ..aggregators.answers import answer_code
from ..aggregators.rule import given
from ..ballot import Ballot, Vote
from ..errors import VoteError
from ..lm.faults import classify
from ..program.invoke import as_prediction, run_coroutine
from ..program.probabilities import LabelReader, label_logprobs
from .calibration import NO_STOP, Calibration
from .plan import UNTIL_SETTLED, Results, is_settled, may_stop
from .table import Answers, stack_logprobs

logger = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass
class Tally:
    """The votes so far of `size` members on one input. They are asked strongest first, or cheapest first."""

    rule: Rule
    inputs: Mapping[str, Any]
    size: int
    min_votes: int
    calibration: Calibration | None
    stop_at: float | None
    classified: np.ndarray | None = None  # by the plan's classifier, unless that was fitted on this input
    votes: list[Vote] = field(default_factory=list)  # in the order of asking
    answers: list[Hashable] = field(default_factory=list)  # of the members asked; None for one that failed
    _assessed: dict[int, tuple[Results, float]] = field(default_factory=dict)  # by the number asked

    def __post_init__(self) -> None:
        if self.classified is None and self.calibration and self.calibration.classifier:
            self.classified = self.calibration.classifier.logprobs([self.inputs])

    @cached_property
    def order(self) -> list[int]:
        return (self.calibration and self.calibration.order) or list(range(self.size))

    @property
    def asked(self) -> list[int]:
        return self.order[: len(self.votes)]

    def _by_member(self, values: Sequence[T], missing: T) -> list[T]:
        """From the order of asking to the members' own. `missing` stands for those that were not asked."""
        known = dict(zip(self.asked, values, strict=True))
        return [known.get(member, missing) for member in range(self.size)]

    def next_members(self) -> list[int]:
        """The members to ask now: all, one while stopping early, or if lazy the fewest that could settle the vote."""
        asked, waiting = len(self.votes), self.size - len(self.votes)
        stop_at = self.stop_at
        if not waiting or stop_at is None or self.rule.custom:
            count = waiting
        elif self._classifier_is_enough(stop_at) or (given(self.answers) and self._may_stop(stop_at)):
            count = 0
        else:
            needed = max(1, self.min_votes - len(given(self.answers)))
            count = min(needed, waiting) if stop_at < UNTIL_SETTLED else self._fewest_to_settle(needed, waiting)
        return self.order[asked : asked + count]

    def _classifier_is_enough(self, stop_at: float) -> bool:
        if self.votes or self.min_votes > 1 or self.calibration is None or self.calibration.fewest_asked:
            return False
        return self._firmness() >= stop_at

    def _firmness(self) -> float:
        assert self.calibration is not None
        return self.calibration.firmness(self.inputs, len(self.votes), *self._assess())

    def _may_stop(self, stop_at: float) -> bool:
        settled = not self._pool_decides and is_settled(self.rule, self.answers, self.order)
        may_be_sure = self.calibration and stop_at < UNTIL_SETTLED and self.rule.can_stop(self.answers)
        firmness = self._firmness() if may_be_sure else NO_STOP
        return bool(may_stop(len(given(self.answers)), settled, firmness, stop_at, self.min_votes))

    def _fewest_to_settle(self, needed: int, waiting: int) -> int:
        if self.order != sorted(self.order):  # a rule foresees only the votes of weaker members
            return waiting if self.rule.learns else min(needed, waiting)
        counts = () if self._pool_decides else range(needed, waiting)
        return next(
            (count for count in counts if self.rule.could_settle(self.answers, count, waiting - count)), waiting
        )

    @property
    def _pool_decides(self) -> bool:
        return self.calibration is not None and self.calibration.pool_decides

    @property
    def reader(self) -> LabelReader | None:
        """For running the members, where the plan reads their probabilities."""
        calibration = self.calibration
        if calibration and calibration.labels and calibration.reads_probabilities:
            return calibration.labels.reader(self.rule)
        return None

    @cached_property
    def _highest_confidence(self) -> float:
        known = self.calibration and self.calibration.known_text
        return known.highest_confidence(self.inputs) if known else 1.0

    def confidence(self) -> float | None:
        return self._assess()[1] if self.calibration else None

    def _assess(self) -> tuple[Results, float]:
        """Of the answers so far."""
        assert self.calibration is not None
        if len(self.answers) not in self._assessed:
            logprobs = [None if one is None else label_logprobs(one) for one in self._predictions_by_member()]
            known = stack_logprobs([logprobs]) if self.calibration.reads_probabilities else None
            answers = self._by_member(self.answers, None)
            said = Answers(self.rule, [self.inputs], [answers], logprobs=known, classifier=self.classified)
            results, confidence = self.calibration.assess(said, self.asked)
            self._assessed[len(self.answers)] = results, min(confidence, self._highest_confidence)
        return self._assessed[len(self.answers)]

    def _predictions_by_member(self) -> list[dspy.Prediction | None]:
        return self._by_member([vote.prediction for vote in self.votes], None)

    def add(self, votes: list[Vote]) -> None:
        for vote in votes:
            answer = None
            if vote.prediction is not None:
                try:
                    answer = self.rule.answer(vote.prediction)
                except Exception as error:  # a user's `key` may choke on one member's answer
                    logger.warning("A member's answer cannot be compared, so it abstains: %r", error)
                    vote = Vote("failed", error=error)
            self.votes.append(vote)
            self.answers.append(answer)

    def predictions(self) -> list[dspy.Prediction]:
        """Those of the members that voted, if they are enough."""
        predictions = given(self._predictions_by_member())
        if len(predictions) >= self.min_votes or not self.votes:
            return predictions
        errors = {
            index: vote.error for index, vote in zip(self.asked, self.votes, strict=True) if vote.error is not None
        }
        causes = "".join(f"\n  member {index}: {type(error).__name__}: {error}" for index, error in errors.items())
        message = f"{len(predictions)} of {self.size} members answered, and min_votes is {self.min_votes}.{causes}"
        raise VoteError(message) from next(iter(errors.values()), None)

    def decide(self) -> Any:
        """What the rule returns, which for an async rule is still to be awaited."""
        if self._pool_decides:
            return self._pooled()
        try:
            with dspy.context(send_stream=None):
                return self.rule.vote(dict(self.inputs), self._predictions_by_member())
        except dspy.LMError as error:
            fault = classify(error, self.rule.lm or dspy.settings.lm)
            if fault.kind == "fatal" or self.rule.custom:
                raise
            logger.warning("The aggregator's model gave no reply, so word overlap decides: %s", fault.message)
            return resolve_rule("medoid", fields=self.rule.fields, types=self.rule.types)(
                self.inputs, self.predictions()
            )

    def _pooled(self) -> dspy.Prediction:
        """The prediction of the first member that gave the label. If none did, the label replaces the leader's."""
        assert self.calibration is not None and self.calibration.labels is not None
        results, labels = self._assess()[0], self.calibration.labels
        leader, answer = results.leaders[0], results.answers[0]
        prediction = self._predictions_by_member()[leader]
        if prediction is not None and answer_code(self._by_member(self.answers, None)[leader]) == answer:
            return prediction
        return labels.given_to(dspy.Prediction() if prediction is None else prediction, answer, self.rule)

    def _ballot(self, votes: list[Vote], fields: dict[str, float] | None) -> Ballot:
        if self.calibration is None:
            return Ballot(tuple(votes), None, fields)
        (results, confidence), labels, probabilities = self._assess(), self.calibration.labels, None
        if labels is not None and results.probabilities is not None:
            pairs = zip(labels.typed(self.rule), results.probabilities[0].tolist(), strict=True)
            probabilities = dict(sorted(pairs, key=lambda pair: -pair[1]))
        return Ballot(tuple(votes), confidence, fields, probabilities)

    def result(self, decision: Any) -> dspy.Prediction:
        """The rule's prediction with the ballot beside its fields."""
        decision = run_coroutine(decision) if inspect.isawaitable(decision) else decision
        # A copy, or the winner would hold a ballot that holds the winner.
        result = detached(as_prediction(decision, self.rule))
        votes = [
            replace(vote, agrees=vote.prediction is not None and self.rule.backs(vote.prediction, result))
            for vote in self.votes
        ]
        votes = self._by_member(votes, Vote("skipped"))
        backers = self.rule.field_backers(result, self.predictions())
        fields = {path: count / self.size for path, count in backers.items()}
        if "ballot" not in result:  # a field of that name keeps it
            result.__dict__["ballot"] = self._ballot(votes, fields or None)
        return result
