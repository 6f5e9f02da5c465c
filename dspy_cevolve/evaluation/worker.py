"""One rollout: an individual runs on an example, and the metric scores it."""

import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import dspy

from .._util.dspy_internals import STRAY_HANDLERS
from .._util.text import clip, show
from ..lm.ledger import Gate
from ..lm.meter import CallScope, JobAccount, Meter, paying_once
from ..lm.pricing import Pricing
from ..program.copying import all_predictors, copy_program
from ..program.metric import Grade, Metric
from ..program.probabilities import LabelReader, without_token_scores
from ..program.template import NoDemo, ProgramTemplate
from ..rollouts.outcome import Outcome, describe_error
from ..search.individual import Individual
from ..search.protocols import Split
from .trace import DemoWatch, Trace, has_own_instruction, steps_as_text

FEEDBACK_CHARS_KEPT = 8_000  # of what the metric says
PROGRAMS_KEPT = 64


@dataclass(frozen=True)
class RolloutContext:
    """All that a process needs to do rollouts, besides DSPy's settings."""

    template: ProgramTemplate
    teacher: dspy.Module | None
    metric: Metric
    examples: Mapping[Split, Sequence[dspy.Example]]
    pricing: Pricing
    keeps_replies: bool
    reader: LabelReader | None = None  # with one, rollouts hold the log-probabilities of its labels

    @cached_property
    def has_stages(self) -> bool:
        """Whether the program has several predictors, frozen ones included."""
        return len(all_predictors(self.template.program)) > 1


@dataclass(frozen=True)
class RolloutJob:
    """One individual on one example."""

    individual: Individual | None  # None is the teacher
    split: Split
    example: int

    @property
    def key(self) -> str:
        return f"{self.individual.id if self.individual else 'teacher'}/{self.split}/{self.example}"


@dataclass
class Rollout(Outcome):
    """On the feedback set it also holds the trace, the metric's advice and the makings of a demo."""

    steps: list[list[Any]] = field(default_factory=list)  # predictor, inputs, outputs
    reached: list[str] = field(default_factory=list)  # the editable predictors whose instruction was sent
    overridden: list[str] = field(default_factory=list)  # those that were called with another signature
    trace_length: int | None = None
    advice: list[list[str]] = field(default_factory=list)  # predictor, feedback
    demo: list[list[str]] = field(default_factory=list)
    no_demo: dict[str, str] = field(default_factory=dict)  # by predictor, why a demo cannot be made or used
    scored: list[str] = field(default_factory=list)  # of the seed's answer, the fields that the metric read
    last_called: str = ""  # of several predictors, if the program raised

    def dump(self) -> dict[str, Any]:
        counted = {} if self.trace_length is None else {"trace_length": self.trace_length}  # also if it is 0
        return {**super().dump(), **counted}


class Worker:
    """Builds the program of each individual, and does its rollouts. Safe to use from many threads."""

    def __init__(self, task: RolloutContext, gate: Gate) -> None:
        self.task = task
        self.meter = Meter(gate, task.pricing, keeps_replies=task.keeps_replies)
        self._tag = uuid.uuid4().hex
        self._strays = STRAY_HANDLERS[self._tag] = CallScope(JobAccount(self.meter), "task", "stray", shared=False)
        self._built, self._building = lru_cache(PROGRAMS_KEPT)(self._build), threading.Lock()
        programs = [task.template.program, *([] if task.teacher is None else [task.teacher])]
        self._settings = paying_once(programs, task.template.lms.values()) if task.has_stages else {}

    def roll(self, job: RolloutJob) -> Rollout:
        started = time.monotonic()
        example, account = self.task.examples[job.split][job.example], JobAccount(self.meter)
        rollout, trace = Rollout(), Trace() if job.split == "feedback" else []
        program, own_demos = self._program(job.individual)
        is_seed, watch, read = job.individual == self.task.template.seed, DemoWatch(own_demos), set[str]()
        is_studied = is_seed or job.split == "feedback"
        callbacks = [*(dspy.settings.callbacks or ()), *([watch] if is_studied else ())]
        with account.charging("task", job.key, trace=trace, callbacks=callbacks, **self._settings):
            rollout.run(program, example.inputs(), self.task.reader)
        if self._strays.account.stop is not None:
            raise self._strays.account.stop
        rollout.grade(self.task.metric, example, account, f"judge/{job.split}/{job.example}", read if is_seed else None)
        rollout.scored = sorted(read)
        rollout.feedback = clip(show(rollout.feedback), FEEDBACK_CHARS_KEPT) if job.split == "feedback" else ""
        if is_studied:
            self._note_predictors(rollout, trace)
            self._make_demo(rollout, trace, watch, keep=job.split == "feedback")
        if job.split == "feedback":
            self._explain(rollout, job, account, trace)
            if rollout.prediction is None and self.task.has_stages:
                rollout.last_called = self._name(watch.last_called)
        if rollout.prediction is not None:
            for name in rollout.prediction.keys() - without_token_scores(rollout.prediction).keys():
                del rollout.prediction[name]
        rollout.bill, rollout.seconds = account.take(), round(time.monotonic() - started, 3)
        rollout.bill.own += self._strays.account.take().own
        return rollout

    def grade(self, account: JobAccount, split: Split, example: int, prediction: dspy.Prediction) -> Grade:
        with account.charging("judge", f"judge/{split}/{example}", shared=True, trace=None):
            return self.task.metric.grade(self.task.examples[split][example], prediction)

    def _program(self, individual: Individual | None) -> tuple[dspy.Module, dict[str, list[Any]]]:
        """Also the demos that it was built with, by each predictor's `stage`."""
        with self._building:  # a batch asks on many threads at once
            return self._built(individual)

    def _build(self, individual: Individual | None) -> tuple[dspy.Module, dict[str, list[Any]]]:
        program: dspy.Module = self.task.template.build(individual) if individual else copy_program(self.task.teacher)
        for name, predictor in program.named_predictors():
            predictor.stage = f"{self._tag}:{name}"  # survives the private copies that BestOfN and Refine make
        return program, {predictor.stage: list(predictor.demos) for predictor in program.predictors()}

    def _note_predictors(self, rollout: Rollout, trace: list[Any]) -> None:
        rollout.trace_length = len(trace)
        for step in trace:
            name = self._name(step[0])
            names = rollout.reached if has_own_instruction(step) else rollout.overridden
            if name in self.task.template.names and name not in names:
                names.append(name)

    def _last_steps(self, rollout: Rollout, trace: list[Any]) -> dict[str, Any]:
        """Of each editable predictor, its last call with its own instruction."""
        named = [(self._name(step[0]), step) for step in trace if has_own_instruction(step)]
        return {name: step for name, step in named if name in rollout.reached}

    def _make_demo(self, rollout: Rollout, trace: list[Any], watch: DemoWatch, *, keep: bool) -> None:
        for name, (predictor, inputs, outputs) in self._last_steps(rollout, trace).items():
            if watch.replaced.get(predictor.stage):
                rollout.no_demo[name] = "the program gives it other demos when it calls it"
                continue
            try:
                text = self.task.template.demo_text(name, {**inputs, **dict(outputs.items())})
            except NoDemo as reason:
                rollout.no_demo[name] = str(reason)
            else:
                if keep and not rollout.blame:
                    rollout.demo.append([name, text])

    def _explain(self, rollout: Rollout, job: RolloutJob, account: JobAccount, trace: list[Any]) -> None:
        rollout.steps = steps_as_text([(self._name(one), inputs, outputs) for one, inputs, outputs in trace])
        if not rollout.blame and self.task.metric.advises_predictors and rollout.score < 1:
            example = self.task.examples[job.split][job.example]
            for name, step in self._last_steps(rollout, trace).items():
                try:
                    with account.charging("judge", f"judge/{job.split}/{job.example}", shared=True, trace=None):
                        advice = self.task.metric.advise(example, rollout.prediction, trace, name, step)
                except Exception as error:  # the score stands; only the advice is missing
                    advice = f"The metric could not advise: {describe_error(error)}"
                if advice:
                    rollout.advice.append([name, clip(show(advice), FEEDBACK_CHARS_KEPT)])

    def _name(self, predictor: Any) -> str:
        tag, _, name = str(getattr(predictor, "stage", "")).partition(":")
        return name if tag == self._tag else "a fixed step"
