"""The record of a run as users get it, and the ensemble that it describes."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import dspy

from ._util.checks import check_count
from .aggregators import load_rule
from .comparison.verdict import with_verdict
from .consensus import Consensus
from .errors import ConfigError, StoreError
from .program.copying import copy_program
from .program.template import field_names, with_prompts
from .store.folder import read_folder
from .store.record import Birth, RunRecord
from .text.bank import Nearest
from .voting.calibration import Calibration
from .voting.labels import with_labels
from .voting.member_models import check_lms, put_on_models
from .voting.plan import stopping
from .voting.prompts import Prompt, Prompts
from .voting.tradeoffs import Tradeoffs


class Run(RunRecord):
    """What a search did: `ensemble.run` after `compile`, or `load_run(log_dir)` at any time.

    run.verdict, run.scores.vote, run.spend.calls, run.stop_reason
    print(run.summary())
    """

    @classmethod
    def of(cls, record: RunRecord) -> "Run":
        return cls(**vars(with_verdict(record)))

    def ensemble(
        self,
        program: Any,
        *,
        aggregator: Any = None,
        lms: Iterable[dspy.BaseLM] = (),
        iteration: int | None = None,
        evolved: bool = False,
    ) -> Consensus:
        """What the verdict says to deploy, as copies of `program`. `aggregator` supplies a custom rule again.

        A run on several models needs them as `lms`, which are matched by name.
        With `evolved`, it is the search's best group even if the test examples favour the seed.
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
        plan = self if evolved else self.deployed()
        if plan.saved and iteration is None:
            earlier = Consensus([program])
            earlier._restore({**plan.saved, "calibration": plan.calibration}, lms=check_lms(lms))
            earlier.run, earlier.seen = self, self.seen
            return earlier
        added = self.settings.get("added_labels", {})
        bare = self._without_stored_demos(with_labels(program, added))
        group = plan.members if iteration is None else self._fittest_after(iteration)
        members = [self._member(bare, births[member]) for member in group]
        if "task_lms" in self.settings:
            names = [births[member].model for member in group]
            put_on_models(members, names, self.settings["task_model"], check_lms(lms))
        ensemble = Consensus(members, aggregator=load_rule(self.aggregator, aggregator))
        if iteration is None:
            ensemble.lazy, ensemble.timeout = self.serving["lazy"], self.serving["timeout"]
            ensemble.min_votes = plan.min_votes
            ensemble._use(plan._calibration(), plan.stop_at)
            ensemble.run = self
        ensemble.seen, ensemble.added_labels = self.seen, added
        return ensemble

    @property
    def stopping(self) -> float | None:
        """The `stop_at` that gives the confidences as they are served."""
        return stopping(self.stop_at, self.serving["lazy"])

    def _calibration(self) -> Calibration | None:
        return Calibration.load(self.calibration) if self.calibration else None

    def _member(self, program: dspy.Module, birth: Birth) -> dspy.Module:
        nearest = {name: Nearest.load(state, self.banks) for name, state in birth.nearest.items()}
        return with_prompts(program, birth.instructions, birth.demos, nearest)

    def _without_stored_demos(self, program: dspy.Module) -> dspy.Module:
        """The seed has demos only in a run that started from an ensemble, whose lineage holds the program's own too."""
        bare = copy_program(program)
        for name, predictor in bare.named_predictors():
            if name in self.lineage[0].demos:
                predictor.demos = []
        return bare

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
        plan = self.deployed()
        calibration = plan._calibration()
        return calibration.tradeoffs(plan.stopping, plan.min_votes) if calibration else None

    def threshold(self, precision: float | None = None, *, recall: Mapping[Any, float] | None = None) -> float | None:
        """As `Consensus.threshold`, and also None for a run without calibration."""
        plan = self.deployed()
        calibration = plan._calibration()
        return calibration.threshold(precision, plan.stopping, plan.min_votes, recall) if calibration else None

    def prompts(self) -> Prompts:
        """As `Consensus.prompts`, under the adapter of the run. Empty for a run that did not store them."""
        return Prompts(Prompt(**prompt) for prompt in self.deployed().member_prompts)

    def _repr_html_(self) -> str:
        from .report.notebook import notebook_html

        return notebook_html(self)


def load_run(log_dir: str | os.PathLike[str]) -> Run:
    """Open a finished, stopped or live run. It needs no model and changes nothing.

    run = load_run("runs/triage")
    best_so_far = run.ensemble(program)
    """
    return Run.of(read_folder(log_dir))
