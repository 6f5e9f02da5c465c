"""Wires the runtime for one `compile` or `estimate`."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from .._util.dspy_internals import intercepting
from .._util.signals import resending_interrupts
from ..aggregators import Rule, as_rule, choose_rule, resolve_rule, rules_that_fit, voting_fields
from ..errors import ConfigError
from ..evaluation.dispatch import Dispatcher
from ..evaluation.evaluator import ProgramEvaluator
from ..evaluation.executor import ThreadRunner, Threads
from ..evaluation.group_scorer import GroupScorer
from ..evaluation.plan import Clock, Kind, Losses, Plan
from ..evaluation.rollout_scores import RolloutScores, failure
from ..evaluation.serving import Aims
from ..evaluation.worker import Rollout, RolloutContext, RolloutJob, Worker
from ..evolver.evolver import Evolver
from ..evolver.guards import Guards
from ..lm.ledger import Ledger
from ..lm.pricing import max_tokens_of
from ..program.copying import output_types
from ..program.probabilities import LabelReader
from ..rollouts.batch import ReplayingLedger
from ..search.individual import Group
from ..search.scheduler import drive
from ..spend import Spend
from ..store.database import Database
from ..voting.labels import Labels
from .data import class_labels, no_classes, seen_by
from .preflight import Setup, edit_guess
from .unused_predictors import check_demos, check_predictors_are_used, scored_fields

logger = logging.getLogger(__name__)

PROBE = 8  # rollouts of the seed that come before all else, so that a broken set-up costs no more


@dataclass(frozen=True)
class Runtime:
    """The parts that live as long as one `compile` or `estimate`."""

    database: Database
    ledger: Ledger
    worker: Worker
    dispatcher: Dispatcher
    slots: int  # rollouts that can be in progress at once

    def spent(self) -> Spend:
        return replace(self.ledger.total(), rollouts=self.database.count_results("rollout"))


def _context(setup: Setup, database: Database) -> RolloutContext:
    examples: Any = {"feedback": setup.data.feedback, "metric": setup.data.metric, "test": setup.data.test}
    return RolloutContext(
        setup.template, setup.teacher, setup.options.metric, examples, setup.pricing, database.durable, _reader(setup)
    )


def offline_worker(setup: Setup, database: Database) -> Worker:
    """It sends nothing: a request gets its stored reply, or raises `Halt`."""
    ledger = ReplayingLedger(database, {})
    ledger.halt()
    return Worker(_context(setup, database), ledger)


@contextmanager
def running(setup: Setup, database: Database) -> Iterator[Runtime]:
    options, task = setup.options, _context(setup, database)
    ledger, threads = Ledger(database, setup.caps), Threads(options.num_threads)
    worker = Worker(task, ledger)
    runner = options.executor.start(task, ledger) if options.executor else ThreadRunner(worker, threads)
    try:
        with intercepting(), resending_interrupts():
            dispatcher = Dispatcher(database, ledger, worker.meter, threads, runner)
            yield Runtime(database, ledger, worker, dispatcher, runner.slots)
    finally:
        ledger.halt()
        runner.close()
        threads.close()


def _reader(setup: Setup) -> LabelReader | None:
    """Where the answer may be a label that `Weighted` votes on, every rollout asks for its probabilities."""
    options, types = setup.options, output_types(setup.template.program)
    if options.aggregator == "auto" and options.strategy.votes_as_published:
        return None
    rule = as_rule(resolve_rule("weighted" if options.aggregator == "auto" else options.aggregator), types)
    examples = [*setup.data.feedback, *setup.data.metric]
    candidates = rule.fields or [name for name in examples[0].labels().keys() if name in types]  # noqa: SIM118
    labels = next(filter(None, (Labels.find(rule, [name], examples) for name in candidates)), None)
    return labels.reader(rule) if labels and rule.learns else None


def probe(runtime: Runtime) -> list[Rollout]:
    task, dispatcher = runtime.worker.task, runtime.dispatcher
    jobs = [
        RolloutJob(task.template.seed, "metric", index) for index in range(min(PROBE, len(task.examples["metric"])))
    ]
    rollouts = [dispatcher.wait(pending) for pending in [dispatcher.rollout(job) for job in jobs]]
    # A model that misses the format on a few examples may be taught it; the seed's full score will tell.
    if all(rollout.blame for rollout in rollouts):
        for job, rollout in zip(jobs, rollouts, strict=True):
            if rollout.blame != "format":
                raise failure(task, job, rollout, f"each of the first {len(jobs)} examples")
    return rollouts


def build_evaluator(
    setup: Setup, runtime: Runtime, rollouts: Sequence[Rollout], losses: Losses | None = None, carried: Group = ()
) -> tuple[ProgramEvaluator, list[str]]:
    """The evaluator, with the probe's rollouts booked, and notes for the user.

    `carried` are the members that an earlier version of the search found.
    """
    options = setup.options
    task, dispatcher = runtime.worker.task, runtime.dispatcher
    rules, fields, notes = _choose_rules(setup, rollouts, task.has_stages)
    latency = sum(rollout.seconds for rollout in rollouts) / len(rollouts)
    clock = Clock(runtime.database, runtime.ledger.seconds, runtime.slots, latency)
    likely, ceiling = edit_guess(setup)
    edit = Kind(likely, trust=1, ceiling=ceiling)
    jobs = {f"vote by {rule.name}" if place else "vote": rule for place, rule in enumerate(rules)}
    votes = {job: Kind(_vote_guess(setup, rule, rollouts), trust=20) for job, rule in jobs.items()}
    plan = Plan(clock, losses, edit, votes)
    rollout_scores = RolloutScores(task, dispatcher, plan, rules[0], options.max_errors)
    guards = Guards(setup.data.feedback, options.max_instruction_chars, setup.protected)
    answers = [name if setup.data.answers else "" for name in setup.data.classes]
    evolver = Evolver(setup.evolver_lm, setup.evolver_task, answers, guards, setup.evolver_limits, options.seed)
    scorers = [
        GroupScorer(runtime.worker, dispatcher, rollout_scores, plan, rule, fields, setup.aggregator_lm, job)
        for job, rule in jobs.items()
    ]
    start = carried or task.template.initial_group
    evaluator = ProgramEvaluator(
        task,
        dispatcher,
        plan,
        rollout_scores,
        scorers,
        evolver,
        setup.data.classes,
        start,
        _aims(setup, rollouts),
        setup.data.training,
    )
    drive(evaluator.run(evaluator.seed, "metric", range(len(rollouts))))
    if options.strategy.max_demos:
        evaluator.takes_demos, demo_notes = check_demos(setup.template.names, rollouts)
        notes += demo_notes
    for warning in check_predictors_are_used(evaluator, setup.template.names, rollouts):
        logger.warning(warning)
        notes.append(warning)
    if rules[0].custom:  # only trying it shows whether it calls a model
        drive(evaluator.vote((evaluator.seed,), "metric", range(len(rollouts))))
    return evaluator, notes


def _aims(setup: Setup, rollouts: Sequence[Rollout]) -> Aims:
    options, data = setup.options, setup.data
    samples = [rollout.prediction for rollout in rollouts if rollout.prediction is not None]
    lms = [*setup.task_lms.values(), *setup.template.lms.values()]
    return Aims(
        objective=options.objective,
        max_answer_cost=options.max_answer_cost or math.inf,
        stops_early=not options.strategy.votes_as_published,
        classes=data.metric_classes[: len(data.validation)] if options.favours_rare else (),
        classifier=options.strategy.classifier and options.strategy.keeps_text,
        keeps_text=options.strategy.keeps_text,
        reviewed=data.reviewed,
        outputs=sorted({name for sample in samples for name in sample.keys()}),  # noqa: SIM118
        prices=setup.pricing.per_million(lms) if setup.template.lms else {},
        spare=data.spare,
        seen_before=seen_by(setup.ensemble or setup.program),
    )


def _choose_rules(
    setup: Setup, rollouts: Sequence[Rollout], has_stages: bool
) -> tuple[list[Rule], tuple[str, ...], list[str]]:
    """Those that the search may choose from, the voting fields, and notes."""
    options, notes = setup.options, []
    samples = [rollout.prediction for rollout in rollouts if rollout.prediction is not None]
    signatures = [predictor.signature for predictor in setup.template.predictors.values()]
    annotations = {name: field.annotation for one in signatures for name, field in one.output_fields.items()}
    outputs = list(dict.fromkeys(name for sample in samples for name in sample.keys())) or signatures[-1].output_fields  # noqa: SIM118
    given = getattr(options.aggregator, "fields", None)
    if samples and (unknown := [name for name in given or () if name not in outputs and name not in annotations]):
        raise ConfigError(f"The aggregator votes on {unknown}, but the program returns {list(outputs)}.")
    fields = tuple(given or voting_fields(scored_fields(outputs, rollouts), setup.data.metric[0].labels().keys()))
    if options.objective.needs_labels and samples:
        classes = class_labels(setup.template.program, setup.data)
        if others := [name for name in fields if name not in classes]:
            raise no_classes(options.objective, f"the vote is on {others}, for which the examples have none")
    specs, paper = [options.aggregator], options.strategy.votes_as_published
    lots: dict[str, Any] = {"ties": "lot", "plurality": False} if paper else {}

    def rule_of(spec: Any) -> Rule:
        rule = resolve_rule(spec, fields=fields, lm=options.aggregator_lm, seed=options.seed, **lots)
        return as_rule(rule, output_types(setup.template.program))

    if options.aggregator == "auto":
        name, reason = choose_rule(fields, annotations, samples, setup.data.metric, paper=paper)
        examples = [*setup.data.feedback, *setup.data.metric]
        is_open = has_stages and not paper and not Labels.find(rule_of("weighted"), fields, examples)
        specs = (is_open and rules_that_fit(fields, annotations, samples, setup.data.metric)) or [name]
        if len(specs) == 1:
            notes.append(f'Voting by "{name}", because {reason}.')
            logger.info(notes[-1])
    return list(map(rule_of, specs)), fields, notes


def _vote_guess(setup: Setup, rule: Rule, rollouts: Sequence[Rollout]) -> Spend:
    """A rule's own request shows every member's answer; a result that is no member's is judged anew."""
    guess = Spend()
    if not rule.returns_member:
        judged = sum((spend for rollout in rollouts for spend in rollout.bill.shared.values()), Spend())
        guess += judged * (1 / len(rollouts))
    if rule.uses_model:
        lm = setup.aggregator_lm
        setup.pricing.ceiling(lm, 0, max_tokens_of(lm))
        answer = sum(len(str(rollout.encoded)) for rollout in rollouts) / len(rollouts) / 4
        guess += setup.pricing.cost(lm, 200 + (setup.options.num_islands + 1) * answer, answer)
    return guess
