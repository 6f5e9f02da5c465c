"""A constraint type."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Checker:
    """`check(text, **arguments)` takes the data sets' argument names, and `wording` is formatted with them."""

    wording: str
    check: Callable[..., object]

    @cached_property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.check).parameters)[1:]
