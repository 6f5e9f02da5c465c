"""Concurrency whose outcome does not depend on timing.

A task is a coroutine. It hands work to the evaluator and then awaits a `Turn`, which is due at a point on a clock that
counts work handed out, not seconds. Tasks always resume in order of that clock, whichever work finished first, so
the search sees the same sequence of results on one thread or on a cluster, live or replayed from disk.
"""

import heapq
import itertools
import types
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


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
        await run_tasks(lambda: next(starts, None))
    finally:
        for task in tasks:  # an error may have come before some were started
            task.close()
    return results


@types.coroutine
def run_tasks(next_task: Callable[[], Coroutine[Any, Any, None] | None]) -> Generator[Turn, None, None]:
    """Start tasks for as long as `next_task` has any, and ask it again whenever one has moved on."""
    waiting: list[tuple[float, int, Coroutine[Any, Any, None]]] = []
    arrivals = itertools.count()
    try:
        while (task := next_task()) or waiting:
            if task is None:
                yield Turn(waiting[0][0])
                task = heapq.heappop(waiting)[2]
            with suppress(StopIteration):
                heapq.heappush(waiting, (task.send(None).due, next(arrivals), task))
    finally:
        for _, _, task in waiting:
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
