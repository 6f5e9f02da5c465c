"""What `Weighted` learns: naive Bayes over the members' answers, shrunk towards the majority.

Answers are numbers here (`answer_code`), in arrays with a row for each example and a column for each member.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from .answers import ABSENT, EMPTY

MIN_EXAMPLES = 20  # with fewer, all members weigh the same
RIGHT = 0.5  # the lowest score of an answer that counts as right
MAX_CLASSES = 200
JUNK_EXAMPLES = 5  # an answer that was given on this many examples, and was never right, is invalid
ACCURACY_SHRINKAGE = 10  # imaginary examples on which each member is as accurate as their mean
CLASS_SHRINKAGES = (1, 2, 4, 8, 16, 32, 64)  # imaginary examples of each class on which a member has no leaning
CLASS_EVIDENCE = 8.0  # the gain in log-likelihood that leanings must bring to be used
MIN_WEIGHT = 0.05
_TIE = 1e-9
_NEW = (-2, -3, -4)  # the codes of answers that no member has given


@dataclass(frozen=True, eq=False)
class Trust:
    """How far to trust each member. The fields are what is saved; the tables that vote are derived from them."""

    accuracy: list[float]  # of each member
    collision: float  # how often two wrong members give the same answer
    invalid: list[int]  # answers that abstain
    labels: list[int]  # the right answers, if they seem to be all there are; `invalid` then has all others seen
    distinct: int = 2  # right answers seen
    shrinkage: float = 1.0
    classes: list[int] = field(default_factory=list)  # the right answers that recur, sorted, if members have leanings
    sizes: list[int] = field(default_factory=list)  # examples of each class
    confusions: list[list[int]] = field(default_factory=list)  # member, index of the class and of its answer, count

    @classmethod
    def fit(cls, answers: np.ndarray, scores: np.ndarray, labels: np.ndarray, declared: Sequence[int] = ()) -> "Trust":
        """From the members' answers and scores, and each example's label, or ABSENT where it has none.

        A label that the field's type has `declared` is never invalid.
        """
        examples, members = answers.shape
        truths = _truths(answers, scores, labels)
        seen, counts = np.unique(truths[truths != ABSENT], return_counts=True)
        right = np.union1d(seen, answers[scores >= RIGHT])
        invalid = np.setdiff1d([EMPTY, *_frequent(answers)], [*right, *declared]).tolist()
        if examples < MIN_EXAMPLES:
            return cls([2 / 3] * members, 0.5, invalid, [])
        # If every right answer came twice, the next one is unlikely to be new (Good and Turing).
        closed = counts.sum() >= MIN_EXAMPLES and counts.min() > 1
        pooled = (scores.sum() + 1) / (scores.size + 2)
        accuracy = (scores.sum(axis=0) + ACCURACY_SHRINKAGE * pooled) / (examples + ACCURACY_SHRINKAGE)
        wrong = (scores < RIGHT) & (answers != ABSENT) & ~np.isin(answers, invalid)
        leanings = _leanings(answers, truths, accuracy, seen, counts)
        if closed:
            invalid = np.setdiff1d([EMPTY, *answers[answers != ABSENT]], [*right, *declared]).tolist()
        return cls(accuracy.tolist(), _collision(answers, wrong), invalid, right.tolist() if closed else [], **leanings)

    @property
    def size(self) -> int:
        return len(self.accuracy)

    def is_valid(self, answers: np.ndarray) -> np.ndarray:
        if self.labels:
            return _is_in(answers, self.labels)
        return self.may_win(answers)

    def may_win(self, answers: np.ndarray) -> np.ndarray:
        return (answers != ABSENT) & ~_is_in(answers, self.invalid)

    def is_new_label(self, answers: np.ndarray) -> np.ndarray:
        """Where answers are labels, those that calibration never saw: each is a rare class or a malformed answer."""
        return self.may_win(answers) & ~self.is_valid(answers)

    def _votes(self, answers: np.ndarray) -> np.ndarray:
        """The answers that do not abstain. A new label votes if more than half of the members give it."""
        return self.is_valid(answers) | (self.is_new_label(answers) & (2 * _backers(answers) > self.size))

    def winners(self, answers: np.ndarray) -> np.ndarray:
        """For each row of the first members' answers, the first member that gave the winning answer."""
        votes = self._votes(answers)
        votes |= (answers != ABSENT) & ~votes.any(axis=1, keepdims=True)  # an invalid answer is better than none
        evidence = self._prior[index_among(answers, self.classes)]
        for member in range(answers.shape[1]):
            evidence = evidence + votes[:, [member]] * self._support(member, answers, answers[:, [member]])
        return np.where(votes, evidence - _TIE * np.arange(answers.shape[1]), -np.inf).argmax(axis=1)

    def evidence(self, answers: np.ndarray, labels: Sequence[int]) -> np.ndarray:
        """By row and label, the log-likelihood of the first members' answers. `labels` are sorted."""
        candidates, total = np.array(labels)[None, :], np.zeros((len(answers), len(labels)))
        for member in range(answers.shape[1]):
            own = answers[:, [member]]
            total += _is_in(own, labels) * self._support(member, candidates, own)
        return total

    def could_settle(self, answers: tuple[int, ...], joining: int, waiting: int) -> bool:
        """Whether `joining` more members can fix the winner by agreeing, whatever the `waiting` ones say."""
        # Of answers that are not known by name only their equality matters, so many votes share one result.
        named = {ABSENT, *self.invalid, *self.labels, *self.classes}
        pattern = tuple(code if code in named else min(_NEW) - 1 - answers.index(code) for code in answers)
        return self._could_settle(pattern, joining, waiting)

    @lru_cache(maxsize=4096)  # noqa: B019
    def _could_settle(self, answers: tuple[int, ...], joining: int, waiting: int) -> bool:
        if not joining:
            return self._settled(answers, waiting)
        choices = {*answers, *self.classes, *self.labels[:1], _NEW[0]}
        return any(self._settled(answers + (choice,) * joining, waiting) for choice in choices)

    def _settled(self, answers: tuple[int, ...], waiting: int) -> bool:
        codes = np.array(answers, dtype=np.int64)
        votes = self._votes(codes)
        may_yet_vote = self.is_new_label(codes) & ~votes & (2 * (_backers(codes) + waiting) > self.size)
        voters = np.flatnonzero(votes).tolist()
        if not voters or may_yet_vote.any():
            return False
        # Those given come first, in the members' order, which also breaks ties.
        voted = list(dict.fromkeys(codes[voters].tolist()))
        possible = np.array(list(dict.fromkeys([*voted, *self.classes, *_NEW[1:]])))
        evidence = self._prior[index_among(possible, self.classes)]
        for member in voters:
            evidence = evidence + self._support(member, possible, codes[member])
        winner = voted.index(answers[self.winners(codes[None])[0]])
        lead = evidence[winner] - evidence + _TIE * (np.arange(len(possible)) - winner)
        entry_cost = np.full(len(possible), np.inf)  # an answer cannot win until some member gives it
        entry_cost[: len(voted)] = 0
        for member in range(len(answers), len(answers) + waiting):
            support = self._support(member, possible[:, None], possible[None, :])
            change = support[winner] - support  # of the lead over each answer, for each answer of this member
            worst = np.minimum(change.min(axis=1), 0)
            lead += worst
            entry_cost = np.minimum(entry_cost, change.diagonal() - worst)
        return bool((np.delete(lead + entry_cost, winner) > 0).all())

    def _support(self, member: int, candidates: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """The log-likelihood that the member's answers give to the candidates.

        Members err alike, which naive Bayes ignores, so it is divided by the square root of their number.
        """
        leaning = self._leaning[member][index_among(candidates, self.classes), index_among(answers, self.classes)]
        return (self._weights[member] * (candidates == answers) + leaning) / math.sqrt(self.size)

    @cached_property
    def _weights(self) -> np.ndarray:
        accuracy = np.array(self.accuracy)
        weights = np.log(accuracy / (1 - accuracy) / self.collision)
        return weights if self.classes else np.maximum(weights, MIN_WEIGHT)

    @cached_property
    def _leaning(self) -> np.ndarray:
        """For each member, right class and answer: the log of how much likelier its leanings make that answer."""
        counts = np.zeros((self.size, len(self.classes) + 1, len(self.classes) + 1))
        if not self.classes:
            return counts
        members, truths, answers, times = np.array(self.confusions).T
        counts[members, truths, answers] = times
        even = _even_confusions(np.array(self.accuracy), len(self.classes), self.distinct)
        shrunk = (counts + self.shrinkage * even) / (counts.sum(axis=2, keepdims=True) + self.shrinkage)
        return np.log(shrunk / even)

    @cached_property
    def _prior(self) -> np.ndarray:
        return np.log(np.array([*self.sizes, 1]) + self.shrinkage)


def _backers(answers: np.ndarray) -> np.ndarray:
    """For each answer, the number of members in its row that give it."""
    return (answers[..., :, None] == answers[..., None, :]).sum(axis=-1)


def _truths(answers: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each example's right answer. The metric's word counts for more than the label, which it may read loosely."""
    rows, best = np.arange(len(answers)), scores.argmax(axis=1)
    refuted = (answers == labels[:, None]).any(axis=1)
    return np.where(scores[rows, best] >= RIGHT, answers[rows, best], np.where(refuted, ABSENT, labels))


def _frequent(answers: np.ndarray) -> np.ndarray:
    ordered = np.sort(answers, axis=1)
    first_in_row = np.diff(ordered, axis=1, prepend=EMPTY - 1) != 0
    codes, examples = np.unique(ordered[first_in_row & (ordered != ABSENT)], return_counts=True)
    return codes[examples >= JUNK_EXAMPLES]


def _collision(answers: np.ndarray, wrong: np.ndarray) -> float:
    pairs = same = 0
    for first, second in combinations(range(answers.shape[1]), 2):
        both = wrong[:, first] & wrong[:, second]
        pairs += int(both.sum())
        same += int((both & (answers[:, first] == answers[:, second])).sum())
    return (same + 1) / (pairs + 2)


def _leanings(
    answers: np.ndarray, truths: np.ndarray, accuracy: np.ndarray, seen: np.ndarray, counts: np.ndarray
) -> dict[str, Any]:
    """The fields of a `Trust` that go class by class, if they predict left-out answers better than accuracy alone."""
    commonest = np.argsort(-counts, kind="stable")[:MAX_CLASSES]
    kept = np.sort(commonest[counts[commonest] > 1])
    classes, distinct = seen[kept], max(2, len(seen))
    truth, side = index_among(truths, classes), len(classes) + 1
    rows, members = np.nonzero((answers != ABSENT) & (truth < len(classes))[:, None])
    if not len(rows):
        return {}
    cells = (members * side + truth[rows]) * side + index_among(answers[rows, members], classes)
    cells, times = np.unique(cells, return_counts=True)
    totals = np.bincount(cells // side, weights=times)[cells // side]
    even = _even_confusions(accuracy, len(classes), distinct).ravel()[cells]
    shrinkages = np.array(CLASS_SHRINKAGES)[:, None]
    gains = (times * np.log((times - 1 + shrinkages * even) / (totals - 1 + shrinkages) / even)).sum(axis=1)
    if gains.max() < CLASS_EVIDENCE:
        return {}
    confusions = np.column_stack([*np.unravel_index(cells, (len(accuracy), side, side)), times])
    return {
        "distinct": distinct,
        "shrinkage": CLASS_SHRINKAGES[gains.argmax()],
        "classes": classes.tolist(),
        "sizes": counts[kept].tolist(),
        "confusions": confusions.tolist(),
    }


def _even_confusions(accuracy: np.ndarray, classes: int, distinct: int) -> np.ndarray:
    """The chance of each answer for members that spread their errors evenly. The last index is any other answer."""
    right = accuracy[:, None, None]
    even = np.where(np.eye(classes + 1, dtype=bool), right, (1 - right) / (distinct - 1))
    even[:, :, classes] = np.maximum(1 - even[:, :, :classes].sum(axis=2), 0.02)
    return even


def index_among(codes: np.ndarray, ordered: Any) -> np.ndarray:
    """Each code's place among the sorted codes `ordered`, or their number if it is not among them."""
    if not len(ordered):
        return np.zeros(np.shape(codes), dtype=np.int64)
    padded = np.array([*ordered, ABSENT], dtype=np.int64)
    places = np.searchsorted(padded[:-1], codes)
    return np.where(padded[places] == codes, places, len(ordered))


def _is_in(codes: np.ndarray, ordered: Sequence[int]) -> np.ndarray:
    return index_among(codes, ordered) < len(ordered)
