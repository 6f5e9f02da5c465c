"""From the records of trials to figures with intervals."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np

from dspy_cevolve.comparison.intervals import mean_interval, paired_interval
from dspy_cevolve.spend import Spend

Record = dict[str, Any]

BASELINES = ("gepa", "mipro")


def averaged(runs: Sequence[Sequence[float]]) -> np.ndarray:
    """Each example's mean over the seeds. All seeds answer the same examples, so seeds do not add examples."""
    return np.mean(runs, axis=0)


def figure(runs: Sequence[Sequence[float]]) -> dict[str, Any]:
    mean, *interval = mean_interval(averaged(runs))
    return {"score": mean, "interval": interval, "by_seed": [fmean(run) for run in runs]}


def summarize(records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """By task and line of Table 1. Spend is the mean over the seeds."""
    lines: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        for name in record["rows"]:
            lines.setdefault((record["task"], name), []).append(record)
    summary: dict[str, dict[str, Any]] = {}
    for (task, name), group in lines.items():
        rows = [record["rows"][name] for record in group]
        runs = [row["scores"] for row in rows]
        seeds = {record["seed"] for record in group}
        baseline = [one["rows"]["seed"]["scores"] for one in lines[task, "seed"] if one["seed"] in seeds]
        gain, *interval = paired_interval(averaged(runs), averaged(baseline))
        searches = [record["search"] for record in group if record["search"]]
        summary.setdefault(task, {})[name] = {
            **figure(runs),
            "examples": len(runs[0]),
            "gain": None if name == "seed" else {"score": gain, "interval": interval},
            "other": {kind: figure([row["other"][kind] for row in rows]) for kind in rows[0]["other"]},
            "members": [row["members"] for row in rows],
            "failures": sum(row["failures"] for row in rows),
            "documents": {kind: fmean(row["documents"][kind] for row in rows) for kind in rows[0].get("documents", ())},
            "per_answer": _mean_spend([row["per_answer"] for row in rows]),
            "search": _mean_spend([search["spend"] for search in searches]),
            "iterations": fmean([search["iterations"] or 0 for search in searches] or [0]),
            "stop_reasons": sorted({search["stop_reason"] for search in searches}),
        }
    return summary


def leads(records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """`Racing`'s paired lead over each other line: by task, and pooled over the examples of all those tasks."""
    rows = {(one["task"], one["seed"], name): row for one in records for name, row in one["rows"].items()}
    pairs: dict[str, dict[str, list[Any]]] = {}
    for (task, seed, name), row in rows.items():
        if name != "racing" and (ours := rows.get((task, seed, "racing"))):
            pairs.setdefault(name, {}).setdefault(task, []).append((ours, row))
    for task in dict.fromkeys(record["task"] for record in records):
        if all(contests := [pairs.get(name, {}).get(task, []) for name in BASELINES]):
            pairs.setdefault("better-baseline", {})[task] = max(contests, key=_rival_score)
    return {
        name: {**{task: _lead([runs]) for task, runs in tasks.items()}, "pooled": _lead(list(tasks.values()))}
        for name, tasks in pairs.items()
    }


def _rival_score(pairs: Sequence[Any]) -> float:
    return fmean(fmean(rival["scores"]) for _, rival in pairs)


def _lead(tasks: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """For each task and seed, our row and the other's."""
    scores, tokens = [], []
    for side in (0, 1):
        rows = [[pair[side] for pair in runs] for runs in tasks]
        scores.append(np.concatenate([averaged([row["scores"] for row in runs]) for runs in rows]))
        each = [fmean(row["per_answer"]["tokens"] for row in runs) for runs in rows]
        tokens.append(float(np.average(each, weights=[len(runs[0]["scores"]) for runs in rows])))
    lead, *interval = paired_interval(scores[0], scores[1])
    return {"score": lead, "interval": interval, "tokens": tokens}


def _mean_spend(spends: Sequence[dict[str, float]]) -> dict[str, float]:
    return asdict(sum((Spend(**spend) for spend in spends), Spend()) * (1 / max(1, len(spends))))


def agreement_cases(islands: Sequence[dict[str, Any]]) -> dict[str, tuple[float, float | None, float | None]]:
    """Table 8, over the groups of three: each case's share, and the strongest member's and the vote's score on it."""
    answers = [
        (max(bloc, 1), single, vote)
        for one in islands
        if one["voters"] == 3
        for bloc, single, vote in zip(one["blocs"], one["strongest"], one["vote"], strict=True)
    ]
    cases: dict[str, tuple[float, float | None, float | None]] = {}
    for name, size in {"All agree": 3, "Two agree": 2, "All differ": 1}.items() if answers else ():
        if own := [(single, vote) for bloc, single, vote in answers if bloc == size]:
            cases[name] = len(own) / len(answers), fmean(pair[0] for pair in own), fmean(pair[1] for pair in own)
        else:
            cases[name] = 0.0, None, None
    return cases
