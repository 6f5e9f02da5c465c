"""The one place that counts spend. Every request asks here before it is sent, and reports here afterwards."""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Protocol

import dspy

from ..errors import ProviderError, StoreError
from ..spend import NOTHING, ONE_CALL, Spend
from ..store.database import Database
from .backoff import Backoff
from .faults import Fault

logger = logging.getLogger(__name__)

_RESERVED_CAPS = ("calls", "tokens", "dollars")
_OVERRUN_MARGIN = 2  # times the most by which a reply of the model has passed its ceiling


class Halt(BaseException):
    """Unwinds work that may not go on. Not an `Exception`, so that a program's `except` lets it pass."""


class ModelDown(dspy.LMServerError):
    """The model stayed unavailable, and the work goes on without it."""


@dataclass(frozen=True)
class Reservation:
    """One request, and the most that one attempt at it can cost."""

    key: str
    role: str
    model: str
    ceiling: Spend
    shared: bool  # other jobs may make the same request
    is_control: bool = False  # it only shows whether the model answers, so no plan holds it


class Gate(Protocol):
    """The ledger as a worker sees it, in this process or from another. Any method may raise `Halt`."""

    def open(self, reservation: Reservation) -> str | None:
        """Wait, then return the stored reply, or None once one attempt is reserved and may be sent."""

    def charge(self, reservation: Reservation, paid: Spend, reply: str | None) -> None: ...

    def fail(self, reservation: Reservation, fault: Fault) -> None:
        """The attempt failed. To try again, `open` it again."""

    def note(self, text: str) -> None:
        """Tell the user, once per run."""


class Ledger:
    """A reservation is on disk before its request leaves, so not even `kill -9` loses count of one."""

    def __init__(self, database: Database, caps: Mapping[str, float]) -> None:
        self._database, self._caps = database, caps
        self._paid, self._earlier_seconds = database.spend()
        self._lost: dict[str, Spend] = defaultdict(Spend, database.lost())
        self._reserved: dict[str, Reservation] = {}
        self._held: dict[str, Spend] = defaultdict(Spend)  # the reservations, by role
        self._overruns = {model: Spend(*row) for model, row in database.meta("overruns", {}).items()}
        self.notes: list[str] = database.meta("provider_notes", [])
        self._backoffs: dict[str, Backoff] = defaultdict(Backoff)
        self._rollouts = database.count_results("rollout")
        self._started = time.monotonic()
        self._changed = threading.Condition()
        self._storing = _Storing(self._changed, self.halt)
        self.has_sent = False
        self.halted = False
        self.error: BaseException | None = None  # why it halted; None for a cap, or a run that is over
        self.cap: str | None = None
        self.can_do_without: Callable[[set[str]], bool] = lambda models: False
        self.down: set[str] = set()  # the models that it does without, whose requests fail at once

    def seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def by_role(self) -> dict[str, Spend]:
        """Requests in flight count at their ceiling."""
        with self._changed:
            return {role: self._charged(role) for role in sorted({*self._paid, *self._held})}

    def total(self) -> Spend:
        """All but the rollouts, which the store counts as they finish."""
        return replace(sum(self.by_role().values(), Spend()), seconds=self.seconds())

    def paid(self) -> Spend:
        """The total without the requests in flight, so that it never falls."""
        with self._changed:
            return replace(sum(self._paid.values(), Spend()), seconds=self.seconds())

    def lost(self) -> Spend:
        """The part of the total that brought no reply: failed attempts, and those in flight at a crash."""
        with self._changed:
            return sum(self._lost.values(), Spend())

    def admit_rollout(self) -> None:
        with self._changed:
            if self._rollouts + 1 > self._caps.get("rollouts", math.inf):
                self._stop_at("rollouts")
            self._rollouts += 1

    def open(self, reservation: Reservation) -> str | None:
        with self._changed:
            while isinstance(answer := self.try_open(reservation), float):
                self._changed.wait(min(answer, 1.0))
            return answer

    def try_open(self, reservation: Reservation) -> str | float | None:
        """As `open`, but where that would wait, return the seconds after which to ask again at the latest."""
        with self._storing:
            self.check()
            if reservation.key in self._reserved:  # its twin is in flight, and will store the reply
                return math.inf
            if (reply := self._database.reply(reservation.key)) is not None:
                return reply
            if reservation.model in self.down:
                raise ModelDown("The model is unavailable.", model=reservation.model)
            backoff = self._backoffs[reservation.model]
            if overrun := self._overruns.get(reservation.model):
                reservation = replace(reservation, ceiling=reservation.ceiling + overrun * _OVERRUN_MARGIN)
            if wait := self._shortage(reservation) or backoff.delay(reservation.key, time.monotonic()):
                return wait
            self._hold(reservation.role, self._held[reservation.role] + reservation.ceiling)
            self._reserved[reservation.key] = reservation
            backoff.in_flight += 1
            self.has_sent = True
            return None

    def charge(self, reservation: Reservation, paid: Spend, reply: str | None) -> None:
        with self._storing:
            self._backoffs[reservation.model].answered(reservation.key)
            self._release(reservation, paid, reply, lost=reservation.is_control)

    def fail(self, reservation: Reservation, fault: Fault) -> None:
        with self._storing:
            backoff = self._backoffs[reservation.model]
            paid = fault.paid or (self._reserved[reservation.key].ceiling if fault.maybe_billed else ONE_CALL)
            self._release(reservation, paid, None, lost=fault.kind != "request")
            if fault.kind == "abandoned":
                return
            if fault.kind in ("request", "refused", "option"):  # the server is up, so there is nothing to wait for
                backoff.answered(reservation.key)
                return
            reason = "refused" if fault.kind == "fatal" else backoff.failed(reservation.key, fault, time.monotonic())
            if reason:
                heading = "refused a request" if fault.kind == "fatal" else f"is unavailable: {reason}"
                message = f"The {reservation.role} model {reservation.model} {heading}. {fault.message}"
                if fault.kind == "fatal" or not self.can_do_without({*self.down, reservation.model}):
                    self.halt(ProviderError(message))
                    raise Halt
                if reservation.model not in self.down:
                    logger.warning("%s\nGoing on without it.", message)
                    self.down.add(reservation.model)

    def abandon(self, reservation: Reservation) -> None:
        """The worker that held this reservation is gone; the request may have been sent and billed."""
        self.fail(reservation, Fault("abandoned", "", maybe_billed=True))

    def note(self, text: str) -> None:
        with suppress(Halt), self._storing:  # a store that fails halts the run at its next request
            if text not in self.notes:
                logger.warning(text)
                self.notes.append(text)
                self._database.set_meta(provider_notes=self.notes)

    @contextmanager
    def together(self) -> Iterator[None]:
        """One write for all the block's entries. What it reserves may be sent only once it has ended without error."""
        with self._changed, self._database.transaction():
            yield

    def halt(self, error: BaseException | None = None) -> None:
        """Send nothing more. The first reason stands."""
        with self._changed:
            if not self.halted:
                self.halted, self.error = True, error
            self._changed.notify_all()

    def check(self) -> None:
        if not self.halted and self.seconds() >= self._caps.get("seconds", math.inf):
            self._stop_at("seconds")
        if self.halted:
            raise Halt

    def drain(self, seconds: float) -> None:
        """Give the requests in flight, which are paid for, this long to arrive and be stored."""
        with self._changed:
            self._changed.wait_for(lambda: not self._reserved, seconds)

    def _charged(self, role: str) -> Spend:
        return self._paid.get(role, NOTHING) + self._held[role]

    def _shortage(self, reservation: Reservation) -> float:
        """Infinite if the reservation fits only once other requests have been charged; halts if it never will."""
        wait = 0.0
        for name in _RESERVED_CAPS:
            if (cap := self._caps.get(name)) is None:
                continue
            needed = getattr(reservation.ceiling, name) + sum(getattr(spend, name) for spend in self._paid.values())
            if needed > cap:
                self._stop_at(name)
            if self._reserved and needed + sum(getattr(spend, name) for spend in self._held.values()) > cap:
                wait = math.inf
        return wait

    def _release(self, reservation: Reservation, paid: Spend, reply: str | None, *, lost: bool) -> None:
        reserved = self._reserved.pop(reservation.key).ceiling
        if lost:
            self._lost[reservation.role] += paid
        self._backoffs[reservation.model].in_flight -= 1
        held = self._held[reservation.role] - reserved
        self._held[reservation.role] = held = held if held.calls else NOTHING  # no rounding dust
        self._paid[reservation.role] = self._paid.get(reservation.role, NOTHING) + paid
        self._changed.notify_all()
        self._hold(reservation.role, held, None if reply is None else (reservation.key, reply))
        if reservation.ceiling.tokens and paid.tokens > reservation.ceiling.tokens and paid != reserved:
            self._learn_overrun(reservation, paid - reservation.ceiling)

    def _learn_overrun(self, reservation: Reservation, excess: Spend) -> None:
        """The model reasons outside `max_tokens`, or its server ignores that limit. From now on it reserves more."""
        if excess.tokens > self._overruns.get(reservation.model, NOTHING).tokens:
            self._overruns[reservation.model] = Spend(tokens=excess.tokens, dollars=max(excess.dollars, 0))
            self._database.set_meta(overruns={model: spend.row() for model, spend in self._overruns.items()})
            self.note(f"{reservation.model} writes more than its max_tokens, so its requests now reserve more.")

    def _hold(self, role: str, held: Spend, reply: tuple[str, str] | None = None) -> None:
        """On disk, the requests in flight count as paid and lost, which is what a crash would make them."""
        if self._database.durable or reply:
            paid = self._paid.get(role, NOTHING)
            self._database.charge(role, paid + held, self._lost[role] + held, self.seconds(), reply)
        self._held[role] = held

    def _stop_at(self, cap: str) -> None:
        with self._changed:
            if not self.halted:
                self.cap = cap
            self.halt()
        raise Halt


class _Storing:
    """Holds the lock, and halts the run if the store fails. A class, since every request enters it twice."""

    def __init__(self, lock: threading.Condition, halt: Callable[[BaseException], None]) -> None:
        self._lock, self._halt = lock, halt

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if isinstance(error, StoreError):
                self._halt(error)
                raise Halt from error
        finally:
            self._lock.release()
