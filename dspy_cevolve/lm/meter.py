"""Routes each request that a job makes through any `dspy.LM` past the ledger."""

import itertools
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, TypeVar

import dspy

from .._util.digest import digest
from .._util.dspy_internals import Call, Reply, endpoint_of, handling
from ..errors import BudgetError, StoreError
from ..program.copying import all_predictors
from ..spend import NOTHING, ONE_CALL, Spend
from .diagnosis import Diagnosis, ModelRecord
from .faults import KEY_ADVICE, Fault, ModelRefusal, classify_attempt, for_the_caller
from .ledger import Gate, Halt, ModelDown, Reservation
from .pricing import Pricing, most_input_tokens, most_output_tokens
from .replies import dump_reply, load_reply
from .usage import usage_of

T = TypeVar("T")
_ENDPOINTS = "cevolve_endpoints"  # in DSPy's context
_FIRST_REQUESTS = 64  # of a stored run, which are searched for the current time
_TIMESTAMP_NOTE = (
    "A prompt holds the current date or time. If the program adds it, a resumed run cannot use the stored replies "
    "of the examples that were in progress, and pays for those again."
)


@dataclass
class JobCost:
    """A job's logical cost: each request once, whether it was sent, retried, cached or replayed."""

    own: Spend = NOTHING
    shared: dict[str, Spend] = field(default_factory=dict)  # by request, so that the plan counts each once
    ceiling: Spend = NOTHING  # of its most expensive request
    repeatable: dict[str, Spend] = field(default_factory=dict)  # those in `own` whose replies serve other jobs too

    def dump(self) -> list[Any]:
        shared, repeatable = ({key: one.row() for key, one in part.items()} for part in (self.shared, self.repeatable))
        return [self.own.row(), shared, self.ceiling.row(), *filter(None, [repeatable])]

    @classmethod
    def load(cls, data: list[Any]) -> "JobCost":
        shared, *repeatable = ({key: Spend(*row) for key, row in part.items()} for part in (data[1], *data[3:]))
        return cls(Spend(*data[0]), shared, Spend(*data[2]), *repeatable)

    def repeated(self, paid: set[str]) -> Spend:
        """The part of `own` whose requests are among those that are `paid` for. The others are added to those."""
        part = sum((spend for key, spend in self.repeatable.items() if key in paid), NOTHING)
        paid.update(self.repeatable)
        return part


def together(bills: Iterable[JobCost]) -> Spend:
    """What the jobs cost as the members of one answer."""
    paid: set[str] = set()
    return sum((bill.own - bill.repeated(paid) for bill in bills), NOTHING)


def paying_once(programs: Iterable[dspy.Module], lms: Iterable[dspy.BaseLM] = ()) -> dict[str, Any]:
    """DSPy settings under which jobs share the reply to a request, wherever a repeat would be the same sample."""
    own = [predictor.lm for program in programs for predictor in all_predictors(program).values()]
    return {_ENDPOINTS: [endpoint_of(lm) for lm in (dspy.settings.lm, *own, *lms) if isinstance(lm, dspy.BaseLM)]}


def _sample_name(call: Call) -> str | None:
    """The same for requests that may share a reply, in any process."""
    known = dspy.settings.get(_ENDPOINTS)
    if known is None or (sample := call.sample()) is None:
        return None
    if call.endpoint in known:  # named by its place, since a run may be resumed on another address
        return digest(sample, known.index(call.endpoint))
    return digest(sample, call.endpoint) if isinstance(call.endpoint, str) else None


class Meter:
    """What all jobs of a run share in one process: the way to the ledger, the prices, and each model's record."""

    def __init__(self, gate: Gate, pricing: Pricing, *, keeps_replies: bool) -> None:
        self.gate, self.pricing, self.keeps_replies = gate, pricing, keeps_replies
        self._name, self._serials = uuid.uuid4().hex[:12], itertools.count()
        self._records: dict[tuple[str, Any], ModelRecord] = {}
        self._noted: set[str] = set()
        self._searched = itertools.count()

    def record(self, lm: dspy.BaseLM) -> ModelRecord:
        key = lm.model, lm.kwargs.get("api_base")
        return self._records.get(key) or self._records.setdefault(key, ModelRecord())

    def note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.gate.note(text)

    def look_for_timestamp(self, content: dict[str, Any]) -> None:
        if next(self._searched) < _FIRST_REQUESTS:
            clocks, text = (time.localtime(), time.gmtime()), str(content)
            marks = [time.strftime(form, clock) for form in ("%Y-%m-%d", "%H:%M:") for clock in clocks]
            if any(mark in text for mark in (*marks, str(time.time())[:8])):
                self.note(_TIMESTAMP_NOTE)

    def fresh_key(self) -> str:
        return f"{self._name}.{next(self._serials)}"


class JobAccount:
    """The requests of one job."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.cost = JobCost()
        self.stop: BaseException | None = None  # why the job may not go on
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
            if self.stop is not None:  # even if the user's code caught it and carried on
                raise self.stop

    def key(self, content: str) -> str:
        """A job that sends one request twice wants two samples."""
        with self._lock:
            self._made[content] += 1
            return f"{content}.{self._made[content]}"

    def sample_key(self, sample: str, call: Call) -> str:
        """DSPy's cache gives one sample even to a job that asks twice."""
        return sample if call.uses_cache else self.key(sample)

    def add(self, reservation: Reservation, cost: Spend, *, cached: bool = False, repeatable: bool = False) -> None:
        with self._lock:
            self.cache_hits += cached
            if reservation.shared:
                self.cost.shared[reservation.key] = cost
            else:
                self.cost.own += cost
            if repeatable:
                self.cost.repeatable[reservation.key] = cost
            self.cost.ceiling = max(self.cost.ceiling, reservation.ceiling, key=attrgetter("dollars", "tokens"))

    def take(self) -> JobCost:
        with self._lock:
            cost, self.cost = self.cost, JobCost()
            return cost


@dataclass(frozen=True)
class CallScope:
    """Answers the requests that one job makes in one role."""

    account: JobAccount
    role: str
    scope: str
    shared: bool

    def answer(self, call: Call) -> Reply:
        return _Request(self, call).answer()


class _Request:
    """One request, from its reservation to its reply or the decision to give it up."""

    def __init__(self, scope: CallScope, call: Call, *, is_control: bool = False) -> None:
        self.scope, self.account, self.meter, self.call = scope, scope.account, scope.account.meter, call
        self.record = self.meter.record(call.lm)
        sample = None if scope.shared or is_control else _sample_name(call)
        self.repeatable = sample is not None
        self.kept = (self.meter.keeps_replies or scope.shared or self.repeatable) and not is_control
        pricing, ceiling = self.meter.pricing, ONE_CALL
        content = call.content() if self.kept or pricing.reserves else {}
        if pricing.reserves:
            ceiling = self.abort_on_stop(
                pricing.ceiling, call.lm, most_input_tokens(content), most_output_tokens(call.request)
            )
        if sample is not None:
            key = self.account.sample_key(sample, call)
        elif self.kept:
            key = self.account.key(digest(scope.scope, content, call.rollout_id))
        else:
            key = self.meter.fresh_key()
        self.reservation = Reservation(key, scope.role, call.lm.model, ceiling, scope.shared, is_control)
        if self.meter.keeps_replies:
            self.meter.look_for_timestamp(content)

    def abort_on_stop(self, step: Callable[..., T], *arguments: Any) -> T:
        """If the step may not go on, nor may the job."""
        try:
            return step(*arguments)
        except (Halt, BudgetError, StoreError) as stop:
            self.account.stop = stop
            raise Halt from stop
        except ModelDown as error:
            self.account.provider_error = str(error)
            raise

    def answer(self) -> Reply:
        diagnosis, failures = None, 0
        while (reply := self._free_reply()) is None:
            sent = time.monotonic()
            result = self._attempt()
            if isinstance(result, Reply):
                self.record.recovered += failures
                self.account.add(self.reservation, self._charge(result), repeatable=self.repeatable)
                self.call.cache(result)
                return result
            diagnosis = diagnosis or Diagnosis(self.record, self.call, self._inputs(), sent, self._send_control)
            failures += self._handle_failure(result, diagnosis).kind == "passing"
        return reply

    def _free_reply(self) -> Reply | None:
        """A reply that costs nothing, or None once an attempt is reserved."""
        if self.account.stop is not None:
            raise Halt
        if cached := self.call.cached():
            self.account.add(self.reservation, self._cost(cached), cached=True, repeatable=self.repeatable)
            return cached
        stored = self.abort_on_stop(self.meter.gate.open, self.reservation)
        if stored is None:
            return None
        response, cost = self.abort_on_stop(load_reply, stored)
        self.account.add(self.reservation, cost, repeatable=self.repeatable)
        return self.call.replay(response)

    def _attempt(self) -> Reply | BaseException:
        try:
            return self.record.send(self.call)
        except BaseException as error:
            return error

    def _charge(self, reply: Reply) -> Spend:
        cost = self._cost(reply)
        stored = dump_reply(reply.response, cost) if self.kept else None
        self.abort_on_stop(self.meter.gate.charge, self.reservation, cost, stored)
        return cost

    def _handle_failure(self, error: BaseException, diagnosis: Diagnosis) -> Fault:
        """Returns if the request is to be sent again."""
        fault = self._classify(error)
        certain = fault.kind == "request" or diagnosis.is_known_bad(fault)
        self.abort_on_stop(self.meter.gate.fail, self.reservation, replace(fault, kind="request") if certain else fault)
        if fault.kind == "abandoned":
            raise error
        if fault.kind in ("fatal", "option") or not (certain or diagnosis.fails_alone(fault)):
            return fault  # after a fatal one, the ledger lets no attempt follow
        self.account.add(self.reservation, fault.paid or ONE_CALL)
        if fault.kind not in ("request", "refused"):
            self.account.provider_error = fault.message
        raise for_the_caller(error, fault)

    def _send_control(self, call: Call) -> None:
        """Returns once the model has answered. If it refuses this request too, it refuses all."""
        control = _Request(self.scope, call, is_control=True)
        while True:
            self.abort_on_stop(self.meter.gate.open, control.reservation)
            result = control._attempt()
            if isinstance(result, Reply):
                control._charge(result)
                return
            self.record.outages += 1
            fault = control._classify(result)
            if fault.kind in ("refused", "request", "odd"):
                advice = KEY_ADVICE if fault.status == 403 else "Check the model's name and arguments, and the account."
                fault = replace(fault, kind="fatal", message=f"{fault.message} Other requests fail too. {advice}")
            self.abort_on_stop(self.meter.gate.fail, control.reservation, fault)
            if fault.kind == "abandoned":
                raise result

    def _classify(self, error: BaseException) -> Fault:
        fault = classify_attempt(error, self.call, repeats_refused=not self.reservation.is_control)
        if isinstance(error, ModelRefusal) and error.reply:
            return replace(fault, paid=self._cost(error.reply))
        return replace(fault, paid=self.meter.pricing.cost(self.call.lm, *fault.tokens)) if fault.tokens else fault

    def _inputs(self) -> str:
        """The same for one example under any prompt: a rollout's scope is "<individual>/<split>/<example>"."""
        return digest(self.scope.scope.partition("/")[2], self.call.content()["messages"][-1])

    def _cost(self, reply: Reply) -> Spend:
        usage = usage_of(self.call, reply.response)
        if usage.warning:
            self.meter.note(usage.warning)
        dollars = reply.dollars if usage.as_reported else None
        return self.meter.pricing.cost(self.call.lm, usage.inputs, usage.outputs, dollars)
