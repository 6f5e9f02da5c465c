"""One vote in progress: whom to ask next, and the result."""

import inspect
import logging
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import dspy

from .._util.dspy_internals import detached
from ..aggregators import Medoid, answer_of
from ..aggregators.registry import is_built_in
from ..ballot import Ballot, Vote
from ..errors import VoteError
from ..lm.faults import classify
from ..program.invoke import as_prediction, run_coroutine

logger = logging.getLogger(__name__)


class Tally:
    """The votes so far of `size` members, who are asked strongest first."""

    def __init__(self, rule: Any, size: int, lazy: bool, min_votes: int) -> None:
        self.rule, self.size, self.min_votes = rule, size, min_votes
        self.lazy = lazy and is_built_in(rule)  # nothing is known of how a custom rule counts
        self.votes: list[Vote] = []
        self.answers: dict[int, Hashable] = {}  # by member

    def next_members(self) -> slice | None:
        """The members to ask now: all, or if lazy the fewest that settle the vote by joining one answer."""
        asked, answers = len(self.votes), list(self.answers.values())
        count = waiting = self.size - asked
        if self.lazy:
            counts = range(max(0, self.min_votes - len(answers)), waiting)
            count = next((n for n in counts if self._could_settle(answers, n, waiting - n)), waiting)
        return slice(asked, asked + count) if count else None

    def _could_settle(self, answers: list[Hashable], joining: int, waiting: int) -> bool:
        return any(self.rule.settled(answers + [answer] * joining, waiting) for answer in set(answers) or [None])

    def add(self, votes: list[Vote]) -> None:
        for vote in votes:
            if vote.prediction is not None:
                try:
                    self.answers[len(self.votes)] = answer_of(self.rule, vote.prediction)
                except Exception as error:  # a user's `key` may choke on one member's answer
                    logger.warning("A member's answer cannot be compared, so it abstains: %r", error)
                    vote = Vote("failed", error=error)
            self.votes.append(vote)

    def predictions(self) -> list[dspy.Prediction]:
        """Those of the members that voted, if they are enough."""
        predictions = [vote.prediction for vote in self.votes if vote.prediction is not None]
        if len(predictions) >= self.min_votes:
            return predictions
        errors = {index: vote.error for index, vote in enumerate(self.votes) if vote.error is not None}
        causes = "".join(f"\n  member {index}: {type(error).__name__}: {error}" for index, error in errors.items())
        message = f"{len(predictions)} of {self.size} members answered, and min_votes is {self.min_votes}.{causes}"
        raise VoteError(message) from next(iter(errors.values()), None)

    def decide(self, inputs: Mapping[str, Any], predictions: list[dspy.Prediction]) -> Any:
        """What the rule returns, which for an async rule is still to be awaited."""
        try:
            with dspy.context(send_stream=None):
                return self.rule(dict(inputs), predictions)
        except dspy.LMError as error:
            fault = classify(error, getattr(self.rule, "lm", None) or dspy.settings.lm)
            if fault.kind == "fatal" or not is_built_in(self.rule):
                raise
            logger.warning("The aggregator's model gave no reply, so word overlap decides: %s", fault.message)
            return Medoid(self.rule.fields)(inputs, predictions)

    def result(self, decision: Any) -> dspy.Prediction:
        """The rule's prediction with the ballot beside its fields."""
        decision = run_coroutine(decision) if inspect.isawaitable(decision) else decision
        # A copy, or the winner would hold a ballot that holds the winner.
        result = detached(as_prediction(decision, self.rule))
        agrees = self._backers(result)
        votes = [replace(vote, agrees=index in agrees) for index, vote in enumerate(self.votes)]
        if "ballot" not in result:  # a field of that name keeps it
            result.__dict__["ballot"] = Ballot((*votes, *[Vote("skipped")] * (self.size - len(votes))))
        return result

    def _backers(self, result: dspy.Prediction) -> set[int]:
        if is_built_in(self.rule):
            answer = self.rule.answer(result)
            return {index for index, given in self.answers.items() if given == answer}
        # A custom rule may add fields or drop some, so only those on both sides are compared.
        backers = set()
        for index, vote in enumerate(self.votes):
            theirs = dict(vote.prediction.items()) if vote.prediction is not None else {}
            shared = [name for name in theirs if name in result]
            both = [dspy.Prediction({name: side[name] for name in shared}) for side in (theirs, result)]
            if shared and answer_of(self.rule, both[0]) == answer_of(self.rule, both[1]):
                backers.add(index)
        return backers
