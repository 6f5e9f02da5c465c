"""The optimizer: checks the arguments, wires the parts and returns the ensemble."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal

import dspy
from dspy.teleprompt import Teleprompter

from .aggregators import Aggregator
from .budget import Budget
from .callbacks import ProgressCallback
from .comparison.objective import Objective
from .consensus import Consensus
from .evaluation.executor import Executor
from .program.metric import Metric
from .search.paper.search import Paper
from .search.racing.search import Racing
from .session.compile import compile_ensemble
from .session.estimate import Estimate, estimate_run
from .session.options import Options, as_tuple, strategy_named
from .session.preflight import preflight


@dataclass(eq=False, repr=False)
class CEvolve(Teleprompter):
    """Evolves instruction sets on islands, scores each by how well it votes, and returns a `Consensus`.

        ensemble = CEvolve(metric=metric).compile(program, trainset=train)

    Each argument is kept as an attribute of the same name.

    Args:
        metric: `(example, prediction)` to a score, or to `dspy.Prediction(score=, feedback=)`. GEPA's metrics work.
        objective: What the search, the vote and the verdict aim at: "mean" (of the metric), "macro_f1",
            "balanced_accuracy", or a function `(examples, predictions)` to a score from 0 to 1.
        task_lms: The models that members may run on. The seed runs on its own, or the configured one.
        evolver_lm: Writes the children. Default: the configured LM.
        aggregator_lm: For "select" and "summary". Default: the configured LM.
        aggregator: "auto", a rule or its name, such as "weighted" or "fieldwise", or a function.
        strategy: "racing", "paper", `Racing(...)` or `Paper(...)`.
        auto: About as many rollouts as GEPA's level of that name. With neither this nor a budget: "light".
        budget: Hard caps.
        num_islands: Also the most members that the ensemble can have.
        num_threads: Requests at a time. The result does not depend on it.
        max_errors: Stop if the seed program or the metric raises on more examples than this.
        score_range: The metric's worst and best score.
        frozen: Names of predictors or sub-modules to leave alone.
        max_instruction_chars: The limit for each other predictor's instruction.
        log_dir: Where the run is stored. The same call again resumes it.
        run_tag: Any text; a stored run with another tag is refused.
        task_description: For the evolver. Default: derived from the signatures.
        protected: Text of the seed's instructions that every child keeps, word for word. Placeholders always are.
        guidance: Passed to the evolver in every request, such as "Write in German."
        max_answer_cost: The limit on an answer's mean tokens, as a multiple of the seed's. With several models it
            compares dollars, and may be below 1. Default: no limit.
        repeat_tools: Whether a program that holds tools may be served by several members, each of which calls them.
        executor: `RayExecutor(...)` to run rollouts on a cluster. Default: threads.
        callbacks: Receivers of progress events.
        progress: Whether to show the bar and the closing summary.
    """

    metric: Callable[..., Any]
    _: KW_ONLY
    objective: str | Callable[..., Any] = "mean"
    task_lms: Sequence[dspy.BaseLM] = ()
    evolver_lm: dspy.BaseLM | None = None
    aggregator_lm: dspy.BaseLM | None = None
    aggregator: str | Aggregator = "auto"
    strategy: Literal["racing", "paper"] | Racing | Paper = "racing"
    auto: Literal["light", "medium", "heavy"] | None = None
    budget: Budget | None = None
    num_islands: int = 3
    num_threads: int = 16
    seed: int = 0
    max_errors: int | None = None
    score_range: tuple[float, float] = (0, 1)
    frozen: Collection[str] = ()
    max_instruction_chars: int = 8000
    log_dir: str | os.PathLike[str] | None = None
    run_tag: str | None = None
    task_description: str | None = None
    protected: Collection[str] = ()
    guidance: str | None = None
    max_answer_cost: float | None = None
    repeat_tools: bool = False
    executor: Executor | None = None
    callbacks: Sequence[ProgressCallback] = ()
    progress: bool = True

    def __post_init__(self) -> None:
        self.callbacks = list(as_tuple(self.callbacks))  # DSPy reads this too, and takes it for a list
        self._options()  # a wrong argument is reported here, not at `compile`

    def compile(
        self,
        student: dspy.Module,
        *,
        trainset: Iterable[dspy.Example],
        teacher: dspy.Module | Sequence[dspy.Module] | None = None,
        valset: Iterable[dspy.Example] | None = None,
        testset: Iterable[dspy.Example] | None = None,
        corrections: Iterable[dspy.Example] | None = None,
        program: dspy.Module | None = None,
    ) -> Consensus:
        """Search, and return the ensemble. `student` is not changed.

        The evolver learns from `trainset`, and fitness is measured on `valset`; without one, `trainset` is split 1:2.
        A `teacher` with the same predictors writes the demos. If `student` is a `Consensus` of one program with
        several prompts, its members seed the islands.

        The search never sees `testset`. Within the budget, the result and `student` are then scored on it for
        `ensemble.run.verdict`, and if `student` does better there, it is what the ensemble holds.

        `corrections` are examples that are no random sample, such as reviewed ones. They overrule the labels in the
        other sets and are learnt from, but count towards no verdict score and no threshold. An ensemble's `Literal`
        gains the examples' new labels; for any other change of an output's type, pass the changed `program`.
        """
        return compile_ensemble(
            preflight(self._options(), student, trainset, valset, teacher, testset, corrections, program)
        )

    def estimate(
        self,
        student: dspy.Module,
        *,
        trainset: Iterable[dspy.Example],
        teacher: dspy.Module | Sequence[dspy.Module] | None = None,
        valset: Iterable[dspy.Example] | None = None,
        testset: Iterable[dspy.Example] | None = None,
        corrections: Iterable[dspy.Example] | None = None,
        program: dspy.Module | None = None,
    ) -> Estimate:
        """The calls, tokens, dollars and time that `compile` would take, from eight rollouts of `student`."""
        return estimate_run(
            preflight(self._options(), student, trainset, valset, teacher, testset, corrections, program)
        )

    def _options(self) -> Options:
        """The attributes as they are now, checked."""
        arguments = {field.name: getattr(self, field.name) for field in fields(Options)}
        arguments.update(
            metric=Metric(self.metric, self.score_range),
            objective=Objective(self.objective),
            strategy=strategy_named(self.strategy),
            budget=Budget() if self.budget is None else self.budget,
            task_lms=as_tuple(self.task_lms),
            frozen=as_tuple(self.frozen),
            protected=as_tuple(self.protected),
            callbacks=as_tuple(self.callbacks),
        )
        return Options(**arguments)
