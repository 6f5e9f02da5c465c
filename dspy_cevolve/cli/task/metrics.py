"""The metric for a file that comes without one, chosen for each output from its type and values."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..data.fields import Field
from ..data.labelled import Values
from ..data.values import as_text, label_key, parse_number

_SHORT_WORDS = 3
_DESCRIPTIONS = {
    "label": "accuracy",
    "exact": "exact match, ignoring case and a closing full stop",
    "words": "word overlap (F1)",
    "items": "overlap of the items (F1)",
    "distance": "1 minus the error as a share of the range of values",
}
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")  # Chinese and Japanese: by sign


@dataclass(frozen=True)
class FieldMetric:
    field: str
    kind: str
    span: float = 1.0

    def score(self, expected: Any, answer: Any) -> float:
        if self.kind == "distance":
            try:
                return max(0.0, 1 - abs(float(parse_number(answer)) - expected) / self.span)
            except ValueError:
                return 0.0
        if self.kind == "items":
            given = answer if isinstance(answer, list) else [answer]
            return _f1(list(set(map(label_key, expected))), list(set(map(label_key, given))))
        if isinstance(expected, dict):
            return float(expected == answer)
        if label_key(expected) == label_key(answer):
            return 1.0
        return _f1(_words(expected), _words(answer) or [""]) if self.kind == "words" else 0.0


@dataclass(frozen=True)
class FittedMetric:
    """The mean over the outputs, with feedback that names each one missed."""

    fields: tuple[FieldMetric, ...]

    def __call__(self, example: Any, prediction: Any, trace: Any = None) -> dict[str, Any]:
        scores, misses = [], []
        for metric in self.fields:
            expected, answer = example[metric.field], prediction.get(metric.field)
            scores.append(metric.score(expected, answer))
            if scores[-1] < 1:
                misses.append(f"The {metric.field} should be {as_text(expected)!r}, not {as_text(answer)!r}.")
        return {"score": statistics.fmean(scores), "feedback": " ".join(misses) or "Correct."}

    def __str__(self) -> str:
        parts = [f"{_DESCRIPTIONS[metric.kind]} on {metric.field}" for metric in self.fields]
        return parts[0] if len(parts) == 1 else f"the mean of {'; '.join(parts)}"


def fit_metric(outputs: Sequence[Field], examples: Sequence[Values]) -> FittedMetric:
    return FittedMetric(tuple(_field_metric(field, [example[field.name] for example in examples]) for field in outputs))


def _field_metric(field: Field, values: list[Any]) -> FieldMetric:
    if field.labels or field.annotation == "bool":
        return FieldMetric(field.name, "label")
    if field.annotation == "float":
        return FieldMetric(field.name, "distance", max(values) - min(values) or 1.0)
    if field.annotation.startswith("list"):
        return FieldMetric(field.name, "items")
    short = field.annotation in ("int", "dict") or statistics.median(map(len, map(_words, values))) <= _SHORT_WORDS
    return FieldMetric(field.name, "exact" if short else "words")


def _words(value: Any) -> list[str]:
    return _WORD.findall(label_key(value))


def _f1(expected: list[str], given: list[str]) -> float:
    shared = (Counter(expected) & Counter(given)).total()
    return 2 * shared / (len(expected) + len(given)) if expected or given else 1.0
