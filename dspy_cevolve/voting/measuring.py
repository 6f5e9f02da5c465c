"""Fills an answer table for `calibrate`, by running the members."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dspy
import numpy as np

from .._util.dspy_internals import input_keys
from ..aggregators import Rule, voting_fields
from ..aggregators.rule import given
from ..comparison.compare import compare
from ..errors import ConfigError
from ..program.invoke import call_program
from ..program.metric import Metric
from ..program.own_prompt import in_own_prompt
from ..program.probabilities import label_logprobs
from ..spend import Spend
from .calibration import Calibration
from .labels import Labels
from .plan import decide
from .table import AnswerTable, read_answer, read_label, stack_logprobs


def run_members(
    members: Sequence[dspy.Module],
    rule: Rule,
    examples: Sequence[dspy.Example],
    metric: Callable[..., Any],
    score_range: tuple[float, float],
    num_threads: int | None,
    adding_to: Calibration | None = None,
) -> AnswerTable:
    """Run each member once on each example, and score the answers and their votes."""
    examples = _outside_the_prompts(members, examples)
    fields = rule.fields or voting_fields(rule.types, examples[0].labels().keys())
    labels = adding_to.labels if adding_to else Labels.find(rule, fields, examples)
    reader = labels.reader(rule) if labels and rule.learns else None

    def run(member: dspy.Module, /, **inputs: Any) -> dspy.Prediction:
        return call_program(member, inputs, reader=reader)

    programs = {f"member {index}": partial(run, member) for index, member in enumerate(members)}
    result = compare(programs, examples, metric, num_threads=num_threads, score_range=score_range)
    examples = [examples[index] for index in result.indices]
    predictions = list(zip(*(row.predictions for row in result.rows), strict=True))
    fields = tuple(rule.names(next((one for row in predictions for one in given(row)), dspy.Prediction())))
    if not adding_to and (labels is None or fields != (labels.field,)):
        labels, reader = Labels.find(rule, fields, examples), None
    logprobs = [[label_logprobs(one) if reader and one is not None else None for one in row] for row in predictions]
    table = AnswerTable(
        rule=rule,
        inputs=[dict(example.inputs().items()) for example in examples],
        answers=[[read_answer(rule, prediction) for prediction in row] for row in predictions],
        scores=np.array([row.scores for row in result.rows]).T,
        expected=[read_label(rule, example, fields) for example in examples],
        costs=[Spend(calls=row.calls, tokens=row.tokens) for row in result.rows],
        labels=labels,
        logprobs=stack_logprobs(logprobs),
    )
    if not rule.counts_answers:
        _score_votes(table, examples, predictions, Metric(metric, score_range), num_threads)
    return table


def _outside_the_prompts(members: Sequence[dspy.Module], examples: Sequence[dspy.Example]) -> list[dspy.Example]:
    if not all(isinstance(example, dspy.Example) and input_keys(example) for example in examples):
        raise ConfigError("Each example must say which fields are inputs. Use dspy.Example(...).with_inputs('...').")
    held = set().union(*(in_own_prompt(member, examples) for member in members))
    if len(held) == len(examples):
        raise ConfigError("Every example is among the members' demos, so none can be scored. Calibrate on others.")
    return [example for place, example in enumerate(examples) if place not in held]


def _score_votes(
    table: AnswerTable,
    examples: Sequence[dspy.Example],
    predictions: Sequence[Any],
    metric: Metric,
    threads: int | None,
) -> None:
    """Only the votes that are not settled are run and scored: a settled one has its leader's score."""

    def vote(index: int) -> Any:
        return table.rule.vote(dict(table.inputs[index]), predictions[index])

    def grade(asked: dspy.Example, prediction: dspy.Prediction) -> float:
        return metric.grade(examples[asked.index], prediction).score

    results = decide(table, range(table.size), None, None)
    scores = table.scores_of(results.leaders, results.answers)
    disputed = [index for index, row in enumerate(table.answers) if given(row) and not table.rule.can_stop(row)]
    if disputed:
        questions = [dspy.Example(index=index).with_inputs("index") for index in disputed]
        result = compare({"the vote": vote}, questions, grade, num_threads=threads)
        row = result.rows[0]
        scores[[disputed[index] for index in result.indices]] = row.scores
        table.rule_cost = Spend(calls=row.calls, tokens=row.tokens)
    table.vote_scores = scores.tolist()
