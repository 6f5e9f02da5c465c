"""The confidence below which an answer should go to review, and what that threshold accepts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..comparison.intervals import mean_interval
from ..store.record import RunRecord
from ..store.verdict import Interval
from .canvas import MEMBER, VOTE, canvas, key, legend, percent, score_axis
from .evidence import Evidence, calibration_of
from .wording import count_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRECISIONS = (0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Accepted:
    """The answers whose confidence reaches a threshold."""

    threshold: float
    examples: int
    share: float
    score: float
    interval: Interval


@dataclass(frozen=True)
class Threshold:
    """`accepted` is None if no answer reached `confidence`."""

    precision: float
    confidence: float
    accepted: Accepted | None


@dataclass(frozen=True)
class Confident:
    """The confidence and the score of each of some answers. Unless they are `tried`, they also set the thresholds."""

    answers: list[tuple[float, float]]
    tried: bool
    weights: Sequence[float] = ()  # where rare classes have more examples than their shares

    @property
    def label(self) -> str:
        return f"{'Held out' if self.tried else 'Calibration'}, {count_of(len(self.answers), 'example')}"


def confident_answers(run: RunRecord, evidence: Sequence[Evidence], is_own: bool) -> Confident | None:
    """Of what is deployed. A run's own held-out examples are among those that calibrate it."""
    if evidence and evidence[0].held_out and not is_own:
        vote = evidence[0].data["roles"]["vote"]
        pairs = list(zip(vote.get("confidences") or (), vote["scores"], strict=False))
        if any(confidence is not None for confidence, _ in pairs):
            return Confident([(confidence or 0.0, score) for confidence, score in pairs], tried=True)
    plan = run.deployed()
    if (calibration := calibration_of(plan)) is None:
        return None
    served = calibration.served(plan.stopping)
    return Confident(
        list(zip(served.confidences.tolist(), served.rights.tolist(), strict=True)), False, calibration.weights
    )


def thresholds(run: RunRecord, sample: Confident) -> list[Threshold]:
    """Those that the calibration can show, as `Consensus.threshold` sets them, each with what it accepts."""
    plan = run.deployed()
    if (calibration := calibration_of(plan)) is None:
        return []
    highest = calibration.highest_precision(plan.stopping)
    precisions = [one for one in _PRECISIONS if one <= highest] or ([highest] if highest else [])
    found = {precision: calibration.threshold(precision, plan.stopping) for precision in precisions}
    return [Threshold(one, level, _accepted(sample, level)) for one, level in found.items() if level is not None]


def plot_confidence(run: RunRecord, sample: Confident) -> "Figure":
    rows = _curve(sample)
    shares, scores = [row.share for row in rows], [row.score for row in rows]
    figure, (axes,) = canvas(3.1)
    axes.vlines(shares, *zip(*(row.interval for row in rows), strict=True), color=MEMBER, linewidth=3, alpha=0.6)
    axes.plot(shares, scores, color=VOTE, marker="o", markersize=4, clip_on=False)
    axes.set(xlim=(0, 1.02), xlabel="Answers accepted, the most confident first", ylabel="Score of those answers")
    percent(axes.xaxis)
    score_axis(axes)
    legend(figure, [key(sample.label, VOTE, "o", "-"), key("95% interval", MEMBER, "|", markeredgewidth=3)])
    return figure


def _curve(sample: Confident) -> list[Accepted]:
    levels = sorted({confidence for confidence, _ in sample.answers}, reverse=True)
    return [row for level in levels if (row := _accepted(sample, level))]


def _accepted(sample: Confident, threshold: float) -> Accepted | None:
    confidences, scores = np.array(sample.answers).T
    weights, kept = np.array(sample.weights or [1.0] * len(scores)), confidences >= threshold
    if not kept.any():
        return None
    score = float(np.average(scores[kept], weights=weights[kept]))
    mean, low, high = mean_interval(scores[kept])
    interval = max(0.0, low + score - mean), min(1.0, high + score - mean)
    return Accepted(threshold, int(kept.sum()), float(np.average(kept, weights=weights)), score, interval)
