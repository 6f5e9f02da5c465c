"""The figures of one recorded set, over many draws."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import bdtr

from dspy_cevolve.voting.calibration import Calibration
from dspy_cevolve.voting.plan import UNTIL_SETTLED

from .draws import CHOOSING_ROWS, Draw, Row, majority_score, replayed, vote

PRECISIONS = (0.7, 0.8, 0.9, 0.95)
FRESH_ROWS = (0, 100, 250)  # that calibrate beside those that chose the members
FEWEST_HELD_OUT = 50
USEFUL_SHARE = 0.1  # of the held-out rows, which a threshold has to accept to count as existing
CALL_LIMITS = (1.4, 1.6, 1.8)
BINS = 10


def measure(rows: Sequence[Row], draws: int, seed: int, held_out: int, *, early: bool) -> dict[str, Any]:
    """With `early`, also lazy voting and early stops."""
    figures: dict[str, list[float]] = defaultdict(list)
    settings = [fresh for fresh in FRESH_ROWS if not fresh or len(rows) >= CHOOSING_ROWS + fresh + FEWEST_HELD_OUT]
    counts: dict[int, dict[float, Counter[str]]] = {fresh: defaultdict(Counter) for fresh in settings}
    for number in range(draws):
        draw = Draw(rows, random.Random(f"{seed}/{number}"), held_out)
        for fresh in settings:
            calibration, table = draw.calibrate(fresh), draw.held_out(fresh)
            confidences, rights = vote(calibration, table)
            for precision in PRECISIONS:
                outcome = threshold_outcome(calibration.threshold(precision), precision, confidences, rights)
                counts[fresh][precision].update(outcome)
            if fresh:
                continue
            best, majority = table.scores[:, 0].mean(), majority_score(table)
            found = {
                "best single": best,
                "weighted": rights.mean(),
                "over best single": rights.mean() - best,
                "over majority": rights.mean() - majority,
                "error": calibration_error(confidences, rights),
            }
            if early:
                found.update(_early_stops(calibration, replayed(calibration, table), best))
            for name, value in found.items():
                figures[name].append(value)
    thresholds = {
        str(fresh): {str(one): {key: round(value, 3) for key, value in count.items()} for one, count in by.items()}
        for fresh, by in counts.items()
    }
    means = {name: mean_and_margin(values) for name, values in figures.items()}
    return {"draws": draws, "means": means, "thresholds": thresholds}


def threshold_outcome(
    threshold: float | None, precision: float, confidences: np.ndarray, rights: np.ndarray
) -> dict[str, float]:
    """What a threshold did on held-out rows. One that accepts none of them has failed.

    It has `clearly failed` if a true precision gives so few right answers in at most one case of twenty.
    """
    above = confidences >= np.unique(confidences)[:, None]
    exists = ((above @ rights / above.sum(axis=1) >= precision) & (above.mean(axis=1) >= USEFUL_SHARE)).any()
    outcome = {"exists": int(exists), "found": 0, "accepted": 0.0, "failed": 0, "clearly failed": 0}
    if threshold is not None:
        accepted = rights[confidences >= threshold]
        outcome["found"], outcome["accepted"] = 1, len(accepted) / len(rights)
        outcome["failed"] = int(not len(accepted) or accepted.mean() < precision)
        outcome["clearly failed"] = int(bdtr(accepted.sum(), len(accepted), precision) <= 0.05)
    return outcome


def calibration_error(confidences: np.ndarray, rights: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, in bins of equal width that count by their rows."""
    gaps = np.bincount((confidences * BINS).astype(int), weights=confidences - rights)
    return float(np.abs(gaps).sum() / len(rights))


def mean_and_margin(values: Sequence[float]) -> list[float]:
    """The mean over the draws, and half of its 95% interval."""
    margin = 1.96 * np.std(values, ddof=1) / np.sqrt(len(values))
    return [round(float(np.mean(values)), 5), round(float(margin), 5)]


def _early_stops(calibration: Calibration, held_out: Calibration, best: float) -> dict[str, float]:
    """Under each limit, the highest `stop_at` that the calibration expects to need no more calls."""
    calls = {value: calibration.served(value).asked.mean() for value in calibration.early_stops()}
    ways = {f"within {limit}": max((one for one in calls if calls[one] <= limit), default=0) for limit in CALL_LIMITS}
    found = {}
    for way, stop_at in {**ways, "lazy": UNTIL_SETTLED}.items():
        served = held_out.served(stop_at)
        found[f"{way}: gain"], found[f"{way}: calls"] = served.rights.mean() - best, served.asked.mean()
    return found
