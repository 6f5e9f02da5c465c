"""Concurrency whose outcome does not depend on timing.

A lane is a coroutine. It hands work to the lab and then awaits a `Turn`, which is due at a point on a clock that
counts work handed out, not seconds. Lanes always resume in order of that clock, whichever work finished first, so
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
    due: float

    def __await__(self) -> Generator["Turn", None, None]:
        yield self


async def gather(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run lanes side by side, and return their results in order."""
    lanes = list(coroutines)
    results: list[Any] = [None] * len(lanes)

    async def keep(index: int) -> None:
        results[index] = await lanes[index]

    starts = map(keep, range(len(lanes)))
    try:
        await run_tasks(lambda: next(starts, None))
    finally:
        for lane in lanes:  # an error may have come before some were started
            lane.close()
    return results


@types.coroutine
def run_tasks(next_lane: Callable[[], Coroutine[Any, Any, None] | None]) -> Generator[Turn, None, None]:
    """Start lanes for as long as `next_lane` has any, and ask it again whenever one has moved on."""
    waiting: list[tuple[float, int, Coroutine[Any, Any, None]]] = []
    arrivals = itertools.count()
    try:
        while (lane := next_lane()) or waiting:
            if lane is None:
                yield Turn(waiting[0][0])
                lane = heapq.heappop(waiting)[2]
            with suppress(StopIteration):
                heapq.heappush(waiting, (lane.send(None).due, next(arrivals), lane))
    finally:
        for _, _, lane in waiting:
            lane.close()


def drive(lane: Coroutine[Any, Any, T]) -> T:
    """Run a lane to its end."""
    try:
        while True:
            lane.send(None)
    except StopIteration as finished:
        return finished.value
    finally:
        lane.close()
