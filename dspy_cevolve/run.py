"""The record of a run as users get it, and the ensemble that it describes."""

import os
from typing import Any

import dspy

from ._util.checks import check_count
from .aggregators import load_rule
from .consensus import Consensus
from .errors import ConfigError, StoreError
from .program.template import field_names, with_prompts
from .store.folder import read_folder
from .store.record import RunRecord
from .voting.calibrated import read_calibration
from .voting.calibration import Calibration
from .voting.prompts import Prompt, Prompts
from .voting.tradeoffs import Tradeoffs


class Run(RunRecord):
    """What a search did: `ensemble.run` after `compile`, or `load_run(log_dir)` at any time.

    run.scores.vote, run.spend.calls, run.stop_reason
    print(run.summary())
    """

    @classmethod
    def of(cls, record: RunRecord) -> "Run":
        return cls(**vars(record))

    def ensemble(self, program: Any, *, aggregator: Any = None, iteration: int | None = None) -> Consensus:
        """The best group so far, as copies of `program`. `aggregator` supplies a custom rule again.

        With `iteration`, it is the fittest of each island after that iteration, without calibration.
        """
        births = {birth.id: birth for birth in self.lineage}
        if not self.members:
            raise StoreError("This run has not started its search yet, so it has no ensemble. Resume it, or wait.")
        if not isinstance(program, dspy.Module) or field_names(program) != self.settings["predictors"]:
            given = field_names(program) if isinstance(program, dspy.Module) else repr(program)
            raise ConfigError(
                f"The run was made from a program with the predictors {self.settings['predictors']}, not {given}. "
                "Pass that program."
            )
        group = self.members if iteration is None else self._fittest_after(iteration)
        members = [with_prompts(program, births[member].instructions, births[member].demos) for member in group]
        ensemble = Consensus(members, aggregator=load_rule(self.aggregator, aggregator))
        if iteration is None:
            ensemble._use(*read_calibration(self.calibration, self.stop_at))
            ensemble.run = self
        return ensemble

    def _fittest_after(self, iteration: int) -> list[str]:
        """The fittest first. Before any iteration has ended, that is the seed."""
        check_count("iteration", iteration, 0)
        last = max((step.iteration for step in self.history), default=0)
        if iteration > last:
            raise ConfigError(f"The run has {last} iterations, so iteration must be from 0 to {last}; got {iteration}.")
        latest = {step.island: step for step in self.history if step.iteration <= iteration}
        steps = sorted(latest.values(), key=lambda step: -step.fitness)
        return [step.individual for step in steps] or [birth.id for birth in self.lineage if not birth.parents]

    def tradeoffs(self) -> Tradeoffs | None:
        """As `Consensus.tradeoffs`, or None for a run without calibration."""
        return Calibration.load(self.calibration).tradeoffs(self.stop_at) if self.calibration else None

    def threshold(self, precision: float) -> float | None:
        """As `Consensus.threshold`, and also None for a run without calibration."""
        return Calibration.load(self.calibration).threshold(precision, self.stop_at) if self.calibration else None

    def prompts(self) -> Prompts:
        """As `Consensus.prompts`, under the adapter of the run. Empty for a run that did not store them."""
        return Prompts(tuple(Prompt(**prompt) for prompt in self.member_prompts))

    def _repr_html_(self) -> str:
        from .report.notebook import notebook_html

        return notebook_html(self)


def load_run(log_dir: str | os.PathLike[str]) -> Run:
    """Open a finished, stopped or live run. It needs no model and changes nothing.

    run = load_run("runs/triage")
    best_so_far = run.ensemble(program)
    """
    return Run.of(read_folder(log_dir))
