"""Markdown tables from the results file."""

from collections.abc import Callable
from statistics import mean
from typing import Any

import numpy as np

from dspy_cevolve.comparison.intervals import paired_interval

from ..search.tables import table
from ..votes.measure import calibration_error

Run = dict[str, Any]

OURS = "cevolve"
BASELINES = {
    "seed": "The seed prompt",
    "gepa": "GEPA",
    "mipro": "MIPROv2",
    "random-search": "Few-shot random search",
    "knn": "`KNNFewShot`",
    "classifier": "The classifier alone",
}
ABLATIONS = {
    "no-classifier": "Without the classifier",
    "no-probabilities": "Without probabilities",
    "no-retrieval": "Without retrieved demos",
    "no-edits": "Without evolving instructions",
}
NAMES = {**BASELINES, OURS: "CEvolve", **ABLATIONS}


def render(runs: list[Run]) -> str:
    """Accuracy and cost; the default's lead over each other method; and what its answers cost and how sure they are."""
    tasks = list(dict.fromkeys(run["task"] for run in runs))
    methods = [method for method in NAMES if any(run["method"] == method for run in runs)]

    def of(method: str, *names: str) -> list[Run]:
        return [run for run in runs if run["method"] == method and run["task"] in names]

    def average(method: str, names: list[str], measure: Callable[[Run], float], style: str) -> str:
        groups = [of(method, name) for name in names]
        return format(mean(mean(map(measure, own)) for own in groups), style) if all(groups) else ""

    def by_task(method: str, measure: Callable[[Run], float], style: str) -> list[str]:
        return [average(method, names, measure, style) for names in [*([task] for task in tasks), tasks]]

    def leads(rivals: list[str]) -> list[str]:
        pairs = [_paired(of(OURS, task), of(rival, task)) for task, rival in zip(tasks, rivals, strict=True)]
        pooled = np.concatenate(pairs, axis=1) if all(pair.size for pair in pairs) else np.empty(0)
        return [_lead(pair) for pair in [*pairs, pooled]]

    def best_baseline(task: str) -> str:
        return max(BASELINES, key=lambda method: mean(map(_accuracy, of(method, task))) if of(method, task) else -1)

    def costs(method: str) -> list[str]:
        return [average(method, tasks, measure, ",.0f") for measure in (_search_calls, _tokens)]

    scores = [[NAMES[method], *by_task(method, _accuracy, ".1f"), *costs(method)] for method in methods]
    contests = [["The best baseline of each set", *leads([best_baseline(task) for task in tasks])]]
    contests += [[NAMES[method], *leads([method] * len(tasks))] for method in methods if method != OURS]
    answers = [
        ["Calls", *by_task(OURS, lambda run: run["answer"]["calls"], ".2f")],
        ["Tokens", *by_task(OURS, _tokens, ",.0f")],
        ["Tokens under random search", *by_task("random-search", _tokens, ",.0f")],
        ["Calibration error, in points", *by_task(OURS, _calibration_error, ".1f")],
    ]
    parts = [
        table(["Accuracy, %", *tasks, "Mean", "Calls to optimize", "Tokens an answer"], scores),
        table(["Lead of CEvolve over", *tasks, "Pooled"], contests),
        table(["An answer of CEvolve", *tasks, "Mean"], answers),
    ]
    return "\n\n".join(parts)


def _marks(run: Run) -> np.ndarray:
    return np.array(list(run["correct"]), dtype=float)


def _accuracy(run: Run) -> float:
    return 100 * float(_marks(run).mean())


def _search_calls(run: Run) -> float:
    return run["spend"].get("calls", 0)


def _tokens(run: Run) -> float:
    return run["answer"].get("input_tokens", 0) + run["answer"].get("output_tokens", 0)


def _calibration_error(run: Run) -> float:
    return 100 * calibration_error(np.array(run["confidences"].split(), dtype=float), _marks(run))


def _paired(ours: list[Run], theirs: list[Run]) -> np.ndarray:
    """Both sides' score on each example, as its mean over the seeds that both have."""
    pairs = [(_marks(one), _marks(other)) for one in ours for other in theirs if one["seed"] == other["seed"]]
    return np.mean(pairs, axis=0) if pairs else np.empty(0)


def _lead(pair: np.ndarray) -> str:
    if not pair.size:
        return ""
    gain, low, high = paired_interval(*pair)
    return f"{100 * gain:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
