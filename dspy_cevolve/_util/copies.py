"""Which inputs are copies: those that differ at most in case, spaces or closing punctuation."""

import hashlib
import pickle
from collections.abc import Iterable
from typing import Any

from .digest import digest
from .text import copy_form
from .values import Unencodable, encode

_KEY_CHARS = 12


def copy_key(inputs: Any) -> str:
    """A short digest of a mapping of inputs. It is the same for copies, in any process."""
    return copy_keys([inputs])[0]


def copy_keys(rows: Iterable[Any]) -> list[str]:
    return [digest(fields)[:_KEY_CHARS] for fields in field_keys(rows)]


def field_keys(rows: Iterable[Any]) -> list[dict[str, str]]:
    """For each row, a digest of each field. A value that many rows share, such as a catalogue, is read once."""
    known: dict[int, tuple[Any, str]] = {}  # holding the value keeps its id from being used again

    def key(value: Any) -> str:
        if id(value) not in known:
            known[id(value)] = value, _value_key(value)
        return known[id(value)][1]

    return [{name: key(value) for name, value in row.items()} for row in rows]


def _value_key(value: Any) -> str:
    try:
        return digest(_plain(encode(value)))
    except Unencodable:
        pass
    try:
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    except Exception:  # its content cannot be read, so it is a copy only of itself
        return str(id(value))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return copy_form(value) if isinstance(value, str) else value
