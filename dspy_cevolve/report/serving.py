"""The page's main table: each way to serve what is deployed, with its review thresholds and the code that serves it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ..comparison.verdict import is_beaten
from ..store.record import RunRecord
from ..store.verdict import Measured, Verdict
from .answers import ClassFigures, served_classes, worst

if TYPE_CHECKING:
    from ..voting.calibration import Calibration

_PRECISIONS = (0.7, 0.8, 0.9, 0.95, 0.99)
_USUAL_PRECISION = 0.9


@dataclass(frozen=True)
class Review:
    """Answers below the `threshold` go to a person, and they are this `share` of all."""

    threshold: float
    share: float


@dataclass(frozen=True)
class Way:
    """`reviews` has an entry for each precision that its answers can be shown to reach."""

    name: str
    measured: Measured
    is_saved: bool = True  # it is how the ensemble answers when it has just been loaded
    stop_at: float | None = None
    detail: str = ""
    worst: ClassFigures | None = None
    reviews: dict[float, Review] = field(default_factory=dict)

    def code(self, load_code: str, precision: float | None) -> str:
        lines = [load_code]
        if not self.is_saved:
            asks_all = "ensemble.stop_at, ensemble.lazy = None, False"
            lines.append(asks_all if self.stop_at is None else f"ensemble.stop_at = {self.stop_at}")
        if precision in self.reviews:
            lines += [
                f"threshold = ensemble.threshold(precision={precision})  # {self.reviews[precision].threshold:.3f}",
                "",
                "def needs_review(prediction):",
                "    return prediction.ballot.confidence < threshold",
            ]
        return "\n".join(lines)

    def command(self, predict: str, precision: float | None) -> str:
        words = [predict]
        if not self.is_saved:
            words.append(f"--stop-at {'never' if self.stop_at is None else self.stop_at}")
        if precision in self.reviews:
            words.append(f"--review-below {self.reviews[precision].threshold}")
        return " ".join(words)


def ways_to_serve(run: RunRecord, verdict: Verdict, calibration: "Calibration") -> list[Way]:
    """The cheapest first. The saved one is always there, and another only if it has something to offer."""
    saved, min_votes = as_saved(run)
    stops = {row.stop_at for row in calibration.tradeoffs(saved, min_votes)} | {saved}
    highest = calibration.highest_precision(saved, min_votes)
    precisions = sorted({*_PRECISIONS, highest, max(calibration.highest_precision(one, min_votes) for one in stops)})
    ordered = sorted(stops, key=lambda stop_at: 2 if stop_at is None else stop_at)
    ways = [_way(run, calibration, stop_at, precisions, deployed_name(verdict)) for stop_at in ordered]
    seed = [verdict.seed] if verdict.deploy == "evolved" and verdict.objective == calibration.objective else []
    return [
        way
        for way in ways
        if way.is_saved or not (is_beaten(way.measured, seed) or any(_is_no_better(way, other) for other in ways))
    ]


def deployed_name(verdict: Verdict) -> str:
    """As the headline has it."""
    return (verdict.seed_name if verdict.deploy == "seed" else verdict.evolved_name).capitalize()


def precisions_of(ways: Sequence[Way]) -> list[float]:
    """The choices, less any whose thresholds are those of a higher one."""
    shown = sorted({precision for way in ways for precision in way.reviews})
    by_reviews = {tuple(way.reviews.get(precision) for way in ways): precision for precision in shown}
    return sorted(by_reviews.values())


def usual_precision(ways: Sequence[Way]) -> float | None:
    """The one that the page opens with."""
    reached = [one for way in ways if way.is_saved for one in precisions_of(ways) if one in way.reviews]
    return min(reached, key=lambda precision: abs(precision - _USUAL_PRECISION), default=None)


def as_saved(run: RunRecord) -> tuple[float | None, int]:
    """The `stop_at` and the `min_votes` that the deployed ensemble answers with."""
    from ..voting.plan import stopping  # it imports DSPy

    plan = run.deployed()
    return stopping(plan.stop_at, plan.serving["lazy"]), plan.min_votes


def _way(
    run: RunRecord, calibration: "Calibration", stop_at: float | None, precisions: Sequence[float], name: str
) -> Way:
    saved, min_votes = as_saved(run)
    served, cost = calibration.served(stop_at, min_votes), calibration.cost(stop_at, min_votes)
    weights, reviews = calibration.weights or None, {}
    for precision in filter(None, precisions):
        if (threshold := calibration.threshold(precision, stop_at, min_votes)) is not None:
            reviews[precision] = Review(threshold, float(np.average(served.confidences < threshold, weights=weights)))
    reached = [
        f"{calibration.models[member]} on {np.average(served.asked > place, weights=weights):.0%}"
        for place, member in enumerate(calibration.order)
    ]
    return Way(
        name=name if served.asked.min() == calibration.size == 1 else _name(calibration, stop_at, served.asked),
        measured=Measured(calibration.score(stop_at, min_votes), None, cost.calls, cost.tokens, cost.dollars or None),
        is_saved=stop_at == saved,
        stop_at=stop_at,
        detail=f"Asks {', then '.join(reached)} of inputs" if reached else "",
        worst=worst(served_classes(calibration, stop_at, min_votes)),
        reviews=reviews,
    )


def _name(calibration: "Calibration", stop_at: float | None, asked: np.ndarray) -> str:
    if asked.max() == 0:
        return "The classifier alone"
    if asked.min() == calibration.size:
        return f"Ask all {calibration.size} members"
    if calibration.order:
        return (
            "Ask the cheapest member"
            if asked.min() == asked.max() == 1
            else f"Ask the cheapest first, with stop_at={stop_at:g}"
        )
    if asked.max() == 1:
        return "Ask the first member"
    return "Ask until the result is settled" if stop_at == 1 else f"Ask until the confidence is {stop_at:.3f}"


def _is_no_better(way: Way, other: Way) -> bool:
    """Whether the other beats it on score and cost, and sends no more to a person for any precision."""
    shares = {precision: review.share for precision, review in other.reviews.items()}
    reviews_more = all(review.share >= shares.get(precision, 2) for precision, review in way.reviews.items())
    is_same = way.measured == other.measured and other.is_saved
    return reviews_more and (is_same or is_beaten(way.measured, [other.measured]))


def default_load_code(run: RunRecord) -> str:
    return (
        "import dspy\n" * ("task_lms" in run.settings) + "from dspy_cevolve import Consensus\n\n"
        'ensemble.save("ensemble.json")  # once, after compile\n'
        f'ensemble = Consensus.from_file("ensemble.json", program{aggregator_argument(run)}{lms_argument(run)})'
    )


def aggregator_argument(run: RunRecord) -> str:
    """What the loading code must add if the voting rule is the user's own code, which no file holds."""
    from ..aggregators.registry import needs_code  # it imports DSPy

    return ", aggregator=your_aggregator" if run.aggregator and needs_code(run.aggregator) else ""


def lms_argument(run: RunRecord) -> str:
    """What the loading code must add for a run on several models."""
    names = run.settings.get("task_lms")
    return f", lms=[{', '.join(f'dspy.LM({name!r})' for name in names)}]" if names else ""
