"""The rule for `aggregator="auto"`."""

import collections.abc
import dataclasses
import enum
import types
import typing
from collections.abc import Mapping, Sequence
from decimal import Decimal
from statistics import median
from typing import Any

import dspy
import numpy as np
import pydantic

from .._util.equality import form_for, part_type
from .setvote import COLLECTIONS

LONG_WORDS, LONG_CHARS = 8, 80  # beyond either, members rarely word an answer alike
PHRASE_WORDS = 3  # nor an item of a list, from this length


def choose_rule(
    fields: Sequence[str],
    annotations: Mapping[str, Any],
    samples: Sequence[dspy.Prediction],
    labels: Sequence[dspy.Example] = (),
    *,
    paper: bool = False,
) -> tuple[str, str]:
    """The name of the rule that suits the fields' types, the seed's outputs and the labels, and the reason.

    With `paper`, the choice is among the rules that the paper has.
    """
    kinds = {}
    for name in fields:
        values = [value for sample in samples if (value := sample.get(name)) is not None]
        kinds[name] = _kind(annotations.get(name), values)
        if kinds[name] == "a collection" and not paper:
            expected = [value for label in labels if isinstance(value := label.get(name), COLLECTIONS)]
            kinds[name] = _collection_kind(annotations.get(name), values, expected)
    found = set(kinds.values())
    reason = ", ".join(f"`{name}` is {kind}" for name, kind in kinds.items())
    if "long text" in found:
        return "select", reason
    if found & {"a record", "a sequence"} and not paper:
        return "fieldwise", reason
    if "a collection" in found:
        return "set", reason
    if "a float" in found:
        return "median", reason
    if paper:
        return "majority", reason
    return "fieldwise" if len(fields) > 1 and found != {"a label"} else "weighted", reason


def rules_that_fit(
    fields: Sequence[str],
    annotations: Mapping[str, Any],
    samples: Sequence[dspy.Prediction],
    labels: Sequence[dspy.Example],
) -> list[str]:
    """Where types cannot tell which rule is best, the names of those to try. The free and likelier ones come first."""
    if len(fields) != 1:
        return []
    (name,) = fields
    values, expected = ([one[name] for one in rows if one.get(name) is not None] for rows in (samples, labels))
    kind = _kind(annotations.get(name), values)
    if kind.endswith("text"):  # a seed may be wordy where the answer is short, and a label may list accepted answers
        texts = [str(text) for one in expected or values for text in (one if isinstance(one, COLLECTIONS) else [one])]
        return [] if _is_long(texts) else ["weighted", "medoid", "select"]
    if kind != "a collection":
        return []
    usual, _ = choose_rule(fields, annotations, samples, labels)
    found, wanted = ([len(one) for one in part if isinstance(one, COLLECTIONS)] for part in (values, expected))
    casts_wide = found and wanted and median(found) >= 2 * median(wanted)  # as a retriever does
    return ["top", usual] if casts_wide else [usual, "top"]


def _collection_kind(annotation: Any, values: list[Any], expected: list[Any]) -> str:
    """A collection is a true set unless its items repeat, have parts, or are phrases that members word differently."""
    lists = [value for value in (*values, *expected) if isinstance(value, list | tuple)]
    items = [item for value in lists for item in value]
    if any(isinstance(value, set | frozenset) for value in values) or typing.get_origin(annotation) in (set, frozenset):
        return "a collection"
    item_kind = _kind(next(iter(typing.get_args(annotation)), None), items)
    # A program may repeat a document by mistake, so the labels count for more than its outputs.
    repeats = any(
        len(set(map(form_for(part_type(annotation, value)), value))) < len(value) for value in expected or lists
    )
    phrases = item_kind.endswith("text") and items and median(len(str(item).split()) for item in items) >= PHRASE_WORDS
    votes_within_items = item_kind in ("a record", "a collection", "a float")
    return "a sequence" if repeats or phrases or votes_within_items else "a collection"


def _kind(annotation: Any, values: list[Any]) -> str:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        options = [option for option in typing.get_args(annotation) if option is not type(None)]
        annotation = options[0] if len(options) == 1 else None
    declared = typing.get_origin(annotation) or annotation
    if declared is typing.Literal:
        return "a label"
    if declared is tuple and Ellipsis not in typing.get_args(annotation):
        return "a record"
    # `forward` may convert what a predictor returned, so the outputs count for more than the declared type.
    seen = {type(value) for value in values} or {declared if isinstance(declared, type) else str}

    def all_are(*bases: type) -> bool:
        return all(issubclass(kind, bases) for kind in seen)

    if all_are(enum.Enum, bool, np.bool_):
        return "a label"
    if all_are(str, dspy.Reasoning, dspy.Code):
        return "long text" if _is_long([str(value) for value in values]) else "short text"
    if all_are(*COLLECTIONS) or seen <= {collections.abc.Sequence, collections.abc.Set}:
        return "a collection"
    if all_are(int, np.integer) and declared is not float:
        return "an integer"
    if all_are(int, float, Decimal, np.number):
        return "a float"
    has_fields = all_are(pydantic.BaseModel, Mapping) or all(map(dataclasses.is_dataclass, seen))
    return "a record" if has_fields and not all_are(dspy.Type) else "a single value"


def _is_long(texts: list[str]) -> bool:
    if not texts or (len(texts) >= 8 and 2 * len(set(texts)) <= len(texts)):  # texts that recur are labels
        return False
    words = median(len(text.split()) for text in texts)
    return words > LONG_WORDS or median(map(len, texts)) > LONG_CHARS
