"""Fills an answer table for `calibrate`, by running the members."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dspy
import numpy as np

from ..aggregators import Rule, voting_fields
from ..aggregators.rule import given
from ..budget import Budget
from ..comparison.compare import compare
from ..comparison.result import Row
from ..errors import ConfigError
from ..lm.meter import paying_once
from ..lm.pricing import Pricing
from ..program.copying import all_predictors
from ..program.invoke import call_program
from ..program.metric import Metric
from ..program.own_prompt import in_own_prompt
from ..program.probabilities import label_logprobs
from ..spend import Spend
from .calibration import Calibration
from .labels import Labels
from .plan import decide
from .prompts import model_names
from .table import AnswerTable, stack_logprobs

logger = logging.getLogger(__name__)
Prices = Mapping[str, Any]  # as in `Budget`


def run_members(
    members: Sequence[dspy.Module],
    rule: Rule,
    examples: Sequence[dspy.Example],
    metric: Callable[..., Any],
    score_range: tuple[float, float],
    num_threads: int | None,
    prices: Prices,
    adding_to: Calibration | None = None,
) -> AnswerTable:
    """Run each member once on each example, and score the answers and their votes."""
    examples = _outside_the_prompts(members, examples)
    is_cascade, prices = _priced(members, {**(adding_to.prices if adding_to else {}), **prices})
    is_cascade |= bool(adding_to and adding_to.order)  # `compile` may have put all of its members on the cheap model
    fields = rule.fields or voting_fields(rule.types, examples[0].labels().keys())
    labels = adding_to.labels if adding_to else Labels.find(rule, fields, examples)
    reader = labels.reader(rule) if labels and rule.learns else None

    def run(member: dspy.Module, /, **inputs: Any) -> dspy.Prediction:
        return call_program(member, inputs, reader=reader)

    programs = {f"member {index}": partial(run, member) for index, member in enumerate(members)}
    with dspy.context(**paying_once(members)):
        result = compare(programs, examples, metric, num_threads=num_threads, score_range=score_range, prices=prices)
    examples = [examples[index] for index in result.indices]
    predictions = list(zip(*(row.predictions for row in result.rows), strict=True))
    fields = tuple(rule.names(next((one for row in predictions for one in given(row)), dspy.Prediction())))
    if not adding_to and (labels is None or fields != (labels.field,)):
        labels, reader = Labels.find(rule, fields, examples), None
    logprobs = [[label_logprobs(one) if reader and one is not None else None for one in row] for row in predictions]
    table = AnswerTable(
        rule=rule,
        inputs=[dict(example.inputs().items()) for example in examples],
        answers=[list(map(rule.read, row)) for row in predictions],
        scores=np.array([row.scores for row in result.rows]).T,
        expected=[rule.read_fields(example.labels(), fields) for example in examples],
        costs=list(map(_mean_spend, result.rows)),
        bills=list(zip(*(row.bills for row in result.rows), strict=True)),
        labels=labels,
        logprobs=stack_logprobs(logprobs),
    )
    if is_cascade and all(row.example_dollars for row in result.rows) and any(row.dollars for row in result.rows):
        table.dollars, table.prices = np.array([row.example_dollars for row in result.rows]).T, prices
    if not rule.counts_answers:
        _score_votes(table, examples, predictions, Metric(metric, score_range), num_threads, prices)
    return table


def _priced(members: Sequence[dspy.Module], given: Prices) -> tuple[bool, Prices]:
    """Whether the members are on different models of known prices, and those prices."""
    if len(set(map(model_names, members))) == 1:
        return False, given
    pricing = Pricing({}, Budget(prices=given).prices, forecast=True)
    lms = [one.lm or dspy.settings.lm for member in members for one in all_predictors(member).values()]
    lms = [lm for lm in lms if isinstance(lm, dspy.BaseLM)]
    found = pricing.per_million(lms)
    if unpriced := [lm.model for lm in lms if lm.model not in found]:
        advice = f"Give it in dollars per million tokens: calibrate(..., prices={{{unpriced[0]!r}: (input, output)}})."
        if given:
            raise ConfigError(f"To ask the cheapest member first, the price of {unpriced[0]} is needed. {advice}")
        logger.warning("%s has no known price, so members are asked in their own order. %s", unpriced[0], advice)
        return False, given
    return True, found


def _mean_spend(row: Row) -> Spend:
    unpriced = 0 if row.example_dollars else row.calls
    return Spend(calls=row.calls, tokens=row.tokens, dollars=row.dollars, unpriced_calls=unpriced)


def _outside_the_prompts(members: Sequence[dspy.Module], examples: Sequence[dspy.Example]) -> list[dspy.Example]:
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
    prices: Prices,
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
        result = compare({"the vote": vote}, questions, grade, num_threads=threads, prices=prices)
        row = result.rows[0]
        scores[[disputed[index] for index in result.indices]] = row.scores
        table.rule_cost = _mean_spend(row)
    table.vote_scores = scores.tolist()
