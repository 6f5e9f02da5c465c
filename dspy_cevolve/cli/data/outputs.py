"""The one type of an output column, from which its prompt, its metric and its vote follow."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._util.final_answer import marked_answer
from ..._util.text import clip
from .fields import SCALARS, Field, item_type, label_type
from .table import DataError, check_size, is_blank, listing
from .values import as_text, clean, label_key, labels_by_key, parse_structure, split_items, split_text
from .vocabulary import describe_json, is_fixed_set, may_be_labels, spellings

FEW_LABELS = 100

Values = dict[str, Any]

# The assertions of prompt-testing tools, which share a column with plain answers.
_ASSERTION = re.compile(r"(not-)?(i?contains(-\w+)?|equals|regex|starts-with|llm-rubric|similar(\([\d.]+\))?|is-json):")
_NUMBER = re.compile(r"[-+\d.,\s]+")


def accepted_name(output: str) -> str:
    """Where an example keeps all its right answers. The output itself holds the first."""
    return f"accepted_{output}"


def listed_items(cell: Any) -> list[Any] | None:
    """The items of a list, or of `{"choices": [...]}`. A text must list texts: `[0, 1]` may be an interval."""
    value = parse_structure(cell)
    if isinstance(value, dict) and list(value) == ["choices"]:
        value = value["choices"]
    kinds = str if isinstance(cell, str) else str | int | float
    return value if isinstance(value, list) and all(isinstance(item, kinds) for item in value) else None


def typed_output(
    field: Field, cells: dict[str, Any], notes: list[str], interpret: bool, earlier: Field | None
) -> Field:
    """`field` with the type that its filled `cells`, keyed by where they are, show.

    Without `interpret`, nothing is looked for inside a text. `earlier` is the output as an earlier search had it.
    """
    values = list(cells.values())
    if earlier and not field.annotation:
        field = replace(field, annotation=earlier.annotation, optional=field.optional or earlier.optional)
        if known := earlier.labels or earlier.tags:
            field = _with_labels(field, [item for cell in values for item in _items(cell, field.is_list)], notes, known)
    elif earlier and (dropped := set(earlier.labels or earlier.tags) - set(field.labels or field.tags)):
        notes.append(
            f"The type of {field.name} drops the labels {listing(sorted(map(str, dropped)))}. Omit it to keep them."
        )
    if nested := _as_nested(field, cells, interpret):
        return nested
    lists = [cell for cell in values if listed_items(cell) is not None and (interpret or isinstance(cell, list))]
    if lists and interpret and (field.labels or field.annotation in SCALARS):
        notes.append(f"Any one listed {field.name} is right. If all are expected, write {field.name}: list[str].")
        return replace(field, form="any of")
    if lists and not field.annotation and _are_lists(values):
        notes.append(f"All the items of {field.name} are expected. If any one is right, write {field.name}: str.")
        return _as_list(field, values, notes)
    if field.annotation in (list, list[str]):
        return _as_list(field, values, notes)
    if interpret and field.annotation in (None, str):
        _refuse_assertions(field, cells)
        solved = [text for text in map(clean, values) if marked_answer(text)]
        if 2 * len(solved) > len(values):
            ending = "\\boxed{RESULT}" if "\\boxed" in solved[0] else "a last line: #### RESULT"
            return replace(field, annotation=str, form="worked solution", description=f"The working, then {ending}")
    if field.annotation or not values:
        return field
    texts = [clean(value) for value in values]
    return (interpret and _as_joined_tags(field, texts, notes)) or _as_labels(field, texts, notes)


def _as_nested(field: Field, cells: dict[str, Any], interpret: bool) -> Field | None:
    """For JSON objects, and lists of objects or of lists. The model is told their keys and parts."""
    if field.annotation not in ((None, str, dict, list) if interpret else (None, dict, list)):
        return None
    parsed = {
        where: parse_structure(cell) if interpret or field.annotation else cell
        for where, cell in cells.items()
        if parse_structure(cell) != []
    }
    nested = {where: value for where, value in parsed.items() if _is_nested(value, interpret)}
    if 2 * len(nested) <= len(parsed) or not (interpret or len(nested) == len(parsed)):
        return None
    for where, value in nested.items():
        check_size(value, where)
    lists = len(parsed) < len(cells) or any(isinstance(value, list) for value in nested.values())
    kind = field.annotation if field.annotation in (dict, list) else list if lists else dict
    values = [[value] if kind is list and isinstance(value, dict) else value for value in nested.values()]
    has_objects = kind is dict or any(isinstance(item, dict) for value in values for item in value)
    if field.annotation is str and not has_objects:
        return None  # a matrix, say, whose order matters
    return replace(field, annotation=kind, form="record" if has_objects else "plain", description=describe_json(values))


def _is_nested(value: Any, interpret: bool) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, dict | list) for item in value)
    return isinstance(value, dict) and not (interpret and listed_items(value) is not None)


def _are_lists(cells: list[Any]) -> bool:
    """Among sentences, a text that looks like a list is a text."""
    others = [as_text(cell) for cell in cells if listed_items(cell) is None]
    return any(isinstance(cell, list) for cell in cells) or all(len(text) <= 80 for text in others)


def _items(cell: Any, split: bool = True) -> list[Any]:
    """What a cell lists. One that cannot be read is named later, with its row."""
    try:
        items = split_items(cell) if split else listed_items(cell)
    except ValueError:
        return []
    return [item for item in ([cell] if items is None else items) if not is_blank(item)]


def _as_list(field: Field, cells: list[Any], notes: list[str]) -> Field:
    """Items from a fixed set are tags. A list that is declared as one of texts names them, but allows others."""
    items = [item for cell in cells for item in _items(cell)]
    kinds = set(map(type, items))
    if kinds and kinds <= {int, float} and not item_type(field.annotation):
        return replace(field, annotation=list[int] if kinds == {int} else list[float])
    if not is_fixed_set(items):
        return replace(field, annotation=field.annotation or list[str])
    tagged = _with_labels(replace(field, annotation=list), items, [] if field.annotation else notes)
    return replace(field, description=f"The usual items: {'; '.join(tagged.tags)}") if field.annotation else tagged


def _as_joined_tags(field: Field, texts: list[str], notes: list[str]) -> Field | None:
    """`joy, anger` lists tags if a few parts make up many different cells."""
    cells = {label_key(text): split_text(text) for text in texts}
    uses = Counter(label_key(part) for parts in cells.values() for part in parts)
    joined = [parts for parts in cells.values() if len(parts) > 1 and any(uses[label_key(one)] > 1 for one in parts)]
    items = [part for text in texts for part in split_text(text)]
    if not joined or not may_be_labels(items):
        return None
    # Decimal commas, and sequences in which an item comes twice, only look like tags.
    unlike_tags = all(map(_NUMBER.fullmatch, items)) or any(len(set(parts)) < len(parts) for parts in joined)
    if len(uses) >= len(cells) or unlike_tags:
        notes.append(f"Each {field.name} is read as one answer. If it lists several, write {field.name}: list[str].")
        return None
    notes.append(f"Each {field.name} is read as a list of tags. If it is one answer, write {field.name}: str.")
    return _as_list(field, texts, notes)


def _as_labels(field: Field, texts: list[str], notes: list[str]) -> Field:
    count = len(spellings(texts))
    if not may_be_labels(texts):
        return field
    if count <= FEW_LABELS or (is_fixed_set(texts) and not all(map(_NUMBER.fullmatch, texts))):
        return _with_labels(field, texts, notes)
    notes.append(
        f"{field.name} has {count:,} different values, and is read as free text: the model is not told them. "
        f"If they are labels, write {field.name}: Literal['a', 'b', ...]."
    )
    return field


def _with_labels(field: Field, values: list[Any], notes: list[str], known: Sequence[Any] = ()) -> Field:
    """The labels are the `known` ones, and each other value in its commonest spelling."""
    old, new = labels_by_key(tuple(known)), []
    for key, counts in spellings(values).items():
        label = old.get(key, max(counts, key=lambda text: (counts[text], -len(text), text)))
        if key not in old:
            new.append(label)
        if others := [repr(text) for text in counts if text != as_text(label)]:
            notes.append(f"Read {listing(others)} as the label {label!r}.")
    if known and new:
        notes.append(f"New labels of {field.name}, beside the earlier ones: {listing(sorted(new))}.")
    return replace(field, annotation=label_type([*known, *sorted(new)], field.is_list))


def _refuse_assertions(field: Field, cells: dict[str, Any]) -> None:
    for where, cell in cells.items():
        if _ASSERTION.match(clean(cell)):
            raise DataError(
                f"{where}: {clip(cell)!r} in column {field.column!r} is a test's assertion, not an answer. Put the "
                "right answer there, or pass a --metric that reads such assertions."
            )
