"""The metric for a file that comes without one, chosen for each output from its type and values."""

import re
import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ..._util.final_answer import final_answer
from ..data.fields import Field
from ..data.outputs import Values, accepted_name
from ..data.values import as_text, label_key, parse_number, parse_structure

_SHORT_WORDS = 3
_DESCRIPTIONS = {
    "label": "accuracy",
    "exact": "exact match, ignoring case and a closing full stop",
    "final": "exact match of the final answer",
    "words": "word overlap (F1)",
    "items": "overlap of the items (F1)",
    "record": "share of the fields that are right",
    "distance": "1 minus the error as a share of the range of values",
}
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")  # Chinese and Japanese: by sign


@dataclass(frozen=True)
class FieldMetric:
    """Scores one output. With `any_of`, the score is the best over the example's listed answers."""

    field: str
    kind: str
    span: float = 1.0
    any_of: bool = False

    def score(self, expected: Any, answer: Any) -> float:
        if self.kind == "distance":
            try:
                return max(0.0, 1 - abs(float(parse_number(answer)) - expected) / self.span)
            except ValueError:
                return 0.0
        if self.kind == "items":
            given = parse_structure(answer)
            given = given if isinstance(given, list) else [answer]
            return _f1(list(set(map(_form, expected))), list(set(map(_form, given))))
        if self.kind == "record":
            return _record_score(expected, parse_structure(answer))
        if self.kind == "final":
            expected, answer = final_answer(expected), final_answer(answer)
        if _form(expected) == _form(answer):
            return 1.0
        return _f1(_words(expected), _words(answer) or [""]) if self.kind == "words" else 0.0

    def __str__(self) -> str:
        return f"{_DESCRIPTIONS[self.kind]} on {self.field}" + (", against any listed answer" if self.any_of else "")


@dataclass(frozen=True)
class FittedMetric:
    """The mean over the outputs, with feedback that names each one missed."""

    fields: tuple[FieldMetric, ...]

    def __call__(self, example: Any, prediction: Any, trace: Any = None) -> dict[str, Any]:
        scores, misses = [], []
        for metric in self.fields:
            accepted = example[accepted_name(metric.field)] if metric.any_of else [example[metric.field]]
            answer = prediction.get(metric.field)
            scores.append(max(metric.score(expected, answer) for expected in accepted))
            if scores[-1] < 1:
                shown = final_answer if metric.kind == "final" else as_text
                right = " or ".join(repr(shown(expected)) for expected in accepted)
                misses.append(f"The {metric.field} should be {right}, not {shown(answer)!r}.")
        return {"score": statistics.fmean(scores), "feedback": " ".join(misses) or "Correct."}

    def __str__(self) -> str:
        return str(self.fields[0]) if len(self.fields) == 1 else f"the mean of {'; '.join(map(str, self.fields))}"

    def warnings(self) -> list[str]:
        return [
            f"Word overlap rewards an answer that is worded like {metric.field}, even a wrong one. If answers are "
            "right or wrong, label the short answer, or pass --metric."
            for metric in self.fields
            if metric.kind == "words"
        ]


def fit_metric(outputs: Sequence[Field], examples: Sequence[Values]) -> FittedMetric:
    metrics = []
    for field in outputs:
        values = [example[field.name] for example in examples]
        span = (max(values) - min(values) or 1.0) if field.annotation == "float" else 1.0
        metrics.append(FieldMetric(field.name, _kind(field, values), span, field.form == "any of"))
    return FittedMetric(tuple(metrics))


def _kind(field: Field, values: list[Any]) -> str:
    if field.labels or field.annotation == "bool":
        return "label"
    if field.form == "worked solution":
        return "final"
    if field.annotation == "float":
        return "distance"
    if field.annotation.startswith("list"):
        return "record" if any(isinstance(item, dict) for items in values for item in items) else "items"
    if field.annotation == "dict":
        return "record"
    short = field.annotation == "int" or statistics.median(len(_words(value)) for value in values) <= _SHORT_WORDS
    return "exact" if short else "words"


def _form(value: Any) -> Hashable:
    """The vote's own test of equality. It is imported late, because `cevolve check` starts without DSPy."""
    from ...aggregators.answers import canonical

    return canonical(value)


def _record_score(expected: Any, answer: Any) -> float:
    """Objects count key by key, and lists item by item in any order. What only one side has is wrong."""
    if isinstance(expected, dict) and isinstance(answer, dict):
        keys = [key for key in {**expected, **answer} if key in expected or answer[key] is not None]
        return statistics.fmean([_record_score(expected.get(key), answer.get(key)) for key in keys] or [1.0])
    if isinstance(expected, list) and isinstance(answer, list):
        return _matched_score(expected, answer) / max(len(expected), len(answer)) if expected or answer else 1.0
    return float(_form(expected) == _form(answer))


def _matched_score(expected: list[Any], given: list[Any]) -> float:
    """The total over pairs of items, the most alike first, with no item in two pairs."""
    scores = {(i, j): _record_score(ours, theirs) for i, ours in enumerate(expected) for j, theirs in enumerate(given)}
    partners: dict[int, int] = {}
    for i, j in sorted(scores, key=lambda pair: -scores[pair]):
        if i not in partners and j not in partners.values():
            partners[i] = j
    return sum(scores[pair] for pair in partners.items())


def _words(value: Any) -> list[str]:
    return _WORD.findall(label_key(value))


def _f1(expected: Sequence[Hashable], given: Sequence[Hashable]) -> float:
    shared = (Counter(expected) & Counter(given)).total()
    return 2 * shared / (len(expected) + len(given)) if expected or given else 1.0
