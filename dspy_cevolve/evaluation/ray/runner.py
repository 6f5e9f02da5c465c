"""The driver's side of a run: deals out rollouts, answers for the ledger, and makes up for workers that die."""

import logging
import pickle
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import dspy

from ..._util.text import clip, show_fields
from ...errors import ProgramError, StoreError
from ...lm.ledger import Halt, Ledger, Reservation
from ..worker import Rollout, RolloutContext, RolloutJob
from .actor import Message
from .connection import Connection
from .pickling import load_back
from .pool import Link, Order, WorkerPool

logger = logging.getLogger(__name__)

ROUND = 0.002  # the least seconds from one round of messages to the next: a Ray call costs more than a message
RECHECK = 0.02  # the same, for reservations that have to wait
IDLE = 0.2
HURRIED_EXIT, PATIENT_EXIT = 0.3, 30.0  # seconds to wait for the workers and Ray to go; the rest is done unwatched
SUSPECT_DEATHS = 2  # after these a rollout runs alone, so that one more death is known to be its doing


class RayRunner:
    """All but `submit` and `close` happens on one thread of its own."""

    def __init__(self, task: RolloutContext, ledger: Ledger, pool: WorkerPool, connection: Connection) -> None:
        self._task, self._ledger, self._pool, self._connection = task, ledger, pool, connection
        self._tracker = dspy.settings.usage_tracker
        pool.tracks_usage = self._tracker is not None
        self.slots = 0
        self._backlog: deque[Order] = deque()
        self._waiting: list[tuple[Link, int, Reservation]] = []
        self._next_recheck = 0.0
        self._closed = False
        self._error: BaseException | None = None
        self._begun = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="cevolve-ray", daemon=True)

    def start(self) -> None:
        """Returns once a worker is ready, and raises if none will be."""
        try:
            self._thread.start()
            with suppress(Halt):  # a cap on seconds, which the first rollout will report
                while not self._begun.wait(IDLE):
                    self._ledger.check()
            if self._error is not None:
                raise self._error
        except BaseException as error:
            self._ledger.halt(error)
            self.close()
            raise

    def submit(self, job: RolloutJob, done: Callable[[Rollout | BaseException], None]) -> None:
        self._backlog.append(Order(job, done))
        if self._error is not None:
            self._refuse(self._error)
        self._pool.events.put(None)

    def close(self) -> None:
        hurry = isinstance(self._ledger.error, KeyboardInterrupt) or self._ledger.cap == "seconds"
        self._closed = True
        self._pool.events.put(None)
        self._thread.join(HURRIED_EXIT if hurry else PATIENT_EXIT)

    def _serve(self) -> None:
        try:
            while not self._closed:
                self._round()
        except BaseException as error:
            self._error = error
            self._ledger.halt(error)
            for link in self._pool.links:
                self._backlog.extend(self._release(link))
            self._refuse(error)
        finally:
            self._begun.set()
            self._pool.shutdown()
            self._connection.close()

    def _round(self) -> None:
        pool = self._pool
        if self._ledger.halted:
            self._refuse(Halt())
        else:
            pool.survey()
            self.slots = max(1, len(pool.links)) * pool.layout.threads
        self._recheck()
        self._deal()
        pool.flush()
        time.sleep(ROUND)
        try:
            events = [pool.events.get(timeout=RECHECK if self._waiting else IDLE)]
        except queue.Empty:
            return
        events += [pool.events.get() for _ in range(pool.events.qsize())]
        for event in events:
            if event is not None and not event[0].gone and not self._closed:
                self._hear(*event)

    def _deal(self) -> None:
        """Each job goes to the worker with the least in hand. A suspect waits until one has nothing."""
        links = [link for link in self._pool.links if link.ready and not _isolating(link)]
        while self._backlog and links:
            link, alone = min(links, key=lambda link: len(link.orders)), self._backlog[0].deaths >= SUSPECT_DEATHS
            if len(link.orders) >= (1 if alone else self._pool.layout.threads):
                return
            link.give(self._backlog.popleft())
            if alone:
                links.remove(link)

    def _hear(self, link: Link, method: str, future: Any) -> None:
        try:
            result = future.result()
        except Exception as error:
            self._on_worker_lost(link, error)
            return
        link.calls.remove(method)
        link.placed = True
        if method == "load":
            if result is not None:
                raise result
            link.ready = True
            self._begun.set()
        elif method == "collect":
            with self._ledger.together():
                for message in pickle.loads(result):
                    with suppress(Halt):  # the ledger keeps the reason, and each worker learns at its next request
                        self._handle(link, message)
            if isinstance(self._ledger.error, StoreError):  # SQLite may have undone the whole batch's reservations
                raise self._ledger.error

    def _handle(self, link: Link, message: Message) -> None:
        match message:
            case ("open", ticket, reservation):
                self._open(link, ticket, reservation)
            case ("charge", key, paid, reply):
                self._ledger.charge(link.reservations.pop(key), paid, reply)
            case ("done", number, data, pickled):
                rollout = self._rebuild(data, pickled)
                link.orders.pop(number).done(rollout)
            case ("fail", key, fault):
                self._ledger.fail(link.reservations.pop(key), fault)
            case ("note", text):
                self._ledger.note(text)
            case ("raised", number, pickled):
                error = load_back(pickled, self._pool.payload.classes)
                link.orders.pop(number).done(error)
            case ("usage", model, entries):
                for entry in entries:
                    self._tracker.add_usage(model, entry)

    def _open(self, link: Link, ticket: int, reservation: Reservation) -> None:
        try:
            answer = self._ledger.try_open(reservation)
        except Halt:
            link.outbox.append(("answer", ticket, Halt()))
            return
        if isinstance(answer, float):
            self._waiting.append((link, ticket, reservation))
            return
        if answer is None:
            link.reservations[reservation.key] = reservation
        link.outbox.append(("answer", ticket, answer))

    def _recheck(self) -> None:
        """Thousands of reservations may wait out a rate limit; asking again gets a fifth of the time at most."""
        if not self._waiting or (started := time.monotonic()) < self._next_recheck:
            return
        waiting, self._waiting = self._waiting, []
        for link, ticket, reservation in waiting:
            if not link.gone:
                self._open(link, ticket, reservation)
        self._next_recheck = started + max(RECHECK, 5 * (time.monotonic() - started))

    def _rebuild(self, data: dict[str, Any], pickled: bytes | None) -> Rollout:
        rollout = Rollout.load(data)
        if pickled is not None:
            rollout.prediction = dspy.Prediction(load_back(pickled, self._pool.payload.classes))
        if not rollout.whole:
            raise ProgramError(
                "A Ray worker's prediction holds an object of a class that this process has not loaded. Import the "
                f"class at the top of the program's module. The prediction: {clip(str(data['encoded']), 300)}"
            )
        return rollout

    def _on_worker_lost(self, link: Link, error: Exception) -> None:
        orders = self._release(link)
        if link.ready:
            logger.warning("A Ray worker was lost. Its %d rollouts in flight are run again.", len(orders))
            logger.debug("Ray's account of the loss: %s", error)
        for order in reversed(orders):
            order.deaths += 1
            if order.deaths > SUSPECT_DEATHS:
                order.done(self._killer(order, error))
            else:
                self._backlog.appendleft(order)
        self._pool.drop(link, error)

    def _release(self, link: Link) -> list[Order]:
        orders, reservations, link.orders, link.reservations = link.orders, link.reservations, {}, {}
        for reservation in reservations.values():
            with suppress(Halt):
                self._ledger.abandon(reservation)
        return list(orders.values())

    def _killer(self, order: Order, error: Exception) -> ProgramError:
        example = self._task.examples[order.job.split][order.job.example]
        return ProgramError(
            f"{order.deaths} Ray workers died while running the example "
            f"{{{clip(show_fields(example, separator=', '), 300)}}}, the last with nothing else in hand. The program "
            f"or the metric crashes on it, or runs out of memory. Fix that, or leave the example out.\n"
            f"Ray says: {clip(str(error), 1_000)}"
        )

    def _refuse(self, error: BaseException) -> None:
        with suppress(IndexError):  # `submit` may be emptying it too
            while True:
                self._backlog.popleft().done(error)


def _isolating(link: Link) -> bool:
    return len(link.orders) == 1 and next(iter(link.orders.values())).deaths >= SUSPECT_DEATHS
