"""A declared label that the model spelt in another way is that label, and no reason to ask again."""

from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import dspy
import pydantic

from .._util.dspy_hooks import Outputs, ParseAs
from .._util.dspy_internals import parse_value
from .._util.equality import declared_labels, match_label

_ANY_SPELLING = str | bool | int | float | None


def rescue_labels(signature: Any, parse_as: ParseAs) -> Outputs | None:
    """The outputs of a reply that the adapter refused, if only the spelling of labels was wrong with it."""
    declared = {name: field.annotation for name, field in signature.output_fields.items()}
    loose = {name: _ANY_SPELLING for name, kind in declared.items() if declared_labels(kind)}
    loose |= {name: list[_ANY_SPELLING] | None for name, kind in declared.items() if declared_labels(_item(kind))}
    if not loose:
        return None
    try:
        return [
            {**outputs, **{name: _as_declared(outputs[name], declared[name]) for name in loose}}
            for outputs in parse_as(loose)
        ]
    except (dspy.AdapterParseError, ValueError):
        return None


def _item(annotation: Any) -> Any:
    """The type of the items of a list or set, which may be optional. None for any other type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        options = [option for option in arguments if option is not NoneType]
        return _item(options[0]) if len(options) == 1 else None
    return arguments[0] if origin in (list, set, frozenset) and arguments else None


def _as_declared(value: Any, annotation: Any) -> Any:
    """Raises a ValueError if the value means none of the labels."""
    if isinstance(value, list):
        items = [_as_declared(item, _item(annotation)) for item in value]
        return pydantic.TypeAdapter(annotation).validate_python(items)
    labels = declared_labels(annotation)
    for spelling in (value, value.strip("\"'`* ") if isinstance(value, str) else value):
        if (label := match_label(spelling, labels)) is not None:
            return label
    return parse_value(value, annotation)
