"""The seed, the best member and the vote on rows that the search never saw."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import dspy
from tqdm import tqdm

from ..._util.digest import digest
from ..._util.extras import MissingExtra
from ...comparison.intervals import mean_interval, paired_interval
from ...consensus import Consensus
from ...errors import BudgetError, MetricError, StoreError
from ...program.invoke import call_program
from ...program.metric import Metric
from ...run import Run
from ..task.setup import Setup
from .batch import BatchRunner

NAMES = ("seed", "best member", "vote")


@dataclass(frozen=True)
class Outcome:
    """`calls`, `tokens` and `dollars` are what the answer would cost when served."""

    score: float
    failed: bool
    calls: float
    tokens: float
    dollars: float


def score_held_out(
    setup: Setup, ensemble: Consensus, run: Run, runner: BatchRunner, quiet: bool
) -> dict[str, Any] | None:
    """In the shape of `compare(...).to_dict()`, on as many rows as the caps allow. None if that is none."""
    metric = Metric(setup.metric, setup.score_range)
    programs = [(setup.program, (run.lineage[0].id,)), (ensemble.members[0], run.members[:1]), (ensemble, run.members)]

    def score(item: tuple[int, dspy.Example]) -> list[Outcome]:
        scope = digest(item[0], item[1].toDict())
        outcomes = []
        for program, ids in programs:
            key = digest(scope, ids, run.aggregator if len(ids) > 1 else None, setup.metric_name, setup.score_range)
            if (stored := runner.database.result(key)) is None:
                _count_rollouts(runner, [digest(scope, member) for member in ids])
                stored = asdict(_outcome(program, item[1], metric, runner, scope))
                runner.database.add_result(key, "held out", stored)
            outcomes.append(Outcome(**stored))
        return outcomes

    results = runner.map(score, enumerate(setup.held_out))
    with tqdm(results, "Held-out rows", len(setup.held_out), leave=False, unit="row", disable=quiet or None) as shown:
        done = {index: outcomes for (index, _), outcomes in shown if outcomes}
    if not done:
        return None
    columns = list(zip(*done.values(), strict=True))
    rows = [_row(name, column, columns[0]) for name, column in zip(NAMES, columns, strict=True)]
    return {"examples": len(done), "rows": rows, "indices": list(done)}


def _count_rollouts(runner: BatchRunner, keys: Iterable[str]) -> None:
    for key in keys:
        if runner.database.result(key) is None:
            runner.ledger.admit_rollout()
            runner.database.add_result(key, "rollout", True)


def _outcome(program: Any, example: dspy.Example, metric: Metric, runner: BatchRunner, scope: str) -> Outcome:
    """The three programs share a scope, so the vote gets its first member's replies without paying again."""
    account, score = runner.account(), None
    try:
        with account.charging("task", scope, trace=[]):
            prediction = call_program(program, dict(example.inputs().items()))
        with runner.account().charging("judge", scope):
            score = metric.grade(example, prediction).score
    except (BudgetError, MetricError, MissingExtra, StoreError):
        raise
    except Exception:
        pass  # As in the search, a program or a metric that raises scores the worst; the summary counts it.
    cost = account.bill.own
    return Outcome(score or 0.0, score is None, cost.calls, cost.tokens, cost.dollars)


def _row(name: str, outcomes: tuple[Outcome, ...], seed: tuple[Outcome, ...]) -> dict[str, Any]:
    scores = [outcome.score for outcome in outcomes]
    mean, *interval = mean_interval(scores)
    difference, *spread = paired_interval(scores, [outcome.score for outcome in seed])
    return {
        "name": name,
        "score": mean,
        "interval": interval,
        "difference": None if name == "seed" else difference,
        "difference_interval": None if name == "seed" else spread,
        **{cost: fmean(getattr(outcome, cost) for outcome in outcomes) for cost in ("calls", "tokens", "dollars")},
        "failures": sum(outcome.failed for outcome in outcomes),
        "scores": scores,
    }
