"""The names, arguments and flags that the released docs show may be added to, but not removed or changed."""

import json
from pathlib import Path

import pytest

from . import interface

pytestmark = pytest.mark.quick
RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())


def breaks(released, current, path=""):
    if not (isinstance(released, dict) and isinstance(current, dict)):
        return (
            []
            if released == current or became_optional(released, current, path)
            else [f"{path} was {released!r}, and is {current!r}"]
        )
    found = []
    for name, value in released.items():
        found += breaks(value, current[name], f"{path}/{name}") if name in current else [f"{path}/{name} is gone"]
    return found + [f"{path}/{name} is new and required" for name in current.keys() - released if needed(current[name])]


def became_optional(released, current, path):
    if path.endswith("/required"):
        return current is False
    return needed(released) and str(current).startswith(released.replace("required", "default "))


def needed(entry):
    if isinstance(entry, dict):
        return entry.get("required") is True
    return str(entry).endswith(", required")


def test_names_keep_their_arguments_and_methods():
    assert breaks(RELEASED["names"], interface.describe_names()) == []


def test_objects_keep_their_attributes():
    assert breaks(RELEASED["objects"], interface.describe_objects()) == []


def test_the_command_keeps_its_subcommands_and_flags():
    assert breaks(RELEASED["command"], interface.describe_command()) == []


@pytest.mark.parametrize(
    ("current", "allowed"),
    [
        ({"a": "keyword-only, default 1", "b": "keyword-only, default 2"}, True),
        ({"a": "keyword-only, default 1", "b": "keyword-only, required"}, False),
        ({"a": "keyword-only, default 2"}, False),
        ({}, False),
    ],
)
def test_only_optional_additions_are_allowed(current, allowed):
    assert (breaks({"f": {"a": "keyword-only, default 1"}}, {"f": current}) == []) == allowed
