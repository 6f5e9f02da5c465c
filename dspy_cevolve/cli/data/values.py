"""Cells to the values that a field's type asks for. A cell without a declared type stays text."""

import ast
import json
import math
import re
import unicodedata
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any, get_origin

from .fields import item_type, labels_of
from .table import is_blank, listing

_TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!)")
_INVISIBLE = {0xA0: " ", 0x202F: " ", 0xFEFF: None, 0x200B: None, 0: None}


def as_text(value: Any) -> str:
    """A value as a spreadsheet would show it."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value)
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=as_text)
    return str(value)


def clean(value: Any) -> str:
    """Text without the differences that nobody can see: outer spaces, line ends, and how accents are stored."""
    text = as_text(value)
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE)).encode(errors="replace").decode()
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def label_key(value: Any) -> str:
    """Equal for spellings of one label: `Tech Support.` and `tech_support`, `2` and `2.0`, but not `007` and `7`."""
    text = unicodedata.normalize("NFKC", clean(value)).casefold().replace("\u2019", "'")
    text = " ".join(text.replace("_", " ").split()) or text
    text = text.removesuffix(".") or text
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def is_spreadsheet_error(value: Any) -> bool:
    return isinstance(value, str) and _SPREADSHEET_ERROR.fullmatch(value.strip()) is not None


def convert(value: Any, annotation: Any) -> Any:
    """Raises ValueError with the rest of a sentence that begins with the value."""
    if labels := labels_of(annotation):
        if (label := labels_by_key(labels).get(label_key(value))) is None:
            raise ValueError(f"is not one of {listing(labels)}")
        return label
    if annotation is float:
        return float(parse_number(value))
    if annotation is int:
        return _whole_number(value)
    if annotation is bool:
        if label_key(value) not in _TRUTHS:
            raise ValueError("is not true, false, yes, no, 1 or 0")
        return _TRUTHS[label_key(value)]
    if list in (annotation, get_origin(annotation)):
        return [convert(item, item_type(annotation)) for item in split_items(value) if not is_blank(item)]
    if annotation is dict and not isinstance(value := parse_structure(value), dict):
        raise ValueError("is not a JSON object")
    if isinstance(value, dict | list) and annotation is not str:
        return json.loads(as_text(value))
    return clean(value)


@lru_cache(maxsize=64)
def labels_by_key(labels: tuple[Any, ...]) -> dict[str, Any]:
    return {label_key(label): label for label in labels}


def _whole_number(value: Any) -> int:
    if isinstance(value, str) and re.fullmatch(r"[+-]?[1-9]\d{0,2}\.000", text := clean(value)):
        raise ValueError(f"may mean {text.replace('.', '')} or {text[:-4]}; write it as one of those")
    number = parse_number(value)
    if number != number.to_integral_value():
        raise ValueError("is not a whole number")
    return int(number)


def parse_number(value: Any) -> Decimal:
    text = unicodedata.normalize("NFKC", clean(value)).replace("\u2212", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"may mean {text.replace(',', '')} or {text.replace(',', '.')}; write it as one of those")
    if not _PLAIN_NUMBER.fullmatch(text):
        if grouped := re.fullmatch(r"([+-]?[1-9]\d{0,2}([ ,.'])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?", text):
            text = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
        else:
            text = text.replace(",", ".")
    if not _PLAIN_NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise ValueError("is not a number")
    return Decimal(text)


def split_items(value: Any) -> list[Any]:
    """The items of a list, of an object that holds just one list, or of a text with separators."""
    value = parse_structure(value)
    if isinstance(value, dict):
        value = next(iter(value.values())) if len(value) == 1 else None
        if not isinstance(value, list):
            raise ValueError("is a JSON object, not a list; point --column at one of its keys, as in COLUMN.KEY")
    if isinstance(value, list):
        return value
    text = clean(value)
    if text.startswith("["):
        raise ValueError("is not a JSON list")
    return split_text(text)


def split_text(text: str) -> list[str]:
    separator = next((mark for mark in "\n;|" if mark in text), ",")
    return [item.strip() for item in text.split(separator) if item.strip()]


def parse_structure(value: Any) -> Any:
    """The object or list that a text holds as JSON, in a Markdown fence or not. Any other value as it is."""
    if not isinstance(value, str):
        return value
    text = clean(value)
    if text.startswith("```"):
        text = text.partition("\n")[2].removesuffix("```").strip()
    if not text.startswith(("{", "[")):
        return value
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        parsed = _from_python(text)
    return parsed if isinstance(parsed, dict | list) else value


def _from_python(text: str) -> Any:
    """A list or dict as pandas saves it. NumPy's `['a' 'b']` parses too, as one text, but does not print back."""
    try:
        value = ast.literal_eval(text)
        return json.loads(json.dumps(value)) if repr(value).replace(" ", "") == text.replace(" ", "") else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def to_json(value: Any, **options: Any) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(value, default=as_text), parse_constant=lambda _: None), **options)
