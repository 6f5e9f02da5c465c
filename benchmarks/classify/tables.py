"""Markdown tables from the results file."""

from statistics import mean
from typing import Any

import numpy as np

from dspy_cevolve.comparison.intervals import mean_interval, paired_interval

from ..search.tables import points, table

Key = tuple[str, str]

NAMES: dict[Key, str] = {
    ("seed", "single"): "Seed",
    ("gepa", "single"): "GEPA",
    ("gepa", "weighted"): "GEPA, top three under `Weighted`",
    ("gepa-small", "single"): "GEPA-30, three proposals at a time",
    ("gepa-small", "weighted"): "The same, top three under `Weighted`",
    ("paper", "vote"): "`Paper`, vote",
    ("racing-instructions", "vote"): "`Racing(max_demos=0)`, vote",
    ("mipro", "single"): "MIPROv2",
    ("random-search", "single"): "BootstrapFewShotWithRandomSearch",
    ("knn", "single"): "KNNFewShot",
    ("classifier", "single"): "The classifier alone",
    ("racing", "vote"): "`Racing`, vote",
}
CONTESTS: list[tuple[Key, Key]] = [
    (("racing", "vote"), ("seed", "single")),
    (("racing", "vote"), ("gepa", "single")),
    (("racing", "vote"), ("mipro", "single")),
    (("racing", "vote"), ("random-search", "single")),
    (("racing", "vote"), ("knn", "single")),
    (("racing", "vote"), ("classifier", "single")),
    (("racing-instructions", "vote"), ("gepa", "single")),
    (("racing-instructions", "vote"), ("paper", "vote")),
]


def render(runs: list[dict[str, Any]]) -> str:
    """With several seeds, an example's score is its mean over the seeds; differences use the seeds that both have."""
    tasks = list(dict.fromkeys(run["task"] for run in runs))
    by_task = {task: [run for run in runs if run["task"] == task] for task in tasks}
    parts = [f"{task}\n\n{_scores(own)}" for task, own in by_task.items()]
    rows = [
        [
            NAMES[ours],
            NAMES[theirs],
            *(_difference(own, ours, theirs) for own in by_task.values()),
            points([mean(a) - mean(b) for own in by_task.values() for a, b in _pairs(own, ours, theirs)], "+"),
        ]
        for ours, theirs in CONTESTS
    ]
    measured = {run["task"] for run in runs if run["method"] == "racing" and "notes" in run}
    answers = [[task, *_answers(own)] for task, own in by_task.items() if task in measured]
    parts.append(table(["This", "minus this", *tasks, "Over all runs"], rows))
    return "\n\n".join(
        [*parts, table(["`Racing`", "Calls an answer", "Tokens an answer", "Calibration error"], answers)]
    )


def _answers(runs: list[dict[str, Any]]) -> list[str]:
    """The means over the runs of the default search. The error is in ten bins of confidence, on each run's own rows."""
    runs = [run for run in runs if run["method"] == "racing"]
    costs, errors = [run["notes"]["vote answer"] for run in runs], []
    for run in runs:
        confidence = np.array(run["notes"]["confidences"].split(), dtype=float)
        gaps = confidence - np.array(list(run["correct"]["vote"]), dtype=float)
        errors.append(np.abs(np.bincount((confidence * 10).astype(int), weights=gaps)).sum() / len(gaps))
    tokens = mean(cost["input_tokens"] + cost["output_tokens"] for cost in costs)
    return [f"{mean(cost['calls'] for cost in costs):.2f}", f"{tokens:,.0f}", f"{100 * mean(errors):.1f}"]


def _scores(runs: list[dict[str, Any]]) -> str:
    rows = []
    for key, name in NAMES.items():
        if not (marks := _marks(runs, key)):
            continue
        score, low, high = mean_interval(np.mean(list(marks.values()), axis=0))
        own = [run["spend"] for run in runs if run["method"] == key[0]]
        calls, read, written = (mean(s.get(k, 0) for s in own) for k in ("calls", "input_tokens", "output_tokens"))
        gain = "" if key[0] == "seed" else _difference(runs, key, ("seed", "single"))
        accuracy = f"{100 * score:.1f} ({100 * low:.1f} to {100 * high:.1f})"
        each = ", ".join(f"{100 * mean(marks[seed]):.1f}" for seed in sorted(marks))
        rows.append([name, each, accuracy, gain, f"{calls:,.0f}", f"{read:,.0f}", f"{written:,.0f}"])
    return table(["Method", "Each run", "Mean accuracy, %", "Above the seed", "Calls", "Tokens in", "Tokens out"], rows)


def _marks(runs: list[dict[str, Any]], key: Key) -> dict[int, list[int]]:
    method, program = key
    own = [run for run in runs if run["method"] == method and program in run["correct"]]
    return {run["seed"]: [int(mark) for mark in run["correct"][program]] for run in own}


def _pairs(runs: list[dict[str, Any]], ours: Key, theirs: Key) -> list[tuple[list[int], list[int]]]:
    first, second = _marks(runs, ours), _marks(runs, theirs)
    if theirs[0] == "seed" and second:  # The seed program and the test split do not depend on the random seed.
        second = dict.fromkeys(first, next(iter(second.values())))
    return [(first[seed], second[seed]) for seed in sorted(first.keys() & second.keys())]


def _difference(runs: list[dict[str, Any]], ours: Key, theirs: Key) -> str:
    if not (pairs := _pairs(runs, ours, theirs)):
        return "not run"
    gain, low, high = paired_interval(*np.mean(pairs, axis=0))
    return f"{100 * gain:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
