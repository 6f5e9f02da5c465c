"""All that a strategy knows of the world: it asks, and the evaluator runs, pays and remembers."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from .individual import Demo, Group, Individual, Retrieved

StopReason = Literal["finished", "perfect", "budget", "stalled", "interrupted"]
# `trainset` and `valset`, by the paper's names, and the rows of the verdict, which no search uses.
Split = Literal["feedback", "metric", "test"]
# The evolver is slower than a rollout. Its reply is read only after this much other work, so that no slot waits for it.
EVOLVER_LAG = 80
CALL_PRICE = 0.01  # what each further run of the program for an answer must add to the score
COST_PRICE = 0.002  # on several models: what each multiple of the seed's dollars must add


@dataclass(frozen=True)
class MutationRequest:
    """What the evolver is to be shown."""

    parent: Individual
    examples: tuple[int, ...]  # of the training set; the parent and the groups have been run on them
    serial: int  # differs for each request of a run, so that no cache repeats a reply
    focus: int = 0  # the instruction that the request asks about
    groups: tuple[tuple[Group, float | None], ...] = ()  # groups with the parent, each with its validation score
    angle: str = ""  # free text on how to go about this edit
    rewrite: bool = False  # ask for a whole instruction at once, not for edit blocks


@dataclass(frozen=True)
class Draft:
    """The evolver's answer: a child, or the reason why there is none."""

    child: Individual | None
    reply: str = ""
    feedback: str = ""
    problem: str = ""


@dataclass(frozen=True)
class Origin:
    """Where and how a child was made."""

    parents: tuple[Individual, ...]
    island: int
    stage: str
    iteration: int
    operator: str


@dataclass(frozen=True)
class Forecast:
    """The work that a strategy expects to ask for."""

    rollouts: float
    edits: float
    votes: float


@dataclass(frozen=True)
class PlanScore:
    """How a group does on some validation examples, as it would be served."""

    score: float  # the user's objective, such as macro F1; a rule that learns is cross-validated
    scores: np.ndarray  # the metric on each example
    calls: float  # the mean runs of the program for an answer, stopping early where that loses nothing
    fits: bool  # within `max_answer_cost`
    pooled: bool = False  # whether the labels' probabilities or a classifier decide
    cost: float | None = None  # on several models, an answer's dollars as a multiple of the seed's
    # Each example's score if its answer were drawn from the plan's probabilities, in a run that has them.
    soft_scores: np.ndarray | None = None

    @property
    def merit(self) -> float:
        """What plans are compared by. On a few dozen examples, soft scores tell them apart better than their own."""
        return self.score if self.soft_scores is None else float(self.soft_scores.mean())


class Evaluator(Protocol):
    """Examples are numbered from 0 in each set. Any first part of the validation set is a fair sample of it."""

    seed: Individual
    initial_group: Group  # the ensemble that the search starts from, or else the seed alone
    feedback_size: int
    metric_size: int
    spare_size: int  # "metric" examples from `metric_size` on: training rows that no child sees, for confirming only
    confirming: range  # if not empty, the only examples that may confirm, since rare classes run out among the others
    max_answer_cost: float  # the limit on an answer's mean tokens, as a multiple of the seed's; may be infinite
    models: tuple[str, ...]  # that members may run on, if any is not the seed's. Costs are then in dollars, not tokens.
    rules: Sequence[str]  # the names of those that the votes may use; the first is in use at the start
    classes: Sequence[str]  # each training example's class; all "" where the task has none

    async def run(self, individual: Individual, split: Split, examples: Sequence[int]) -> np.ndarray:
        """The individual's scores. Each rollout is paid for once."""

    def cached_scores(self, individual: Individual, split: Split) -> np.ndarray:
        """The scores that `run` has returned so far, and NaN for the other examples."""

    async def vote(self, group: Group, split: Split, examples: Sequence[int], *, exact: bool = True) -> np.ndarray:
        """The scores of the group's consensus. Unless `exact`, a rule that needs a model is stood in for."""

    async def plan_score(self, group: Group, examples: Sequence[int], *, exact: bool = False) -> PlanScore:
        """On these "metric" examples, running whatever is missing. `exact` is as for `vote`."""

    def use_rule(self, name: str) -> None:
        """For every later vote, and for the result. No work may be in progress."""

    def answer_cost(self, individual: Individual) -> float:
        """Its mean tokens per rollout as a multiple of the seed's; estimated from its length until it has been run."""

    async def evolve(self, mutation: MutationRequest) -> Draft: ...

    async def demo(self, individual: Individual, example: int) -> Demo | None:
        """A demo, from the labels or from a successful rollout, if one can be had."""

    @property
    def has_stages(self) -> bool:
        """Whether the program has several predictors, frozen ones included."""

    @property
    def labelled_stages(self) -> Collection[str]:
        """In a program of several stages, the predictors whose outputs are labels of the examples."""

    async def relabelled_demo(self, individual: Individual, example: int) -> Demo | None:
        """For the labelled stages alone: what they receive under this individual, and the labels."""

    def best_demos(self, count: int) -> list[Demo]:
        """For a program of several stages, from the rollouts that have scored most so far, best first. Runs nothing."""

    def nearest(self, count: int) -> Retrieved:
        """That many retrieved demos for each predictor that can have them. Empty while there are too few rows."""

    def blame(self, individual: Individual, example: int) -> list[float]:
        """For each instruction, how much a failure on the training set points to it: 0 if it was not used."""

    def remaining_rollouts(self) -> float:
        """How many more rollouts the plan can pay for."""

    def rollout_cost(self, answer_cost: float) -> float:
        """What one rollout with this `answer_cost` takes from that: more than 1 under a cap on tokens or dollars."""

    def edit_cost(self) -> float:
        """What one `evolve` takes from `remaining_rollouts`; infinite once it no longer fits under a cap."""

    def vote_cost(self, *, exact: bool = True) -> float:
        """What one `vote` on one example takes from `remaining_rollouts`."""


class SearchObserver(Protocol):
    """Where a strategy says what it did."""

    def on_child(
        self,
        child: Individual,
        origin: Origin,
        *,
        kept: bool,
        draft: Draft | None = None,
        estimate: float | None = None,
        reason: str = "",
    ) -> None:
        """`estimate` is of its score, if there is more to go on than its own rollouts. `reason` is for dropping it."""

    def on_migration(self, individual: Individual, source: int, target: int, iteration: int) -> None: ...

    def on_iteration(self, stage: str, iteration: int, fittest: Sequence[tuple[Individual, float]]) -> None: ...

    def on_best_group(self, group: Group, examples: Sequence[int], fresh: Sequence[int] = ()) -> None:
        """The best group so far. `examples` chose it, and `fresh` ones chose nothing, so they can calibrate it.

        Both are "metric" examples, and the group and the seed have been run on them.
        """


class Search(Protocol):
    """One run of a strategy."""

    async def run(self) -> StopReason:
        """Search until the budget is used. Called again after the budget is raised."""

    def forecast(self) -> Forecast: ...


def given(evaluator: Evaluator) -> Group:
    """The seed, and the other members of the ensemble that the search starts from."""
    return tuple(dict.fromkeys([evaluator.seed, *evaluator.initial_group]))


def founders(evaluator: Evaluator) -> Group:
    """The individuals that have no parent, the seed first. Its prompt is also tried on each other model."""
    elsewhere = [replace(evaluator.seed, model=model) for model in evaluator.models]
    return tuple(dict.fromkeys([*given(evaluator), *elsewhere]))


def seeded_rng(seed: int, *purpose: object) -> random.Random:
    """Random numbers of their own for one purpose, so that one draw more here changes none there."""
    return random.Random(repr((seed, *purpose)))
