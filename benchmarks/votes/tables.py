"""The results as Markdown tables."""

from collections import Counter
from typing import Any

from ..paper.markdown import table
from .measure import CALL_LIMITS, FRESH_ROWS, PRECISIONS
from .pooled import PLANS

Results = dict[str, dict[str, Any]]


def render(sets: Results, pools: Results) -> str:
    return "\n\n".join([_accuracy(sets), _thresholds(sets), _early_stops(sets), _pools(pools)])


def _level(figure: list[float]) -> str:
    return f"{100 * figure[0]:.1f} ± {100 * figure[1]:.1f}"


def _change(figure: list[float]) -> str:
    return f"{100 * figure[0]:+.1f} ± {100 * figure[1]:.1f}"


def _accuracy(sets: Results) -> str:
    rows = []
    for name, result in sets.items():
        means = result["means"]
        changes = [_change(means[key]) for key in ("over best single", "over majority")]
        rows.append([f"`{name}`", _level(means["weighted"]), *changes, _level(means["error"])])
    return table(["Set", "Weighted", "Over best single", "Over majority", "Calibration error"], rows)


def _thresholds(sets: Results) -> str:
    """The sets that have rows for every setting are also shown alone, so that the settings can be compared."""
    large = [result for result in sets.values() if len(result["thresholds"]) == len(FRESH_ROWS)]
    blocks = [("all", list(sets.values()), fresh) for fresh in FRESH_ROWS[:-1]]
    blocks += [("large", large, fresh) for fresh in FRESH_ROWS[1:]]
    rows = []
    for which, results, fresh in blocks:
        results = [result for result in results if str(fresh) in result["thresholds"]]
        draws = sum(result["draws"] for result in results)
        heading = [f"{fresh} others" if fresh else "the same 100", f"{which}, {draws}"]
        for precision in PRECISIONS if results else ():
            count = sum((Counter(result["thresholds"][str(fresh)][str(precision)]) for result in results), Counter())
            accepted = f"{count['accepted'] / count['found']:.0%}" if count["found"] else ""
            failures = [f"{count[key]} ({count[key] / draws:.1%})" for key in ("failed", "clearly failed")]
            rows.append([*heading, precision, count["exists"], count["found"], accepted, *failures])
            heading = ["", ""]
    return table(["Rows", "Sets, draws", "Precision", "Exists", "Found", "Accepts", "Failed", "Clearly failed"], rows)


def _early_stops(sets: Results) -> str:
    rows = []
    for name, result in sets.items():
        means = result["means"]
        for way in (*(f"within {limit}" for limit in CALL_LIMITS), "lazy"):
            if gain := means.get(f"{way}: gain"):
                rows.append([f"`{name}`", way, f"{means[f'{way}: calls'][0]:.2f}", _change(gain)])
    return table(["Set", "Serving", "Calls", "Over best single"], rows)


def _pools(pools: Results) -> str:
    rows = []
    for task, models in pools.items():
        for model, means in models.items():
            accuracy, error = ([_level(means[f"{plan}: {key}"]) for plan in PLANS] for key in ("accuracy", "error"))
            rows.append(
                [f"`{task}`", model.rpartition("/")[2], "accuracy", *accuracy, _level(means["classifier alone"])]
            )
            rows.append(["", "", "calibration error", *error, ""])
    return table(["Task", "Model", "Figure", *PLANS, "No model"], rows)
