"""Scores of several programs on one test set."""

import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import dspy

from .._util.checks import check_count
from .._util.dspy_internals import input_keys
from .._util.failures import FirstFailures
from ..aggregators import resolve_rule, voting_fields
from ..budget import Budget
from ..errors import ConfigError, MetricError, ProgramError, ProviderError
from ..program.copying import output_types
from ..program.metric import Metric
from ..program.own_prompt import in_own_prompt
from ..rollouts.batch import Answer, BatchRunner
from ..store.folder import working_in
from .objective import Objective
from .result import Comparison, comparison_of
from .scoring import Scoring

_HOPELESS = 10  # if the metric raises on as many answers from the start, it is broken


def compare(
    programs: Mapping[str, Any],
    testset: Iterable[dspy.Example],
    metric: Callable[..., Any],
    *,
    objective: str | Callable[..., Any] = "mean",
    num_threads: int | None = None,
    score_range: tuple[float, float] = (0, 1),
    seed: int = 0,
    prices: Mapping[str, tuple[float, float]] | None = None,
) -> Comparison:
    """Score each program, with its paired difference from the first, and its calls, tokens and latency.

        print(compare({"seed": program, "best": ensemble.members[0], "vote": ensemble}, testset, metric))

    `objective` is as for `CEvolve`, such as "macro_f1". The intervals count the copies of an input once.
    `prices` are as for `Budget`; without one, a call costs what DSPy says that it did.
    The runs of all programs are shuffled together by `seed`, so that a slow minute of the provider hits them alike.
    An example is left out for every program if the provider keeps failing on it, or one holds its answer: as a demo,
    or in an ensemble's classifier.
    """
    threads = dspy.settings.num_threads if num_threads is None else num_threads
    _check(programs, threads)
    examples, aim = checked_examples("testset", testset), Objective(objective)
    if aim.needs_labels and not any(example.labels() for example in examples):
        raise ConfigError(f'objective="{aim.name}" needs examples that have the expected answer as a label.')
    in_prompt = set().union(*(in_own_prompt(program, examples) for program in programs.values()))
    unseen = {index: example for index, example in enumerate(examples) if index not in in_prompt}
    if not unseen:
        raise ConfigError(
            "Every example is among the demos of a program, or the rows that its classifier has learnt, so it holds "
            "the answer. Score on other examples."
        )
    answers = _run_all(programs, unseen, Metric(metric, score_range), threads, seed, Budget(prices=prices or {}).prices)
    faults = {
        index: answer.provider_error
        for row in answers.values()
        for index, answer in row.items()
        if answer.provider_error
    }
    indices = [index for index in unseen if index not in faults]
    if not indices:
        raise ProviderError(f"The provider failed on every example. Try again later. {faults[min(faults)]}")
    kept = {str(name): [row[index] for index in indices] for name, row in answers.items()}
    for name, row in kept.items():
        check_that_it_ran(name, row)
    scoring = scoring_of(aim, programs, [examples[index] for index in indices], kept)
    return replace(
        comparison_of(kept, scoring, indices), left_out=tuple(sorted(faults)), in_prompt=tuple(sorted(in_prompt))
    )


def scoring_of(
    objective: Objective, programs: Mapping[str, Any], examples: list[dspy.Example], answers: dict[str, list[Answer]]
) -> Scoring:
    """The classes are in the outputs that the examples carry as labels."""
    predictions = [one.prediction for row in answers.values() for one in row if one.prediction is not None]
    outputs = dict.fromkeys(name for prediction in predictions for name in prediction.keys())  # noqa: SIM118
    fields = voting_fields(outputs, examples[0].labels().keys())
    types = {name: kind for program in programs.values() for name, kind in output_types(program).items()}
    return Scoring(objective, examples, resolve_rule("majority", fields=fields, types=types), fields)


def _run_all(
    programs: Mapping[str, Any],
    examples: dict[int, dspy.Example],
    metric: Metric,
    threads: int,
    seed: int,
    prices: Mapping[str, tuple[float, float]],
) -> dict[str, dict[int, Answer]]:
    queue = [(name, index) for name in programs for index in examples]
    random.Random(seed).shuffle(queue)
    answers: dict[str, dict[int, Answer]] = {name: {} for name in programs}
    metric_failures, metric_error = FirstFailures(_HOPELESS), ""
    with working_in(None) as database, BatchRunner(database, {}, prices, threads).running() as runner:

        def run(item: tuple[str, int]) -> Answer:
            name, index = item
            example = examples[index]
            return runner.answer(programs[name], example.inputs(), str(index), graded_by=(metric, example))

        for (name, index), answer in runner.map(run, queue):
            assert answer is not None  # there is no cap
            answers[name][index] = answer
            if answer.prediction is not None and not answer.provider_error:
                metric_error = metric_error or answer.error
                if metric_failures.hopeless_after(failed=bool(answer.error)):
                    break
    if metric_failures.count:
        raise MetricError(f"The metric {metric.name} raised on every example. {metric_error}")
    return answers


def check_that_it_ran(name: str, answers: list[Answer]) -> None:
    """A program that never got a reply and never answered has no score, not a score of 0."""
    if all(answer.prediction is None and not answer.spend.tokens for answer in answers):
        kind = ProviderError if any(answer.spend.calls for answer in answers) else ProgramError
        raise kind(f"{name!r} failed on every example. {answers[0].error}")


def _check(programs: Any, threads: Any) -> None:
    if not isinstance(programs, Mapping) or not programs or not all(map(callable, programs.values())):
        raise ConfigError('programs must be a dict of names and programs, such as {"seed": program, "vote": ensemble}.')
    check_count("num_threads", threads, 1)


def checked_examples(name: str, given: Any) -> list[dspy.Example]:
    """The argument of this `name` as a list."""
    if isinstance(given, dspy.Example | str | dict) or not isinstance(given, Iterable):
        raise ConfigError(f"{name} must be a list of dspy.Example, not {type(given).__name__}.")
    examples = list(given)
    if not examples:
        raise ConfigError(f"{name} is empty. Pass examples such as dspy.Example(...).with_inputs(...).")
    for index, example in enumerate(examples):
        where = f"{name}[{index}]"
        if not isinstance(example, dspy.Example):
            raise ConfigError(f"{where} is a {type(example).__name__}. Use dspy.Example(...).with_inputs(...).")
        if not (inputs := input_keys(example)):
            raise ConfigError(f"{where} has no inputs marked. Call example.with_inputs(...) with the input fields.")
        if absent := inputs - set(example.inputs().keys()):
            raise ConfigError(f"{where}: with_inputs names {sorted(absent)}, but its fields are {example.keys()}.")
    return examples
