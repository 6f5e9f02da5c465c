"""The seed, the best member and the vote on rows that the search never saw."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import dspy
from tqdm import tqdm

from .._util.digest import digest
from .._util.extras import MissingExtra
from ..comparison.intervals import mean_interval, paired_interval
from ..consensus import Consensus
from ..errors import BudgetError, MetricError, StoreError
from ..program.invoke import call_program
from ..program.metric import Metric
from ..run import Run
from .job import Job
from .metered import Metered

NAMES = ("seed", "best member", "vote")


@dataclass(frozen=True)
class Outcome:
    """`calls`, `tokens` and `dollars` are what the answer would cost when served."""

    score: float
    failed: bool
    calls: float
    tokens: float
    dollars: float


def score_held_out(job: Job, ensemble: Consensus, run: Run, metered: Metered, quiet: bool) -> dict[str, Any] | None:
    """In the shape of `compare(...).to_dict()`, on as many rows as the caps allow. None if that is none."""
    metric = Metric(job.metric, job.score_range)
    programs = [(job.program, (run.lineage[0].id,)), (ensemble.members[0], run.members[:1]), (ensemble, run.members)]

    def score(item: tuple[int, dspy.Example]) -> list[Outcome]:
        scope = digest(item[0], item[1].toDict())
        outcomes = []
        for program, ids in programs:
            key = digest(scope, ids, run.aggregator if len(ids) > 1 else None, job.metric_name, job.score_range)
            if (stored := metered.database.result(key)) is None:
                _count_rollouts(metered, [digest(scope, member) for member in ids])
                stored = asdict(_outcome(program, item[1], metric, metered, scope))
                metered.database.add_result(key, "held out", stored)
            outcomes.append(Outcome(**stored))
        return outcomes

    results = metered.map(score, enumerate(job.held_out))
    with tqdm(results, "Held-out rows", len(job.held_out), leave=False, unit="row", disable=quiet or None) as shown:
        done = {index: outcomes for (index, _), outcomes in shown if outcomes}
    if not done:
        return None
    columns = list(zip(*done.values(), strict=True))
    rows = [_row(name, column, columns[0]) for name, column in zip(NAMES, columns, strict=True)]
    return {"examples": len(done), "rows": rows, "indices": list(done)}


def _count_rollouts(metered: Metered, keys: Iterable[str]) -> None:
    for key in keys:
        if metered.database.result(key) is None:
            metered.ledger.admit_rollout()
            metered.database.add_result(key, "rollout", True)


def _outcome(program: Any, example: dspy.Example, metric: Metric, metered: Metered, scope: str) -> Outcome:
    """The three programs share a scope, so the vote gets its first member's replies without paying again."""
    account, score = metered.account(), None
    try:
        with account.charging("task", scope, trace=[]):
            prediction = call_program(program, dict(example.inputs().items()))
        with metered.account().charging("judge", scope):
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
