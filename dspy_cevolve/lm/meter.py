"""Routes each request that a job makes through any `dspy.LM` past the ledger."""

import itertools
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._util.digest import digest
from .._util.dspy_internals import Call, Reply, handling, response_text
from ..errors import BudgetError, StoreError
from ..spend import NOTHING, ONE_CALL, Spend
from .faults import classify, redact
from .ledger import Gate, Halt, Reservation
from .pricing import Pricing, most_input_tokens, most_output_tokens
from .replies import dump_reply, load_reply

T = TypeVar("T")


@dataclass
class JobCost:
    """A job's logical cost: each request once, whether it was sent, retried, cached or replayed."""

    own: Spend = NOTHING
    shared: dict[str, Spend] = field(default_factory=dict)  # by request, so that the plan counts each once
    ceiling: Spend = NOTHING  # of its most expensive request

    def dump(self) -> list[Any]:
        return [self.own.row(), {key: spend.row() for key, spend in self.shared.items()}, self.ceiling.row()]

    @classmethod
    def load(cls, data: list[Any]) -> "JobCost":
        return cls(Spend(*data[0]), {key: Spend(*row) for key, row in data[1].items()}, Spend(*data[2]))


class Meter:
    """One for each process that works for a run."""

    def __init__(self, gate: Gate, pricing: Pricing, *, keeps_replies: bool) -> None:
        self.gate, self.pricing, self.keeps_replies = gate, pricing, keeps_replies
        self._name, self._serials = uuid.uuid4().hex[:12], itertools.count()

    def fresh_key(self) -> str:
        return f"{self._name}.{next(self._serials)}"


class JobAccount:
    """The requests of one job."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.bill = JobCost()
        self.void: BaseException | None = None
        self.cache_hits = 0  # requests that DSPy's cache answered
        self.provider_error = ""  # set if the provider kept failing on a request that nothing shows to be at fault
        self._made: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def charging(self, role: str, scope: str, *, shared: bool = False, **settings: Any) -> Iterator[None]:
        """Requests in one `scope` with the same content get the same stored reply."""
        if shared:
            self._made.clear()  # a judge that is asked again for its advice repeats itself
        try:
            with handling(CallScope(self, role, scope, shared), disable_history=True, **settings):
                yield
        finally:
            if self.void is not None:  # even if the user's code caught it and carried on
                raise self.void

    def key(self, content: str) -> str:
        """A job that sends one request twice wants two samples."""
        with self._lock:
            self._made[content] += 1
            return f"{content}.{self._made[content]}"

    def add(self, reservation: Reservation, cost: Spend, *, cached: bool = False) -> None:
        with self._lock:
            self.cache_hits += cached
            if reservation.shared:
                self.bill.shared[reservation.key] = cost
            else:
                self.bill.own += cost
            if (reservation.ceiling.dollars, reservation.ceiling.tokens) > (
                self.bill.ceiling.dollars,
                self.bill.ceiling.tokens,
            ):
                self.bill.ceiling = reservation.ceiling

    def take(self) -> JobCost:
        with self._lock:
            bill, self.bill = self.bill, JobCost()
            return bill


@dataclass(frozen=True)
class CallScope:
    """Answers the requests that one job makes in one role."""

    account: JobAccount
    role: str
    scope: str
    shared: bool

    def answer(self, call: Call) -> Reply:
        request = _Request(self, call)
        while (reply := request.ready()) is None:
            try:
                reply = call.send()
            except BaseException as error:
                request.failed(error)
            else:
                request.answered(reply)
                break
        return reply


class _Request:
    """The steps of one request."""

    def __init__(self, scope: CallScope, call: Call) -> None:
        self.account, self.meter, self.call = scope.account, scope.account.meter, call
        self.kept = self.meter.keeps_replies or scope.shared
        pricing, ceiling = self.meter.pricing, ONE_CALL
        content = call.content() if self.kept or pricing.reserves else {}
        if pricing.reserves:
            ceiling = self.abort_on_stop(
                pricing.ceiling, call.lm, most_input_tokens(content), most_output_tokens(call.request)
            )
        key = self.account.key(digest(scope.scope, content, call.rollout_id)) if self.kept else self.meter.fresh_key()
        self.reservation = Reservation(key, scope.role, call.lm.model, ceiling, scope.shared)

    def abort_on_stop(self, step: Callable[..., T], *arguments: Any) -> T:
        """If the step may not go on, nor may the job."""
        try:
            return step(*arguments)
        except (Halt, BudgetError, StoreError) as stop:
            self.account.void = stop
            raise Halt from stop

    def ready(self) -> Reply | None:
        """A reply that costs nothing, or None once an attempt is reserved."""
        if self.account.void is not None:
            raise Halt
        if cached := self.call.cached():
            self.account.add(self.reservation, self._cost(cached), cached=True)
            return cached
        stored = self.abort_on_stop(self.meter.gate.open, self.reservation)
        if stored is None:
            return None
        response, cost = self.abort_on_stop(load_reply, stored)
        self.account.add(self.reservation, cost)
        return self.call.replay(response)

    def answered(self, reply: Reply) -> None:
        cost = self._cost(reply)
        stored = dump_reply(reply.response, cost) if self.kept else None
        self.abort_on_stop(self.meter.gate.settle, self.reservation, cost, stored)
        self.account.add(self.reservation, cost)
        self.call.cache(reply)

    def failed(self, error: BaseException) -> None:
        """Returns if the request is to be sent again."""
        fault = classify(error, self.call.lm)
        self.abort_on_stop(self.meter.gate.fail, self.reservation, fault)
        if fault.kind == "request":
            self.account.add(self.reservation, ONE_CALL)
            error.args = (redact(str(error), self.call.lm),)
            raise error

    def _cost(self, reply: Reply) -> Spend:
        usage, pricing, lm = reply.response.usage, self.meter.pricing, self.call.lm
        if usage is not None and usage.input_tokens is not None and usage.output_tokens is not None:
            return pricing.cost(lm, usage.input_tokens, usage.output_tokens, reply.dollars)
        if pricing.reserves:  # a server that reports no usage may have used all that was reserved
            return self.reservation.ceiling
        return pricing.cost(lm, len(str(self.call.content())) // 4, len(response_text(reply.response) or "") // 4)
