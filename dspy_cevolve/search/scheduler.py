"""Concurrency whose outcome does not depend on timing.

A task is a coroutine. It hands work to the evaluator and then awaits a `Turn`, which is due at a point on a clock that
counts work handed out, not seconds. Tasks always resume in order of that clock, whichever work finished first, so
the search sees the same sequence of results on one thread or on a cluster, live or replayed from disk.
"""

import heapq
import itertools
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
Task = Coroutine[Any, Any, None]


@dataclass(frozen=True)
class Turn:
    """Awaited by a task, which resumes when the clock reaches `due`."""

    due: float

    def __await__(self) -> Generator["Turn", None, None]:
        yield self


async def gather(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run tasks side by side, and return their results in order."""
    tasks = list(coroutines)
    results: list[Any] = [None] * len(tasks)

    async def keep(index: int) -> None:
        results[index] = await tasks[index]

    starts = map(keep, range(len(tasks)))
    try:
        with closing(TaskLoop()) as loop:
            await loop.run(lambda: next(starts, None))
    finally:
        for task in tasks:  # an error may have come before some were started
            task.close()
    return results


class TaskLoop:
    """Tasks that run side by side."""

    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, Task]] = []
        self._arrivals = itertools.count()

    async def run(self, next_task: Callable[[], Task | None], keep_waiting: Callable[[], bool] = lambda: True) -> None:
        """Start the tasks of `next_task`, and ask it again whenever one has moved on.

        Tasks that are unfinished when `keep_waiting` turns false go on in the next call.
        """
        while (task := next_task()) or (self._waiting and keep_waiting()):
            if task is None:
                await Turn(self._waiting[0][0])
                task = heapq.heappop(self._waiting)[2]
            with suppress(StopIteration):
                heapq.heappush(self._waiting, (task.send(None).due, next(self._arrivals), task))

    def close(self) -> None:
        for _, _, task in self._waiting:
            task.close()


def drive(task: Coroutine[Any, Any, T]) -> T:
    """Run a task to its end."""
    try:
        while True:
            task.send(None)
    except StopIteration as finished:
        return finished.value
    finally:
        task.close()
