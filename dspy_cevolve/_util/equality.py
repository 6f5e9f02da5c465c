"""The one test of equal answers, for the metric, the vote and the reading of a label.

Free answers are equal whatever their case or way of writing a number. Labels that a type declares are never equal to
each other, wherever in a list or record they stand.
"""

import dataclasses
import enum
import re
import types
import typing
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import MAX_PREC, Context, Decimal
from functools import lru_cache, partial
from typing import Any

import dspy
import numpy as np
import pydantic

from .values import model_fields

LOGPROBS = "logprobs"  # DSPy puts the tokens' scores among a prediction's fields, under this name
# No leading zeros: "007" is a code, not 7.
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)(e[+-]?[0-9]{1,3})?")
_JOINING_UNDERSCORE = re.compile(r"(?<=[^\W_])_(?=[^\W_])")
_EXACT = Context(prec=MAX_PREC)


class LabelForm(str):
    """The form of a declared label. Unlike free text, it is no other wording of anything."""

    __slots__ = ()


def form_for(annotation: Any) -> Callable[[Any], Hashable]:
    """A function that gives the same result for equal answers of this type, and only for those."""
    return partial(canonical, annotation=annotation)


def declared_labels(annotation: Any) -> tuple[Any, ...]:
    """The values of a Literal, an Enum or bool, or a union of those, without None. Empty for any other type."""
    groups = [_labels_of(option) for option in _options(annotation)]
    return tuple(label for group in groups for label in group) if all(groups) else ()


def match_label(value: Any, labels: Iterable[Any]) -> Any:
    """The label that `value` means, or None if it means none or could mean several. A label may be False or 0."""
    return _label_set(labels).match(value)


def canonical(value: Any, annotation: Any = None) -> Hashable:
    """A form that equal answers share: None, a string, or a tuple of such forms. Saved calibrations rest on these."""
    if value is None:
        return None
    if isinstance(value, np.ndarray | np.generic):
        return canonical(value.tolist() if isinstance(value, np.ndarray) else str(value), annotation)
    if isinstance(value, enum.Enum | str | int | float | Decimal):
        options = _options((annotation, type(value) if isinstance(value, enum.Enum) else None))
        labels = [label for option in options for label in _labels_of(option)]
        return _label_set(labels).form(value) if labels else _free_form(value)
    if isinstance(value, list | tuple):
        return ("list", *(canonical(item, part_type(annotation, value, place)) for place, item in enumerate(value)))
    if isinstance(value, set | frozenset):
        return canonical_set(value, annotation)
    if isinstance(value, dspy.Prediction) and LOGPROBS in value:
        value = value.without(LOGPROBS)
    if isinstance(value, Mapping | dspy.Example):
        keys = tuple(typing.get_args(option)[:1] for option in _options(annotation))
        pairs = [
            (canonical(key, keys), canonical(item, part_type(annotation, value, key))) for key, item in value.items()
        ]
        return ("dict", *sorted(pairs, key=repr))
    if isinstance(value, dspy.Type) and {"value", "confidence"} <= set(type(value).model_fields):  # a decision
        return canonical(value.value, (annotation, part_type(None, value, "value")))
    return canonical(_content(value), (annotation, type(value)))


def canonical_set(items: Iterable[Any], annotation: Any = None) -> Hashable:
    """The form of a collection of this type in which order and repeats do not count."""
    return ("set", *sorted(set(map(form_for(part_type(annotation, items)), items)), key=repr))


def part_type(annotation: Any, whole: Any, key: Any = None) -> tuple[Any, ...]:
    """The types that are declared for the part of `whole` at this key or place, or without one for any of its items.

    A tuple of types serves as an annotation here, and stands for their union.
    """
    found: list[Any] = []
    for option in _options((annotation, type(whole))):
        kind, arguments = typing.get_origin(option) or option, typing.get_args(option)
        if not isinstance(kind, type):
            continue
        if fields := _field_types(kind):
            found += fields.values() if key is None else [fields.get(key)]
        elif issubclass(kind, Mapping):
            found += arguments[1:]
        elif kind is tuple and Ellipsis not in arguments and isinstance(key, int):
            found += arguments[key : key + 1]
        else:
            found += arguments
    return tuple(found)


def as_number(value: Any) -> Decimal | None:
    """The finite number that an answer stands for, if any."""
    form = canonical(value)
    return Decimal(form) if isinstance(form, str) and _NUMBER.fullmatch(form) else None


class _LabelSet:
    """Some labels, and the ways to write each."""

    def __init__(self, labels: list[Any]) -> None:
        self._labels = labels
        # From the strictest reading to the loosest: the first that fits any label decides.
        self._readings: list[tuple[Callable[[Any], Hashable], dict[Hashable, list[int]]]] = []
        for read in (_typed, _text, _folded, _free_form):
            self._add(read, [read(_plain(label)) for label in labels])
        self._add(_folded, [_folded(label.name) if isinstance(label, enum.Enum) else None for label in labels])
        forms = [_free_form(label) for label in labels]
        # Labels that would be equal as free answers get a form with a capital, which no free answer has.
        pairs = zip(labels, forms, strict=True)
        self._forms = [form if forms.count(form) == 1 else f"Label {_plain(label)!r}" for label, form in pairs]

    def _add(self, read: Callable[[Any], Hashable], spellings: list[Hashable]) -> None:
        places = defaultdict(list)
        for place, spelling in enumerate(spellings):
            places[spelling].append(place)
        self._readings.append((read, places))

    def _place(self, value: Any) -> int | None:
        for read, places in self._readings:
            if found := places.get(read(_plain(value))):
                return found[0] if len(found) == 1 else None
        return None

    def match(self, value: Any) -> Any:
        place = None if value is None else self._place(value)
        return None if place is None else self._labels[place]

    def form(self, value: Any) -> Hashable:
        place = self._place(value)
        form = _free_form(value) if place is None else self._forms[place]
        return LabelForm(form) if place is not None and isinstance(form, str) else form


def _label_set(labels: Iterable[Any]) -> _LabelSet:
    typed: Any = tuple((type(label), label) for label in labels)  # with its type, since 1 == True
    return _cached_label_set(typed)


@lru_cache(maxsize=256)
def _cached_label_set(typed_labels: tuple[tuple[type, Any], ...]) -> _LabelSet:
    return _LabelSet([label for _, label in dict.fromkeys(typed_labels)])


def _options(annotation: Any) -> list[Any]:
    """The types that an annotation allows, apart from None."""
    if isinstance(annotation, tuple):
        return [option for part in annotation for option in _options(part)]
    if annotation is None or annotation is types.NoneType:
        return []
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        return _options(typing.get_args(annotation))
    if origin is typing.Annotated:
        return _options(typing.get_args(annotation)[0])
    if type(annotation).__name__ == "TypeAliasType":  # `type Label = ...`, which has two implementations
        return _options(annotation.__value__)
    return [annotation]


def _labels_of(option: Any) -> tuple[Any, ...]:
    if typing.get_origin(option) is typing.Literal:
        return tuple(label for label in typing.get_args(option) if label is not None)
    if isinstance(option, enum.EnumMeta):
        return tuple(option)
    return (True, False) if option is bool else ()


@lru_cache(maxsize=256)
def _field_types(kind: type) -> dict[Any, Any]:
    """Of a pydantic model, a dataclass, a TypedDict or a named tuple; the last has them by place too."""
    if issubclass(kind, pydantic.BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    try:
        hints: dict[Any, Any] = typing.get_type_hints(kind)
    except (NameError, TypeError):  # an annotation in quotes names something that is out of reach
        hints = dict(getattr(kind, "__annotations__", {}))
    return {**hints, **dict(enumerate(hints.values()))} if issubclass(kind, tuple) else hints


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, enum.Enum) else value


def _typed(value: Any) -> Any:
    return type(value), str(value)


def _text(value: Any) -> str:
    return str(value).strip()


def _folded(value: Any) -> str:
    text = unicodedata.normalize("NFC", unicodedata.normalize("NFD", _text(value)).casefold())
    return text.removesuffix(".").rstrip() or text


def _free_form(value: Any) -> Hashable:
    value = _plain(value)
    if isinstance(value, str | bool):
        text = _folded(value)
        return _number(text) if _NUMBER.fullmatch(text) else _JOINING_UNDERSCORE.sub(" ", text)
    if isinstance(value, int | float | Decimal):
        return _number(value if isinstance(value, int) else str(value))
    return canonical(value)


def _number(value: str | int) -> str:
    number = Decimal(value)
    if not number.is_finite() or abs(number.adjusted()) > 5000:  # written out, it could fill the memory
        return str(number).lower()
    return format(number.normalize(_EXACT), "f") if number else "0"


def _content(value: Any) -> Any:
    """What there is to compare in an object. A tool call's id and its result are not part of the answer."""
    if isinstance(value, dspy.Reasoning):
        return str(value)
    if isinstance(value, dspy.ToolCalls):
        return {"tool_calls": value.tool_calls}
    if isinstance(value, dspy.ToolCalls.ToolCall):
        return {"name": value.name, "args": value.args}
    if isinstance(value, pydantic.BaseModel):
        return model_fields(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
    return repr(value)
