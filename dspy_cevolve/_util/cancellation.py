"""Requests that can be ended from another thread. A blocked thread cannot be stopped, but a coroutine can."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_HELPER_THREADS = 32  # for the loop's blocking steps, such as DNS and DSPy's disk cache
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since a forked child does not have the thread
_starting = threading.Lock()


class Cancelled(BaseException):
    """Ends work that nobody waits for. Not an `Exception`, so that no `except` in DSPy or a program retries."""


class Cancellation:
    """Runs coroutines on one background event loop, in the caller's context, until it or its parent is cancelled."""

    def __init__(self, parent: "Cancellation | None" = None, *, timed: bool = False) -> None:
        self._chain: list[Cancellation] = [self, *(parent._chain if parent else ())]
        self.timed: bool = timed or (parent is not None and parent.timed)  # a timeout is going to cancel it
        self._cancelled = False
        self._futures: set[Future[Any]] = set()

    def cancel(self) -> None:
        self._cancelled = True
        for future in self._futures.copy():
            future.cancel()

    def check(self) -> None:
        if any(one._cancelled for one in self._chain):
            raise Cancelled

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> "Future[T]":
        future = asyncio.run_coroutine_threadsafe(coroutine, _shared_loop())
        for one in self._chain:
            one._futures.add(future)
            future.add_done_callback(one._futures.discard)
            if one._cancelled:
                future.cancel()
        return future

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        future = self.submit(coroutine)
        try:
            return future.result()
        except CancelledError:
            raise Cancelled from None
        finally:
            future.cancel()  # if Ctrl-C ended the wait


def _shared_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            loop.set_default_executor(ThreadPoolExecutor(_HELPER_THREADS, "cevolve-requests"))
            threading.Thread(target=loop.run_forever, name="cevolve-requests", daemon=True).start()
        return _loops[os.getpid()]
