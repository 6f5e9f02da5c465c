"""One vote in progress: whom to ask next, and the result."""

import inspect
import logging
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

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
from .plan import UNTIL_SETTLED, Results, may_stop
from .table import Answers, stack_logprobs

logger = logging.getLogger(__name__)


@dataclass
class Tally:
    """The votes so far of `size` members on one input. They are asked strongest first."""

    rule: Rule
    inputs: Mapping[str, Any]
    size: int
    lazy: bool
    min_votes: int
    calibration: Calibration | None
    stop_at: float | None
    classified: np.ndarray | None = None  # by the plan's classifier, unless that was fitted on this input
    votes: list[Vote] = field(default_factory=list)
    answers: list[Hashable] = field(default_factory=list)  # of the members asked; None for one that failed
    _assessed: dict[int, tuple[Results, float]] = field(default_factory=dict)  # by the number asked

    def __post_init__(self) -> None:
        if self.classified is None and self.calibration and self.calibration.classifier:
            self.classified = self.calibration.classifier.logprobs([self.inputs])

    def next_members(self) -> slice | None:
        """The members to ask now: all, one while stopping early, or if lazy the fewest that could settle the vote."""
        asked, waiting = len(self.votes), self.size - len(self.votes)
        stop_at = UNTIL_SETTLED if self.stop_at is None and self.lazy else self.stop_at
        if not waiting or stop_at is None or self.rule.custom:
            count = waiting
        elif given(self.answers) and self._may_stop(stop_at, waiting):
            count = 0
        else:
            needed = max(1, self.min_votes - len(given(self.answers)))
            count = min(needed, waiting) if stop_at < UNTIL_SETTLED else self._fewest_to_settle(needed, waiting)
        return slice(asked, asked + count) if count else None

    def _may_stop(self, stop_at: float, waiting: int) -> bool:
        settled = not self._pool_decides and self.rule.settled(self.answers, waiting)
        may_be_sure = self.calibration and stop_at < UNTIL_SETTLED and self.rule.can_stop(self.answers)
        confidence = self._assess()[1] if may_be_sure else NO_STOP
        return bool(may_stop(len(given(self.answers)), settled, confidence, stop_at, self.min_votes))

    def _fewest_to_settle(self, needed: int, waiting: int) -> int:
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
            logprobs = [None if vote.prediction is None else label_logprobs(vote.prediction) for vote in self.votes]
            known = stack_logprobs([logprobs]) if self.calibration.reads_probabilities else None
            said = Answers(self.rule, [self.inputs], [self.answers], logprobs=known, classifier=self.classified)
            results, confidence = self.calibration.assess(said)
            self._assessed[len(self.answers)] = results, min(confidence, self._highest_confidence)
        return self._assessed[len(self.answers)]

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
        predictions = given([vote.prediction for vote in self.votes])
        if len(predictions) >= self.min_votes:
            return predictions
        errors = {index: vote.error for index, vote in enumerate(self.votes) if vote.error is not None}
        causes = "".join(f"\n  member {index}: {type(error).__name__}: {error}" for index, error in errors.items())
        message = f"{len(predictions)} of {self.size} members answered, and min_votes is {self.min_votes}.{causes}"
        raise VoteError(message) from next(iter(errors.values()), None)

    def decide(self) -> Any:
        """What the rule returns, which for an async rule is still to be awaited."""
        if self._pool_decides:
            return self._pooled()
        try:
            with dspy.context(send_stream=None):
                return self.rule.vote(dict(self.inputs), [vote.prediction for vote in self.votes])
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
        prediction = self.votes[leader].prediction
        assert prediction is not None
        return (
            prediction
            if answer_code(self.answers[leader]) == answer
            else labels.given_to(prediction, answer, self.rule)
        )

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
        votes += [Vote("skipped")] * (self.size - len(votes))
        backers = self.rule.field_backers(result, self.predictions())
        fields = {path: count / self.size for path, count in backers.items()}
        if "ballot" not in result:  # a field of that name keeps it
            result.__dict__["ballot"] = self._ballot(votes, fields or None)
        return result
