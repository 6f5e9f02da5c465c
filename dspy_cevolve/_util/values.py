"""Values to JSON and back, with their types. Decoding unpickles nothing and imports only DSPy's own types.

JSON's own values stand for themselves. Any other is `{"$": kind, "value": ...}`, with `"class"` where it has one.
"""

import base64
import contextlib
import dataclasses
import datetime as dt
import enum
import importlib
import json
import math
import pathlib
import uuid
import weakref
import zoneinfo
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import dspy
import numpy as np
import pydantic

from ..errors import CEvolveError
from .dspy_internals import input_keys

_PLAIN = frozenset({str, int, bool, type(None)})
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# kind: (type, to JSON, from JSON). A subclass comes before its base.
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, lambda v: repr(float(v)), float),
    "complex": (complex, repr, complex),
    "bytes": (bytes, lambda v: base64.b64encode(v).decode(), base64.b64decode),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, lambda v: [v.numerator, v.denominator], lambda v: Fraction(*v)),
    "datetime": (dt.datetime, lambda v: [v.isoformat(), getattr(v.tzinfo, "key", None)], lambda v: _moment(*v)),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": (dt.timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda v: dt.timedelta(*v)),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "path": (pathlib.PurePath, str, pathlib.Path),
    "url": (pydantic.AnyUrl, str, pydantic.AnyUrl),
}
# Several loaded classes can have one name (a notebook cell run twice). The one last encoded is the one in use.
_in_use: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()


class Unencodable(CEvolveError, ValueError):
    """A value has no JSON form, or its JSON form cannot be turned back into a value here."""


def encode(value: Any) -> Any:
    """A form of `value` that `json.dumps` takes, the same in every process."""
    try:
        return _encode(value)
    except RecursionError:
        raise Unencodable("The value contains itself, or is nested too deeply to store.") from None


def decode(data: Any) -> Any:
    """The value that `encode` was given. Its classes must be defined or imported already."""
    try:
        return _decode(data)
    except Unencodable:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise Unencodable(f"A stored value is damaged, or its class has changed: {error!r}") from error


def model_fields(model: pydantic.BaseModel) -> dict[str, Any]:
    """The fields as they are, not as the model's serializer would show them."""
    declared = type(model).model_fields
    return {**{name: item for name, item in vars(model).items() if name in declared}, **(model.model_extra or {})}


def _encode(value: Any) -> Any:
    kind = type(value)
    if kind in _PLAIN or (kind is float and math.isfinite(value)):
        return value
    if kind is dict and "$" not in value and all(type(key) is str for key in value):
        return {key: item if type(item) is str else _encode(item) for key, item in value.items()}
    if kind is list:
        return [_encode(item) for item in value]
    if kind is dict:
        return {"$": "dict", "value": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if kind is tuple:
        return {"$": "tuple", "value": _encode(list(value))}
    if kind in (set, frozenset):
        return {"$": kind.__name__, "value": sorted(map(_encode, value), key=json.dumps)}
    return _encode_object(value)


def _encode_object(value: Any) -> Any:
    if isinstance(value, dspy.Prediction):
        return {"$": "prediction", "value": _encode(dict(value.items(include_dspy=True)))}
    if isinstance(value, dspy.Example):
        keys = input_keys(value)
        inputs = None if keys is None else sorted(keys)
        return {"$": "example", "value": _encode(dict(value.items(include_dspy=True))), "inputs": inputs}
    if isinstance(value, enum.Enum):
        return _instance("enum", value, value.value)
    if isinstance(value, pydantic.BaseModel):
        fields = model_fields(value)
        return {**_instance("model", value, fields), "unset": sorted(set(fields) - value.model_fields_set)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _instance("dataclass", value, {f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufU" and value.dtype.char != "g":
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        return {"$": "numpy", "value": _encode(value.tolist()), "dtype": value.dtype.str, "shape": shape}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _instance("namedtuple", value, list(value))
    if isinstance(value, dict):
        return _instance("mapping", value, dict(value))
    for name, (kind, write, _) in _SCALARS.items():
        if isinstance(value, kind):
            return {"$": name, "value": write(value)}
    bases: tuple[Any, ...] = (str, int, list)
    for base in bases:
        if isinstance(value, base):
            return _encode(base(value))
    raise Unencodable(
        f"A value of type {type(value).__name__} cannot be stored as JSON. "
        "Use plain values, dataclasses or pydantic models."
    )


def _instance(kind: str, value: Any, content: Any) -> dict[str, Any]:
    name = f"{type(value).__module__}:{type(value).__qualname__}"
    _in_use[name] = type(value)
    return {"$": kind, "class": name, "value": _encode(content)}


def _decode(data: Any) -> Any:
    if isinstance(data, list):
        return [_decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: item if type(item) is str else _decode(item) for key, item in data.items()}
    kind, value = data["$"], _decode(data["value"])
    if kind in _SCALARS:
        return _SCALARS[kind][2](value)
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](value)
    if kind == "dict":
        return dict(value)
    if kind == "prediction":
        return dspy.Prediction(dict(value))
    if kind == "example":
        example = dspy.Example(dict(value))
        return example if data["inputs"] is None else example.with_inputs(*data["inputs"])
    if kind == "numpy":
        array = np.array(value, dtype=data["dtype"])
        return array[()] if data["shape"] is None else array.reshape(data["shape"])
    return _decode_instance(kind, data, value)


def _decode_instance(kind: str, data: dict[str, Any], value: Any) -> Any:
    """Validators and `__init__` are skipped: they ran when the value was made, and may change it or have effects."""
    name = data["class"]
    if kind == "enum":
        return _find(name, enum.Enum)(value)
    if kind == "model":
        return _find(name, pydantic.BaseModel).model_construct(_fields_set=set(value) - set(data["unset"]), **value)
    if kind == "namedtuple":
        return _find(name, tuple)._make(value)
    if kind == "mapping":
        mapping_class = _find(name, dict)
        mapping = mapping_class.__new__(mapping_class)
        for key, item in value.items():
            mapping[key] = item
        return mapping
    if kind == "dataclass":
        record_class = _find(name, object)
        fields = dataclasses.fields(record_class)
        record = object.__new__(record_class)
        for field in fields:
            object.__setattr__(record, field.name, value[field.name])
        return record
    raise Unencodable(f"A stored value is of the unknown kind {kind!r}.")


def _find(name: str, base: type) -> Any:
    found = _in_use.get(name)
    if found is not None and issubclass(found, base):
        return found
    module, _, qualname = name.partition(":")
    if module.startswith(("dspy.adapters.types.", "dspy.primitives.")):  # DSPy loads these on first use
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    named = [kind for kind in _subclasses(base) if kind.__qualname__ == qualname]
    matches = [kind for kind in named if kind.__module__ == module]
    # A class of the script that saved it has another module name once that script is imported, and the reverse.
    matches = matches or [kind for kind in named if "__main__" in (module, kind.__module__)]
    if len({kind.__module__ for kind in matches}) != 1:
        raise Unencodable(f"The class {qualname} of module {module} is not loaded. Import or define it first.")
    _in_use[name] = matches[-1]
    return matches[-1]


def _subclasses(base: type) -> list[type]:
    """Siblings come oldest first."""
    found, seen = [base], {id(base)}
    for kind in found:
        children: list[type] = type.__subclasses__(kind)
        fresh = [child for child in children if id(child) not in seen]
        seen.update(map(id, fresh))
        found += fresh
    return found


def _moment(text: str, zone: str | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment
