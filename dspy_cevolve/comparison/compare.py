"""Scores of several programs on one test set."""

import contextvars
import random
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any

import dspy
from dspy.utils import BaseCallback

from .._util.checks import check_count
from .._util.dspy_internals import input_keys
from .._util.extras import MissingExtra
from .._util.text import clip
from ..errors import ConfigError, MetricError, ProgramError, ProviderError
from ..lm.faults import classify, redact
from ..program.invoke import call_program
from ..program.metric import Metric
from .intervals import mean_interval, paired_interval
from .result import Comparison, Row

_WAITS = (0.0, 0.5, 2.0)  # seconds before each try of an example, on top of the LM's own retries
_PATIENCE = 10  # runs in a row that show a dead provider or a broken metric


def compare(
    programs: Mapping[str, Any],
    testset: Iterable[dspy.Example],
    metric: Callable[..., Any],
    *,
    num_threads: int | None = None,
    score_range: tuple[float, float] = (0, 1),
    seed: int = 0,
) -> Comparison:
    """Score each program, with its paired difference from the first, and its calls, tokens and latency.

        print(compare({"seed": program, "best": ensemble.members[0], "vote": ensemble}, testset, metric))

    The runs of all programs are shuffled together by `seed`, so that a slow minute of the provider hits them alike.
    An example on which the provider keeps failing is left out for every program.
    """
    examples, threads = list(testset), dspy.settings.num_threads if num_threads is None else num_threads
    _check(programs, examples, threads)
    trials = {name: [_Trial(program, example) for example in examples] for name, program in programs.items()}
    queue = [trial for row in trials.values() for trial in row]
    random.Random(seed).shuffle(queue)
    _run_all(queue, Metric(metric, score_range), threads)

    left_out = {index for row in trials.values() for index, trial in enumerate(row) if trial.fault}
    indices = [index for index in range(len(examples)) if index not in left_out]
    if not indices:
        fault = next(trial.fault for trial in queue if trial.fault)
        raise ProviderError(f"The provider failed on every example. Try again later. {fault}")
    rows: list[Row] = []
    for name, row in trials.items():
        rows.append(_row(str(name), [row[index] for index in indices], rows[0] if rows else None))
    return Comparison(tuple(rows), tuple(indices), tuple(sorted(left_out)))


class _Stopped(BaseException):
    """Ends a run after the comparison has ended. DSPy swallows an ordinary exception from a callback."""


class _Watch(BaseCallback):
    """Sees each request's end, so that a provider's fault shows even if the program catches it."""

    def __init__(self, stop: threading.Event) -> None:
        self.stop = stop
        self.endings: list[BaseException | None] = []
        self.lms: list[dspy.BaseLM] = []

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if self.stop.is_set():
            raise _Stopped
        if instance not in self.lms:
            self.lms.append(instance)

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        self.endings.append(exception)

    def describe(self, error: BaseException | str) -> str:
        """Without the key of any model that was asked, which some servers repeat in their error."""
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        for lm in self.lms or [None]:
            text = redact(text, lm)
        return clip(" ".join(text.split()), 400)


@dataclass
class _Step:
    """One call of a program or of the metric."""

    value: Any = None
    error: Exception | None = None
    error_text: str | None = None
    fault: str | None = None  # the provider's
    endings: list[BaseException | None] = field(default_factory=list)
    usage: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0


@dataclass
class _Trial:
    program: Any
    example: dspy.Example
    answer: _Step = field(default_factory=_Step)
    grade: _Step = field(default_factory=_Step)

    @property
    def fault(self) -> str | None:
        return self.answer.fault or self.grade.fault

    def run(self, metric: Metric, stop: threading.Event) -> "_Trial":
        inputs = dict(self.example.inputs().items())
        self.answer = _persist(lambda: call_program(self.program, inputs), stop)
        if not (self.answer.error or self.answer.fault):
            self.grade = _persist(lambda: metric.grade(self.example, self.answer.value).score, stop)
        if isinstance(self.grade.error, MetricError) and not self.fault:
            raise self.grade.error
        return self


def _persist(function: Callable[[], Any], stop: threading.Event) -> _Step:
    for wait in _WAITS:
        if stop.wait(wait):
            raise _Stopped
        step = _attempt(function, stop)
        if step.fault is None:
            break
    return step


def _attempt(function: Callable[[], Any], stop: threading.Event) -> _Step:
    watch = _Watch(stop)
    step, started = _Step(endings=watch.endings), time.perf_counter()
    with dspy.context(callbacks=[*(dspy.settings.callbacks or ()), watch], trace=[]), dspy.track_usage() as tracker:
        try:
            step.value = function()
        except Exception as error:
            step.error, step.error_text = error, watch.describe(error)
    step.seconds = time.perf_counter() - started
    step.usage = [entry for entries in tracker.usage_data.values() for entry in entries]
    if isinstance(step.error, MissingExtra):
        raise step.error
    for ending in (*step.endings, step.error):
        if isinstance(ending, dspy.LMError):
            fault = classify(ending, watch.lms[0] if watch.lms else None)
            if fault.kind == "fatal":
                raise ProviderError(f"The provider refused the request. {watch.describe(fault.message)}")
            if fault.kind not in (
                "request",
                "refused",
            ):  # one that is too long, or that a filter refuses, would only fail again
                step.fault = watch.describe(ending)
    return step


def _run_all(queue: list[_Trial], metric: Metric, threads: int) -> None:
    stop, pool = threading.Event(), ThreadPoolExecutor(threads, thread_name_prefix="cevolve-compare")
    faults, graded, raised = 0, 0, []
    try:
        futures = [pool.submit(contextvars.copy_context().run, trial.run, metric, stop) for trial in queue]
        for future in as_completed(futures):
            trial = future.result()
            faults = faults + 1 if trial.fault else 0
            if faults >= _PATIENCE:
                raise ProviderError(f"The provider is down. Try again later. {trial.fault}")
            if not (trial.fault or trial.answer.error):
                graded += 1
                raised += [trial.grade] if trial.grade.error else []
            if len(raised) == graded >= _PATIENCE:
                break
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
    if raised and len(raised) == graded:
        step = raised[0]
        raise MetricError(f"The metric {metric.name} raised on every example. {step.error_text}") from step.error


def _row(name: str, trials: list[_Trial], first: Row | None) -> Row:
    answers = [trial.answer for trial in trials]
    _check_that_it_ran(name, answers)
    scores = [trial.grade.value or 0.0 for trial in trials]
    errors = [trial.answer.error_text or trial.grade.error_text for trial in trials]
    score, low, high = mean_interval(scores)
    paired = paired_interval(scores, first.scores) if first else None
    return Row(
        name=name,
        score=score,
        interval=(low, high),
        difference=paired[0] if paired else None,
        difference_interval=paired[1:] if paired else None,
        calls=fmean(len(step.endings) for step in answers),
        cached_calls=fmean(max(0, step.endings.count(None) - len(step.usage)) for step in answers),
        tokens=fmean(sum(map(_tokens, step.usage)) for step in answers),
        latency=median(step.seconds for step in answers),  # the first calls also pay for imports and connections
        failures=sum(error is not None for error in errors),
        scores=tuple(scores),
        predictions=tuple(step.value for step in answers),
        errors=tuple(errors),
    )


def _check_that_it_ran(name: str, answers: list[_Step]) -> None:
    """A program that never got a reply and never answered has no score, not a score of 0."""
    if all(step.error and None not in step.endings for step in answers):
        kind = ProviderError if any(step.endings for step in answers) else ProgramError
        raise kind(f"{name!r} failed on every example. {answers[0].error_text}") from answers[0].error


def _tokens(usage: dict[str, Any]) -> int:
    return usage.get("total_tokens") or sum(usage.get(key) or 0 for key in ("prompt_tokens", "completion_tokens"))


def _check(programs: Any, examples: list[Any], threads: Any) -> None:
    if not isinstance(programs, Mapping) or not programs or not all(map(callable, programs.values())):
        raise ConfigError('programs must be a dict of names and programs, such as {"seed": program, "vote": ensemble}.')
    if not examples:
        raise ConfigError("testset is empty. Pass the examples to score on.")
    for index, example in enumerate(examples):
        if not isinstance(example, dspy.Example) or not input_keys(example):
            raise ConfigError(
                f"testset[{index}] does not say which fields are inputs. Use dspy.Example(...).with_inputs('...')."
            )
    check_count("num_threads", threads, 1)
