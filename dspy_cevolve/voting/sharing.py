"""The members of one answer send a request once, wherever a repeat would be the same sample."""

import asyncio
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from .._util.dspy_internals import Call, Reply, current_cancellation
from ..lm.meter import JobCost
from ..spend import Spend

Promise = Future[Reply | None]  # None if the request failed or was given up


class Replies:
    """Those of one answer, received or awaited. A failure is not shared: each that waited sends its own request."""

    def __init__(self) -> None:
        self._promises: dict[Hashable, Promise] = {}
        self._lock = threading.Lock()

    def join(self, key: Hashable) -> tuple[Promise, bool]:
        """The reply to wait for, and whether the caller is the one to send the request."""
        with self._lock:
            promise = self._promises.get(key)
            if promise is not None and not (promise.done() and promise.result() is None):
                return promise, False
            promise = self._promises[key] = Future()
            promise.set_running_or_notify_cancel()  # so that a waiter that is cancelled cannot cancel it
            return promise, True

    def settle(self, promise: Promise, reply: Reply | None) -> None:
        with self._lock:
            if not promise.done():
                promise.set_result(reply)

    def stop_waiting(self) -> None:
        """A member that has timed out may hang in its request, which those who are asked next must not wait for."""
        for promise in self._promises.copy().values():
            self.settle(promise, None)


class MemberRequests:
    """Stands between one member and its models. `outer` does the same, if the ensemble is itself part of a member."""

    def __init__(self, replies: Replies, outer: "MemberRequests | None") -> None:
        self._replies, self._outer = replies, outer
        self._made: Counter[Hashable] = Counter()
        self._lock = threading.Lock()

    def reply(self, call: Call, send: Callable[[], Reply]) -> Reply:
        if (key := self._key(call)) is None:
            return send()
        send = partial(self._outer.reply, call, send) if self._outer else send
        promise, is_first = self._replies.join(key)
        if not is_first:
            return _if_still_wanted(promise.result()) or send()
        try:
            self._replies.settle(promise, (reply := send()).again())
        finally:
            self._replies.settle(promise, None)
        return reply

    async def areply(self, call: Call, send: Callable[[], Awaitable[Reply]]) -> Reply:
        if (key := self._key(call)) is None:
            return await send()
        send = partial(self._outer.areply, call, send) if self._outer else send
        promise, is_first = self._replies.join(key)
        if not is_first:
            return _if_still_wanted(await asyncio.wrap_future(promise)) or await send()
        try:
            self._replies.settle(promise, (reply := await send()).again())
        finally:
            self._replies.settle(promise, None)
        return reply

    def _key(self, call: Call) -> Hashable:
        """A member that sends one request twice wants two samples, and shares each with the same one of the others."""
        if (sample := call.sample()) is None:
            return None
        # A blocking call must not wait for an async one, whose loop it may be holding up.
        request = sample, call.endpoint, call.is_async
        with self._lock:
            self._made[request] += 1
            return request, self._made[request]


def _if_still_wanted(reply: Reply | None) -> Reply | None:
    if cancellation := current_cancellation():
        cancellation.check()
    return reply and reply.again()


def repeats_of(bills: Sequence[Sequence[JobCost]], order: Sequence[int], costs: Sequence[Spend]) -> list[Spend]:
    """Of each member's mean cost, what those that are asked before it have paid. Empty if nothing repeats.

    `bills` are by row and member. Their repeated share is applied to `costs`, which may rest on more rows.
    """
    own, repeated = np.zeros((2, len(order), len(Spend().row())))
    for row in bills:
        paid: set[str] = set()
        for member in order:
            own[member] += row[member].own.row()
            repeated[member] += row[member].repeated(paid).row()
    if not repeated.any():
        return []
    amounts = repeated * [cost.row() for cost in costs] / np.where(own, own, 1)
    return [Spend(*row) for row in amounts.tolist()]
