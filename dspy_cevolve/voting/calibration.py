"""What labelled examples show about an ensemble: its serving plan, and how each way to serve it did on them."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np

from .._util.checks import check_number
from ..aggregators import Rule
from ..aggregators.rule import given
from ..aggregators.trust import Trust
from ..comparison.objective import Graded, Objective
from ..errors import ConfigError
from ..spend import Spend
from .classifier import InputClassifier
from .confidence import ConfidenceModel
from .labels import Labels
from .likeness import KnownText
from .plan import UNTIL_SETTLED, Results, VoteModel, decide, features_of, may_stop, model_for
from .pool import Pool
from .table import Answers
from .threshold import find_threshold, recall_threshold
from .tradeoffs import Tradeoff, Tradeoffs

NO_STOP = -1.0  # in place of a confidence, where the vote cannot end
EARLY_STOPS_SHOWN = 5


@dataclass(frozen=True)
class PartialVote:
    """The vote after some of the members have been asked, cross-validated. The lists have an entry for each example."""

    scores: list[float]
    confidences: list[float]  # or NO_STOP
    rights: list[float]  # what the confidences are about
    answers: list[int]  # only where they are classes


@dataclass(frozen=True)
class Served:
    """How each example is answered under some `stop_at`."""

    asked: np.ndarray
    deciding: np.ndarray  # the members whose vote gives that answer: all, where it was settled early
    scores: np.ndarray
    confidences: np.ndarray
    rights: np.ndarray
    answers: np.ndarray  # empty unless they are classes


@dataclass(frozen=True)
class Calibration:
    """Plain values, which are saved with the ensemble and in the run's record."""

    trust: Trust | None
    labels: Labels | None
    vote_models: list[VoteModel]
    # The evidence: the examples that played no part in choosing the members.
    stages: list[PartialVote]  # after one member, two members, and so on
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
    # What it was made for. Whoever stores a calibration sets these.
    rule: dict[str, Any] = field(default_factory=dict)
    prompts: list[str] = field(default_factory=list)  # a digest for each member
    models: list[str] = field(default_factory=list)
    types: list[str] = field(default_factory=list)  # a digest for each member
    sampling: list[dict[str, Any]] = field(default_factory=list)  # of each member's LMs

    def dump(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("trust", "labels", "classifier", "known_text")}
        state = asdict(replace(self, trust=None, labels=None, classifier=None, known_text=None))
        return {**state, **{name: part and part.dump() for name, part in parts.items()}}

    @classmethod
    def load(cls, state: Mapping[str, Any]) -> "Calibration":
        state = state if "vote_models" in state else _upgraded(state)
        calibration = cls(
            **{
                **state,
                "trust": state["trust"] and Trust.load(state["trust"]),
                "labels": state["labels"] and Labels.load(state["labels"]),
                "classifier": state["classifier"] and InputClassifier.load(state["classifier"]),
                "known_text": KnownText.load(state["known_text"]) if state.get("known_text") else None,
                "vote_models": [
                    VoteModel(one["voters"], ConfidenceModel(**one["confidence"]), one["pool"] and Pool(**one["pool"]))
                    for one in state["vote_models"]
                ],
                "stages": [PartialVote(**stage) for stage in state["stages"]],
            }
        )
        calibration._try_out()
        return calibration

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "vote_models" not in state:  # a pickle of format 2
            stages = [{**vars(stage), "model": vars(vars(stage)["model"])} for stage in state["stages"]]
            state = vars(self.load({**state, "trust": state["trust"] and state["trust"].dump(), "stages": stages}))
        vars(self).update(state)

    def _try_out(self) -> None:
        """A damaged file fails here, and not while serving."""
        self.tradeoffs()
        size = len(self.stages)
        said = Answers(Rule(), [{}], [[("",)] * size], classifier=self.classifier and self.classifier.logprobs([{}]))
        for model in self.vote_models:
            self._assess(model, said)
        for asked in range(1, size + 1):
            model_for(self.vote_models, said, 0, asked)

    @property
    def examples(self) -> int:
        return len(self.settled_after)

    @property
    def pool_decides(self) -> bool:
        return any(model.pool_decides for model in self.vote_models)

    @property
    def reads_probabilities(self) -> bool:
        return any(model.reads_probabilities for model in self.vote_models)

    def assess(self, said: Answers) -> tuple[Results, float]:
        """The result of one input's answers so far, and the confidence in it."""
        return self._assess(self.vote_models[model_for(self.vote_models, said, 0, len(said.answers[0]))], said)

    def _assess(self, model: VoteModel, said: Answers) -> tuple[Results, float]:
        results = decide(said, model.voters, self.trust, self.labels, model.pool)
        return results, float(model.confidence.predict(features_of(said, model.voters, self.trust, results))[0])

    def served(self, stop_at: float | None = None, min_votes: int = 1) -> Served:
        confidences = np.array([stage.confidences for stage in self.stages])
        examples, size = np.arange(self.examples), len(self.stages)
        asked = deciding = np.full(self.examples, size)
        if stop_at is not None:
            counts = np.arange(1, size + 1)[:, None]
            settled = counts >= self.settled_after
            asked = 1 + may_stop(counts, settled, confidences, stop_at, min(min_votes, size)).argmax(axis=0)
            deciding = np.where(settled[asked - 1, examples], size, asked)
        scores = np.array([stage.scores for stage in self.stages])[deciding - 1, examples]
        rights = np.array([stage.rights for stage in self.stages])[deciding - 1, examples]
        answers = np.array([stage.answers for stage in self.stages])
        answers = answers[deciding - 1, examples] if self.expected else np.zeros(0)
        return Served(asked, deciding, scores, np.maximum(confidences[asked - 1, examples], 0), rights, answers)

    def score(self, stop_at: float | None = None, min_votes: int = 1) -> float:
        served = self.served(stop_at, min_votes)
        return Objective(self.objective)(Graded(served.scores, served.answers, np.array(self.expected)), self._weights)

    def cost(self, stop_at: float | None = None, min_votes: int = 1) -> Spend:
        """The mean calls and tokens of an answer."""
        asked, size = self.served(stop_at, min_votes).asked, len(self.stages)
        reached = [*(asked > member for member in range(size)), np.minimum(asked, self.settled_after) == size]
        shares = np.average(reached, axis=1, weights=self._weights)
        return Spend(calls=float(np.dot(shares, self.calls)), tokens=float(np.dot(shares, self.tokens)))

    def threshold(
        self,
        precision: float | None,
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

    def early_stops(self, min_votes: int = 1) -> list[float]:
        """Cheapest first, the values of `stop_at` that differ in cost and lie between one member and all."""
        confidences = {confidence for stage in self.stages[min_votes - 1 : -1] for confidence in stage.confidences}
        values = sorted({*confidences, UNTIL_SETTLED} - {NO_STOP})
        by_asked = {int(self.served(value, min_votes).asked.sum()): value for value in values}
        one, everyone = self.examples, self.examples * len(self.stages)
        return [value for asked, value in by_asked.items() if one < asked < everyone]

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
            name, cost = "full vote" if value is None else f"stop_at={value:g}", self.cost(value, min_votes)
            rows.append(Tradeoff(name, self.score(value, min_votes), cost.calls, cost.tokens, value))
        return Tradeoffs(tuple(rows), self.examples)

    @property
    def _weights(self) -> np.ndarray | None:
        return np.array(self.weights) if self.weights else None


def _upgraded(state: Mapping[str, Any]) -> dict[str, Any]:
    """From format 2, in which each stage holds its model. A member that is left alone gets its score as confidence."""
    models = [(list(range(asked)), stage["model"]) for asked, stage in enumerate(state["stages"], 1)]
    for member, score in list(enumerate(state["member_scores"]))[1:]:
        log_odds = math.log((score + 0.01) / (1.01 - score))
        models.append(([member], {"coefficients": [log_odds, 0.0, 0.0, -4.0, 0.0], "classes": []}))
    known = {one.name for one in fields(Calibration)}
    return {
        **{name: value for name, value in state.items() if name in known},
        "labels": None,
        "classifier": None,
        "vote_models": [{"voters": voters, "confidence": model, "pool": None} for voters, model in models],
        "stages": [
            {"scores": one["scores"], "confidences": one["confidences"], "rights": one["scores"], "answers": []}
            for one in state["stages"]
        ],
    }
