"""One vote in progress: whom to ask next, and the result."""

import inspect
import logging
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import dspy

from .._util.dspy_internals import detached
from ..aggregators import Medoid, Rule
from ..aggregators.rule import given
from ..ballot import Ballot, Vote
from ..errors import VoteError
from ..lm.faults import classify
from ..program.invoke import as_prediction, run_coroutine
from .calibration import Calibration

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
    votes: list[Vote] = field(default_factory=list)
    answers: list[Hashable] = field(default_factory=list)  # of the members asked; None for one that failed

    def next_members(self) -> slice | None:
        """The members to ask now: all, one while stopping early, or if lazy the fewest that could settle the vote."""
        asked, waiting = len(self.votes), self.size - len(self.votes)
        needed = max(0, self.min_votes - len(given(self.answers)))
        if not waiting:
            return None
        if self.stop_at is not None and not self.rule.custom:
            count = needed or (0 if self._is_sure(self.stop_at, waiting) else 1)
        elif self.lazy:
            enough = (n for n in range(needed, waiting) if self.rule.could_settle(self.answers, n, waiting - n))
            count = next(enough, waiting)
        else:
            count = waiting
        return slice(asked, asked + count) if count else None

    def _is_sure(self, stop_at: float, waiting: int) -> bool:
        if self.rule.settled(self.answers, waiting):
            return True
        return self.rule.can_stop(self.answers) and (self._confidence() or 0) >= stop_at

    def _confidence(self) -> float | None:
        return self.calibration.confidence(self.rule, self.inputs, self.answers) if self.calibration else None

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
        try:
            with dspy.context(send_stream=None):
                return self.rule.vote(dict(self.inputs), [vote.prediction for vote in self.votes])
        except dspy.LMError as error:
            fault = classify(error, self.rule.lm or dspy.settings.lm)
            if fault.kind == "fatal" or self.rule.custom:
                raise
            logger.warning("The aggregator's model gave no reply, so word overlap decides: %s", fault.message)
            return Medoid(self.rule.fields)(self.inputs, self.predictions())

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
            result.__dict__["ballot"] = Ballot(tuple(votes), self._confidence(), fields or None)
        return result
