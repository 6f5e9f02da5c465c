"""Every use of DSPy that its documentation does not promise. No other module may make one.

DSPy's callbacks fire once for all of a call's retries and cannot return a stored reply, and an LM that a metric or a
program keeps in a closure cannot be swapped for a copy. So the two functions through which every LM executes are
wrapped for as long as a run needs that. A call that has no `Handler` does exactly what it did before.
"""

import asyncio
import copy
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Protocol

import dspy
from dspy import lm15

from ..errors import BudgetError

_UNSUPPORTED = (
    f"DSPy {dspy.__version__} works in a way that this version of dspy-cevolve does not know ({{}}). Upgrade "
    'dspy-cevolve, or install "dspy==3.5.1".'
)

try:
    from dspy._vendor.lm15.serde import request_to_dict
    from dspy._vendor.lm15.types import EFFORT_THINKING_BUDGETS as EFFORT_THINKING_BUDGETS
    from dspy.adapters.base import user_message as user_message
    from dspy.adapters.utils import apply_output_field_defaults as apply_output_field_defaults
    from dspy.adapters.utils import format_field_value as format_field_value
    from dspy.adapters.utils import parse_value as parse_value
    from dspy.clients import execution
    from dspy.clients.backend_selection import CLIENT_KEYS as CLIENT_KEYS
    from dspy.clients.backend_selection import select_backend as select_backend
    from dspy.clients.call_result import CallResult, combine
    from dspy.clients.call_result import response_text as response_text
    from dspy.clients.model_metadata import model_info as model_info
    from dspy.clients.requests import build_request as build_request
    from dspy.predict.parameter import Parameter as Parameter
    from dspy.utils.saving import get_dependency_versions as get_dependency_versions
    from dspy.utils.usage_tracker import UsageTracker as UsageTracker
except ImportError as missing:
    raise ImportError(_UNSUPPORTED.format(missing)) from missing

_HANDLER = "cevolve_handler"  # a key of DSPy's own context, which reaches its thread pools too
# An engine that calls another LM makes one request, not two: the inner could wait for ever on the outer's reservation.
_SENDING = ContextVar("cevolve_sending", default=False)


def input_keys(example: dspy.Example) -> set[str] | None:
    """The names given to `with_inputs`, which the example need not have."""
    return example._input_keys


def is_compiled(module: dspy.Module) -> bool:
    return module._compiled


def set_compiled(module: dspy.Module, compiled: bool) -> None:
    """A compiled module hides its predictors from the optimizer of a parent module."""
    module._compiled = compiled


def detached(prediction: dspy.Prediction) -> dspy.Prediction:
    """A copy without the link to its signature, a class made at run time that `pickle` refuses."""
    result = copy.copy(prediction)
    result._store = dict(prediction._store)
    if prediction.completions is not None:
        result._completions = copy.copy(prediction.completions)
        result._completions.signature = None
    return result


class AdapterWithOptions(dspy.Adapter):
    """An adapter that can add options to each of its requests."""

    def request_options(self, lm: dspy.BaseLM, signature: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _call_preprocess(self, lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Any, inputs: Any) -> Any:
        signature = super()._call_preprocess(lm, lm_kwargs, signature, inputs)
        lm_kwargs.update(self.request_options(lm, signature))
        return signature


@dataclass(frozen=True)
class Reply:
    """The answer to a `Call`."""

    _result: CallResult

    @property
    def response(self) -> lm15.Response:
        return self._result.responses[0]

    @property
    def dollars(self) -> float | None:
        """DSPy's own figure, which knows of cached input."""
        return self._result.cost


class Call:
    """One request that an LM is about to send. A call with `n=3` is three of these."""

    def __init__(self, lm: dspy.BaseLM, prepared: Any) -> None:
        self.lm, self._prepared = lm, prepared
        self.request: lm15.Request = prepared.request
        self.rollout_id = prepared.rollout_id

    def content(self) -> dict[str, Any]:
        """The request as JSON values. Stored replies are found by it."""
        return request_to_dict(self.request)

    def cached(self) -> Reply | None:
        result = execution._cached(self.lm, self._prepared)
        return None if result is None else Reply(result)

    def cache(self, reply: Reply) -> None:
        execution._store(self.lm, self._prepared, reply._result)

    def replay(self, response: lm15.Response) -> Reply:
        """A stored response as a reply that DSPy counts no usage for."""
        logprobs = self.request.config.logprobs is not None
        result = CallResult.native(response, model_type=self.lm.model_type, logprobs=logprobs)
        return Reply(replace(result, usage={}, cache_hit=True))

    def send(self) -> Reply:
        """Make one attempt, past DSPy's cache and retries."""
        lm, prepared = object.__new__(type(self.lm)), replace(self._prepared, cache=False)
        vars(lm).update(vars(self.lm), num_retries=0)
        token = _SENDING.set(True)
        try:
            if prepared.asynchronous and not isinstance(lm.engine, str) and lm.async_engine is not None:
                return Reply(asyncio.run(_patch.aexecute(lm, prepared)))
            return Reply(_patch.execute(lm, prepared))  # for an async caller too, to share the open connections
        finally:
            _SENDING.reset(token)


class Handler(Protocol):
    def answer(self, call: Call) -> Reply:
        """Takes the place of DSPy's cache, retries and sending."""


# A plain thread that a program starts has no context, but its predictors' `stage` can be "<key here>:<any text>".
STRAY_HANDLERS: "weakref.WeakValueDictionary[str, Handler]" = weakref.WeakValueDictionary()


@contextmanager
def handling(handler: Handler, **settings: Any) -> Iterator[None]:
    """A `dspy.context` in which `handler` answers every LM."""
    with intercepting(), dspy.context(**{_HANDLER: handler}, **settings):
        yield


@contextmanager
def intercepting() -> Iterator[None]:
    """Keep DSPy wrapped. Raises a `BudgetError` if this version of DSPy would let requests pass uncounted."""
    _patch.acquire()
    try:
        yield
    finally:
        _patch.release()


class _Patch:
    """In place while anyone holds it. `execute` and `aexecute` are the functions that it replaced."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._tested = False

    def acquire(self) -> None:
        with self._lock:
            if not self._holders:
                try:
                    self._install()
                except Exception as error:
                    raise BudgetError(_UNSUPPORTED.format(f"{type(error).__name__}: {error}")) from error
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._remove()

    def _install(self) -> None:
        self.execute, self.aexecute = execution.execute, execution.aexecute
        execution.execute, execution.aexecute = _execute, _aexecute
        try:
            if not self._tested:
                with ThreadPoolExecutor(1) as thread:  # which has neither the caller's context nor a running loop
                    thread.submit(_SelfTest().run).result()
        except BaseException:
            self._remove()
            raise
        self._tested = True

    def _remove(self) -> None:
        execution.execute, execution.aexecute = self.execute, self.aexecute


_patch = _Patch()


def _current_handler() -> Handler | None:
    if _SENDING.get():
        return None
    handler = dspy.settings.get(_HANDLER)
    if handler is None and STRAY_HANDLERS and (callers := dspy.settings.caller_modules):
        return STRAY_HANDLERS.get(str(getattr(callers[-1], "stage", "")).partition(":")[0])
    return handler


def _execute(lm: dspy.BaseLM, prepared: Any) -> CallResult:
    if (handler := _current_handler()) is None:
        return _patch.execute(lm, prepared)
    if prepared.n == 1:
        return handler.answer(Call(lm, prepared))._result
    results = []
    for index, candidate in enumerate(prepared.candidates()):
        single = replace(candidate, n=1, rollout_id=(prepared.rollout_id, index))
        results.append(handler.answer(Call(lm, single))._result)
    return combine(results, model_type=lm.model_type)


async def _aexecute(lm: dspy.BaseLM, prepared: Any) -> CallResult:
    if _current_handler() is None:
        return await _patch.aexecute(lm, prepared)
    # On a thread of its own, a request is settled and stored even if the program cancels it.
    return await asyncio.to_thread(_execute, lm, prepared)


class _SelfTest:
    """Both an engine and a handler, to prove on a model that costs nothing what a budget rests on."""

    def __init__(self) -> None:
        self.steps: list[str] = []

    def run(self) -> None:
        lm = dspy.LM("local/dspy-cevolve-self-test", engine=self)
        with dspy.context(**{_HANDLER: self}, callbacks=[], usage_tracker=None, send_stream=None, disable_history=True):
            outputs = lm("sync", n=2) + asyncio.run(lm.acall("async"))
        if outputs != ["replayed"] * 3 or self.steps != ["handler", "engine"] * 3:
            raise RuntimeError(f"three test requests took the steps {self.steps} and gave {outputs}")

    def complete(self, request: lm15.Request) -> lm15.Response:
        self.steps.append("engine")
        return lm15.Response(None, request.model, lm15.Message.assistant("sent"), "stop", lm15.Usage())

    def answer(self, call: Call) -> Reply:
        self.steps.append("handler")
        sent = call.send()
        call.cache(sent)
        reply = call.cached() or sent  # the user may have turned the cache off
        if response_text(reply.response) != "sent" or reply.dollars is not None or not call.content()["messages"]:
            raise RuntimeError(f"a test request was answered with {reply.response!r}")
        return call.replay(replace(reply.response, message=lm15.Message.assistant("replayed")))
