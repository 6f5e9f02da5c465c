"""Dataclasses from the JSON that they were stored as."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import pydantic

T = TypeVar("T")
_adapter: Callable[[Any], Any] = cache(pydantic.TypeAdapter)


def rebuilt(kind: type[T], data: Mapping[str, Any]) -> T:
    """With the dataclasses and tuples that its fields declare. Raises ValueError if the data has another shape."""
    try:
        return _adapter(kind).validate_python(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
