"""Scores a group from its members' stored answers. No program runs again."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dspy

from .._util.digest import digest
from .._util.failures import FirstFailures
from .._util.text import clip, show_fields
from .._util.values import Unencodable, decode, encode
from ..aggregators import Medoid, Rule
from ..aggregators.answers import plurality
from ..errors import ConfigError
from ..lm.meter import JobAccount, JobCost
from ..program.invoke import as_prediction, run_coroutine
from ..search.individual import Group, Individual
from ..search.protocols import Split
from ..spend import Spend
from .dispatch import Dispatcher, Pending
from .plan import Plan
from .rollout_scores import Entry, RolloutScores
from .worker import RolloutJob, Worker, describe_error

ANSWER_CHARS = 600
FIRST_VOTES = 8  # if the rule or the metric raises on all of these, it is broken


@dataclass(frozen=True)
class VoteOutcome:
    """A vote on one example: its score, its answer as text, and how many members gave that answer."""

    score: float
    text: str
    backers: int


class GroupScorer:
    """A vote that counting can settle is scored at once. Any other is a job, whose result is stored."""

    def __init__(
        self,
        worker: Worker,
        dispatcher: Dispatcher,
        rollout_scores: RolloutScores,
        plan: Plan,
        rule: Rule,
        fields: Sequence[str],
        lm: Any,
        job: str,
    ) -> None:
        """`job` is the plan's name for a vote by this rule."""
        self._dispatcher, self._rollout_scores, self._plan = dispatcher, rollout_scores, plan
        self.rule, self.fields, self._lm, self._job = rule, fields, lm, job
        self._grade, self._examples = worker.grade, worker.task.examples
        self._stand_in = Medoid(fields) if rule.uses_model else None
        self._inputs: dict[tuple[Split, int], Mapping[str, Any]] = {}
        self._pending: dict[str, tuple[str, Pending[dict[str, Any]]]] = {}
        self._scores: dict[str, float] = {}
        self._rule_spend, self._paid_votes = Spend(), 0
        self._first_failures = FirstFailures(min(FIRST_VOTES, len(self._examples["metric"])))

    def kind(self, exact: bool) -> str:
        """Which of the plan's kinds of job such a vote is."""
        return self._job if exact or self._stand_in is None else "stand-in"

    def rule_cost(self) -> Spend:
        """Of the rule's own requests, on an example that needs any. Until one has been made, the plan's guess."""
        if self._paid_votes:
            return self._rule_spend * (1 / self._paid_votes)
        return self._plan.kinds[self._job].guess if self.rule.uses_model else Spend()

    def request(self, group: Group, split: Split, examples: Sequence[int], exact: bool) -> list[float | str]:
        """For each example its score, or the key to `collect` it by. The members have been run."""
        kind = self.kind(exact)
        slots: list[float | str] = []
        for example in examples:
            voters = self._voters(group, split, example)
            if not voters:
                slots.append(0.0)
                continue
            # The plan learns what a model's vote costs on average from all such votes, so each is a job.
            is_planned = kind == self._job and self.rule.uses_model and len(voters) > 1
            if not is_planned and (winner := self._plain_winner(voters, split, example)) is not None:
                slots.append(voters[winner][1].score)
                continue
            key = _key(kind, split, example, voters)
            if key not in self._scores and key not in self._pending:
                self._plan.expect(kind)
                self._pending[key] = kind, self._start(kind, key, [member for member, _ in voters], split, example)
            slots.append(self._scores.get(key, key))
        return slots

    def collect(self, slots: Sequence[float | str]) -> list[float]:
        for key in slots:
            if isinstance(key, str) and key in self._pending:
                kind, pending = self._pending[key]
                result = self._dispatcher.wait(pending)
                del self._pending[key]
                self._plan.book(kind, JobCost.load(result["bill"]))
                self._scores[key] = result["score"]
                if (spend := Spend(*result.get("rule_spend", ()))).calls:
                    self._rule_spend += spend
                    self._paid_votes += 1
                if error := result.get("error"):
                    self._count_error(error)
                if self._first_failures.hopeless_after(failed=bool(error)):
                    raise ConfigError(
                        f"The aggregator, or the metric on its result, raised on every vote so far: {error}"
                    )
        return [self._scores[slot] if isinstance(slot, str) else slot for slot in slots]

    def outcome(self, group: Group, split: Split, example: int, predictions: Sequence[Any]) -> VoteOutcome:
        """Of a vote that has been collected; `predictions` are the members'."""
        voted, voters = self.voting(group, split, example, predictions), self._voters(group, split, example)
        if not voters:
            return VoteOutcome(0.0, "", 0)
        if (index := self._plain_winner(voters, split, example)) is not None:
            backers = sum(entry.choice == voters[index][1].choice for _, entry in voters)
            return VoteOutcome(voters[index][1].score, self.text(voted[index][1]), backers)
        result = self._stored_vote(voters, split, example)
        if result is None:  # a checkpoint of one member, which the user's own rule has not seen
            return VoteOutcome(voters[0][1].score, self.text(voted[0][1]), 1)
        return VoteOutcome(result["score"], result["text"], result["backers"])

    def merged(self, group: Group, split: Split, example: int) -> dspy.Prediction | None:
        """The result of a vote that has been collected, unless counting settled it."""
        result = self._stored_vote(self._voters(group, split, example), split, example)
        encoded = None if result is None else result.get("encoded")
        return None if encoded is None else dspy.Prediction(decode(encoded))

    def grade(self, split: Split, example: int, prediction: dspy.Prediction) -> float:
        """The metric's score for a label that no member gave."""

        def work(account: JobAccount) -> dict[str, Any]:
            try:
                return {"score": self._grade(account, split, example, prediction).score}
            except Exception as error:
                return {"score": 0.0, "error": describe_error(error)}

        pending = self._dispatcher.local("vote", digest("label", split, example, show_fields(prediction)), work)
        return float(self._dispatcher.wait(pending)["score"])

    def voting(self, group: Group, split: Split, example: int, predictions: Sequence[Any]) -> list[tuple[Any, Any]]:
        """The members that do not abstain, each with its prediction."""
        return [(member, predictions[group.index(member)]) for member, _ in self._voters(group, split, example)]

    def text(self, prediction: Any) -> str:
        """The voting fields, for a person or the evolver to read."""
        fields = {name: prediction[name] for name in self.fields if name in prediction} or prediction
        text = show_fields(fields)
        return clip(text.partition(": ")[2] if len(fields) == 1 else text, ANSWER_CHARS)

    def _voters(self, group: Group, split: Split, example: int) -> list[tuple[Individual, Entry]]:
        entries = [(member, self._rollout_scores.entries(member, split)[example]) for member in group]
        return [(member, entry) for member, entry in entries if entry.answer is not None]

    def _stored_vote(self, voters: Sequence[Any], split: Split, example: int) -> dict[str, Any] | None:
        keys = [key for kind in (self._job, "stand-in") if (key := _key(kind, split, example, voters)) in self._scores]
        return self._dispatcher.stored_result(keys[0]) if keys else None

    def _plain_winner(self, voters: Sequence[Any], split: Split, example: int) -> int | None:
        """The voter whose prediction is the result, if that can be told without loading any."""
        choices = [entry.choice for _, entry in voters]
        if len(voters) == 1 and not self.rule.custom:
            return 0
        if self.rule.counts_answers:
            return self.rule.leader(self.inputs_of(split, example), choices)
        return plurality(choices) if self.rule.settled(choices, 0) else None

    def inputs_of(self, split: Split, example: int) -> Mapping[str, Any]:
        if (split, example) not in self._inputs:
            self._inputs[split, example] = dict(self._examples[split][example].inputs().items())
        return self._inputs[split, example]

    def _start(self, kind: str, key: str, members: list[Individual], split: Split, example: int) -> Pending[Any]:
        rule = self._stand_in if kind == "stand-in" and self._stand_in else self.rule
        inputs = dict(self.inputs_of(split, example))

        def work(account: JobAccount) -> dict[str, Any]:
            rollouts = [self._rollout_scores.rollout(RolloutJob(member, split, example)) for member in members]
            predictions = [rollout.prediction for rollout in rollouts]
            try:
                with account.charging("aggregator", f"vote/{split}/{example}", shared=True, trace=None, lm=self._lm):
                    result = _decide(rule, inputs, predictions)
                rule_spend = sum(account.cost.shared.values(), Spend())
                known = [rollout.score for rollout in rollouts if rollout.prediction is result]
                score = known[0] if known else self._grade(account, split, example, result).score
            except Exception as error:
                return {"score": 0.0, "text": "", "backers": 0, "error": describe_error(error)}
            backers = sum(rule.backs(prediction, result) for prediction in predictions)
            stored = {"score": score, "text": self.text(result), "backers": backers, "rule_spend": rule_spend.row()}
            with suppress(Unencodable):
                stored["encoded"] = encode(dict(result.items()))
            return stored

        return self._dispatcher.local("vote", key, work)

    def _count_error(self, error: str) -> None:
        self._rollout_scores.failures += 1
        self._rollout_scores.first_error = self._rollout_scores.first_error or error


def _decide(rule: Rule, inputs: dict[str, Any], predictions: list[Any]) -> dspy.Prediction:
    result = rule(inputs, predictions)
    return as_prediction(run_coroutine(result) if inspect.isawaitable(result) else result, rule)


def _key(kind: str, split: Split, example: int, voters: Sequence[Any]) -> str:
    return digest(kind, split, int(example), [entry.answer for _, entry in voters])
