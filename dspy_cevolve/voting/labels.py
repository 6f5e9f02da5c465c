"""The labels of a task whose answer is one of a fixed set."""

import enum
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, get_args, get_origin

import dspy
import numpy as np

from .._util.equality import declared_labels, match_label
from .._util.text import clip, show
from .._util.values import decode, encode
from ..aggregators import Rule
from ..aggregators.answers import ABSENT, answer_code
from ..aggregators.rule import given
from ..aggregators.trust import index_among
from ..errors import ConfigError
from ..program.copying import all_predictors, copy_program
from ..program.probabilities import LabelReader

MOST_LABELS = 1000
FEWEST_EXAMPLES = 20  # from which answers that recur are taken for labels
MOST_SEEN_ONCE = 0.1  # of the examples; it is about the chance that the next one has a new answer (Good and Turing)
_PLAIN = str | int | enum.Enum


@dataclass(frozen=True)
class Labels:
    """The lists have an entry for each label, in the order of `codes`."""

    field: str
    codes: list[int]  # `answer_code`s, sorted
    values: list[Any]  # of an enum's member, its value; None is one if the type is optional
    shares: list[float]  # of the user's examples
    declared: bool  # by the field's type; otherwise they are the answers that the examples have

    @classmethod
    def find(cls, rule: Rule, fields: Sequence[str], examples: Sequence[dspy.Example]) -> "Labels | None":
        """None unless the vote is on one field, whose values are few."""
        if len(fields) != 1 or not rule.counts_answers or getattr(rule, "key", None):
            return None
        (name,) = fields
        annotation = rule.types.get(name, str)

        declared = declared_labels(annotation)
        if declared and type(None) in get_args(annotation):
            declared = (*declared, None)
        code = partial(_code, rule, name)
        values = [_label_of(example, name) for example in examples]
        seen = Counter(value for value in values if isinstance(value, _PLAIN) or (value is None and None in declared))
        counts: Counter[int] = Counter()
        for value, count in seen.items():
            counts[code(value)] += count
        if not declared and not (annotation in (str, int) and _recur(counts, len(examples))):
            return None
        found = {code(value): value for value in declared or [value for value, _ in reversed(seen.most_common())]}
        codes = sorted(found)
        if not 1 < len(codes) <= MOST_LABELS or not any(counts[one] for one in codes):
            return None
        values = [one.value if isinstance(one, enum.Enum) else one for one in map(found.get, codes)]
        sizes = np.array([counts[one] + 0.5 for one in codes])
        return cls(name, codes, values, (sizes / sizes.sum()).round(7).tolist(), bool(declared))

    def places(self, answers: np.ndarray) -> np.ndarray:
        """Each answer's index among the labels, or their number if it is none of them."""
        return index_among(answers, self.codes)

    def places_of(self, examples: Sequence[dspy.Example], rule: Rule) -> np.ndarray:
        """Of each example's label."""
        code = cache(partial(_code, rule, self.field))
        values = (_label_of(example, self.field) for example in examples)
        return self.places(np.array([code(one) if isinstance(one, _PLAIN | None) else ABSENT for one in values]))

    def code_of(self, name: Any) -> int:
        """Of a class that the user names, in any spelling."""
        label = match_label(name.value if isinstance(name, enum.Enum) else name, given(self.values))
        if label is None:
            classes = clip(", ".join(sorted(map(show, self.values))), 600)
            raise ConfigError(f"{name!r} is not a class. The classes are {classes}.")
        return self.codes[self.values.index(label)]

    def typed(self, rule: Rule) -> list[Any]:
        """The labels as the program gives them."""
        declared = {one.value: one for one in declared_labels(rule.types.get(self.field)) if isinstance(one, enum.Enum)}
        return [declared.get(value, value) for value in self.values]

    def reader(self, rule: Rule) -> LabelReader:
        return LabelReader(self.field, tuple(self.typed(rule)))

    def given_to(self, prediction: dspy.Prediction, code: int, rule: Rule) -> dspy.Prediction:
        """A copy of the prediction, with this label as its answer."""
        return prediction.copy(**{self.field: self.typed(rule)[self.codes.index(code)]})

    def dump(self) -> dict[str, Any]:
        return {name: encode(getattr(self, name)) for name in self.__dataclass_fields__}

    @classmethod
    def load(cls, state: Mapping[str, Any]) -> "Labels":
        labels = cls(**decode(dict(state)))
        if not len(labels.codes) == len(labels.values) == len(labels.shares):
            raise ValueError("the lists of labels differ in length")
        return labels


def with_labels(program: dspy.Module, added: Mapping[str, Sequence[Any]]) -> dspy.Module:
    """A copy whose `Literal` outputs end in these labels, by field, unless they have them."""
    program = copy_program(program)
    for predictor in all_predictors(program).values():
        for name, field in predictor.signature.output_fields.items():
            known = get_args(field.annotation)
            if get_origin(field.annotation) is Literal and not set(added.get(name, ())) <= set(known):
                predictor.signature = predictor.signature.with_updated_fields(name, Literal[(*known, *added[name])])
    return program


def _label_of(example: dspy.Example, name: str) -> Any:
    """As a value of Python's own, since data frames give NumPy's. `...` if the example has none."""
    value = example.get(name, ...)
    return value.item() if isinstance(value, np.generic) else value


def _code(rule: Rule, name: str, value: Any) -> int:
    return answer_code(rule.answer(dspy.Prediction({name: value})))


def _recur(counts: Counter[int], examples: int) -> bool:
    once = sum(count == 1 for count in counts.values())
    return counts.total() == examples >= FEWEST_EXAMPLES and once <= MOST_SEEN_ONCE * examples
