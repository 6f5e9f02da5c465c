"""Markdown tables of the cells, with 95% intervals over worlds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from scipy import stats

from .tasks import RECORDED, SIMULATED
from .traps import TRAPS

Row = dict[str, Any]
Worlds = dict[tuple[str, int], Row]  # one method's rows, by task and seed

SUITES = {
    "Recorded answers": RECORDED,
    "Simulated rewrites": SIMULATED[:1],
    "Simulated one-line edits": SIMULATED[1:],
    "Traps": tuple(TRAPS),
}
NAMES = {
    "seed": "Seed",
    "gepa": "GEPA",
    "gepa+weighted": "GEPA, top three under `Weighted`",
    "gepa-small": "GEPA-50",
    "gepa-small+weighted": "GEPA-50, top three under `Weighted`",
    "gepa-parallel": "GEPA-50, three proposals at a time",
    "gepa-parallel+weighted": "The same, top three under `Weighted`",
    "best-member": "`Racing(max_demos=0)`, best member",
    "racing-no-demos": "`Racing(max_demos=0)`",
    "racing": "`Racing()`",
}


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and half the width of Student's interval."""
    count = len(values)
    return fmean(values), stats.t.ppf(0.975, count - 1) * stdev(values) / math.sqrt(count) if count > 1 else math.nan


def leads(ours: Worlds, theirs: Worlds) -> list[float]:
    """Differences in held-out accuracy on the worlds that both were run on."""
    return [ours[world]["accuracy"] - theirs[world]["accuracy"] for world in ours if world in theirs]


def points(values: Sequence[float], sign: str = "") -> str:
    if not values:
        return ""
    mean, half = interval([100 * value for value in values])
    return f"{mean:{sign}.1f}" + ("" if math.isnan(half) else f" ± {half:.1f}")


def table(head: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head, ["---"] * len(head), *rows])


def markdown(rows: list[Row]) -> str:
    parts = ["# Held-out accuracy on simulated and replayed tasks\n\nWritten by `python -m benchmarks.search`."]
    for kind, tasks in SUITES.items():
        for budget in sorted({row["budget"] for row in rows if row["task"] in tasks}):
            methods: dict[str, Worlds] = defaultdict(dict)
            for row in rows:
                if row["task"] in tasks and row["budget"] == budget:
                    methods[row["method"]][row["task"], row["seed"]] = row
            parts += [f"## {kind}, {budget:,} calls", *_tables(dict(methods), tasks)]
    return "\n\n".join(parts) + "\n"


def _tables(methods: dict[str, Worlds], kind: Sequence[str]) -> list[str]:
    tasks = [task for task in kind if any(task == key[0] for worlds in methods.values() for key in worlds)]
    if ours := methods.get("racing-no-demos"):
        methods["best-member"] = {key: {**row, "accuracy": row["first_member"]} for key, row in ours.items()}
    scores, gaps = [], []
    for method in filter(methods.__contains__, NAMES):
        worlds = methods[method]
        parts = [{key: row for key, row in worlds.items() if key[0] == task} for task in tasks]
        accuracy = [points([row["accuracy"] for row in part.values()]) for part in parts]
        spend = [_mean([row.get(name) for row in worlds.values()]) for name in ("calls", "tokens")]
        scores.append([NAMES[method], *accuracy, len(worlds), *spend])
        ours = methods.get("racing-no-demos", {})
        if not method.startswith("racing") and leads(ours, worlds):
            gaps.append([NAMES[method], *[points(leads(ours, part), "+") for part in [*parts, worlds]]])
        if method != "best-member" and any("confidence" in row for row in worlds.values()):
            gap = [
                [row["confidence"] - row["accuracy"] for row in part.values() if "confidence" in row] for part in parts
            ]
            scores.append(["Its confidence less its accuracy", *[points(one, "+") for one in gap], "", "", ""])
    tables = [table(["Accuracy, %", *tasks, "Worlds", "Calls", "Tokens"], scores)]
    return [*tables, table(["Lead of `Racing(max_demos=0)` over", *tasks, "All"], gaps)] if gaps else tables


def _mean(amounts: list[Any]) -> str:
    """Of the runs that counted it: direct ones count no tokens."""
    counted = [amount for amount in amounts if amount is not None]
    return f"{fmean(counted):,.0f}" if counted else "not counted"
