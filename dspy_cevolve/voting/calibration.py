"""What labelled examples show about an ensemble: its serving plan, and how each way to serve it did on them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pydantic

from .._util.checks import check_number
from .._util.records import rebuilt
from ..aggregators import Rule
from ..aggregators.rule import given
from ..aggregators.trust import Trust
from ..comparison.objective import Graded, Objective
from ..errors import ConfigError
from ..spend import Spend
from ..store.upgrade import upgraded_calibration
from .cascade import Gain, ticket
from .classifier import InputClassifier
from .labels import Labels
from .likeness import KnownText
from .plan import UNTIL_SETTLED, Results, VoteModel, decide, features_of, may_stop, model_for
from .table import Answers
from .threshold import find_threshold, recall_threshold
from .tradeoffs import Tradeoff, Tradeoffs, unbeaten

NO_STOP = -1.0  # in place of a confidence, where the vote cannot end
EARLY_STOPS_SHOWN = 5
_SELF_SAVING: dict[str, Any] = {"labels": Labels, "classifier": InputClassifier, "known_text": KnownText}


@dataclass(frozen=True)
class PartialVote:
    """The vote after some of the members have been asked, cross-validated. The lists have an entry for each example."""

    scores: list[float]
    confidences: list[float]  # or NO_STOP
    rights: list[float]  # what the confidences are about
    answers: list[int]  # only where they are classes
    firmness: list[float] = field(default_factory=list)  # only in a cascade

    @property
    def stop_values(self) -> list[float]:
        return self.firmness or self.confidences


@dataclass(frozen=True)
class Served:
    """How each example is answered under some `stop_at`."""

    asked: np.ndarray
    deciding: np.ndarray  # the members whose vote gives that answer: all, where it was settled early
    scores: np.ndarray
    confidences: np.ndarray
    rights: np.ndarray
    answers: np.ndarray  # empty unless they are classes


@pydantic.with_config(pydantic.ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class Calibration:
    """Plain values, which are saved with the ensemble and in the run's record."""

    trust: Trust | None
    labels: Labels | None
    vote_models: list[VoteModel]
    # The evidence: the examples that played no part in choosing the members.
    stages: list[PartialVote]  # after one member, two members, and so on; first after none, if that may be
    settled_after: list[int]  # for each example, the members that it takes to fix the result
    member_scores: list[float]
    calls: list[float]  # of each member's answer, and last of the rule's own requests where it makes any
    tokens: list[float]
    classifier: InputClassifier | None = None
    objective: str = "mean"
    expected: list[int] = field(default_factory=list)  # each example's label, where the answers are classes
    weights: list[float] = field(default_factory=list)  # where rare classes have more examples than their shares
    known_text: KnownText | None = None
    kept: dict[str, str] | None = field(default=None, repr=False)  # the answer table; see `kept.py`
    dollars: list[float] = field(default_factory=list)  # as `calls`, if the prices are known
    # For each member, the calls, tokens and dollars that it shares with those asked before it, if any does.
    repeats: list[list[float]] = field(default_factory=list)
    # Only in a cascade, which is the plan for members on different models.
    order: list[int] = field(default_factory=list)  # of asking
    gains: list[Gain] = field(default_factory=list)  # of going on from each stage but the last
    label_only: list[int] = field(default_factory=list)  # the members that give no probabilities, where others do
    example_dollars: list[list[float]] = field(default_factory=list)  # by example and member
    prices: dict[str, list[float]] = field(default_factory=dict)  # by model, for the rows that are added later
    # What it was made for. Whoever stores a calibration sets these.
    rule: dict[str, Any] = field(default_factory=dict)
    prompts: list[str] = field(default_factory=list)  # a digest for each member
    models: list[str] = field(default_factory=list)
    types: list[str] = field(default_factory=list)  # a digest for each member
    sampling: list[dict[str, Any]] = field(default_factory=list)  # of each member's LMs

    def dump(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _SELF_SAVING}
        state = asdict(replace(self, labels=None, classifier=None, known_text=None))
        return {**state, **{name: part and part.dump() for name, part in parts.items()}}

    @classmethod
    def load(cls, state: Mapping[str, Any]) -> "Calibration":
        state = upgraded_calibration(state)
        parts = {name: kind.load(state[name]) for name, kind in _SELF_SAVING.items() if state.get(name)}
        calibration = rebuilt(cls, {**state, **parts})
        calibration._try_out()
        return calibration

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(rebuilt(Calibration, upgraded_calibration(state))))

    def _try_out(self) -> None:
        """A damaged file fails here, and not while serving."""
        self.tradeoffs()
        classified = self.classifier.logprobs([{}]) if self.classifier else None
        said = Answers(Rule(), [{}], [[("",)] * self.size], classifier=classified)
        for model in self.vote_models:
            self._assess(model, said)
        if self.order and sorted(self.order) != list(range(self.size)):
            raise ValueError("the order of asking does not name each member once")
        for asked in range(self.fewest_asked, self.size + 1):
            results, confidence = self.assess(said, (self.order or range(self.size))[:asked])
            if asked < self.size:
                self.firmness({}, asked, results, confidence)

    @property
    def size(self) -> int:
        return len(self.member_scores)

    @property
    def fewest_asked(self) -> int:
        """0 if the classifier may answer alone, and otherwise 1."""
        return self.size + 1 - len(self.stages)

    @property
    def examples(self) -> int:
        return len(self.settled_after)

    @property
    def pool_decides(self) -> bool:
        return any(model.pool_decides for model in self.vote_models)

    @property
    def reads_probabilities(self) -> bool:
        return any(model.reads_probabilities for model in self.vote_models)

    def assess(self, said: Answers, asked: Sequence[int]) -> tuple[Results, float]:
        """The result of these members' answers to one input, and the confidence in it."""
        if self.label_only and self.labels and self.reads_probabilities:
            said.stand_in_for(self.label_only, self.labels)
        return self._assess(self.vote_models[model_for(self.vote_models, said, 0, asked)], said)

    def firmness(self, inputs: Mapping[str, Any], asked: int, results: Results, confidence: float) -> float:
        """What `stop_at` is compared with, after that many members."""
        if not self.order:
            return confidence
        gain = self.gains[asked - self.fewest_asked]
        return float(gain.firmness(np.array([confidence]), results.answers, np.array([ticket(inputs)]))[0])

    def _assess(self, model: VoteModel, said: Answers) -> tuple[Results, float]:
        results = decide(said, model.voters, self.trust, self.labels, model.pool)
        return results, float(model.confidence.predict(features_of(said, model.voters, self.trust, results))[0])

    def served(self, stop_at: float | None = None, min_votes: int = 1) -> Served:
        examples, size, first = np.arange(self.examples), self.size, self.fewest_asked
        asked = deciding = np.full(self.examples, size)
        if stop_at is not None:
            counts, firmness = np.arange(first, size + 1)[:, None], [stage.stop_values for stage in self.stages]
            settled = counts >= self.settled_after
            stops = may_stop(counts, settled, np.array(firmness), stop_at, self._least(min_votes))
            asked = first + stops.argmax(axis=0)
            deciding = np.where(settled[asked - first, examples], size, asked)
        scores, rights = self._after("scores", deciding), self._after("rights", deciding)
        answers = self._after("answers", deciding) if self.expected else np.zeros(0)
        return Served(asked, deciding, scores, np.maximum(self._after("confidences", asked), 0), rights, answers)

    def _after(self, name: str, asked: np.ndarray) -> np.ndarray:
        """Each example's value from the stage at which that many members have been asked."""
        values = np.array([getattr(stage, name) for stage in self.stages])
        return values[asked - self.fewest_asked, np.arange(self.examples)]

    def _least(self, min_votes: int) -> int:
        """The classifier's answer counts as one vote."""
        return min(min_votes, self.size) if min_votes > 1 else self.fewest_asked

    def score(self, stop_at: float | None = None, min_votes: int = 1) -> float:
        served = self.served(stop_at, min_votes)
        return Objective(self.objective)(Graded(served.scores, served.answers, np.array(self.expected)), self._weights)

    def cost(self, stop_at: float | None = None, min_votes: int = 1) -> Spend:
        """The mean calls, tokens and dollars of an answer."""
        asked, size = self.served(stop_at, min_votes).asked, self.size
        places = np.argsort(self.order) if self.order else range(size)
        reached = np.array([*(asked > place for place in places), np.minimum(asked, self.settled_after) == size])
        shares = np.average(reached, axis=1, weights=self._weights)
        dollars = shares * (self.dollars or 0.0)
        if self.example_dollars:  # the inputs that go on are often the longer ones
            dollars[:size] = np.average(reached[:size].T * self.example_dollars, axis=0, weights=self._weights)
        apart = np.array([shares @ self.calls, shares @ self.tokens, dollars.sum()])
        calls, tokens, total = np.maximum(apart - (shares[:size] @ self.repeats if self.repeats else 0), 0).tolist()
        return Spend(calls=calls, tokens=tokens, dollars=total)

    def threshold(
        self,
        precision: float | None = None,
        stop_at: float | None = None,
        min_votes: int = 1,
        recall: Mapping[Any, float] | None = None,
    ) -> float | None:
        """The highest of those that the precision and each recall need."""
        if not isinstance(recall or {}, Mapping) or (precision is None and not recall):
            raise ConfigError('Say what must hold: precision=0.95, recall={"fraud": 0.95}, or both.')
        served, needed = self.served(stop_at, min_votes), []
        if precision is not None:
            check_number("precision", precision, 0, 1)
            needed.append(find_threshold(served.confidences, served.rights, precision, self._weights))
        for name, share in (recall or {}).items():
            check_number("recall", share, 0, 1)
            rows = self.rows_of(name)
            needed.append(recall_threshold(served.confidences[rows], served.rights[rows], share))
        return None if None in needed else max(given(needed))

    def rows_of(self, name: Any) -> np.ndarray:
        """Which of the examples have this class as their label."""
        if self.labels is None or not self.expected:
            raise ConfigError(
                "A recall needs an answer that is one label, and a calibration that records the examples' labels, "
                "which those of earlier releases do not. Calibrate or optimize again."
            )
        return np.array(self.expected) == self.labels.code_of(name)

    def highest_precision(self, stop_at: float | None = None, min_votes: int = 1) -> float:
        """In whole percent, the highest for which there is a threshold."""
        precisions = (percent / 100 for percent in range(99, -1, -1))
        return next(one for one in precisions if self.threshold(one, stop_at, min_votes) is not None)

    def stop_values(self, min_votes: int = 1) -> list[float]:
        """Sorted, all that `stop_at` is compared with on the examples."""
        stages = self.stages[self._least(min_votes) - self.fewest_asked : -1]
        return sorted({value for stage in stages for value in stage.stop_values} - {NO_STOP})

    def early_stops(self, min_votes: int = 1) -> list[float]:
        """Cheapest first, the values of `stop_at` that differ in cost and lie between the fewest members and all."""
        values = [*self.stop_values(min_votes), UNTIL_SETTLED]
        by_asked = {int(self.served(value, min_votes).asked.sum()): value for value in values}
        fewest, everyone = self.examples * self.fewest_asked, self.examples * self.size
        return [value for asked, value in by_asked.items() if fewest < asked < everyone]

    def tradeoffs(self, in_use: float | None = None, min_votes: int = 1) -> Tradeoffs:
        """On one model, the row `in_use` is listed even if it is beaten, and the full vote if it is only equalled."""
        stops = {*self._spread(self.early_stops(min_votes), min_votes), *given([in_use])}
        if self.served(0.0, min_votes).asked.min() < self.size:
            stops.add(0.0)
        rows = [self._vote_row(value, min_votes) for value in [*sorted(stops), None]]
        if self.order:
            rows = unbeaten(rows, "dollars")
        elif any(self.tokens) or any(self.calls):
            kept = unbeaten(rows, "tokens" if any(self.tokens) else "calls")
            if round(rows[-1].score, 9) >= round(kept[-1].score, 9):
                kept.append(rows[-1])
            rows = [row for row in rows if row in kept or row.stop_at == in_use]
        return Tradeoffs(tuple(rows), self.examples, self._member_row(int(np.argmax(self.member_scores))))

    def _spread(self, stops: list[float], min_votes: int) -> list[float]:
        """A few of them, evenly apart in cost."""
        if len(stops) <= EARLY_STOPS_SHOWN:
            return stops
        if self.order:
            least, *costs = (self.cost(value, min_votes).dollars for value in [0.0, *stops])
        else:
            least, costs = min_votes, [self.served(value, min_votes).asked.mean() for value in stops]
        evenly = np.linspace(least, costs[-1], EARLY_STOPS_SHOWN + 1)[1:]
        return [stops[np.abs(np.array(costs) - target).argmin()] for target in evenly]

    def _vote_row(self, stop_at: float | None, min_votes: int) -> Tradeoff:
        name, cost = "full vote" if stop_at is None else f"stop_at={stop_at:g}", self.cost(stop_at, min_votes)
        score, dollars = self.score(stop_at, min_votes), cost.dollars if any(self.dollars) else None
        threshold = partial(self.threshold, stop_at=stop_at, min_votes=min_votes)
        return Tradeoff(name, score, cost.calls, cost.tokens, stop_at, dollars, threshold)

    def _member_row(self, member: int) -> Tradeoff:
        dollars = self.dollars[member] if any(self.dollars) else None
        if self.example_dollars:
            dollars = float(np.average(np.array(self.example_dollars)[:, member], weights=self._weights))
        score, calls, tokens = self.member_scores[member], self.calls[member], self.tokens[member]
        return Tradeoff(f"members[{member}] alone", score, calls, tokens, None, dollars)

    @property
    def _weights(self) -> np.ndarray | None:
        return np.array(self.weights) if self.weights else None
