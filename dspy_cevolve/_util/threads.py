"""A value that also reaches the threads that a block starts, and the tasks that it gives to a thread pool.

Python hands no context to either, so a request that a program or a metric made there would pass the budget.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import MethodType
from typing import Any

from .patch import Patch

# Holds the value, and is emptied when the block ends, since a thread may live on and do unrelated work.
_box: ContextVar[Sequence[Any]] = ContextVar("cevolve_passed_on", default=())


@contextmanager
def passing_on(value: Any) -> Iterator[None]:
    box = [value]
    token = _box.set(box)
    try:
        with _patch:
            yield
    finally:
        box.clear()
        _box.reset(token)


def passed_on() -> Any:
    """The value of the innermost block that this work belongs to, or None."""
    return next(iter(_box.get()), None)


def _call_with(box: Sequence[Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _box.set(box)
    try:
        return function(*args, **kwargs)
    finally:
        _box.reset(token)


def _start(thread: Any) -> None:
    if box := _box.get():
        run = thread.run
        thread.run = MethodType(lambda _: _call_with(box, run), thread)  # tracers such as Sentry expect a method
    _patch.original["start"](thread)


def _submit(pool: ThreadPoolExecutor, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if box := _box.get():
        task = partial(_call_with, box, task)
    return _call_with((), _patch.original["submit"], pool, task, *args, **kwargs)  # the pool's threads serve others too


_patch = Patch((threading.Thread, "start", _start), (ThreadPoolExecutor, "submit", _submit))
