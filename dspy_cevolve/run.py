"""The record of a run as users get it, and the ensemble that it describes."""

import os
from typing import Any

import dspy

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

    def ensemble(self, program: Any, *, aggregator: Any = None) -> Consensus:
        """The best group so far, as copies of `program`. `aggregator` supplies a custom rule again."""
        births = {birth.id: birth for birth in self.lineage}
        if not self.members:
            raise StoreError("This run has not started its search yet, so it has no ensemble. Resume it, or wait.")
        if not isinstance(program, dspy.Module) or field_names(program) != self.settings["predictors"]:
            given = field_names(program) if isinstance(program, dspy.Module) else repr(program)
            raise ConfigError(
                f"The run was made from a program with the predictors {self.settings['predictors']}, not {given}. "
                "Pass that program."
            )
        members = [with_prompts(program, births[member].instructions, births[member].demos) for member in self.members]
        ensemble = Consensus(members, aggregator=load_rule(self.aggregator, aggregator))
        ensemble._use(*read_calibration(self.calibration, self.stop_at))
        ensemble.run = self
        return ensemble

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
