"""Markdown tables from the result files: `python -m benchmarks.evolver.tables benchmarks/results/evolver/*.json`."""

import json
import sys
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from dspy_cevolve.comparison.intervals import paired_interval

from ..search.tables import table

METHODS = {"ours": "Ours", "gepa": "GEPA's"}
BEST = 3

Result = dict[str, Any]


def render(results: list[Result]) -> str:
    scored = [result for result in results if "correct" in result["parent"]]
    return "\n\n".join([_usable(results), _scores(scored), _differences(scored)])


def _usable(results: list[Result]) -> str:
    def counts(children: list[Result]) -> list[str]:
        return [
            f"{sum(child[key] for child in children)} of {len(children)}" for key in ("first_reply_usable", "usable")
        ]

    rows = [[one["task"], "Blocks" if one["blocks"] else "Whole instruction", *counts(one["ours"])] for one in results]
    rows.append(["All", "", *counts([child for one in results for child in one["ours"]])])
    return table(["Task", "Asked for", "Usable first replies", "Usable within three replies"], rows)


def _scores(results: list[Result]) -> str:
    rows = []
    for result in results:
        seed = f"{100 * _marks([result['parent']]).mean():.0f}"
        for method, name in METHODS.items():
            scores, spend = 100 * _marks(result[method]).mean(axis=1), result["spend"][method]
            tokens = f"{spend['input_tokens'] / spend['calls']:,.0f} + {spend['output_tokens'] / spend['calls']:,.0f}"
            each = ", ".join(f"{score:.0f}" for score in scores)
            rows.append([result["task"], seed, name, each, f"{mean(scores):.1f}", f"{mean(scores[:BEST]):.1f}", tokens])
    return table(["Task", "Seed", "Request", "Children", "Mean", "Best three", "Tokens per request"], rows)


def _differences(results: list[Result]) -> str:
    def difference(result: Result, count: int | None) -> str:
        ours, theirs = (_marks(result[method])[:count].mean(axis=0) for method in METHODS)
        gain, low, high = paired_interval(ours, theirs)
        return f"{100 * gain:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"

    rows = [[result["task"], difference(result, None), difference(result, BEST)] for result in results]
    return table(["Ours minus GEPA's", "All children", "Best three"], rows)


def _marks(children: list[Result]) -> np.ndarray:
    """A row of ones and zeros for each child that was scored, the best first."""
    rows = [[int(mark) for mark in child["correct"]] for child in children if "correct" in child]
    return np.array(sorted(rows, key=sum, reverse=True), dtype=float)


if __name__ == "__main__":
    print(render([json.loads(Path(name).read_text(encoding="utf-8")) for name in sys.argv[1:]]))
