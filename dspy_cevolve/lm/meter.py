"""Routes each request that a job makes through any `dspy.LM` past the ledger.

DSPy's callbacks fire once for all of a call's retries and cannot return a stored reply, and an LM that a metric or
a program keeps in a closure cannot be swapped for a copy. So the two functions through which every LM executes are
wrapped, once a process. Outside a job they do exactly what they did before.
"""

import asyncio
import copy
import itertools
import json
import threading
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import dspy
from dspy._vendor.lm15.serde import request_to_dict, response_from_dict, response_to_dict
from dspy.clients import costs, execution
from dspy.clients.call_result import CallResult, combine

from .._util.digest import digest
from ..errors import BudgetError
from ..spend import NOTHING, ONE_CALL, Spend
from .faults import classify, redact
from .ledger import Gate, Halt, Reservation
from .pricing import Pricing, most_input_tokens, most_output_tokens

T = TypeVar("T")
_SETTING = "cevolve_tab"  # in DSPy's own context, which reaches its thread pools too
# An engine that calls another LM makes one request, not two: the inner could wait for ever on the outer's reservation.
_SENDING: "ContextVar[Meter | None]" = ContextVar("cevolve_sending", default=None)


@dataclass
class JobCost:
    """A job's logical cost: each request once, whether it was sent, retried, cached or replayed."""

    own: Spend = NOTHING
    shared: dict[str, Spend] = field(default_factory=dict)  # by request, so that the plan counts each once
    ceiling: Spend = NOTHING  # of its dearest request

    def dump(self) -> list[Any]:
        return [self.own.row(), {key: spend.row() for key, spend in self.shared.items()}, self.ceiling.row()]

    @classmethod
    def load(cls, data: list[Any]) -> "JobCost":
        return cls(Spend(*data[0]), {key: Spend(*row) for key, row in data[1].items()}, Spend(*data[2]))


class Meter:
    """One for each process that works for a run."""

    def __init__(self, gate: Gate, pricing: Pricing, *, keeps_replies: bool) -> None:
        self.gate, self.pricing, self.keeps_replies = gate, pricing, keeps_replies
        self._single: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.unlisted: set[str] = set()  # look-ups in DSPy's price table that found nothing
        self._name, self._serials = uuid.uuid4().hex[:12], itertools.count()
        _install()

    def fresh_key(self) -> str:
        return f"{self._name}.{next(self._serials)}"

    def single_attempt(self, lm: dspy.BaseLM) -> dspy.BaseLM:
        if lm not in self._single:
            single = copy.copy(lm)
            single.num_retries, single.history = 0, []
            self._single[lm] = single
        return self._single[lm]


class JobAccount:
    """The requests of one job."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.bill = JobCost()
        self.void: BaseException | None = None
        self._made: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def charging(self, role: str, scope: str, *, shared: bool = False, **settings: Any) -> Iterator[None]:
        """Requests in one `scope` with the same content get the same stored reply."""
        if shared:
            self._made.clear()  # a judge that is asked again for its advice repeats itself
        try:
            with dspy.context(**{_SETTING: CallScope(self, role, scope, shared)}, disable_history=True, **settings):
                yield
        finally:
            if self.void is not None:  # even if the user's code caught it and carried on
                raise self.void

    def key(self, content: str) -> str:
        """A job that sends one request twice wants two samples."""
        with self._lock:
            self._made[content] += 1
            return f"{content}.{self._made[content]}"

    def add(self, reservation: Reservation, cost: Spend) -> None:
        with self._lock:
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
    account: JobAccount
    role: str
    scope: str
    shared: bool


class _Request:
    """The steps of one request."""

    def __init__(self, scope: CallScope, lm: dspy.BaseLM, call: Any) -> None:
        self.account, self.meter, self.lm, self.call = scope.account, scope.account.meter, lm, call
        self.kept = self.meter.keeps_replies or scope.shared
        pricing, ceiling = self.meter.pricing, ONE_CALL
        content = request_to_dict(call.request) if self.kept or pricing.reserves else {}
        if pricing.reserves:
            ceiling = self.abort_on_stop(
                pricing.ceiling, lm, most_input_tokens(content), most_output_tokens(call.request)
            )
        key = self.account.key(digest(scope.scope, content, call.rollout_id)) if self.kept else self.meter.fresh_key()
        self.reservation = Reservation(key, scope.role, lm.model, ceiling, scope.shared)

    def abort_on_stop(self, step: Callable[..., T], *arguments: Any) -> T:
        """If the step may not go on, nor may the job."""
        try:
            return step(*arguments)
        except (Halt, BudgetError) as stop:
            self.account.void = stop
            raise Halt from stop

    def ready(self) -> CallResult | None:
        """A result that costs nothing, or None once an attempt is reserved."""
        if self.account.void is not None:
            raise Halt
        if cached := execution._cached(self.lm, self.call):
            self.account.add(self.reservation, self._cost(cached))
            return cached
        stored = self.abort_on_stop(self.meter.gate.open, self.reservation)
        if stored is None:
            return None
        data = json.loads(stored)
        self.account.add(self.reservation, Spend(*data["cost"]))
        logprobs = self.call.request.config.logprobs is not None
        result = CallResult.native(
            response_from_dict(data["response"]), model_type=self.lm.model_type, logprobs=logprobs
        )
        return replace(result, usage={}, cache_hit=True)

    def attempt(self, send: Callable[..., CallResult]) -> CallResult:
        call = replace(self.call, cache=False) if self.call.cache else self.call
        token = _SENDING.set(self.meter)
        try:
            return send(self.meter.single_attempt(self.lm), call)
        finally:
            _SENDING.reset(token)

    def answered(self, result: CallResult) -> CallResult:
        cost, reply = self._cost(result), None
        if self.kept:
            reply = json.dumps({"response": response_to_dict(result.responses[0]), "cost": cost.row()}, default=str)
        self.abort_on_stop(self.meter.gate.settle, self.reservation, cost, reply)
        self.account.add(self.reservation, cost)
        execution._store(self.lm, self.call, result)
        return result

    def failed(self, error: BaseException) -> None:
        """Returns if the request is to be sent again."""
        fault = classify(error, self.lm)
        self.abort_on_stop(self.meter.gate.fail, self.reservation, fault)
        if fault.kind == "request":
            self.account.add(self.reservation, ONE_CALL)
            error.args = (redact(str(error), self.lm),)
            raise error

    def _cost(self, result: CallResult) -> Spend:
        usage, pricing = result.responses[0].usage, self.meter.pricing
        if usage is not None and usage.input_tokens is not None and usage.output_tokens is not None:
            return pricing.cost(self.lm, usage.input_tokens, usage.output_tokens, result.cost)
        if pricing.reserves:  # a server that reports no usage may have used all that was reserved
            return self.reservation.ceiling
        return pricing.cost(self.lm, len(str(request_to_dict(self.call.request))) // 4, len(str(result.outputs)) // 4)


def _execute(send: Callable[..., CallResult], lm: dspy.BaseLM, call: Any) -> CallResult:
    if (scope := _current_scope()) is None:
        return send(lm, call)
    results = []
    for single in _singles(call):
        request = _Request(scope, lm, single)
        while (result := request.ready()) is None:
            try:
                result = request.attempt(send)
            except BaseException as error:
                request.failed(error)
            else:
                result = request.answered(result)
                break
        results.append(result)
    return results[0] if len(results) == 1 else combine(results, model_type=lm.model_type)


async def _aexecute(send: Callable[..., Any], lm: dspy.BaseLM, call: Any) -> CallResult:
    if _current_scope() is None:
        return await send(lm, call)

    def blocking(single_lm: dspy.BaseLM, single: Any) -> CallResult:
        if isinstance(lm.engine, str) or lm.async_engine is None:
            return execution.execute.__wrapped__(single_lm, single)  # shares the open connections
        return asyncio.run(send(single_lm, single))

    # On a thread of its own, a request is settled and stored even if the program cancels it.
    return await asyncio.to_thread(_execute, blocking, lm, call)


def _singles(call: Any) -> list[Any]:
    if call.n == 1:
        return [call]
    return [replace(one, n=1, rollout_id=(call.rollout_id, index)) for index, one in enumerate(call.candidates())]


# A plain thread that a program starts has no context, but its predictors carry their run's tag.
STRAY_SCOPES: "weakref.WeakValueDictionary[str, CallScope]" = weakref.WeakValueDictionary()
_INSTALLING = threading.Lock()


def _current_scope() -> CallScope | None:
    if _SENDING.get():
        return None
    scope = dspy.settings.get(_SETTING)
    if scope is None and STRAY_SCOPES and (callers := dspy.settings.caller_modules):
        return STRAY_SCOPES.get(str(getattr(callers[-1], "stage", "")).partition(":")[0])
    return scope


def _install() -> None:
    with _INSTALLING:
        if getattr(execution.execute, "metered", False):
            return
        originals = execution.execute, execution.aexecute

        def execute(lm: dspy.BaseLM, call: Any) -> CallResult:
            return _execute(originals[0], lm, call)

        async def aexecute(lm: dspy.BaseLM, call: Any) -> CallResult:
            return await _aexecute(originals[1], lm, call)

        vars(execute).update(metered=True, __wrapped__=originals[0])
        execution.execute, execution.aexecute = execute, aexecute
        if not _is_metered():
            execution.execute, execution.aexecute = originals
            raise BudgetError(
                f"DSPy {dspy.__version__} sends requests in a way that this version of dspy-cevolve cannot count. "
                'Upgrade dspy-cevolve, or install "dspy==3.5.1".'
            )
        if look_up := getattr(costs, "model_info", None):
            costs.model_info = _skipping_unlisted(look_up)


def _skipping_unlisted(look_up: Callable[..., Any]) -> Callable[..., Any]:
    """After each call to a model that its price table lacks, DSPy searches the whole table, for half the call's CPU."""

    def model_info(*arguments: Any, **options: Any) -> Any:
        if (meter := _SENDING.get()) is None:
            return look_up(*arguments, **options)
        if (key := repr((arguments, options))) in meter.unlisted:
            return {}
        if not (info := look_up(*arguments, **options)):
            meter.unlisted.add(key)
        return info

    return model_info


def _is_metered() -> bool:
    """Prove on a model that does nothing that the wrapper sees calls, since a budget rests on that."""

    class Seen(BaseException):
        pass

    class Tripwire:
        @property
        def account(self) -> JobAccount:
            raise Seen

        def complete(self, request: Any) -> None:
            return None

    try:
        with dspy.context(**{_SETTING: Tripwire()}, callbacks=[]):
            dspy.LM("local/tripwire", engine=Tripwire(), cache=False, num_retries=0)("?")
    except Seen:
        return True
    except Exception:
        pass
    return False
