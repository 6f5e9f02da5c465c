"""Model calls outside the search, with the search's own caps, retries and stored replies."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from ...budget import Budget
from ...lm.ledger import Halt, Ledger
from ...lm.meter import JobAccount, Meter
from ...lm.pricing import Pricing
from ...program.invoke import in_thread
from ...spend import Spend
from ...store.database import Database

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_LOOKAHEAD = 32  # finished items held for each worker while an earlier one is slow
_LAST_REPLIES_SECONDS = 1.5


def spent_in(database: Database) -> Spend:
    roles, seconds = database.spend()
    return sum(roles.values(), Spend(rollouts=database.count_results("rollout"), seconds=seconds))


class BatchRunner:
    """`caps` count what `database` has recorded before, too."""

    def __init__(self, database: Database, caps: Mapping[str, float], budget: Budget, workers: int) -> None:
        self.database, self.ledger = database, Ledger(database, caps)
        self._meter = Meter(self.ledger, Pricing(caps, budget.prices), keeps_replies=True)
        self._workers = max(1, workers)

    def __enter__(self) -> "BatchRunner":
        return self

    def __exit__(self, *exception: object) -> None:
        self.ledger.halt()
        self.ledger.drain(_LAST_REPLIES_SECONDS)

    def account(self) -> JobAccount:
        return JobAccount(self._meter)

    def map(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[tuple[Item, Answer | None]]:
        """Each item with its answer, in order, holding few at a time. The answer is None where a cap stopped it."""
        slots = threading.Semaphore(self._workers)
        pending: deque[tuple[Item, Future[Answer | None]]] = deque()

        def attempt(item: Item) -> Answer | None:
            try:
                return work(item)
            except Halt:
                return None
            finally:
                slots.release()

        def oldest() -> tuple[Item, Answer | None]:
            item, future = pending.popleft()
            answer = future.result()
            if self.ledger.error is not None:
                raise self.ledger.error
            return item, answer

        for item in items:
            slots.acquire()
            pending.append((item, in_thread(partial(attempt, item))))
            while pending and (pending[0][1].done() or len(pending) > self._workers * _LOOKAHEAD):
                yield oldest()
        while pending:
            yield oldest()
