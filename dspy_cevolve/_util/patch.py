"""Replacing another library's functions, for no longer than that is needed."""

import threading
from collections.abc import Callable
from typing import Any


class Patch:
    """In place while anyone holds it. Each replacement is a class or module, a name in it, and the new function."""

    def __init__(self, *replacements: tuple[Any, str, Callable[..., Any]]) -> None:
        self.original: dict[str, Callable[..., Any]] = {}  # by name
        self._replacements = replacements
        self._lock = threading.Lock()
        self._holders = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self.original = {name: getattr(owner, name) for owner, name, _ in self._replacements}
                for owner, name, function in self._replacements:
                    setattr(owner, name, function)
            self._holders += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                for owner, name, _ in self._replacements:
                    setattr(owner, name, self.original[name])
