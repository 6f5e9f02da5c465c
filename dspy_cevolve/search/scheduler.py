"""Concurrency whose outcome does not depend on timing.

A task is a coroutine. It hands work to the evaluator and then awaits a `Turn`, which is due at a point on a clock that
counts work handed out, not seconds. Tasks always resume in order of that clock, whichever work finished first, so
the search sees the same sequence of results on one thread or on a cluster, live or replayed from disk.
"""

import heapq
import itertools
from collections.abc import Coroutine, Generator, Iterable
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
    waiting: list[tuple[float, int, int]] = []  # when each is due, its place in the queue, and its index
    arrivals = itertools.count()

    def resume(index: int) -> None:
        try:
            heapq.heappush(waiting, (tasks[index].send(None).due, next(arrivals), index))
        except StopIteration as finished:
            results[index] = finished.value

    try:
        for index in range(len(tasks)):
            resume(index)
        while waiting:
            await Turn(waiting[0][0])
            resume(heapq.heappop(waiting)[2])
    finally:
        for task in tasks:  # an error may have come before some were started
            task.close()
    return results


def drive(task: Coroutine[Any, Any, T]) -> T:
    """Run a task to its end."""
    try:
        while True:
            task.send(None)
    except StopIteration as finished:
        return finished.value
    finally:
        task.close()
