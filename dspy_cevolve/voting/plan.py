"""The serving plan: what the members' answers amount to, how sure that is, and when to stop asking.

These functions take many rows or one, so the same code scores a plan on the answer table and serves it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..aggregators import Rule
from ..aggregators.answers import ABSENT
from ..aggregators.rule import given
from ..aggregators.trust import Trust
from .confidence import ConfidenceModel, Features
from .labels import Labels
from .pool import FLOOR, Pool
from .table import Answers

UNTIL_SETTLED = 1.0  # as `stop_at`: no confidence reaches it, so a vote ends only where the result is fixed
UNKNOWN_LABEL = 0.05  # the probability of an answer that is none of the labels


@dataclass(frozen=True)
class Results:
    """The result of the vote on each row."""

    leaders: np.ndarray  # the first member that gave it, or the rule's choice if none did
    answers: np.ndarray  # as codes
    probabilities: np.ndarray | None = None  # by row and label
    chances: np.ndarray | None = None  # of the result, where a pool chose it

    @classmethod
    def joined(cls, parts: Sequence["Results"], rows: np.ndarray) -> "Results":
        """`rows` has the row of each result in the parts, one part after another."""
        order = np.argsort(rows)
        columns = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
        return cls(**{name: np.concatenate(one)[order] for name, one in columns.items() if one[0] is not None})


@dataclass(frozen=True)
class VoteModel:
    """What calibration has learnt of a vote among certain members."""

    voters: list[int]
    confidence: ConfidenceModel
    pool: Pool | None = None

    @property
    def reads_probabilities(self) -> bool:
        return self.pool is not None and self.pool.reads_probabilities

    @property
    def pool_decides(self) -> bool:
        return self.pool is not None and self.pool.worth is not None


def model_for(models: Sequence[VoteModel], said: Answers, row: int, asked: Sequence[int]) -> int:
    """The place of the model for the members that answered, or else for all that were asked."""
    answered = [member for member in sorted(asked) if said.answers[row][member] is not None]
    voters = answered if answered and any(model.voters == answered for model in models) else sorted(asked)
    places = [place for place, model in enumerate(models) if model.voters == voters]
    has_probabilities = said.logprobs is not None and not np.isnan(said.logprobs[row, answered, 0]).any()
    return max(places, key=lambda place: models[place].reads_probabilities == has_probabilities)


def decide(
    said: Answers, voters: Sequence[int], trust: Trust | None, labels: Labels | None, pool: Pool | None = None
) -> Results:
    """The vote among these members. Among none, the pool's classifier answers."""
    codes, rows = said.codes_of(voters), np.arange(len(said.answers))
    leaders = trust.winners(codes) if trust else _leaders(said, voters)
    answers = codes[rows, leaders]
    if pool is None or trust is None or labels is None:
        return Results(leaders, answers)
    evidence = trust.evidence(codes, labels.codes)
    stacked = sources(said, voters, evidence, pool.reads_probabilities, pool.reads_classifier, pool.floor)
    probabilities = pool.probabilities(stacked, labels.shares)
    if pool.worth is None:
        return Results(leaders, answers, probabilities)
    best = pool.best(probabilities)
    # Labels that were only seen in the examples may not be all there are. To declared ones, a program's code may add.
    may_be_right = trust.is_valid(answers) if labels.declared else trust.may_win(answers)
    is_new = (labels.places(answers) == len(labels.codes)) & may_be_right
    stands = is_new | ((answers == ABSENT) & bool(voters))
    answers = np.where(stands, answers, np.array(labels.codes)[best])
    gave_it = codes == answers[:, None]
    leaders = np.where(gave_it.any(axis=1), gave_it.argmax(axis=1), leaders)
    return Results(leaders, answers, probabilities, np.where(stands, UNKNOWN_LABEL, probabilities[rows, best]))


def sources(
    said: Answers, voters: Sequence[int], evidence: np.ndarray, probabilities: bool, classifier: bool, floor: float
) -> np.ndarray:
    """What a pool reads, by row, source and label. `evidence` is that of the members' answers."""
    parts = [evidence]
    if probabilities:
        logprobs = np.full((*said.codes.shape, evidence.shape[1]), np.nan) if said.logprobs is None else said.logprobs
        parts += [np.maximum(logprobs[:, member], floor) for member in voters]
    if classifier:
        assert said.classifier is not None
        parts.append(np.maximum(said.classifier, FLOOR))
    return np.stack(parts, axis=1)


def features_of(said: Answers, voters: Sequence[int], trust: Trust | None, results: Results) -> Features:
    """What the confidence in these results rests on."""
    if results.chances is not None:
        return Features.of_chances(results.chances, results.answers)
    answers = [[row[member] for member in voters] for row in said.answers]
    leaders = np.minimum(np.searchsorted(voters, results.leaders), len(voters) - 1)
    return Features.of(said.rule, trust, answers, leaders)


def is_settled(rule: Rule, answers: Sequence[Hashable], order: Sequence[int]) -> bool:
    """Whether the answers of the first members in this order fix the result."""
    waiting = len(order) - len(answers)
    if list(order[: len(answers)]) == list(range(len(answers))):
        return rule.settled(answers, waiting)
    return not rule.learns and rule.settled(answers, waiting + 1)  # a stronger member waits, and would win a tie


def stopping(stop_at: float | None, lazy: bool) -> float | None:
    """The `stop_at` that an ensemble is served with. A lazy vote is one that no confidence ends."""
    return UNTIL_SETTLED if lazy and stop_at is None else stop_at


def may_stop(voted: Any, settled: Any, firmness: Any, stop_at: float, min_votes: int) -> Any:
    """Whether a vote ends, with `voted` answers in. `firmness` is the confidence, except in a cascade."""
    return (settled | (firmness >= stop_at)) & (voted >= min_votes)


def _leaders(said: Answers, voters: Sequence[int]) -> np.ndarray:
    rows = [[row[member] for member in voters] for row in said.answers]
    pairs = zip(said.inputs, rows, strict=True)
    return np.array([voters[said.rule.leader(inputs, row) if given(row) else 0] for inputs, row in pairs])
