"""Every error that the package raises on purpose."""

from collections.abc import Mapping
from string import Template
from typing import Any

_PYTHON_NAMES = {
    "call": "call",
    "log_dir": "log_dir",
    "score_range": "score_range=(worst, best)",
    "task_lms": "task_lms",
}


class CEvolveError(Exception):
    """Base class of the package's errors. The message says what to change.

    `fix` is the part of it that names an argument. It holds a placeholder such as `$log_dir`, so that the command can
    put its own option there.
    """

    ensemble: Any = None  # if it stopped `compile`: the best `Consensus` so far

    def __init__(self, problem: str = "", fix: str = "") -> None:
        super().__init__(problem)
        self.fix = fix

    def __str__(self) -> str:
        return self.message(_PYTHON_NAMES)

    def message(self, names: Mapping[str, str]) -> str:
        return f"{super().__str__()} {Template(self.fix).safe_substitute(names)}".rstrip()


class ConfigError(CEvolveError, ValueError):
    """An argument, the program or the data cannot be used as given."""


class BudgetError(ConfigError):
    """The budget is too small, or cannot be enforced for this model."""

    too_small: tuple[str, float] | None = None  # the name of a cap, and the least value that would do
    unpriced_model: str | None = None


class MetricError(CEvolveError, ValueError):
    """The metric raised on every example or returned something that is not a score."""


class ProgramError(CEvolveError):
    """The program raised on too many examples."""


class ProviderError(CEvolveError):
    """The model's provider refused the run or stayed down. A stored run resumes afterwards."""


class StoreError(CEvolveError):
    """A run folder or a saved ensemble cannot be read, written or resumed."""


class VoteError(CEvolveError):
    """Fewer than `min_votes` members answered."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM during `compile`. `ensemble` is the best `Consensus` so far."""

    def __init__(self, message: str, ensemble: Any = None) -> None:
        super().__init__(message)
        self.ensemble = ensemble
