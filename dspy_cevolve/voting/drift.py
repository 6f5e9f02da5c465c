"""Whether new inputs and their answers differ from the calibration's, by more than chance and by enough to matter."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import dspy
import numpy as np

from .._util.copies import copy_key
from .._util.text import clip, show
from ..aggregators import Rule
from ..text.features import MAX_CHARS
from .calibration import Calibration
from .threshold import plain_sample

SAMPLE, FEWEST = 2000, 20  # different inputs
RISK = 0.01  # of each of the three tests, so that under one batch in twenty has a false alarm
SHUFFLES = 999
LEAST_SHIFT = 0.05  # of a label's share, or of the mean confidence
LEAST_FALL = 0.25  # of the mean likeness, in standard deviations of the labelled rows'

Statistic = Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True)
class Shift:
    """`before` and `now` are the share of the label that has moved most, the mean confidence, or the mean likeness."""

    kind: str  # "labels", "confidence" or "inputs"
    before: float
    now: float
    message: str


class Drift:
    """Holds a random sample of the different inputs that it is given, so its memory does not grow with their number."""

    def __init__(self, calibration: Calibration, rule: Rule, stop_at: float | None = None, min_votes: int = 1) -> None:
        self._calibration, self._rule, self._served = calibration, rule, calibration.served(stop_at, min_votes)
        self._fields = calibration.known_text.fields if calibration.known_text else []
        self._ranks: list[int] = []  # a heap; a digest is a random rank that copies share
        self._rows: dict[int, tuple[dict[str, str], dspy.Example, float]] = {}

    def add(self, inputs: Mapping[str, Any], prediction: dspy.Prediction, confidence: float) -> None:
        rank = int(copy_key(inputs), 16)
        if rank in self._rows or (len(self._ranks) == SAMPLE and rank < self._ranks[0]):
            return
        labels = self._calibration.labels
        texts = {name: text[:MAX_CHARS] for name in self._fields if isinstance(text := inputs.get(name), str)}
        answer = dspy.Example({labels.field: prediction.get(labels.field)} if labels else {})
        self._rows[rank] = texts, answer, confidence
        heapq.heappush(self._ranks, rank)
        if len(self._ranks) > SAMPLE:
            del self._rows[heapq.heappop(self._ranks)]

    def shifts(self) -> list[Shift]:
        if len(self._rows) < FEWEST:
            return []
        texts, answers, confidences = zip(*(self._rows[rank] for rank in sorted(self._rows)), strict=True)
        found = self._of_labels(answers), self._of_confidences(np.array(confidences)), self._of_inputs(texts)
        return [shift for shift in found if shift]

    def _fair(self, values: np.ndarray) -> np.ndarray:
        weights = self._calibration.weights
        return values[plain_sample(np.array(weights))] if weights else values

    def _of_labels(self, answers: Any) -> Shift | None:
        labels = self._calibration.labels
        if labels is None or not len(self._served.answers):
            return None
        before, now = self._fair(labels.places(self._served.answers)), labels.places_of(answers, self._rule)
        size = len(labels.codes) + 1  # the last is for answers that are no label

        def shares(places: np.ndarray) -> np.ndarray:
            return np.bincount(places, minlength=size) / len(places)

        both = np.maximum(shares(np.concatenate([before, now])), 1e-9)
        moved = int(np.abs(shares(now) - shares(before)).argmax())
        was, is_now = float(shares(before)[moved]), float(shares(now)[moved])
        if abs(is_now - was) < LEAST_SHIFT:
            return None
        if not _beyond_chance(before, now, lambda a, b: ((shares(a) - shares(b)) ** 2 / both).sum()):
            return None
        name = f'"{clip(show(labels.values[moved]), 60)}"' if moved < size - 1 else "answers that are no label"
        message = f"The labels' shares have moved, most of all that of {name}: from {was:.0%} to {is_now:.0%}."
        return Shift("labels", was, is_now, message)

    def _of_confidences(self, now: np.ndarray) -> Shift | None:
        before = self._fair(self._served.confidences)
        was, is_now = float(before.mean()), float(now.mean())
        if abs(is_now - was) < LEAST_SHIFT or not _beyond_chance(before, now, lambda a, b: abs(a.mean() - b.mean())):
            return None
        return Shift("confidence", was, is_now, f"The mean confidence has moved from {was:.2f} to {is_now:.2f}.")

    def _of_inputs(self, texts: Any) -> Shift | None:
        known = self._calibration.known_text
        if known is None:
            return None
        now = known.likeness(texts)
        was, is_now = float(known.usual.mean()), float(now.mean())
        matters = was - is_now >= max(LEAST_FALL * known.usual.std(), LEAST_SHIFT / 2)
        if not matters or not _beyond_chance(known.usual, now, lambda a, b: a.mean() - b.mean()):
            return None
        message = (
            f"The inputs are less like the labelled rows: {is_now:.0%} of their wording is known, against {was:.0%}. "
            f"{(now < known.edge).mean():.0%} of them are unlike any, and have a low confidence."
        )
        return Shift("inputs", was, is_now, message)


def _beyond_chance(before: np.ndarray, now: np.ndarray, statistic: Statistic) -> bool:
    """A permutation test."""
    rng, both = np.random.RandomState(0), np.concatenate([before, now])
    observed = statistic(before, now) - 1e-12
    as_large = sum(statistic(*np.split(rng.permutation(both), [len(before)])) >= observed for _ in range(SHUFFLES))
    return bool((1 + as_large) / (1 + SHUFFLES) <= RISK)
