"""The record of a run: plain values, all of them JSON. Every score in it is scaled to 0 to 1."""

from dataclasses import dataclass, field
from typing import Any

from ..search.protocols import StopReason
from ..spend import Spend


@dataclass(frozen=True)
class Scores:
    """Means on the metric set. The search chose on that set, so they are optimistic."""

    seed: float
    members: tuple[float, ...]
    vote: float
    examples: int

    @property
    def best_member(self) -> float:
        return max(self.members)


@dataclass(frozen=True)
class Birth:
    """One individual of the lineage, and how it came about. The seed is first, with no parents and no island."""

    id: str
    parents: tuple[str, ...]
    island: int | None
    stage: str  # "seed", "warmup" or "voting"
    iteration: int  # counted through both stages
    operator: str  # "seed", "edit", "examples", "merge" or "undo"
    instructions: dict[str, str]  # by predictor name
    demos: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # worked examples that the search added
    reply: str = ""  # the evolver's
    feedback: str = ""  # what the evolver was shown
    score: float | None = None  # its own mean, on the `examples` of the metric set that it was run on
    examples: int = 0
    kept: bool = True  # whether it joined an island
    estimate: float | None = None  # of its score, by `Racing`, which mostly tests a child's change in mixtures


@dataclass(frozen=True)
class Migration:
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
    """How the seed, the members and their vote did on one example of the metric set. Texts are shortened."""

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

    def __repr__(self) -> str:
        return f"Run(stop_reason={self.stop_reason!r}, scores={self.scores}, spend={self.spend})"

    def summary(self) -> str:
        """A few lines: why the run stopped, the scores, the spend and any warnings."""
        lines = [f"C-Evolve: {self.stop_reason or 'running'}; children tried: {len(self.lineage[1:])}."]
        if scores := self.scores:
            lines.append(
                f"On {scores.examples} metric examples (optimistic): seed {scores.seed:.1%}, "
                f"best member {scores.best_member:.1%}, vote of {len(scores.members)} {scores.vote:.1%}."
            )
        lines.append(f"Spent {self.spend}, in {self.spend.seconds:,.0f} s.")
        if self.failures:
            lines.append(f"{self.failures} rollouts raised an error and scored as failures.")
        return "\n".join([*lines, *self.notes])
