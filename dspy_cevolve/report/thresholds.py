"""The confidence below which an answer should go to review, and what that threshold did on held-out examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..comparison.intervals import mean_interval
from ..store.record import RunRecord
from .canvas import MEMBER, VOTE, canvas, key, legend, percent, score_axis
from .evidence import Evidence, Interval, calibration_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRECISIONS = (0.7, 0.8, 0.9, 0.95)
_SHARES = (0.25, 0.5, 0.75, 1.0)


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


def thresholds(run: RunRecord, sample: Evidence) -> list[Threshold]:
    """Those that the validation examples can show, as `Consensus.threshold` sets them, each tried on `sample`."""
    calibration = calibration_of(run)
    if calibration is None:
        return []
    answers, rows = scored_confidences(run, sample), []
    for precision in _PRECISIONS:
        if (confidence := calibration.threshold(precision, run.stop_at)) is not None:
            rows.append(Threshold(precision, confidence, _accepted(answers, confidence)))
    return rows


def observed(run: RunRecord, sample: Evidence) -> list[Accepted]:
    """What was seen at the thresholds that accept about a quarter of the answers, a half, and so on."""
    rows = _curve(scored_confidences(run, sample))
    return list(dict.fromkeys(min(rows, key=lambda row: abs(row.share - share)) for share in _SHARES))


def scored_confidences(run: RunRecord, sample: Evidence) -> list[tuple[float, float]]:
    """The confidence and the score of each of the ensemble's answers. Empty if it gave no confidence."""
    if sample.held_out:
        vote = sample.data["roles"]["vote"]
        pairs = list(zip(vote.get("confidences") or (), vote["scores"], strict=False))
    else:
        pairs = [(case.confidence, case.vote_score) for case in run.cases]
    if all(confidence is None for confidence, _ in pairs):
        return []
    return [(confidence or 0.0, score) for confidence, score in pairs]


def plot_confidence(run: RunRecord, sample: Evidence) -> "Figure":
    rows = _curve(scored_confidences(run, sample))
    shares, scores = [row.share for row in rows], [row.score for row in rows]
    figure, (axes,) = canvas(3.1)
    axes.vlines(shares, *zip(*(row.interval for row in rows), strict=True), color=MEMBER, linewidth=3, alpha=0.6)
    axes.plot(shares, scores, color=VOTE, marker="o", markersize=4, clip_on=False)
    axes.set(xlim=(0, 1.02), xlabel="Answers accepted, the most confident first", ylabel="Score of those answers")
    percent(axes.xaxis)
    score_axis(axes)
    legend(figure, [key(sample.label, VOTE, "o", "-"), key("95% interval", MEMBER, "|", markeredgewidth=3)])
    return figure


def _curve(answers: Sequence[tuple[float, float]]) -> list[Accepted]:
    levels = sorted({confidence for confidence, _ in answers}, reverse=True)
    return [row for level in levels if (row := _accepted(answers, level))]


def _accepted(answers: Sequence[tuple[float, float]], threshold: float) -> Accepted | None:
    scores = [score for confidence, score in answers if confidence >= threshold]
    if not scores:
        return None
    score, low, high = mean_interval(scores)
    return Accepted(threshold, len(scores), len(scores) / len(answers), score, (low, high))
