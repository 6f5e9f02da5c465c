"""The confidence below which an answer should go to review, and what that threshold accepts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..comparison.intervals import mean_interval
from ..store.record import RunRecord
from ..store.verdict import Interval
from .canvas import MEMBER, VOTE, canvas, key, legend, percent, score_axis
from .evidence import Evidence, calibration_of
from .wording import count_of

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


@dataclass(frozen=True)
class Confident:
    """The confidence and the score of each of some answers. Unless they are `tried`, they also set the thresholds."""

    answers: list[tuple[float, float]]
    tried: bool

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
    return Confident(list(zip(served.confidences.tolist(), served.rights.tolist(), strict=True)), tried=False)


def thresholds(run: RunRecord, sample: Confident) -> list[Threshold]:
    """Those that the calibration can show, as `Consensus.threshold` sets them, each with what it accepts."""
    plan, rows = run.deployed(), []
    if (calibration := calibration_of(plan)) is None:
        return []
    for precision in _PRECISIONS:
        if (confidence := calibration.threshold(precision, plan.stopping)) is not None:
            rows.append(Threshold(precision, confidence, _accepted(sample.answers, confidence)))
    return rows


def observed(sample: Confident) -> list[Accepted]:
    """What was seen at the thresholds that accept about a quarter of the answers, a half, and so on."""
    rows = _curve(sample.answers)
    return list(dict.fromkeys(min(rows, key=lambda row: abs(row.share - share)) for share in _SHARES))


def plot_confidence(run: RunRecord, sample: Confident) -> "Figure":
    rows = _curve(sample.answers)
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
