"""A vote on each part of a record or a sequence."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dspy
import pydantic

from .._util.equality import canonical, form_for, part_type
from .._util.values import model_fields
from .alignment import align, shared
from .answers import medoid, plurality
from .likeness import similarity
from .rule import FieldRule
from .setvote import common_items

_Part = tuple[str, Any, Any, list[Any]]  # the step of its path, its key or place, itself, and the members' values of it


class Fieldwise(FieldRule):
    """Votes inside pydantic models, dataclasses and dicts leaf by leaf, and inside lists item by item.

        Fieldwise(fields=["invoice"])

    A record that fails its class's validation gives way to the member's that is closest to it.
    `prediction.ballot.fields` has the agreement on each leaf, by its path. Where items or keys were dropped, the path
    of their list or dict has the lowest agreement on dropping one.
    """

    name = "fieldwise"

    def merge(self, inputs: Mapping[str, Any], name: str, values: list[Any]) -> Any:
        return _merge(values, self.types.get(name))

    def field_backers(self, result: dspy.Prediction, predictions: Sequence[dspy.Prediction]) -> dict[str, int]:
        return self.all_backers(result, predictions)

    def count_backers(self, name: str, merged: Any, values: list[Any], annotation: Any) -> dict[str, int]:
        alike = [value for value in values if _shape(value) == _shape(merged)]
        counts: dict[str, int] = {}
        kept, dropped = _matching_parts(merged, alike, annotation)
        for step, key, part, theirs in kept:
            counts.update(self.count_backers(name + step, part, theirs, part_type(annotation, merged, key)))
        if dropped:
            counts[name] = len(alike) - max(dropped)
        return counts or super().count_backers(name, merged, values, annotation)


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


def _merge(values: list[Any], annotation: Any) -> Any:
    forms = [canonical(value, annotation) for value in values]
    commonest = plurality(forms)
    if 2 * forms.count(forms[commonest]) > len(values):
        return values[commonest]
    shapes = [_shape(value) for value in values]
    shape = shapes[plurality(shapes)]
    values = [value for value, own in zip(values, shapes, strict=True) if own == shape]
    if shape is None:
        return _merge_leaves(values, annotation)
    if shape is set:
        return common_items(values, len(values), annotation)
    if shape is list:
        columns = shared(_align(values, annotation), len(values))
        items = [
            _merge([values[member][place] for member, place in column.items()], part_type(annotation, values[0], index))
            for index, column in enumerate(columns)
        ]
        return tuple(items) if isinstance(values[0], tuple) else items
    return _merge_records(values, annotation)


def _merge_leaves(values: list[Any], annotation: Any) -> Any:
    """The commonest value; of texts that all differ, the one most like the others."""
    forms = [canonical(value, annotation) for value in values]
    if len(set(forms)) == len(forms) and all(isinstance(value, str) for value in values):
        return values[medoid(forms)]
    return values[plurality(forms)]


def _merge_records(records: list[Any], annotation: Any) -> Any:
    tables = [_fields(record) for record in records]
    merged = {}
    for key in dict.fromkeys(key for table in tables for key in table):
        values = [table[key] for table in tables if key in table]
        if 2 * len(values) > len(records) or (2 * len(values) == len(records) and key in tables[0]):
            merged[key] = _merge(values, part_type(annotation, records[0], key))
    try:
        return _rebuild(records[0], merged)
    except Exception:  # a validator may raise anything
        return max(records, key=lambda record: _closeness(_fields(record), merged, (annotation, type(record))))


def _closeness(fields: Mapping[Any, Any], merged: Mapping[Any, Any], annotation: Any) -> tuple[int, float]:
    """The number of equal fields, and then how alike the others are."""
    forms = {key: form_for(part_type(annotation, merged, key)) for key in merged}
    pairs = [(form(fields.get(key)), form(merged[key])) for key, form in forms.items()]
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


def _align(lists: list[Any], annotation: Any) -> list[dict[int, int]]:
    if all(isinstance(items, tuple) and len(items) == len(lists[0]) for items in lists):
        return [dict.fromkeys(range(len(lists)), place) for place in range(len(lists[0]))]
    return align([list(map(form_for(part_type(annotation, items)), items)) for items in lists])


def _matching_parts(merged: Any, values: list[Any], annotation: Any) -> tuple[list[_Part], list[int]]:
    """The parts that the merged value has, and for each that it dropped how many members have it."""
    shape = _shape(merged)
    if shape is None:
        return [], []
    if shape is set:
        form = form_for(part_type(annotation, merged))
        forms = [set(map(form, value)) for value in values]
        items = sorted(merged, key=repr)
        kept: list[_Part] = [
            (f"[{item!r}]", None, item, [item for found in forms if form(item) in found]) for item in items
        ]
        return kept, _count_others(forms, set(map(form, merged)))
    if shape is list:
        lists = [merged, *values]
        columns = _align(lists, annotation)
        theirs = {
            column[0]: [lists[index][place] for index, place in column.items() if index]
            for column in columns
            if 0 in column
        }
        kept = [(f"[{place}]", place, merged[place], theirs[place]) for place in sorted(theirs)]
        return kept, [len(column) for column in columns if 0 not in column]
    tables, fields = [_fields(value) for value in values], _fields(merged)
    kept = [(f".{key}", key, part, [table[key] for table in tables if key in table]) for key, part in fields.items()]
    return kept, _count_others(tables, fields)


def _count_others(collections: Sequence[Collection[Any]], kept: Collection[Any]) -> list[int]:
    """For each item or key that was not kept, the number of collections that have it."""
    return list(Counter(item for collection in collections for item in collection if item not in kept).values())
