"""Where work runs."""

import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Any, Protocol

from ..lm.ledger import Ledger
from .worker import Rollout, RolloutContext, RolloutJob, Worker

Done = Callable[[Any], None]  # gets the work's result or whatever it raised, on any thread, once


class Runner(Protocol):
    """Does the rollouts of one run, roughly in the order given. Every request must pass the ledger."""

    slots: int  # rollouts that it can have in progress

    def submit(self, job: RolloutJob, done: Callable[[Rollout | BaseException], None]) -> None: ...

    def close(self) -> None:
        """Returns at once, whatever is still running."""


class Executor(Protocol):
    """What a user passes as `executor`: the settings of a `Runner`."""

    def start(self, task: RolloutContext, ledger: Ledger) -> Runner:
        """Called on the thread of `compile`, in its DSPy context, before any request."""


class Threads:
    """A pool in the creator's DSPy context. Its threads are daemons, so a hung request never holds up exit."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._context = contextvars.copy_context()
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Done] | None] = queue.SimpleQueue()
        self._started = 0
        self._closed = False

    def submit(self, work: Callable[[], Any], done: Done) -> None:
        self._queue.put((work, done))
        if self._started < self.size:
            self._started += 1
            threading.Thread(target=self._serve, name=f"cevolve-{self._started}", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        for _ in range(self._started):
            self._queue.put(None)

    def _serve(self) -> None:
        while (item := self._queue.get()) is not None and not self._closed:
            work, done = item
            try:
                result = self._context.copy().run(work)
            except BaseException as error:
                result = error
            done(result)


class ThreadRunner:
    """Rollouts share the pool with the evolver and the aggregator, so `num_threads` bounds them all."""

    def __init__(self, worker: Worker, threads: Threads) -> None:
        self._worker, self._threads, self.slots = worker, threads, threads.size

    def submit(self, job: RolloutJob, done: Callable[[Rollout | BaseException], None]) -> None:
        self._threads.submit(lambda: self._worker.roll(job), done)

    def close(self) -> None:
        self._threads.close()
