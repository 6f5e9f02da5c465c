"""Replacing another library's functions, for no longer than that is needed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


class Patch:
    """In place while anyone holds it. Each replacement is a class or module, a name in it, and the new function."""

    def __init__(self, *replacements: tuple[Any, str, Callable[..., Any]]) -> None:
        self.original: dict[str, Callable[..., Any]] = {}  # by name
        self._replacements = replacements
        self._lock = threading.Lock()
        self._holders = 0
        self._in_place = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self.original = {name: getattr(owner, name) for owner, name, _ in self._replacements}
                for replacement in self._replacements:
                    self._in_place.enter_context(_replaced(*replacement))
            self._holders += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._in_place.close()


@contextmanager
def _replaced(owner: Any, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """A tracer may wrap the replacement meanwhile. Its wrapper then stays, and what it calls only passes calls on."""
    original, target = getattr(owner, name), function

    def replacement(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    setattr(owner, name, replacement)
    try:
        yield
    finally:
        target = original
        if getattr(owner, name) is replacement:
            setattr(owner, name, original)
