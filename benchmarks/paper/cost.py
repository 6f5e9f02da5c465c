"""What the trials are expected to cost, from a few rollouts that they then reuse."""

from collections.abc import Sequence
from dataclasses import replace

from dspy_cevolve.session.estimate import TOKEN_GROWTH
from dspy_cevolve.spend import Spend

from .markdown import dollars, table
from .methods import STRATEGIES, Trial
from .scoring import check_answered, scorer_for

PROBE = 4
ISLANDS = 3


def expected_cost(trials: Sequence[Trial]) -> str:
    """A table with a line for each task and method. Further seeds are taken to cost as much as the first."""
    lines: dict[tuple[str, str], list[Spend]] = {}
    for trial in trials:
        costs = lines.setdefault((trial.task.name, trial.method), [])
        costs.append(costs[0] if costs else _expected(trial))
    totals = {names: sum(costs, Spend()) for names, costs in lines.items()}
    totals["all", ""] = sum(totals.values(), Spend())
    rows = [[*names, f"{cost.calls:,.0f}", f"{cost.tokens:,.0f}", dollars(cost)] for names, cost in totals.items()]
    heading = "Expected cost of search and test, including any part of them that is already stored:"
    return f"{heading}\n\n{table(['Task', 'Method', 'Calls', 'Tokens', 'Dollars'], rows)}"


def _expected(trial: Trial) -> Spend:
    task = trial.task
    with scorer_for(trial) as scorer:
        answers = scorer.answers(task.program, task.splits.test[:PROBE])
    check_answered(trial, answers)
    rollout = sum((answer.spend for answer in answers), Spend()) * (1 / len(answers))
    if trial.method == "seed":
        return rollout * len(task.splits.test)
    rollout = replace(rollout, tokens=rollout.tokens * TOKEN_GROWTH, dollars=rollout.dollars * TOKEN_GROWTH)
    if trial.method not in STRATEGIES:
        return rollout * (trial.rollouts + len(task.splits.test))
    optimizer = trial.optimizer(estimating=True)
    search = optimizer.estimate(task.program, trainset=task.splits.feedback, valset=task.splits.metric)
    questions = len(task.splits.test) + (sum(map(len, task.levels.values())) if trial.method == "paper" else 0)
    voting = 1 / trial.calls_per_rollout if trial.rule().uses_model else 0
    unpriced = search.calls if search.dollars is None else 0
    searching = Spend(search.calls, tokens=search.tokens, dollars=search.dollars or 0, unpriced_calls=unpriced)
    return searching + rollout * (questions * (ISLANDS + voting))
