"""A digest of the user's code in a rule, since a name such as `<lambda>` does not tell two functions apart."""

import dis
import inspect
import sys
from functools import lru_cache, partial
from types import CellType, CodeType
from typing import Any

from .._util.digest import digest
from ..aggregators import Rule

_LIBRARIES = ("builtins", "dspy", "dspy_cevolve")  # their code is known by its name, and may be upgraded
_DEPTH = 4  # of functions that hold functions


def rule_code(rule: Rule) -> dict[str, str]:
    """The digest of a custom aggregator or a `key`, under the name of this Python, as bytecode differs by version."""
    function = getattr(rule, "function" if rule.custom else "key", None)
    return {} if function is None else {sys.implementation.cache_tag: digest(_describe(function, _DEPTH))}


def _describe(value: Any, depth: int) -> Any:
    """Code, and the constants that it was set up with. What can change while it runs is left out."""
    if value is None or isinstance(value, str | bytes | int | float):
        return repr(value)
    if isinstance(value, tuple | frozenset):
        items = [_describe(item, depth) for item in value]
        return items if isinstance(value, tuple) else sorted(items, key=repr)
    if isinstance(value, CodeType):
        return value.co_code.hex(), value.co_names, _describe(value.co_consts, depth)
    if not callable(value) or not depth:
        return None
    if isinstance(value, partial):
        return _describe((value.func, value.args, *sorted(value.keywords.items())), depth - 1)
    if inspect.ismethod(value):
        return _describe(value.__func__, depth), _describe_object(value.__self__, depth - 1)
    if inspect.isfunction(value) and _is_users(value):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        enclosed = [_content(cell) for name, cell in cells if name not in _assigned(value.__code__)]
        defaults = (value.__defaults__, *sorted((value.__kwdefaults__ or {}).items()))
        return _describe((value.__code__, *defaults, *enclosed), depth - 1)
    if type(value).__module__ == "operator":  # such as itemgetter(0)
        return repr(value)
    return getattr(value, "__qualname__", None) or _describe_object(value, depth - 1)


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None


def _describe_object(value: Any, depth: int) -> Any:
    kinds = [kind for kind in type(value).__mro__ if _is_users(kind)]
    if not kinds:
        return type(value).__name__
    methods = [one for kind in kinds for name, one in sorted(vars(kind).items()) if _is_behaviour(name, one)]
    changing = {name for method in methods for name in _assigned(method.__code__)}
    settings = [item for item in sorted(getattr(value, "__dict__", {}).items()) if item[0] not in changing]
    described = {name: _describe(setting, depth) for name, setting in settings if name != "lm" and name[0] != "_"}
    return [_describe(method.__code__, depth) for method in methods], described


def _is_behaviour(name: str, attribute: Any) -> bool:
    return inspect.isfunction(attribute) and (name == "__call__" or not name.startswith("__"))


def _is_users(thing: Any) -> bool:
    return (thing.__module__ or "").partition(".")[0] not in _LIBRARIES


@lru_cache(maxsize=256)
def _assigned(code: CodeType) -> frozenset[str]:
    """The attributes and enclosed variables that the code sets, such as a count of its calls."""
    return frozenset(one.argval for one in dis.get_instructions(code) if one.opname in ("STORE_ATTR", "STORE_DEREF"))
