"""Turns what the search reports into a `Run`, on disk as it goes and in the user's callbacks."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from .._util.text import clip
from ..callbacks import Progress, ProgressCallback
from ..evaluation.evaluator import ProgramEvaluator
from ..evaluation.worker import RolloutContext
from ..lm.ledger import Ledger
from ..program.template import ProgramTemplate
from ..run import Run
from ..search.individual import Group, Individual
from ..search.protocols import Draft, Origin, StopReason, founders
from ..store.database import Database
from ..store.record import Birth, Migration, Step
from ..store.snapshot import KINDS, write_bank, write_event, write_snapshot
from .group_record import describe_group, notes_on_group

logger = logging.getLogger(__name__)

SNAPSHOT_SECONDS = 2.0  # at least, and fifty times as long as the last one took


def notify(callbacks: Sequence[ProgressCallback], event: str, value: Any) -> None:
    for callback in callbacks:
        try:
            getattr(callback, event)(value)
        except Exception:
            logger.exception("%s.%s failed; the run goes on.", type(callback).__name__, event)


def birth_of(template: ProgramTemplate, individual: Individual) -> Birth:
    """As that of a seed, which has no parents and no island."""
    instructions, demos = template.instructions(individual), template.demos(individual)
    nearest = {name: one.dump() for name, one in template.nearest(individual).items()}
    return Birth(
        individual.id, (), None, "seed", 0, "seed", instructions, demos, nearest=nearest, model=individual.model
    )


@dataclass(frozen=True)
class Choice:
    """The best group so far, the "metric" examples that chose it, and those that chose nothing."""

    group: Group
    rule: str  # under which it was scored
    examples: tuple[int, ...] = ()
    fresh: tuple[int, ...] = ()


class Recorder:
    """The `SearchObserver` of a real run."""

    def __init__(
        self,
        task: RolloutContext,
        database: Database,
        ledger: Ledger,
        evaluator: ProgramEvaluator,
        settings: dict[str, Any],
        callbacks: Sequence[ProgressCallback],
    ) -> None:
        self._evaluator, self._settings, self._callbacks = evaluator, settings, callbacks
        self._task, self._database, self._ledger = task, database, ledger
        self.notes: list[str] = []
        self._events: dict[type, list[Any]] = {kind: [] for kind in KINDS}
        self._places: dict[Individual, int] = {}  # in the lineage
        self._parents: dict[Individual, Individual] = {}  # the first of each child
        self._banks: dict[str, dict[str, Any]] = {}
        self.choice = Choice((evaluator.seed,), self._rule)
        self._group_fields: dict[str, Any] | None = None  # of that choice, once it has been described
        self._stage, self._iteration = "seed", 0
        self._best: float | None = None
        self._due = 0.0
        # While a resumed run replays, the stored record is further on than this one.
        self._replayed_steps = len(self._database.events("step"))
        for member in founders(evaluator):
            self._add_birth(member, birth_of(task.template, member))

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
        if child in self._places:
            if kept:
                self._keep(self._places[child])
            return
        self._parents[child] = origin.parents[0]
        came_from = {**vars(origin), "parents": tuple(parent.id for parent in origin.parents)}
        birth = replace(birth_of(self._task.template, child), **came_from, kept=kept, estimate=estimate, reason=reason)
        if draft:
            birth = replace(birth, reply=draft.reply, feedback=draft.feedback)
        notify(self._callbacks, "on_child", self._add_birth(child, birth))

    def on_migration(self, individual: Individual, source: int, target: int, iteration: int) -> None:
        self._add(Migration(individual.id, source, target, iteration))

    def on_iteration(self, stage: str, iteration: int, fittest: Sequence[tuple[Individual, float]]) -> None:
        rollouts = self._evaluator.plan.kinds["rollout"].count
        for island, (individual, fitness) in enumerate(fittest):
            self._add(Step(stage, iteration, island, individual.id, float(fitness), rollouts))
        self._stage, self._iteration = stage, iteration
        self._best = float(max(fitness for _, fitness in fittest))
        notify(self._callbacks, "on_iteration", self.progress())

    def on_best_group(self, group: Group, examples: Sequence[int], fresh: Sequence[int] = ()) -> None:
        self.choice = Choice(group, self._rule, tuple(map(int, examples)), tuple(map(int, fresh)))
        self._group_fields = None

    def progress(self) -> Progress:
        spend = replace(self._ledger.paid(), rollouts=self._evaluator.plan.kinds["rollout"].count)
        return Progress(self._stage, self._iteration, self._best, spend, self._evaluator.plan.fraction(spend.seconds))

    @property
    def _rule(self) -> str:
        return self._evaluator.group_scorer.rule.name

    @property
    def replaying(self) -> bool:
        return len(self._events[Step]) < self._replayed_steps

    def keep_current(self) -> None:
        """For `load_run` on a live run."""
        can_describe = self._group_fields is not None or self.choice.rule == self._rule
        if (
            self._database.durable
            and can_describe
            and not self.replaying
            and (started := time.monotonic()) >= self._due
        ):
            write_snapshot(self._database, self.run(None))
            self._due = time.monotonic() + max(SNAPSHOT_SECONDS, 50 * (time.monotonic() - started))

    def store(self, run: Run) -> None:
        if self._database.durable:
            for kind, events in self._events.items():
                self._database.trim_events(KINDS[kind], len(events))
            write_snapshot(self._database, run)

    def last_run(self, stop_reason: StopReason | None) -> Run:
        """A search that is stopped may have gone on to another rule than the one that scored its best group."""
        self._evaluator.use_rule(self.choice.rule)
        return self.run(stop_reason)

    def run(self, stop_reason: StopReason | None) -> Run:
        # The costs in the description are means, which go on changing, so the last one is made afresh.
        if self._group_fields is None or stop_reason:
            choice, rule = self.choice, self._evaluator.group_scorer.rule  # the search may change the rule
            described = describe_group(self._task, self._evaluator, choice.group, choice.examples, choice.fresh)
            self._group_fields, self._settings["aggregator"] = {**described, "aggregator": rule.dump()}, rule.name
        return Run(
            settings=self._settings,
            stop_reason=stop_reason,
            lineage=tuple(map(self._measured, self._places, self._events[Birth])),
            migrations=tuple(self._events[Migration]),
            history=tuple(self._events[Step]),
            spend=replace(self._ledger.total(), rollouts=self._database.count_results("rollout")),
            spend_by_role=self._ledger.by_role(),
            failures=self._evaluator.rollout_scores.failures,
            notes=(*self.notes, *self._ledger.notes),
            banks=dict(self._banks),
            **self._group_fields,
        )

    def with_last_notes(self, run: Run) -> Run:
        """They come after the verdict, since the test examples can change what is served."""
        if run.stop_reason is None:
            return run
        notes = [*run.notes, *self._problems(run.stop_reason), *notes_on_group(run, self._evaluator)]
        return replace(run, notes=tuple(notes))

    def _add(self, event: Birth | Migration | Step) -> None:
        events = self._events[type(event)]
        write_event(self._database, len(events), event)
        events.append(event)

    def _add_birth(self, individual: Individual, birth: Birth) -> Birth:
        for nearest in self._task.template.nearest(individual).values():
            if (name := nearest.bank.id) not in self._banks:
                self._banks[name] = nearest.bank.dump()
                write_bank(self._database, name, self._banks[name])
        birth = self._measured(individual, birth)
        self._places[individual] = len(self._places)
        self._add(birth)
        return birth

    def _keep(self, place: int) -> None:
        """A child that was dropped can win later, as when the budget is raised."""
        births = self._events[Birth]
        births[place] = replace(births[place], kept=True, reason="")
        write_event(self._database, place, births[place])

    def _measured(self, individual: Individual, birth: Birth) -> Birth:
        own, parents = (
            self._evaluator.rollout_scores.entries(one, "metric") for one in (individual, self._parents.get(individual))
        )
        scores = [entry.score for entry in own.values()]
        leads = [entry.score - parents[example].score for example, entry in own.items() if example in parents]
        birth = replace(birth, score=float(np.mean(scores)) if scores else None, examples=len(scores))
        return replace(birth, lead=fmean(leads), shared=len(leads)) if birth.parents and leads else birth

    def _problems(self, stop_reason: StopReason) -> list[str]:
        evaluator, notes = self._evaluator, []
        if len(evaluator.rules) > 1:
            rules = ", ".join(f'"{name}"' for name in evaluator.rules)
            notes.append(f'Voting by "{self._rule}". Of {rules}, a later one must be clearly better in validation.')
        if evaluator.rollout_scores.failures:
            notes.append(f"The first error was {clip(' '.join(evaluator.rollout_scores.first_error.split()), 400)}")
        if evaluator.problems:
            commonest = evaluator.problems.most_common(1)[0][0]
            notes.append(f"Evolver requests that gave no child: {evaluator.problems.total()}. Most often: {commonest}")
        elif stop_reason == "stalled":
            notes.append("The evolver kept giving children that were already known, or that lost.")
        return notes
