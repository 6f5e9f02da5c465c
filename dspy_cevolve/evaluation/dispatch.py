"""Hands out work that the store does not hold yet, and stores each result as it arrives."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from ..errors import ConfigError, MetricError, ProgramError, StoreError
from ..lm.ledger import Halt, Ledger
from ..lm.meter import JobAccount, Meter
from ..store.database import Database
from .executor import Runner, Threads
from .worker import Rollout, RolloutJob

T = TypeVar("T")
TICK = 0.1  # seconds between looks at the ledger and the progress bar while waiting
GRACE = 0.7  # seconds that requests in flight get to arrive when the user, an error or the clock says stop
GRACE_AT_CAP = 60.0  # the same at a cap on spend, where there is no hurry
_OPAQUE_NOTE = (
    "The program's output has no JSON form, so a resumed run has to run the program again on the stored replies. "
    "Tools then run again, and any request that comes out differently is paid for again."
)


class Pending(Generic[T]):
    """A result to wait for. It is much lighter than a `Future`, and there is one per rollout."""

    __slots__ = ("done", "value")
    value: T | BaseException

    def __init__(self) -> None:
        self.done = threading.Lock()
        self.done.acquire()

    def set(self, value: T | BaseException) -> "Pending[T]":
        self.value = value
        self.done.release()
        return self


class Dispatcher:
    """Starts jobs, answers them from the store where it can, and winds them down when the run stops."""

    def __init__(self, database: Database, ledger: Ledger, meter: Meter, threads: Threads, runner: Runner) -> None:
        self._database, self._ledger, self._meter = database, ledger, meter
        self._threads, self._runner = threads, runner
        self.on_tick: Callable[[], None] = lambda: None
        self._ticked = 0.0
        self._running = 0
        self._idle = threading.Condition()
        self._opaque: dict[str, Rollout] = {}  # those whose prediction has no JSON form

    def rollout(self, job: RolloutJob) -> Pending[Rollout]:
        stored = self.stored(job)
        if stored is not None and stored.whole:
            return Pending[Rollout]().set(stored)
        pending: Pending[Rollout] = Pending()
        if stored is None:  # otherwise it runs again on its stored replies, which is no new rollout
            try:
                self._ledger.admit_rollout()
            except Halt as halt:
                return pending.set(halt)

        def store(rollout: Rollout) -> None:
            if rollout.prediction is not None and rollout.encoded is None:
                self._opaque[job.key] = rollout
                if self._database.durable:
                    self._ledger.note(_OPAQUE_NOTE)
            self._database.add_result(job.key, "rollout", rollout.dump(), failed=bool(rollout.blame))

        self._runner.submit(job, self._finisher(pending, store))
        return pending

    def stored(self, job: RolloutJob) -> Rollout | None:
        key = job.key
        if key in self._opaque:
            return self._opaque[key]
        data = self._database.result(key)
        return None if data is None else Rollout.load(data)

    def local(self, kind: str, key: str, work: Callable[[JobAccount], dict[str, Any]]) -> Pending[dict[str, Any]]:
        """Work for this process's threads. Its result gains the key "bill"."""
        pending: Pending[dict[str, Any]] = Pending()
        if (stored := self._database.result(key)) is not None:
            return pending.set(stored)

        def with_cost() -> dict[str, Any]:
            account = JobAccount(self._meter)
            return {**work(account), "bill": account.cost.dump()}

        def store(result: dict[str, Any]) -> None:
            self._database.add_result(key, kind, result, failed=bool(result.get("error")))

        self._threads.submit(with_cost, self._finisher(pending, store))
        return pending

    def stored_result(self, key: str) -> dict[str, Any]:
        """Of `local` work that has been waited for."""
        result: dict[str, Any] = self._database.result(key)
        return result

    def wait(self, pending: Pending[T]) -> T:
        while True:
            if (now := time.monotonic()) - self._ticked > TICK:
                self._ticked = now
                self.on_tick()
            if pending.done.acquire(timeout=TICK):
                break
            self._ledger.check()
        pending.done.release()
        if isinstance(pending.value, BaseException):
            raise pending.value
        return pending.value

    def stop(self, error: BaseException) -> BaseException | None:
        """Send nothing more, and keep what was paid for. Returns the cause behind `error`: None for a cap."""
        ledger = self._ledger
        ledger.halt(None if isinstance(error, Halt) else error)
        cause = error if isinstance(error, KeyboardInterrupt) else ledger.error
        with suppress(KeyboardInterrupt):
            self._drain(GRACE_AT_CAP if cause is None and ledger.cap != "seconds" else GRACE)
        return cause

    def forget_failures(self, cause: BaseException | None) -> None:
        """If the user's code stopped the run, they will mend it and come back. Nothing may read results afterwards."""
        if isinstance(cause, MetricError | ProgramError | ConfigError):
            with suppress(StoreError):
                self._database.forget_results(only_failed=self._database.count_events("birth") > 1)

    def _drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._ledger.drain(seconds)
        with self._idle:
            self._idle.wait_for(lambda: not self._running, min(0.3, max(0.0, deadline - time.monotonic())))

    def _finisher(self, pending: Pending[T], store: Callable[[T], None]) -> Callable[[T | BaseException], None]:
        with self._idle:
            self._running += 1

        def done(result: T | BaseException) -> None:
            try:
                if not isinstance(result, BaseException):
                    store(result)
            except Exception as error:
                result = error
            if isinstance(result, BaseException) and not isinstance(result, Halt):
                self._ledger.halt(result)  # at once: the search may be waiting for other work
            pending.set(result)
            with self._idle:
                self._running -= 1
                if not self._running:
                    self._idle.notify_all()

        return done
