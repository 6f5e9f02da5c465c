"""Many runs of programs outside the search: for `compare`, the held-out check, `predict` and the benchmarks."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import dspy

from .._util.dspy_internals import intercepting
from .._util.signals import resending_interrupts
from ..errors import ProgramError
from ..lm.ledger import Halt, Ledger, Reservation
from ..lm.meter import JobAccount, Meter
from ..lm.pricing import Pricing
from ..program.invoke import in_thread
from ..program.metric import Metric
from ..spend import Spend
from ..store.database import Database
from .outcome import Outcome

Item = TypeVar("Item")
Result = TypeVar("Result")

_LOOKAHEAD = 32  # finished items held for each thread while an earlier one is slow
_LAST_REPLIES_SECONDS = 1.5


@dataclass
class Answer(Outcome):
    """An outcome as a user of the program would see it: `seconds` and `spend` leave out the metric."""

    vote: dict[str, float | None] = field(default_factory=dict)  # from an ensemble's ballot
    cache_hits: int = 0
    provider_error: str = ""  # the provider kept failing on this example, even if the program caught that

    @property
    def spend(self) -> Spend:
        return replace(self.bill.own, seconds=self.seconds)


def answer_on(
    account: JobAccount,
    program: Any,
    inputs: Mapping[str, Any],
    scope: str,
    *,
    role: str = "task",
    graded_by: tuple[Metric, dspy.Example] | None = None,
) -> Answer:
    """One run of the program, which is charged to the account."""
    answer, started = Answer(), time.perf_counter()
    try:
        with account.charging(role, scope, trace=[]):
            answer.run(program, inputs)
    except ProgramError as error:  # it returned no prediction, which here costs only this example
        answer.blame, answer.error = "program", str(error)
    answer.seconds = time.perf_counter() - started
    answer.cache_hits = account.cache_hits
    if ballot := getattr(answer.prediction, "ballot", None):
        answer.vote = {"agreement": ballot.agreement, "confidence": ballot.confidence}
    if graded_by:
        answer.grade(*graded_by, account, scope)
    answer.bill, answer.provider_error = account.take(), account.provider_error
    return answer


class ReplayingLedger(Ledger):
    """Gives stored replies even after a cap is reached, so that every answer that was paid for is finished."""

    def open(self, reservation: Reservation) -> str | None:
        return self._database.reply(reservation.key) or super().open(reservation)


class BatchRunner:
    """Runs programs under hard caps, which count what `database` has recorded before, too.

    If the database is a file, replies and answers are stored in it, so that nothing is paid for twice.
    """

    def __init__(
        self, database: Database, caps: Mapping[str, float], prices: Mapping[str, tuple[float, float]], threads: int
    ) -> None:
        self.database = database
        self.ledger = ReplayingLedger(database, caps)
        self.meter = Meter(self.ledger, Pricing(caps, prices), keeps_replies=database.durable)
        self._threads = max(1, threads)

    @contextmanager
    def running(self) -> Iterator["BatchRunner"]:
        """Afterwards nothing more is sent, and the replies in flight have a moment to be stored."""
        with intercepting(), resending_interrupts():
            try:
                yield self
            finally:
                self.ledger.halt()
                self.ledger.drain(_LAST_REPLIES_SECONDS)

    def stored(self, key: str) -> Answer | None:
        data = self.database.result(f"answer/{key}")
        answer = data and Answer.load(data)
        return answer if answer and answer.whole else None

    def answer(
        self,
        program: Any,
        inputs: Mapping[str, Any],
        key: str,
        *,
        scope: str | None = None,
        role: str = "task",
        graded_by: tuple[Metric, dspy.Example] | None = None,
    ) -> Answer:
        """The answer stored under `key`, or else a new one. Runs in one `scope` share the replies to equal requests."""
        if answer := self.stored(key):
            return answer
        answer = answer_on(JobAccount(self.meter), program, inputs, scope or key, role=role, graded_by=graded_by)
        if self.database.durable:
            self.database.add_result(f"answer/{key}", "answer", answer.dump(), failed=bool(answer.error))
        return answer

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result | None]]:
        """Each item with its result, in order, holding few at a time. The result is None where a cap stopped it."""
        slots = threading.Semaphore(self._threads)
        pending: deque[tuple[Item, Future[Result | None]]] = deque()

        def attempt(item: Item) -> Result | None:
            try:
                return work(item)
            except Halt:
                return None
            finally:
                slots.release()

        def oldest() -> tuple[Item, Result | None]:
            item, future = pending.popleft()
            result = future.result()
            if self.ledger.error is not None:
                raise self.ledger.error
            return item, result

        for item in items:
            slots.acquire()
            pending.append((item, in_thread(partial(attempt, item))))
            while pending and (pending[0][1].done() or len(pending) > self._threads * _LOOKAHEAD):
                yield oldest()
        while pending:
            yield oldest()
