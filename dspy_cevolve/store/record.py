"""The record of a run: plain values, all of them JSON. Every score in it is scaled to 0 to 1."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, TypeVar

from ..search.protocols import StopReason
from ..spend import Spend
from .verdict import Verdict

HOLDOUT_FILE, HOLDOUT_VERSION = "holdout.json", 2  # the command's copy of `holdout`
CLEAR_LOSS = 0.2  # of a class's mean score
AnyRun = TypeVar("AnyRun", bound="RunRecord")


@dataclass(frozen=True)
class Scores:
    """Means on the validation examples. The search chose on those, so they are optimistic."""

    seed: float
    members: tuple[float, ...]
    vote: float  # as it is served: cross-validated for a rule that learns, and under the run's `stop_at`
    examples: int
    seed_tokens: float | None = None  # per answer; None in a run that did not record them
    vote_tokens: float | None = None
    seed_dollars: float | None = None  # only in a run on several models
    vote_dollars: float | None = None

    @property
    def best_member(self) -> float:
        return max(self.members)

    def text(self) -> str:
        if len(self.members) > 1:
            result = f"best member {self.best_member:.1%}, vote of {len(self.members)} {self.vote:.1%}"
        elif math.isclose(self.vote, self.best_member):
            result = f"result {self.vote:.1%}"
        else:
            result = f"result {self.vote:.1%}, its prompt alone {self.best_member:.1%}"
        return f"On {self.examples} validation examples (optimistic): seed {self.seed:.1%}, {result}."


@dataclass(frozen=True)
class Birth:
    """One individual of the lineage, and how it came about. The seed is first.

    It has no parents and no island, nor have the other members of an ensemble that a run starts from.
    """

    id: str
    parents: tuple[str, ...]
    island: int | None
    stage: str  # "seed", "warmup" or "voting"
    iteration: int  # counted through both stages
    operator: str  # "seed", "edit", or for demos "examples", "relabelled" or "nearest"; in format 1 "merge", "undo"
    instructions: dict[str, str]  # by predictor name
    demos: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # those that the search added
    reply: str = ""  # the evolver's
    feedback: str = ""  # what the evolver was shown
    score: float | None = None  # its own mean, on the validation `examples` that it was run on
    examples: int = 0
    kept: bool = True  # whether it became a parent, a member or its island's best
    estimate: float | None = None  # of its score, by `Racing`, when it was kept or dropped
    reason: str = ""  # why it was not kept
    nearest: dict[str, dict[str, Any]] = field(default_factory=dict)  # retrieved demos: "count", "rows" and "bank"
    model: str = ""  # where it is not the seed's
    lead: float | None = None  # its mean score less its first parent's, on the `shared` examples that both were run on
    shared: int = 0


def describe_nearest(nearest: dict[str, Any] | None) -> str:
    """An entry of `Birth.nearest` in words."""
    if not nearest:
        return ""
    return f"For each input, the {nearest['count']} nearest of {nearest['rows']:,} training rows are shown as demos."


@dataclass(frozen=True)
class Migration:
    """A copy of an individual went from one island to another."""

    individual: str
    source: int
    target: int
    iteration: int


@dataclass(frozen=True)
class Step:
    """An island's fittest after one iteration."""

    stage: str
    iteration: int
    island: int
    individual: str
    fitness: float
    rollouts: int


@dataclass(frozen=True)
class Case:
    """How the seed, the members and their vote did on one validation example. Texts are shortened."""

    inputs: str
    expected: str
    seed_answer: str
    seed_score: float
    member_answers: tuple[str | None, ...]  # None: the member failed
    member_scores: tuple[float, ...]
    vote_answer: str
    vote_score: float
    backers: int  # members whose answer is the vote's
    distinct: int  # different answers among the members
    confidence: float | None = None  # of the vote, cross-validated


@dataclass(frozen=True)
class ClassScores:
    """The mean scores on the validation examples that have one expected answer."""

    label: str
    examples: int
    seed: float
    vote: float
    regressed: bool  # the vote is clearly worse than the seed here


@dataclass(frozen=True)
class RunRecord:
    """What a search did, as plain values. Users get it as a `Run`, which can also build the ensemble."""

    settings: dict[str, Any] = field(default_factory=dict)  # strategy, models, aggregator, budget, sizes, seed
    stop_reason: StopReason | None = None  # None while the run is live, or after a crash
    scores: Scores | None = None  # None until the seed is scored
    members: tuple[str, ...] = ()  # ids of the best group so far, strongest first
    lineage: tuple[Birth, ...] = ()
    migrations: tuple[Migration, ...] = ()
    history: tuple[Step, ...] = ()
    cases: tuple[Case, ...] = ()
    spend: Spend = field(default_factory=Spend)
    spend_by_role: dict[str, Spend] = field(default_factory=dict)  # task, evolver, aggregator, compressor, judge
    failures: int = 0  # rollouts in which the program or the metric raised
    notes: tuple[str, ...] = ()
    aggregator: dict[str, Any] = field(default_factory=dict)  # the voting rule's saved settings
    calibration: dict[str, Any] | None = None  # in its saved form
    stop_at: float | None = None  # set if stopping early keeps the ensemble within `max_answer_cost`
    member_prompts: tuple[dict[str, Any], ...] = ()  # the fields of each `Prompt`
    verdict: Verdict | None = None  # None until the seed is scored
    seed_plan: dict[str, Any] | None = None  # if the test examples favour the seed: the fields above that serve it
    saved: dict[str, Any] | None = None  # only in a `seed_plan`: an earlier ensemble, but for its calibration
    holdout: dict[str, Any] | None = None  # the answers to the test examples, as `compare(...).to_dict()` gives them
    test_spend: Spend = field(default_factory=Spend)  # the part of `spend` that went to test examples
    seen: tuple[str, ...] = ()  # digests of the inputs that this search, or one that it started from, may have seen
    banks: dict[str, dict[str, Any]] = field(default_factory=dict)  # the rows that individuals retrieve, by id

    def __repr__(self) -> str:
        return f"Run(stop_reason={self.stop_reason!r}, scores={self.scores}, spend={self.spend})"

    @property
    def serving(self) -> dict[str, Any]:
        """The settings of the ensemble that the run started from, which its result keeps."""
        return self.settings.get("serving", {"lazy": False, "timeout": None, "min_votes": 1})

    @property
    def min_votes(self) -> int:
        return min(self.serving["min_votes"], len(self.members))

    def deployed(self: AnyRun) -> AnyRun:
        """The record with the members and the calibration that the verdict chose."""
        return replace(self, **self.seed_plan) if self.seed_plan else self

    def by_class(self) -> tuple[ClassScores, ...]:
        """The commonest class first. Empty unless the expected answers are labels, which recur."""
        classes = defaultdict(list)
        for case in self.cases:
            classes[case.expected].append(case)
        if not 1 < len(classes) <= len(self.cases) / 2:
            return ()
        rows = [_class_scores(label, cases) for label, cases in classes.items()]
        return tuple(sorted(rows, key=lambda row: (-row.examples, row.label)))

    def summary(self) -> str:
        """A few lines: why the run stopped, the scores, the verdict, the spend and any warnings."""
        children = sum(bool(birth.parents) for birth in self.lineage)
        lines = [f"C-Evolve: {self.stop_reason or 'running'}; children tried: {children}."]
        if self.scores:
            lines.append(self.scores.text())
        if self.verdict:
            lines.append(str(self.verdict))
        lines.append(f"Spent {self.spend}, in {self.spend.seconds:,.0f} s.")
        if self.failures:
            lines.append(f"{self.failures} rollouts raised an error and scored as failures.")
        return "\n".join([*lines, *self.notes])


def _class_scores(label: str, cases: list[Case]) -> ClassScores:
    losses = [case.seed_score - case.vote_score for case in cases]
    beyond_chance = sum(losses) >= 2 * math.hypot(*losses)  # two standard errors, if signs were a matter of luck
    return ClassScores(
        label=label,
        examples=len(cases),
        seed=fmean(case.seed_score for case in cases),
        vote=fmean(case.vote_score for case in cases),
        regressed=beyond_chance and fmean(losses) >= CLEAR_LOSS,
    )
