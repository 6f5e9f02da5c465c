"""The figures of one recorded set, over many draws."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .draws import Draw, Row, Served, ranked

PRECISIONS = (0.6, 0.7, 0.8, 0.9, 0.95)
CALL_LIMITS = (1.4, 1.6, 1.8)
SEND_BELOW = (0.3, 0.5, 0.7, 0.9)  # confidences under which an answer goes to the stronger model
BINS = 10


def measure(
    rows: Sequence[Row], draws: int, seed: int, held_out: int, *, early: bool, stronger: Sequence[Row] | None
) -> dict[str, Any]:
    """With `early`, also lazy voting and early stops. `stronger` holds a stronger model's answers to the same rows."""
    figures: dict[str, list[float]] = defaultdict(list)
    thresholds = {str(precision): {"returned": 0, "met": 0, "rows above": 0.0} for precision in PRECISIONS}
    served: dict[str, list[Served]] = defaultdict(list)
    for number in range(draws):
        draw = Draw(rows, random.Random(f"{seed}/{number}"), held_out)
        full, best, majority = draw.serve(), draw.best_single(), draw.majority()
        served["full"].append(full)
        found = {
            "best single": best,
            "majority": majority,
            "weighted": full.right.mean(),
            "over best single": full.right.mean() - best,
            "over majority": full.right.mean() - majority,
            "expected": draw.ensemble.tradeoffs()[-1].score,
            "error of one draw": calibration_error([full]),
        }
        _count_thresholds(draw, full, thresholds)
        if early:
            ways = {f"within {limit}": draw.serve(stop_at=draw.stop_within(limit)) for limit in CALL_LIMITS}
            for way, result in {**ways, "lazy": draw.serve(lazy=True)}.items():
                served[way].append(result)
                found[f"{way}: gain"], found[f"{way}: calls"] = result.right.mean() - best, result.calls.mean()
        if stronger:
            found.update(_cascade(draw, full, stronger))
        for name, value in found.items():
            figures[name].append(float(value))
    return {
        "draws": draws,
        "held out": len(full.right),
        "means": {name: _mean_and_margin(values) for name, values in figures.items()},
        "calibration error": {way: round(calibration_error(results), 5) for way, results in served.items()},
        "thresholds": thresholds,
    }


def calibration_error(results: Sequence[Served]) -> float:
    """The mean gap between confidence and accuracy, in bins of equal width that count by their rows."""
    confidence = np.concatenate([result.confidence for result in results])
    right = np.concatenate([result.right for result in results])
    gaps = np.bincount((confidence * BINS).astype(int), weights=confidence - right)
    return float(np.abs(gaps).sum() / len(right))


def _count_thresholds(draw: Draw, full: Served, counts: dict[str, dict[str, float]]) -> None:
    """A threshold that no held-out row reaches is not met."""
    for precision in PRECISIONS:
        if (threshold := draw.ensemble.threshold(precision)) is not None:
            above, count = full.confidence >= threshold, counts[str(precision)]
            count["returned"] += 1
            count["met"] += bool(above.any() and full.right[above].mean() >= precision)
            count["rows above"] = round(count["rows above"] + above.mean(), 4)


def _cascade(draw: Draw, full: Served, stronger: Sequence[Row]) -> dict[str, float]:
    """The stronger model answers with its own best prompt on the fitted rows."""
    by_id = {row["id"]: row for row in stronger}
    rows = [by_id[row["id"]] for row in draw.rows]
    source = ranked(rows, sorted(rows[0]["predictions"]), draw.fitted)[0]
    right = np.array([rows[i]["predictions"][source] == rows[i]["gold"] for i in draw.held_out])
    found = {"stronger": right.mean()}
    for limit in SEND_BELOW:
        sent = full.confidence < limit
        found[f"below {limit}: sent"] = sent.mean()
        found[f"below {limit}: accuracy"] = np.where(sent, right, full.right).mean()
        found[f"below {limit}: at random"] = sent.mean() * right.mean() + (1 - sent.mean()) * full.right.mean()
    return found


def _mean_and_margin(values: Sequence[float]) -> list[float]:
    """The mean over the draws, and half of its 95% interval."""
    margin = 1.96 * np.std(values, ddof=1) / np.sqrt(len(values))
    return [round(float(np.mean(values)), 5), round(float(margin), 5)]
