"""Which of a program's predictors a failed rollout points to."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import dspy

from .._util.text import show
from ..aggregators.setvote import COLLECTIONS
from .worker import Rollout

PRESENCE = 0.5  # the blame that the predictors share for having run at all; those that are pointed to share 1 more
SHORTEST_TRACED = 4  # characters; "no" and "12" are in many a text by chance


def blame(names: Sequence[str], rollout: Rollout, example: dspy.Example) -> list[float]:
    """By the first clue that there is: an error, advice for only some predictors, or an answer that was lost."""
    ran = [name for name in names if name in (*rollout.reached, rollout.last_called)]
    advised = [name for name, advice in rollout.advice if advice != rollout.feedback]
    clues = [rollout.last_called], advised if len(advised) < len(ran) else [], list(_losers(rollout, example))
    suspects = next(filter(None, ([name for name in clue if name in ran] for clue in clues)), [])
    return [(name in ran) * PRESENCE / len(names) + suspects.count(name) / max(1, len(suspects)) for name in names]


def _losers(rollout: Rollout, example: dspy.Example) -> Iterator[str]:
    """For each missing part of the answer that the program came across, the last step that was given it."""
    asked = _text(dict(example.inputs().items()))
    for part in _missing(rollout.prediction or {}, example):
        pattern = re.compile(rf"(?<!\w){re.escape(part)}(?!\w)", re.IGNORECASE)
        if len(part) >= SHORTEST_TRACED and not pattern.search(asked):
            yield from [name for name, inputs, _ in rollout.steps if pattern.search(_text(inputs))][-1:]


def _missing(prediction: Any, example: dspy.Example) -> Iterator[str]:
    for name, label in example.labels().items():
        if name in prediction:
            yield from sorted(_parts(label) - _parts(prediction[name]))


def _parts(value: Any) -> set[str]:
    return {show(part).strip().lower() for part in (value if isinstance(value, COLLECTIONS) else [value])}


def _text(fields: Any) -> str:
    return fields if isinstance(fields, str) else "\n".join(map(show, fields.values()))
