"""One `compile`, from the first rollout to the ensemble, however it ends."""

import copy
import logging
import math
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from .._util.dspy_internals import set_compiled
from .._util.signals import interruptible
from ..aggregators import dump_rule, load_rule, resolve_rule
from ..consensus import Consensus
from ..errors import CEvolveError, Interrupted, ProviderError, StoreError
from ..evaluation.evaluator import ProgramEvaluator
from ..evaluation.plan import Losses
from ..program.copying import copy_program
from ..program.template import field_names
from ..run import Run
from ..search.protocols import Search, StopReason, founders
from ..search.scheduler import drive
from ..spend import NOTHING, Spend
from ..store.budgets import TEST_SHARE, is_over, mark_live, to_enforce
from ..store.database import Database
from ..store.folder import finish_upgrade, working_in
from ..store.snapshot import read_run
from .carry_over import carry_over
from .data import examples_digest
from .preflight import Setup, auto_rollouts
from .progress import Bar
from .recorder import Recorder, birth_of, notify
from .resume import check_resumable
from .verdict import Judge
from .wiring import Runtime, build_evaluator, probe, running

logger = logging.getLogger(__name__)

MEMBER_GROWTH = 4  # with its demos, a member may take this many times the seed's tokens


def compile_ensemble(setup: Setup) -> Consensus:
    for warning in setup.warnings:
        logger.warning(warning)
    with interruptible(), working_in(setup.options.log_dir) as database:
        check_resumable(database, setup)
        finish_upgrade(database)
        caps = to_enforce(database, setup.planned, setup.caps)
        return Session(replace(setup, caps=caps), database).compile()


def start_search(setup: Setup, evaluator: ProgramEvaluator, observer: Any) -> Search:
    options = setup.options
    return options.strategy.start(evaluator, observer, options.num_islands, options.seed)


def search_caps(setup: Setup, evaluator: ProgramEvaluator, spent: Spend = NOTHING) -> dict[str, float]:
    """The search's part of the budget: without what test examples have `spent`, and what they will need."""
    kinds = evaluator.plan.kinds
    test = kinds["rollout"].typical() * setup.test_rollouts + kinds["vote"].typical() * (2 * len(setup.data.test))
    needed = replace(test, tokens=MEMBER_GROWTH * test.tokens, dollars=MEMBER_GROWTH * test.dollars)
    needed = replace(needed, seconds=math.inf if setup.data.test else 0)
    caps = dict(setup.planned)
    for name, cap in setup.caps.items():
        left = cap - getattr(spent, name) - min(getattr(needed, name), TEST_SHARE * cap)
        caps[name] = min(caps.get(name, cap), max(left, 1e-9))
    return caps


def plan_for(setup: Setup, evaluator: ProgramEvaluator, caps: dict[str, float]) -> None:
    evaluator.plan.set_caps(caps)
    if evaluator.remaining_rollouts() == math.inf:  # a dollar cap on a free model
        size = auto_rollouts(
            "light", len(evaluator.seed.instructions), evaluator.metric_size, setup.options.num_islands
        )
        evaluator.plan.set_caps({**caps, "rollouts": size})


class Session:
    """Runs the search, or reads a finished one back, and turns whatever stops it into a record."""

    def __init__(self, setup: Setup, database: Database) -> None:
        self._setup, self._options, self._database = setup, setup.options, database
        self._bar = Bar(setup.options.progress)
        self._settings = _settings(setup)
        self._recorder: Recorder | None = None

    def compile(self) -> Consensus:
        notify(self._options.callbacks, "on_start", self._settings)
        run = self._finished() or self._work()
        ensemble = self._ensemble(run)
        self._bar.summarise(run)
        notify(self._options.callbacks, "on_end", run)
        if run.stop_reason == "interrupted":
            raise Interrupted(f"Interrupted. The best so far is this error's `.ensemble`. {self._way_back()}", ensemble)
        return ensemble

    def _finished(self) -> Run | None:
        """The stored run, if neither this budget nor a new test set gives it more to do."""
        setup, database = self._setup, self._database
        if not is_over(database, setup.planned, setup.caps):
            return None
        run = self._stored()
        is_untested = setup.data.test and not (database.meta("testset") or run.holdout)
        return None if is_untested else run

    def _stored(self) -> Run:
        run = Run.of(read_run(self._database))
        serving = self._settings.get("serving")
        return replace(run, settings={**run.settings, "serving": serving}) if serving else run

    def _work(self) -> Run:
        with running(self._setup, self._database) as runtime:
            try:
                return self._search(runtime)
            except BaseException as error:
                return self._stop(runtime, error)
            finally:
                self._bar.close()

    def _search(self, runtime: Runtime) -> Run:
        """A resumed run replays from the start, through each budget that it has had."""
        setup = self._setup
        rollouts = probe(runtime)
        carried = carry_over(self._database, setup)
        losses = Losses(self._database, runtime.ledger)
        evaluator, notes = build_evaluator(setup, runtime, rollouts, losses, carried.members)
        for individual in founders(evaluator):
            drive(evaluator.run(individual, "metric", range(carried.examples)))
        budgets = mark_live(
            self._database, setup.planned, setup.caps, search_caps(setup, evaluator, self._database.test_spend())
        )
        if setup.data.test:
            self._database.set_meta(testset=examples_digest(setup.data.test))
        callbacks = [self._bar, *self._options.callbacks]
        recorder = self._recorder = Recorder(
            runtime.worker.task, self._database, runtime.ledger, evaluator, self._settings, callbacks
        )
        recorder.notes += [*setup.warnings, *notes]

        def tick() -> None:
            self._bar.show(recorder.progress())
            recorder.keep_current()

        runtime.dispatcher.on_tick = tick
        search = start_search(setup, evaluator, recorder)
        for number, caps in enumerate(budgets):
            plan_for(setup, evaluator, carried.left_of(caps))
            if number == 0 or evaluator.remaining_rollouts() >= 1:
                reason = drive(search.run())
        if evaluator.plan.shortened and reason == "finished" and not self._options.strategy.has_schedule:
            reason = "budget"
            recorder.notes.append("Failed attempts took part of the budget, so the plan was cut.")
        if not recorder.choice.examples:
            return self._record(runtime, reason)
        judge = Judge(setup, runtime, evaluator, recorder.choice, self._settings)
        judge.test()
        return self._record(runtime, reason, judge=judge)

    def _stop(self, runtime: Runtime, error: BaseException) -> Run:
        """Returns the run after a cap or Ctrl-C, and raises any other cause."""
        cause = runtime.dispatcher.stop(error)
        if isinstance(cause, KeyboardInterrupt):
            return self._record(runtime, "interrupted")
        if cause is None:
            note = f"The cap on {runtime.ledger.cap} cut the plan short. {self._way_back('A higher cap')}"
            return self._record(runtime, "budget", note)
        with suppress(StoreError):
            run = self._record(runtime, None)
            notify(self._options.callbacks, "on_end", run)
            if isinstance(cause, CEvolveError):
                cause.ensemble = self._ensemble(run)
        runtime.dispatcher.forget_failures(cause)
        if isinstance(cause, ProviderError | StoreError):
            cause.fix = f"{cause.fix} {self._way_back('The same $call')}".lstrip()
        raise cause from (None if isinstance(cause, CEvolveError) else cause.__cause__)

    def _record(self, runtime: Runtime, reason: StopReason | None, *notes: str, judge: Judge | None = None) -> Run:
        recorder, ledger = self._recorder, runtime.ledger
        if recorder is None or (ledger.halted and recorder.replaying):  # the store knows more than the search
            run = self._stored()
            return replace(
                run if run.members else self._seed_alone(),
                stop_reason=reason,
                notes=(*run.notes, *notes),
                spend=replace(ledger.total(), rollouts=run.spend.rollouts),
                spend_by_role=ledger.by_role(),
            )
        recorder.notes += notes
        self._bar.show(recorder.progress())
        run = replace(recorder.last_run(reason), test_spend=self._database.test_spend(), seen=self._setup.data.seen)
        run = recorder.with_last_notes(judge.conclude(run) if judge else Run.of(run))
        recorder.store(run)
        return run

    def _seed_alone(self) -> Run:
        template = self._setup.template
        return Run(
            settings=self._settings,
            members=(template.seed.id,),
            lineage=(birth_of(template, template.seed),),
            aggregator={"name": "majority"},
            banks={one.bank.id: one.bank.dump() for one in template.nearest(template.seed).values()},
        )

    def _ensemble(self, run: Run) -> Consensus:
        setup, spec = self._setup, self._options.aggregator
        # A program whose predictors all have an LM may be served with none configured, so the rule needs its own.
        self_contained = all(predictor.lm is not None for predictor in setup.template.predictors.values())
        lm = setup.aggregator_lm if self_contained else self._options.aggregator_lm
        rule = resolve_rule(load_rule(run.aggregator, None if spec == "auto" else spec), lm=lm)
        if run.deployed().saved and setup.deployed:  # which has the earlier types, and any rule of the user's own
            ensemble = copy.deepcopy(setup.deployed)
            ensemble.run, ensemble.seen = run, run.seen
        else:
            ensemble = run.ensemble(copy_program(setup.program), aggregator=rule, lms=setup.template.lms.values())
        set_compiled(ensemble, True)
        return ensemble

    def _way_back(self, subject: str = "The same call") -> str:
        if self._options.log_dir is None:
            return "Pass log_dir=... to make a run resumable."
        return f"{subject} resumes the run from {self._options.log_dir}."


def _settings(setup: Setup) -> dict[str, Any]:
    options, start = setup.options, setup.ensemble
    serving = start and {"lazy": start.lazy, "timeout": start.timeout, "min_votes": start.min_votes}
    return {
        "strategy": type(options.strategy).__name__,
        "strategy_settings": asdict(options.strategy),
        "num_islands": options.num_islands,
        "seed": options.seed,
        "task_model": ", ".join(dict.fromkeys(lm.model for lm in setup.task_lms.values())),
        "evolver_model": setup.evolver_lm.model,
        "aggregator": "auto" if options.aggregator == "auto" else dump_rule(resolve_rule(options.aggregator))["name"],
        "budget": setup.planned,
        "feedback_examples": len(setup.data.feedback),
        "metric_examples": len(setup.data.validation),
        "test_examples": len(setup.data.test),
        "objective": options.objective.name,
        "score_range": [options.metric.worst, options.metric.best],
        "task_description": setup.description,
        "predictors": field_names(setup.template.program),
        **({"task_lms": [lm.model for lm in setup.template.lms.values()]} if setup.template.lms else {}),
        "max_answer_cost": options.max_answer_cost,
        **({"serving": serving} if serving else {}),
        **({"added_labels": start.added_labels} if start and start.added_labels else {}),
    }
