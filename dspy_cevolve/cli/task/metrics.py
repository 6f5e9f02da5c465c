"""The metric for a file that comes without one, chosen for each output from its type and values."""

import re
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._util.final_answer import final_answer
from ...errors import ConfigError
from ..data.fields import Field, item_type
from ..data.outputs import Values, accepted_name
from ..data.table import is_blank, listing
from ..data.values import as_text, convert, label_key, parse_number, parse_structure

_SHORT_WORDS = 3
_OUTLIER = 5  # median distances from the median
_DESCRIPTIONS = {
    "label": "accuracy",
    "exact": "exact match, ignoring case and a closing full stop",
    "final": "exact match of the final answer",
    "words": "word overlap (F1)",
    "items": "overlap of the items (F1)",
    "record": "share of the fields that are right",
    "distance": "1 minus the error as a share of the usual range of values",
}
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")  # Chinese and Japanese: by sign


@dataclass(frozen=True)
class FieldMetric:
    """Scores one output from 0 to 1. `costs` say what it costs to miss a label, where any other error costs 1."""

    field: Field
    kind: str
    span: float
    costs: Mapping[Any, float]

    def accepted(self, example: Any) -> list[Any]:
        name = self.field.name
        return example[accepted_name(name)] if self.field.form == "any of" else [example[name]]

    def score(self, expected: Any, answer: Any) -> float:
        if self.field.optional and _is_nothing(expected):
            return float(_is_nothing(answer))
        if self.kind == "distance":
            try:
                return max(0.0, 1 - abs(float(parse_number(answer)) - expected) / self.span)
            except ValueError:
                return 0.0
        if self.kind == "items":
            given, form = parse_structure(answer), _form_for(item_type(self.field.annotation))
            given = given if isinstance(given, list) else [answer]
            return _f1(list(set(map(form, expected))), list(set(map(form, given))))
        if self.kind == "record":
            return _record_score(expected, parse_structure(answer))
        form = _form_for(self.field.annotation)
        if self.kind == "final":
            expected, answer = final_answer(expected), final_answer(answer)
        if form(expected) == form(answer):
            return 1.0
        return _f1(_words(expected), _words(answer) or [""]) if self.kind == "words" else 0.0

    def __str__(self) -> str:
        if self.costs:
            costs = ", ".join(f"{cost:g} for a missed {as_text(label)}" for label, cost in self.costs.items())
            return f"the cost of errors on {self.field.name} ({costs}, 1 for any other)"
        scale = f" ({self.span:g})" if self.kind == "distance" else ""
        listed = ", against any listed answer" if self.field.form == "any of" else ""
        return f"{_DESCRIPTIONS[self.kind]}{scale} on {self.field.name}{listed}"


@dataclass(frozen=True)
class FittedMetric:
    """The mean over the outputs, with feedback that names each one missed. With costs, it is minus the mean cost.

    An output that is rightly empty does not count beside the others, or finding nothing would score well.
    """

    fields: tuple[FieldMetric, ...]

    @property
    def score_range(self) -> tuple[float, float]:
        costs = [cost for metric in self.fields for cost in metric.costs.values()]
        return (-max(1.0, *costs), 0) if costs else (0, 1)

    def __call__(self, example: Any, prediction: Any, trace: Any = None) -> dict[str, Any]:
        best = self.score_range[1]
        scores, misses = [], []
        for metric in self.fields:
            name, accepted = metric.field.name, metric.accepted(example)
            answer = prediction.get(name)
            score = max(metric.score(expected, answer) for expected in accepted)
            if score == 1 and _is_nothing(answer):
                continue
            cost = metric.costs.get(accepted[0], 1) if metric.costs else 1
            scores.append((best - cost) + cost * score)
            if score < 1:
                shown = final_answer if metric.kind == "final" else as_text
                right = " or ".join("empty" if one is None else repr(shown(one)) for one in accepted)
                misses.append(f"The {name} should be {right}, not {shown(answer)!r}.")
                misses += [f"This miss costs {cost:g} times as much as another error."] * (cost != 1)
        return {"score": statistics.fmean(scores or [best]), "feedback": " ".join(misses) or "Correct."}

    def __str__(self) -> str:
        return str(self.fields[0]) if len(self.fields) == 1 else f"the mean of {'; '.join(map(str, self.fields))}"

    def warnings(self) -> list[str]:
        return [
            f"Word overlap rewards an answer that is worded like {metric.field.name}, even a wrong one. If answers "
            "are right or wrong, label the short answer, or pass --metric."
            for metric in self.fields
            if metric.kind == "words"
        ]


def fit_metric(
    outputs: Sequence[Field], examples: Sequence[Values], miss_costs: Sequence[tuple[str, float]] = ()
) -> FittedMetric:
    """`miss_costs` are pairs of a class, in any spelling, and what it costs to miss it."""
    for name, _ in miss_costs:
        if all(_class_named(field, name) is None for field in outputs):
            classes = listing((as_text(label) for field in outputs for label in field.classes), 30)
            advice = f"The classes are {classes}." if classes else "It needs an output that is one label or a bool."
            raise ConfigError(f"--miss-cost names {name!r}, which is not a class. {advice}")
    metrics = []
    for field in outputs:
        values = [example[field.name] for example in examples if example[field.name] is not None]
        span = _usual_range(values) if field.annotation is float and values else 1.0
        costs = {label: cost for name, cost in miss_costs if (label := _class_named(field, name)) is not None}
        metrics.append(FieldMetric(field, _kind(field, values), span, costs))
    return FittedMetric(tuple(metrics))


def _class_named(field: Field, name: str) -> Any:
    try:
        return convert(name, field.annotation) if field.classes else None
    except ValueError:
        return None


def _usual_range(values: list[float]) -> float:
    """The range without outliers. Each value counts once, or a column of mostly zeros would have only outliers."""
    different = set(values)
    middle = statistics.median(different)
    reach = _OUTLIER * statistics.median(abs(value - middle) for value in different)
    usual = [value for value in different if abs(value - middle) <= reach]
    return max(usual) - min(usual) or 1.0


def _kind(field: Field, values: list[Any]) -> str:
    if field.classes:
        return "label"
    if field.form == "worked solution":
        return "final"
    if field.form == "record" or field.annotation is dict:
        return "record"
    if field.annotation is float:
        return "distance"
    if field.is_list:
        return "items"
    short = field.annotation is int or statistics.median([len(_words(one)) for one in values] or [0]) <= _SHORT_WORDS
    return "exact" if short else "words"


def _form_for(annotation: Any) -> Callable[[Any], Hashable]:
    """The vote's own test of equality. It is imported late, because `cevolve check` starts without DSPy."""
    from ..._util.equality import form_for

    return form_for(annotation)


def _is_nothing(answer: Any) -> bool:
    return answer == [] if isinstance(answer, list) else is_blank(answer)


def _record_score(expected: Any, answer: Any, in_list: bool = False) -> float:
    """Objects count key by key, and lists item by item in any order. What only one side has is wrong.

    A list in a list, such as a span, is right or wrong as a whole.
    """
    from scipy.optimize import linear_sum_assignment

    if isinstance(expected, dict) and isinstance(answer, dict):
        keys = [key for key in {**expected, **answer} if key in expected or answer[key] is not None]
        return statistics.fmean([_record_score(expected.get(key), answer.get(key)) for key in keys] or [1.0])
    if isinstance(expected, list) and isinstance(answer, list) and expected and answer and not in_list:
        scores = [[_record_score(ours, theirs, in_list=True) for theirs in answer] for ours in expected]
        pairs = zip(*linear_sum_assignment(scores, maximize=True), strict=True)
        return sum(scores[ours][theirs] for ours, theirs in pairs) / max(len(expected), len(answer))
    form = _form_for(None)
    return float(form(expected) == form(answer))


def _words(value: Any) -> list[str]:
    return _WORD.findall(label_key(value))


def _f1(expected: Sequence[Hashable], given: Sequence[Hashable]) -> float:
    shared = (Counter(expected) & Counter(given)).total()
    return 2 * shared / (len(expected) + len(given)) if expected or given else 1.0
