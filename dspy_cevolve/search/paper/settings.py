"""The settings of `Paper`, checked."""

from dataclasses import dataclass
from typing import Literal

from ..._util.checks import check_choice, check_count, check_number
from ...errors import ConfigError


@dataclass(frozen=True)
class PaperSettings:
    """The paper's hyperparameters, with its values as defaults."""

    warmup_iterations: int = 50
    voting_iterations: int = 50
    island_size: int = 10
    groups: int = 10
    alpha: float = 0.8
    minibatch: int = 3
    migration_rate: float = 0.1
    temperature: float = 1.0
    smoothing: Literal["ema", "average"] = "ema"
    voting_score: Literal["mean", "max"] = "mean"

    def __post_init__(self) -> None:
        for name in ("warmup_iterations", "voting_iterations"):
            check_count(name, getattr(self, name), 0)
        for name in ("island_size", "groups", "minibatch"):
            check_count(name, getattr(self, name), 1)
        for name in ("alpha", "migration_rate"):
            check_number(name, getattr(self, name), 0, 1)
        check_number("temperature", self.temperature, 1e-9)
        check_choice("smoothing", self.smoothing, ("ema", "average"))
        check_choice("voting_score", self.voting_score, ("mean", "max"))
        if self.warmup_iterations + self.voting_iterations == 0:
            raise ConfigError("Paper needs warmup_iterations or voting_iterations above 0.")
