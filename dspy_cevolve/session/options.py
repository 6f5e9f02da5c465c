"""The optimizer's arguments, checked."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from .._util.checks import check_choice, check_count, check_number
from ..aggregators import resolve_rule
from ..budget import Budget
from ..callbacks import ProgressCallback
from ..comparison.objective import Objective
from ..errors import ConfigError
from ..evaluation.executor import Executor
from ..program.metric import Metric
from ..search.paper.search import Paper
from ..search.racing.search import Racing

STRATEGIES = {"racing": Racing, "paper": Paper}


@dataclass(frozen=True)
class Options:
    """The arguments of `CEvolve` in their normal form. Making one raises `ConfigError` for any that is wrong."""

    metric: Metric
    objective: Objective
    task_lms: tuple[dspy.BaseLM, ...]
    evolver_lm: Any
    aggregator_lm: Any
    aggregator: Any
    strategy: Paper | Racing
    auto: str | None
    budget: Budget
    num_islands: int
    num_threads: int
    seed: int
    max_errors: int | None
    frozen: tuple[str, ...]
    max_instruction_chars: int
    log_dir: str | os.PathLike[str] | None
    run_tag: str | None
    task_description: str | None
    protected: tuple[str, ...]
    guidance: str | None
    max_answer_cost: float | None
    repeat_tools: bool
    executor: Executor | None
    callbacks: Sequence[ProgressCallback]
    progress: bool

    def __post_init__(self) -> None:
        for name in ("evolver_lm", "aggregator_lm"):
            self._expect(name, dspy.BaseLM | None, 'a dspy.LM, such as dspy.LM("openai/gpt-4.1-mini")')
        if not all(isinstance(lm, dspy.BaseLM) for lm in self.task_lms):
            raise ConfigError("task_lms must be a list of dspy.LM objects, such as [dspy.LM('openai/gpt-4.1-mini')].")
        if len({lm.model for lm in self.task_lms}) < len(self.task_lms):
            raise ConfigError(
                "task_lms names a model twice. A saved ensemble knows its models by name, so give each once."
            )
        if self.aggregator != "auto":
            resolve_rule(self.aggregator)
        if self.max_answer_cost is not None:
            check_number("max_answer_cost", self.max_answer_cost, 0)
            if not self.max_answer_cost:
                raise ConfigError("max_answer_cost must be above 0. For no limit, leave it out.")
        self._expect("strategy", Paper | Racing, '"racing", "paper", Racing(...) or Paper(...)')
        check_choice("auto", self.auto, ("light", "medium", "heavy", None))
        self._expect("budget", Budget, "a Budget, such as Budget(calls=5000)")
        for name in ("num_islands", "num_threads", "max_instruction_chars"):
            check_count(name, getattr(self, name), 1)
        self._expect("repeat_tools", bool, "True or False")
        self._expect("seed", int, "a whole number")
        if self.max_errors is not None:
            check_count("max_errors", self.max_errors, 0)
        if not all(isinstance(name, str) for name in self.frozen):
            raise ConfigError(f"frozen must list predictors by name, as named_predictors() does, not {self.frozen!r}.")
        self._expect("log_dir", str | os.PathLike | None, "the path of a folder")
        for name in ("run_tag", "task_description", "guidance"):
            self._expect(name, str | None, "text")
        if not all(isinstance(text, str) and text.strip() for text in self.protected):
            raise ConfigError(f"protected must list pieces of the program's instructions, not {self.protected!r}.")
        if self.executor is not None and not callable(getattr(self.executor, "start", None)):
            raise ConfigError(f"executor must be a RayExecutor(...), or None for threads, not {self.executor!r}.")
        if not all(isinstance(callback, ProgressCallback) for callback in self.callbacks):
            raise ConfigError("callbacks must be a list of ProgressCallback. Set DSPy's own with dspy.configure.")

    @property
    def has_costs(self) -> bool:
        """Whether the metric's scale holds costs: it goes below 0, or less is better."""
        return self.metric.worst < 0 or self.metric.worst > self.metric.best

    @property
    def favours_rare(self) -> bool:
        """Whether a rare class matters more than its share of the examples."""
        return self.has_costs or not self.objective.is_mean

    def _expect(self, name: str, kind: Any, wanted: str) -> None:
        if not isinstance(getattr(self, name), kind):
            raise ConfigError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")


def strategy_named(strategy: Any) -> Any:
    return STRATEGIES[strategy]() if isinstance(strategy, str) and strategy in STRATEGIES else strategy


def as_tuple(given: Any) -> tuple[Any, ...]:
    """One item may be given without a list around it."""
    if given is None:
        return ()
    return tuple(given) if isinstance(given, list | tuple | set | frozenset) else (given,)
