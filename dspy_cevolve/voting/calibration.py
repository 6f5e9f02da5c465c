"""What labelled examples show about an ensemble: whom to trust, how sure a vote is, and what stopping early costs."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from .._util.checks import check_number
from ..aggregators import Rule
from ..aggregators.rule import given
from ..aggregators.trust import Trust
from ..spend import Spend
from .confidence import ConfidenceModel, Features, fit_confidence
from .rule_code import rule_code
from .sample import Sample
from .tradeoffs import Tradeoff, Tradeoffs

NO_STOP = -1.0  # in place of a confidence, where the vote cannot end
# Many thresholds are tried on the same examples, so each one's lower bound is strict: 99.5%, one-sided.
THRESHOLD_Z = 2.576
EARLY_STOPS_SHOWN = 5


@dataclass(frozen=True)
class PartialVote:
    """The vote after some of the members have been asked. The lists have an entry for each example."""

    model: ConfidenceModel
    scores: list[float]  # cross-validated
    confidences: list[float]  # cross-validated, or NO_STOP


@dataclass(frozen=True)
class Served:
    """How each example is answered under some `stop_at`."""

    asked: np.ndarray
    scores: np.ndarray
    confidences: np.ndarray


@dataclass(frozen=True)
class Calibration:
    """Plain values, which are saved with the ensemble and in the run's record."""

    trust: Trust | None
    stages: list[PartialVote]  # after one member, two members, and so on
    settled_after: list[int]  # for each example, the members that it takes to fix the result
    member_scores: list[float]
    calls: list[float]  # of each member's answer, and last of the rule's own requests where it makes any
    tokens: list[float]
    # What it was made for. Whoever stores a calibration sets these.
    rule: dict[str, Any] = field(default_factory=dict)
    prompts: list[str] = field(default_factory=list)  # a digest for each member
    models: list[str] = field(default_factory=list)
    # The first files of format 2 lack these, which are then not compared.
    rule_code: dict[str, str] = field(default_factory=dict)
    types: list[str] = field(default_factory=list)  # a digest for each member
    sampling: list[dict[str, Any]] = field(default_factory=list)  # of each member's LMs

    @classmethod
    def fit(cls, sample: Sample) -> "Calibration":
        rule = sample.rule.trusting(sample.trust)
        sizes = range(1, sample.size + 1)
        settled_after = [
            next((asked for asked in sizes if rule.settled(row[:asked], sample.size - asked)), sample.size)
            for row in sample.answers
        ]
        disputed = float(np.mean([not rule.can_stop(row) for row in sample.answers]))
        # The rule is only needed after the last member, so its cost is spread over the votes that get that far.
        reach_the_end = max(settled_after.count(sample.size) / len(settled_after), disputed, 1e-9)
        costs = [*sample.costs, sample.rule_cost * (disputed / reach_the_end)]
        return cls(
            trust=sample.trust,
            stages=[_fit_stage(sample, asked) for asked in sizes],
            settled_after=settled_after,
            member_scores=sample.scores.mean(axis=0).tolist(),
            calls=[float(cost.calls) for cost in costs],
            tokens=[float(cost.tokens) for cost in costs],
            rule=sample.rule.dump(),
            rule_code=rule_code(sample.rule),
        )

    def dump(self) -> dict[str, Any]:
        return {**asdict(self), "trust": self.trust and self.trust.dump()}

    @classmethod
    def load(cls, state: Mapping[str, Any]) -> "Calibration":
        stages = [PartialVote(**{**stage, "model": ConfidenceModel(**stage["model"])}) for stage in state["stages"]]
        calibration = cls(**{**state, "trust": state["trust"] and Trust.load(state["trust"]), "stages": stages})
        # A damaged file fails here, and not while serving.
        calibration.tradeoffs()
        for asked in range(1, len(stages) + 1):
            calibration.confidence(Rule(), {}, [("",)] * asked)
        return calibration

    @property
    def examples(self) -> int:
        return len(self.settled_after)

    def confidence(self, rule: Rule, inputs: Mapping[str, Any], answers: Sequence[Hashable]) -> float:
        """Of the result, given the answers of the members that were asked: None for one that failed."""
        features = Features.of(rule, self.trust, [answers], np.array([rule.leader(inputs, answers)]))
        return float(self.stages[len(answers) - 1].model.predict(features)[0])

    def served(self, stop_at: float | None = None, min_votes: int = 1) -> Served:
        scores = np.array([stage.scores for stage in self.stages])
        confidences = np.array([stage.confidences for stage in self.stages])
        examples, size = np.arange(self.examples), len(self.stages)
        asked, result = np.full(self.examples, size), scores[-1]
        if stop_at is not None:
            counts = np.arange(1, size + 1)[:, None]
            settled = counts >= self.settled_after
            stops = (settled | (confidences >= stop_at)) & (counts >= min(min_votes, size))
            asked = 1 + stops.argmax(axis=0)
            result = np.where(settled[asked - 1, examples], scores[-1], scores[asked - 1, examples])
        return Served(asked, result, np.maximum(confidences[asked - 1, examples], 0))

    def cost(self, stop_at: float | None = None, min_votes: int = 1) -> Spend:
        """The mean calls and tokens of an answer."""
        asked, size = self.served(stop_at, min_votes).asked, len(self.stages)
        shares = [np.mean(asked > member) for member in range(size)]
        shares.append(np.mean(np.minimum(asked, self.settled_after) == size))
        return Spend(calls=float(np.dot(shares, self.calls)), tokens=float(np.dot(shares, self.tokens)))

    def threshold(self, precision: float, stop_at: float | None = None, min_votes: int = 1) -> float | None:
        check_number("precision", precision, 0, 1)
        bounds = self.precisions(stop_at, min_votes)
        return next((confidence for confidence, bound in bounds.items() if bound >= precision), None)

    def precisions(self, stop_at: float | None = None, min_votes: int = 1) -> dict[float, float]:
        """For each confidence, lowest first, a lower bound on the score of the answers that reach it."""
        served = self.served(stop_at, min_votes)
        return {
            float(confidence): _lower_bound(served.scores[served.confidences >= confidence])
            for confidence in np.unique(served.confidences)
        }

    def early_stops(self, min_votes: int = 1) -> list[float]:
        """Cheapest first, the values of `stop_at` that differ in cost and lie between one member and all."""
        confidences = {confidence for stage in self.stages[min_votes - 1 : -1] for confidence in stage.confidences}
        values = sorted({*confidences, 1.0} - {NO_STOP})
        by_asked = {int(self.served(value, min_votes).asked.sum()): value for value in values}
        one, everyone = self.examples, self.examples * len(self.stages)
        return [value for asked, value in by_asked.items() if one < asked < everyone]

    def stop_within(self, tokens: float) -> float | None:
        """The highest `stop_at` under which an answer takes at most these tokens on average, if there is one."""
        return next((value for value in reversed(self.early_stops()) if self.cost(value).tokens <= tokens), None)

    def tradeoffs(self, in_use: float | None = None, min_votes: int = 1) -> Tradeoffs:
        """Among the early stops that are listed is the one `in_use`."""
        best = int(np.argmax(self.member_scores))
        rows = [Tradeoff(f"members[{best}] alone", self.member_scores[best], self.calls[best], self.tokens[best])]
        stops = self.early_stops(min_votes)
        if len(stops) > EARLY_STOPS_SHOWN:
            asked = np.array([self.served(value, min_votes).asked.mean() for value in stops])
            evenly = np.linspace(min_votes, asked[-1], EARLY_STOPS_SHOWN + 1)[1:]
            stops = [stops[np.abs(asked - target).argmin()] for target in evenly]
        for value in [*sorted({*stops, *given([in_use])}), None]:
            name = "full vote" if value is None else f"stop_at={value:g}"
            score, cost = float(self.served(value, min_votes).scores.mean()), self.cost(value, min_votes)
            rows.append(Tradeoff(name, score, cost.calls, cost.tokens, value))
        return Tradeoffs(tuple(rows), self.examples)


def _fit_stage(sample: Sample, asked: int) -> PartialVote:
    rule, is_last = sample.rule, asked == sample.size
    answers = [row[:asked] for row in sample.answers]
    can_stop = np.array([bool(given(row)) and (is_last or rule.can_stop(row)) for row in answers])
    leaders = sample.held_out_leaders(asked)
    scores = np.array(sample.vote_scores) if is_last and sample.vote_scores else sample.scores_of(leaders)
    features = Features.of(rule, sample.trust, answers, leaders)
    model, held_out_logits = fit_confidence(features, scores, can_stop)
    if rule.learns:
        features = Features.of(rule, sample.trust, answers, sample.leaders(asked))
    # Each fold's model has values of its own, which a threshold would cut elsewhere than it cuts the served ones.
    # So the folds decide which examples are the surest, and the served model gives the values.
    stopping = np.flatnonzero(can_stop)
    confidences = np.full(len(answers), NO_STOP)
    ranked = stopping[np.argsort(held_out_logits[stopping].round(9), kind="stable")]
    confidences[ranked] = np.sort(model.predict(features)[stopping])
    return PartialVote(model, scores.tolist(), confidences.tolist())


def _lower_bound(scores: np.ndarray) -> float:
    """Wilson's, which also holds for graded scores, since they vary less than pass/fail ones."""
    count, mean, z = len(scores), float(scores.mean()), THRESHOLD_Z
    spread = z * math.sqrt(mean * (1 - mean) / count + (z / count) ** 2 / 4)
    return (mean + z**2 / (2 * count) - spread) / (1 + z**2 / count)
