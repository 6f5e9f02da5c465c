"""How `PlainAdapter` names, describes, constrains and reads one field."""

import enum
import json
import re
from functools import lru_cache
from typing import Any, Literal, get_args, get_origin

import dspy
import pydantic
from pydantic.fields import FieldInfo

from .._util.dspy_internals import format_field_value, parse_value
from .._util.equality import match_label

_NUMBERS = {
    int: ("a whole number", 'root ::= " " "-"? [0-9]{1,18}'),
    float: ("a number", 'root ::= " " "-"? [0-9]{1,15} ("." [0-9]{1,10})?'),
}
_NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?")
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")


def header(name: str) -> str:
    """`search_query` is written `Search query:`."""
    words = name.replace("_", " ").strip()
    return f"{words[:1].upper()}{words[1:]}:"


def choices(annotation: Any) -> dict[str, Any] | None:
    """The values of a closed type, by the text that stands for each."""
    if annotation is bool:
        return {"True": True, "False": False}
    if isinstance(annotation, enum.EnumMeta):
        members: list[Any] = list(annotation)
    elif get_origin(annotation) is Literal:
        members = list(get_args(annotation))
    else:
        return None
    return {_word(member): member for member in members}


def _word(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value.value, str) else value.name
    return str(value)


def _is_text(annotation: Any) -> bool:
    return annotation in (str, str | None, Any, dspy.Reasoning) or (
        isinstance(annotation, type) and get_origin(annotation) is None and issubclass(annotation, dspy.Code)
    )


@lru_cache(maxsize=256)
def _schema(annotation: Any) -> dict[str, Any] | None:
    try:
        return pydantic.TypeAdapter(annotation).json_schema()
    except pydantic.PydanticUserError:
        return None


def constraint(annotation: Any) -> dict[str, Any]:
    """The engine's limit on a field of this type."""
    if allowed := choices(annotation):
        return {"choices": list(allowed)}
    if annotation in _NUMBERS:
        return {"grammar": _NUMBERS[annotation][1]}
    if _is_text(annotation) or (schema := _schema(annotation)) is None:
        return {}
    return {"schema": schema}


def describe(name: str, field: FieldInfo, *, output: bool) -> list[str]:
    """What the model needs to know about a field; often nothing. Not as `Name: note`, which it would copy."""
    extra: Any = field.json_schema_extra or {}
    words = name.replace("_", " ")
    notes = [note for key in ("desc", "constraints") if (note := extra.get(key)) and not note.startswith("${")]
    lines = [f"About the {words}: {'; '.join(notes)}"] if notes else []
    if output and (kind := _kind(field.annotation)):
        lines.append(f"The {words} is {kind}.")
    return lines


def _kind(annotation: Any) -> str | None:
    limit = constraint(annotation)
    if "choices" in limit:
        return "one of " + ", ".join(limit["choices"])
    if "grammar" in limit:
        return _NUMBERS[annotation][0]
    if annotation == list[str]:
        return "a JSON list of strings"
    return f"JSON with the schema {json.dumps(limit['schema'], ensure_ascii=False)}" if limit else None


def write(field: FieldInfo, value: Any) -> str:
    return _word(value) if isinstance(value, enum.Enum) else str(format_field_value(field, value))


def read(text: str, annotation: Any) -> Any:
    """The value that `text` states. Raises ValueError if it states none, or several."""
    if allowed := choices(annotation):
        if annotation is bool:
            allowed = {**allowed, "Yes": True, "No": False}
        return allowed[_chosen(text, list(allowed))]
    if annotation in _NUMBERS:
        numbers = _NUMBER.findall(text.partition("\n")[0])
        if len(numbers) != 1:
            raise ValueError(f"expected one number, not {text!r}")
        return parse_value(numbers[0].replace(",", ""), annotation)
    if get_origin(annotation) in (list, set) and text and not text.startswith(("[", "```")):
        items = text.splitlines() if "\n" in text or _BULLET.match(text) else text.split(",")
        kind = (get_args(annotation) or (str,))[0]
        return parse_value([read(_BULLET.sub("", item).strip(), kind) for item in items if item.strip()], annotation)
    return parse_value(text, annotation)


def _chosen(text: str, words: list[str]) -> str:
    line = text.partition("\n")[0]
    if (word := match_label(text if text in words else line, words)) is not None:
        return word
    # Longest first, so that "very good" is not also read as "good".
    pattern = "|".join(re.escape(word) for word in sorted(words, key=len, reverse=True))
    for flags in (0, re.IGNORECASE):
        found = {match_label(match, words) for match in re.findall(rf"(?<!\w)(?:{pattern})(?!\w)", line, flags)}
        if len(found) == 1 and (word := found.pop()) is not None:
            return word
    raise ValueError(f"expected one of {', '.join(words)}, not {text!r}")
