"""The answer table: what each member said on each example, and how good that was."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .._util.copies import copy_keys
from ..aggregators import Rule
from ..aggregators.answers import ABSENT, answer_code
from ..aggregators.trust import Trust
from ..lm.meter import JobCost
from ..spend import NOTHING, Spend
from .labels import Labels
from .sharing import repeats_of

FOLDS = 5
FULL_MARKS = 1 - 1e-9
NOT_GIVEN = -3.0  # the log-probability of the other labels, for a member that gives only its answer


@dataclass
class Answers:
    """All that a serving plan may look at: a row for each input, and a column for each member that was asked."""

    rule: Rule
    inputs: Sequence[Mapping[str, Any]]
    answers: Sequence[Sequence[Hashable]]  # None where a member failed
    _: KW_ONLY
    logprobs: np.ndarray | None = None  # by row, member and label; NaN where the model gave none
    classifier: np.ndarray | None = None  # its log-probabilities, by row and label

    @cached_property
    def codes(self) -> np.ndarray:
        return np.array([list(map(answer_code, row)) for row in self.answers], dtype=np.int64)

    def take(self, rows: np.ndarray) -> "Answers":
        taken = Answers(
            self.rule,
            [self.inputs[row] for row in rows],
            [self.answers[row] for row in rows],
            logprobs=None if self.logprobs is None else self.logprobs[rows],
            classifier=None if self.classifier is None else self.classifier[rows],
        )
        taken.codes = self.codes[rows]
        return taken

    def codes_of(self, voters: Sequence[int]) -> np.ndarray:
        """As if the other members had failed."""
        codes = np.full((len(self.answers), max(voters, default=0) + 1), ABSENT, dtype=np.int64)
        codes[:, list(voters)] = self.codes[:, list(voters)]
        return codes

    def has_probabilities(self, voters: Sequence[int]) -> np.ndarray:
        """For each row, whether all of these members that answered gave them."""
        if self.logprobs is None:
            return np.zeros(len(self.answers), dtype=bool)
        given, failed = ~np.isnan(self.logprobs[:, list(voters), 0]), self.codes[:, list(voters)] == ABSENT
        return (given | failed).all(axis=1) & given.any(axis=1)

    def stand_in_for(self, members: Sequence[int], labels: Labels) -> None:
        """Let the answers of members whose model gives no probabilities be pooled with those of the others."""
        size = len(labels.codes)
        logprobs = np.full((*self.codes.shape, size), np.nan) if self.logprobs is None else self.logprobs.copy()
        for member in members:
            is_given = labels.places(self.codes[:, member])[:, None] == np.arange(size)
            logprobs[:, member] = np.where(self.codes[:, [member]] == ABSENT, np.nan, NOT_GIVEN * ~is_given)
        self.logprobs = logprobs


@dataclass
class AnswerTable(Answers):
    """Scored answers. Choosing a plan, calibrating it and the trade-offs all read this."""

    scores: np.ndarray
    expected: Sequence[Hashable]  # each example's label in the form of an answer; None where it has none
    costs: Sequence[Spend] = ()  # of each member's answer, on average
    bills: Sequence[Sequence[JobCost]] = ()  # by row and member, where members may share requests
    rule_cost: Spend = NOTHING  # of the rule's own requests, on an example that needs them
    vote_scores: Sequence[float] | None = None  # where the result need not be the leader's prediction
    labels: Labels | None = None  # where the answer is one of a fixed set
    weights: np.ndarray | None = None  # where rare classes have more rows than their shares
    chose: np.ndarray | None = None  # the rows on which these members were chosen, and which flatter them
    reviewed: np.ndarray | None = None  # the rows that are no random sample: they teach the vote, and measure nothing
    dollars: np.ndarray | None = None  # by row and member, where the plan is a cascade over several models
    label_is_all: bool = False  # the program has no other output, so the classifier can answer for it
    prices: Mapping[str, Sequence[float]] = field(default_factory=dict)  # behind those dollars, as in `Budget`

    @property
    def size(self) -> int:
        return self.scores.shape[1]

    @cached_property
    def keys(self) -> list[str]:
        return copy_keys(self.inputs)

    @property
    def fair(self) -> np.ndarray:
        """The rows that are a random sample."""
        return np.ones(len(self.answers), dtype=bool) if self.reviewed is None else ~self.reviewed

    @cached_property
    def order(self) -> list[int]:
        """Of asking: in a cascade the cheapest first, and otherwise as they are."""
        if self.dollars is None:
            return list(range(self.size))
        return np.argsort(self.dollars.mean(axis=0).round(12), kind="stable").tolist()

    @cached_property
    def repeats(self) -> list[Spend]:
        return repeats_of(self.bills, self.order, self.costs)

    @cached_property
    def expected_codes(self) -> np.ndarray:
        return np.array(list(map(answer_code, self.expected)), dtype=np.int64)

    @cached_property
    def member_scores(self) -> np.ndarray:
        """An answer that the rule cannot read counts for nothing, even if the metric likes it."""
        return np.where(self.codes == ABSENT, 0.0, self.scores)

    def rightness(self, answers: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """What confidence is about. A label is right or wrong, whatever its error costs; other answers have scores."""
        if self.labels is None:
            return scores
        expected = self.expected_codes if answers.ndim == 1 else self.expected_codes[:, None]
        return ((scores >= FULL_MARKS) | ((answers == expected) & (scores > 0))).astype(float)

    @cached_property
    def trust(self) -> Trust | None:
        """What the rule learns from all the examples."""
        return self._trust_from(np.ones(len(self.answers), dtype=bool))

    @cached_property
    def folds(self) -> list[tuple[np.ndarray, Trust | None]]:
        """For each fold, the rows that it holds out and what the rule learns from the others."""
        return [(np.flatnonzero(held_out), self._trust_from(~held_out)) for held_out in folds(len(self.answers))]

    def _trust_from(self, rows: np.ndarray) -> Trust | None:
        if not self.rule.learns:
            return None
        right = self.rightness(self.codes, self.member_scores)
        declared = self.labels.codes if self.labels and self.labels.declared else ()
        return Trust.fit(self.codes[rows], right[rows], self.expected_codes[rows], declared)

    @cached_property
    def label_scores(self) -> np.ndarray:
        """What the metric gives each label as an answer, by the expected label. It is read off the members' scores.

        An error that no member made costs what the other errors on that class do.
        """
        assert self.labels is not None
        size = len(self.labels.codes)
        expected = np.broadcast_to(self.labels.places(self.expected_codes)[:, None], self.codes.shape)
        given = self.labels.places(self.codes)
        known = (expected < size) & (given < size)
        totals, counts = np.zeros((size, size)), np.zeros((size, size))
        np.add.at(totals, (expected[known], given[known]), self.scores[known])
        np.add.at(counts, (expected[known], given[known]), 1)
        wrong = ~np.eye(size, dtype=bool)
        errors, error_counts = (totals * wrong).sum(axis=1), (counts * wrong).sum(axis=1)
        any_error = np.median(errors[error_counts > 0] / error_counts[error_counts > 0]) if error_counts.any() else 0.0
        by_class = np.where(error_counts > 0, errors / np.maximum(error_counts, 1), any_error)
        return np.where(counts > 0, totals / np.maximum(counts, 1), np.where(wrong, by_class[:, None], 1.0)).round(9)

    def scores_of(self, leaders: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Of a result for each row: its leader's own, unless it is a label that no member gave."""
        rows = np.arange(len(leaders))
        scores = self.member_scores[rows, leaders]
        if self.labels is not None and (new := answers != self.codes[rows, leaders]).any():
            padded = np.pad(self.label_scores, (0, 1))
            scores[new] = padded[self.labels.places(self.expected_codes[new]), self.labels.places(answers[new])]
        return scores


def folds(count: int) -> list[np.ndarray]:
    """For each fold, which examples it holds out. They are dealt at random, since labels may come in a cycle."""
    dealt = np.random.RandomState(0).permutation(count) % FOLDS  # this generator's numbers never change
    return [dealt == fold for fold in range(min(FOLDS, count))]


def stack_logprobs(rows: Sequence[Sequence[Any]]) -> np.ndarray | None:
    """`Answers.logprobs`, from each member's values on each row. None if no member gave any."""
    size = next((len(values) for row in rows for values in row if values is not None), 0)
    if not size:
        return None
    return np.array([[[np.nan] * size if values is None else values for values in row] for row in rows], dtype=float)
