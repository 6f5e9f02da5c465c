"""A vote on each part of a record or a sequence."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dspy
import pydantic

from .._util.values import model_fields
from .alignment import align, shared
from .answers import canonical, medoid, plurality
from .likeness import similarity
from .rule import FieldRule
from .setvote import common_items


class Fieldwise(FieldRule):
    """Votes inside pydantic models, dataclasses and dicts leaf by leaf, and inside lists item by item.

        Fieldwise(fields=["invoice"])

    A record that fails its class's validation gives way to the member's that is closest to it.
    `prediction.ballot.fields` has the agreement on each leaf, by its path. Where items or keys were dropped, the path
    of their list or dict has the lowest agreement on dropping one.
    """

    name = "fieldwise"

    def merge(self, inputs: Mapping[str, Any], name: str, values: list[Any]) -> Any:
        return _merge(values)

    def field_backers(self, result: dspy.Prediction, predictions: Sequence[dspy.Prediction]) -> dict[str, int]:
        return self.all_backers(result, predictions)

    def count_backers(self, name: str, merged: Any, values: list[Any]) -> dict[str, int]:
        alike = [value for value in values if _shape(value) == _shape(merged)]
        counts: dict[str, int] = {}
        kept, dropped = _matching_parts(merged, alike)
        for step, part, theirs in kept:
            counts.update(self.count_backers(name + step, part, theirs))
        if dropped:
            counts[name] = len(alike) - max(dropped)
        return counts or super().count_backers(name, merged, values)


def _shape(value: Any) -> Any:
    """What values must share to be merged part by part; None for a leaf."""
    if isinstance(value, dspy.Type):
        return None
    if isinstance(value, pydantic.BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        return type(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)
    if isinstance(value, set | frozenset):
        return set
    if isinstance(value, list | tuple):
        return list
    return dict if isinstance(value, Mapping) else None


def _fields(record: Any) -> Mapping[Any, Any]:
    if isinstance(record, pydantic.BaseModel):
        return model_fields(record)
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.init}
    return record if isinstance(record, Mapping) else record._asdict()


def _merge(values: list[Any]) -> Any:
    forms = [canonical(value) for value in values]
    commonest = plurality(forms)
    if 2 * forms.count(forms[commonest]) > len(values):
        return values[commonest]
    shapes = [_shape(value) for value in values]
    shape = shapes[plurality(shapes)]
    values = [value for value, own in zip(values, shapes, strict=True) if own == shape]
    if shape is None:
        return _merge_leaves(values)
    if shape is set:
        return common_items(values, len(values))
    if shape is list:
        columns = shared(_align(values), len(values))
        items = [_merge([values[member][place] for member, place in column.items()]) for column in columns]
        return tuple(items) if isinstance(values[0], tuple) else items
    return _merge_records(values)


def _merge_leaves(values: list[Any]) -> Any:
    """The commonest value; of texts that all differ, the one most like the others."""
    forms = [canonical(value) for value in values]
    if len(set(forms)) == len(forms) and all(isinstance(value, str) for value in values):
        return values[medoid(forms)]
    return values[plurality(forms)]


def _merge_records(records: list[Any]) -> Any:
    tables = [_fields(record) for record in records]
    merged = {}
    for key in dict.fromkeys(key for table in tables for key in table):
        values = [table[key] for table in tables if key in table]
        if 2 * len(values) > len(records) or (2 * len(values) == len(records) and key in tables[0]):
            merged[key] = _merge(values)
    try:
        return _rebuild(records[0], merged)
    except Exception:  # a validator may raise anything
        return max(records, key=lambda record: _closeness(_fields(record), merged))


def _closeness(fields: Mapping[Any, Any], merged: Mapping[Any, Any]) -> tuple[int, float]:
    """The number of equal fields, and then how alike the others are."""
    pairs = [(canonical(fields.get(key)), canonical(value)) for key, value in merged.items()]
    return sum(ours == theirs for ours, theirs in pairs), sum(similarity(*pair) for pair in pairs)


def _rebuild(template: Any, fields: dict[Any, Any]) -> Any:
    """A record of the template's class. Raises if the class refuses these fields."""
    kind = type(template)
    if isinstance(template, pydantic.BaseModel):
        # Only a check: the values have been through the validators once, and a second pass might change them.
        by_alias = {_alias(kind, name): value for name, value in fields.items()}
        kind.model_validate(fields["root"] if isinstance(template, pydantic.RootModel) else by_alias)
        return kind.model_construct(**fields)
    return fields if isinstance(template, Mapping) else kind(**fields)


def _alias(kind: type[pydantic.BaseModel], name: str) -> str:
    alias = kind.model_fields[name].validation_alias if name in kind.model_fields else None
    if isinstance(alias, pydantic.AliasChoices):
        alias = alias.choices[0]
    return alias if isinstance(alias, str) else name


def _align(lists: list[Any]) -> list[dict[int, int]]:
    if all(isinstance(items, tuple) and len(items) == len(lists[0]) for items in lists):
        return [dict.fromkeys(range(len(lists)), place) for place in range(len(lists[0]))]
    return align([[canonical(item) for item in items] for items in lists])


def _matching_parts(merged: Any, values: list[Any]) -> tuple[list[tuple[str, Any, list[Any]]], list[int]]:
    """The parts that the merged value has, and those that it dropped.

    For a kept part: the step of its path, itself, and the members' values of it. For a dropped one: how many have it.
    """
    shape = _shape(merged)
    if shape is None:
        return [], []
    if shape is set:
        forms = [set(map(canonical, value)) for value in values]
        items = sorted(merged, key=repr)
        kept = [(f"[{item!r}]", item, [item for found in forms if canonical(item) in found]) for item in items]
        return kept, _count_others(forms, set(map(canonical, merged)))
    if shape is list:
        lists = [merged, *values]
        columns = _align(lists)
        kept = [
            (f"[{column[0]}]", merged[column[0]], [lists[index][place] for index, place in column.items() if index])
            for column in sorted((column for column in columns if 0 in column), key=lambda column: column[0])
        ]
        return kept, [len(column) for column in columns if 0 not in column]
    tables, fields = [_fields(value) for value in values], _fields(merged)
    kept = [(f".{key}", part, [table[key] for table in tables if key in table]) for key, part in fields.items()]
    return kept, _count_others(tables, fields)


def _count_others(collections: Sequence[Collection[Any]], kept: Collection[Any]) -> list[int]:
    """For each item or key that was not kept, the number of collections that have it."""
    return list(Counter(item for collection in collections for item in collection if item not in kept).values())
