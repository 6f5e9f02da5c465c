"""Values as short plain text, for the evolver, messages and reports."""

import dataclasses
import enum
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import pydantic

_CLOSING = ".!?,;:…。！？，；："  # noqa: RUF001
_BETWEEN_DIGITS = re.compile(r" (?<=\d )(?=\d)")
_MEDIA = {"Image", "Audio", "File", "Video"}
_ENCODED = re.compile(r"data:[\w/+.-]+(?:;[\w=.-]+)*;base64,[A-Za-z0-9+/=]+|[A-Za-z0-9+/]{400,}={0,2}")
# DSPy turns the text between these back into an image or a file wherever it appears in a prompt.
_EMBEDDED = re.compile(r"<<CUSTOM-TYPE-START-IDENTIFIER>>.*?(?:<<CUSTOM-TYPE-END-IDENTIFIER>>|$)", re.DOTALL)


def clip(text: str, limit: int | None = 80) -> str:
    """At most `limit` characters: the start and the end of a longer text."""
    if limit is None or len(text) <= limit:
        return text
    gap = " [...] "
    if limit <= 2 * len(gap):
        return text[:limit]
    tail = (limit - len(gap)) // 3
    return text[: limit - len(gap) - tail] + gap + text[-tail:]


def copy_form(text: str) -> str:
    """The same for texts that differ only in case, spaces or closing punctuation."""
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    text = _BETWEEN_DIGITS.sub("\t", text).replace(" ", "")  # "1 23" is not "12 3"
    return text.rstrip(_CLOSING) or text


def aligned(table: list[list[str]]) -> list[str]:
    """The lines of a table whose first column holds names and whose others hold numbers."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for name, *cells in table]


def show(value: Any) -> str:
    """A value as a person would read it. Media and base64 become a short placeholder."""
    if isinstance(value, str):
        text = _ENCODED.sub(_placeholder, _EMBEDDED.sub("[attachment]", value))
        return text.encode("utf-8", "replace").decode()
    if isinstance(value, bytes | bytearray):
        return f"[{len(value)} bytes]"
    if isinstance(value, enum.Enum):
        return show(value.value)
    if isinstance(value, pydantic.BaseModel):
        return _show_model(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return show({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if isinstance(value, Mapping) or hasattr(value, "toDict"):
        return "{" + show_fields(value, separator=", ") + "}"
    if isinstance(value, set | frozenset):
        return "[" + ", ".join(sorted(map(show, value))) + "]"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(show, value)) + "]"
    # An address would make the same request differ from one process to the next.
    return show(re.sub(r" at 0x[0-9a-fA-F]+", "", str(value)))


def show_fields(fields: Any, *, limit: int | None = None, separator: str = "\n") -> str:
    """`name: value` for each field, each value within `limit` characters."""
    shown = ((name, show(value)) for name, value in fields.items())
    return separator.join(f"{name}: {clip(text, limit)}" for name, text in shown)


def without_thinking(reply: str) -> str:
    reply = re.sub(r"<think(?:ing)?>.*?(?:</think(?:ing)?>|\Z)", "", reply, flags=re.DOTALL | re.IGNORECASE)
    # Some chat templates write the opening tag themselves.
    return re.split(r"</think(?:ing)?>", reply, flags=re.IGNORECASE)[-1]


def _placeholder(match: re.Match[str]) -> str:
    text = match.group()
    return "[encoded data]" if text.startswith("data:") or len(set(text)) > 3 else text


def _show_model(model: pydantic.BaseModel) -> str:
    names = {kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("dspy.")}
    if media := names & _MEDIA:
        return f"[{min(media).lower()}]"
    if "Tool" in names:
        return f"tool {getattr(model, 'name', '')}"
    if "Reasoning" in names:
        return show(str(model))
    return show(dict(model))
