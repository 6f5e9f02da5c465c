"""Every use of DSPy that its documentation does not promise. No other module may make one.

DSPy's callbacks fire once for all of a call's retries and cannot return a stored reply, and an LM that a metric or a
program keeps in a closure cannot be swapped for a copy. So the two functions through which every LM executes are
wrapped for as long as a run needs that. Any other call does exactly what it did before.
"""

import asyncio
import copy
import json
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol

import dspy
from dspy import lm15

from ..errors import BudgetError
from .cancellation import Cancellation
from .digest import digest
from .patch import Patch
from .refused_options import Negotiation
from .threads import passed_on, passing_on

_UNSUPPORTED = (
    f"DSPy {dspy.__version__} works in a way that this version of dspy-cevolve does not know ({{}}). Upgrade "
    'dspy-cevolve, or install "dspy==3.5.1".'
)

try:
    from dspy._vendor.lm15.providers.base import HttpResponse
    from dspy._vendor.lm15.serde import request_to_dict
    from dspy._vendor.lm15.serde import response_from_dict as response_from_dict
    from dspy._vendor.lm15.serde import response_to_dict as response_to_dict
    from dspy._vendor.lm15.types import EFFORT_THINKING_BUDGETS as EFFORT_THINKING_BUDGETS
    from dspy.adapters.base import user_message as user_message
    from dspy.adapters.utils import apply_output_field_defaults as apply_output_field_defaults
    from dspy.adapters.utils import format_field_value as format_field_value
    from dspy.adapters.utils import parse_value as parse_value
    from dspy.clients import costs, execution
    from dspy.clients._http import retry_after_seconds as retry_after_seconds
    from dspy.clients._litellm import get_litellm
    from dspy.clients.backend_selection import CLIENT_KEYS as CLIENT_KEYS
    from dspy.clients.backend_selection import select_backend
    from dspy.clients.call_result import CallResult, combine
    from dspy.clients.call_result import response_text as response_text
    from dspy.clients.lm import LM  # a user's tests may replace `dspy.LM`
    from dspy.clients.model_metadata import model_info
    from dspy.clients.requests import build_request as build_request
    from dspy.predict.parameter import Parameter as Parameter
    from dspy.utils.saving import get_dependency_versions as get_dependency_versions
    from dspy.utils.usage_tracker import UsageTracker as UsageTracker
except ImportError as missing:
    raise ImportError(_UNSUPPORTED.format(missing)) from missing

_HANDLER, _CANCELLATION = "cevolve_handler", "cevolve_cancellation"  # in DSPy's context, which reaches its threads too
SHARER = "cevolve_sharer"  # there too: a member's `MemberRequests`
_NOT_OF_THE_ENDPOINT = {"api_key", "azure_ad_token_provider", "timeout"}
_MOST_CONNECTIONS = 100_000  # in effect no limit: the user's threads and tasks set it
_LITELLM_SYNC_POOL = threading.Semaphore(100)  # its async client has room for more
_IMPORTING = threading.Lock()
_NO_HANDLER = object()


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


def load_litellm() -> Any:
    """Takes seconds the first time."""
    with _IMPORTING:
        return get_litellm(feature="dspy-cevolve's prices and token counts")


class AdapterWithOptions(dspy.Adapter):
    """An adapter that can add options to each of its requests."""

    def request_options(self, lm: dspy.BaseLM, signature: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _call_preprocess(self, lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Any, inputs: Any) -> Any:
        signature = super()._call_preprocess(lm, lm_kwargs, signature, inputs)
        lm_kwargs.update(self.request_options(lm, signature))
        return signature


def routed(lm: dspy.LM, route: str) -> dspy.LM:
    """In a run or an ensemble, `lm` keeps its name for prices and stored replies, but is sent as `route`."""
    lm.cevolve_route = route
    return lm


def route_of(lm: dspy.BaseLM) -> str | None:
    return getattr(lm, "cevolve_route", None)


def endpoint_of(lm: dspy.BaseLM, options: Mapping[str, Any] | None = None) -> str | int:
    """Equal where requests go to the same place. That of a custom engine is a number, which holds in this process."""
    if not isinstance(lm.engine, str):
        return id(lm.engine)
    given = {**lm.kwargs, **(options or {})}
    return digest({name: given.get(name) for name in CLIENT_KEYS - _NOT_OF_THE_ENDPOINT})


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

    def again(self) -> "Reply":
        """A copy for another caller, which DSPy counts no usage for."""
        outputs = copy.deepcopy(self._result.outputs)
        return Reply(replace(self._result, outputs=outputs, usage={}, cost=None, cost_details={}, cache_hit=True))


class Call:
    """One request that an LM is about to send. A call with `n=3` is three of these."""

    def __init__(self, lm: dspy.BaseLM, prepared: Any) -> None:
        self.lm, self._prepared = lm, prepared
        self.request: lm15.Request = prepared.request
        self.rollout_id, self.is_async = prepared.rollout_id, prepared.asynchronous
        route = route_of(lm)
        self.negotiation = Negotiation(lm, replace(self.request, model=route) if route else self.request)

    def content(self) -> dict[str, Any]:
        """The request as JSON values. Stored replies are found by it."""
        return request_to_dict(self.request)

    @property
    def uses_cache(self) -> bool:
        layers = ("enable_memory_cache", "enable_disk_cache")  # a user's own cache need not have them
        return self._prepared.cache and any(getattr(dspy.cache, name, True) for name in layers)

    @property
    def endpoint(self) -> str | int:
        return endpoint_of(self.lm, self._prepared.options)

    def sample(self) -> str | None:
        """At one endpoint, equal for requests that get the same sample. None if each repeat gets a new one."""
        is_scripted = not getattr(self.lm, "_cache_responses", True)  # as `DummyLM`, which answers from a list
        if is_scripted or (self.request.config.temperature != 0 and not self.uses_cache):
            return None
        return digest(self.content(), self.rollout_id, self._prepared.n, self.lm.model_type)

    def with_prompt(self, text: str) -> "Call":
        """The same model and options, with one message. It asks for no token probabilities, which may be refused."""
        config = replace(self.request.config, logprobs=None)
        request = replace(self.request, system=None, messages=(lm15.Message.user(text),), config=config)
        return Call(self.lm, replace(self._prepared, request=request))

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
        lm, prepared = self._next_attempt(num_retries=0)
        prepared.cache = False
        unrelated = sys.exc_info()[1]
        try:
            # An engine that calls another LM makes one request: the inner could wait for ever on this reservation.
            with unhandled():
                if prepared.asynchronous and not isinstance(lm.engine, str) and lm.async_engine is not None:
                    result = asyncio.run(_patch.original["aexecute"](lm, prepared))
                else:
                    result = _transmit(lm, prepared)  # for an async caller too, to share the open connections
        except Exception as error:
            for cause in causes(error):
                if cause.__context__ is unrelated:  # what the caller was handling says nothing of this request
                    cause.__context__ = None
            if _was_never_sent(error) and self.changes_options_after(error):
                return self.send()
            raise
        self.negotiation.answered()
        return Reply(result)

    def changes_options_after(self, error: BaseException, *, may_guess: bool = True) -> bool:
        """Whether the error may be the refusal of an option, which the next attempt will then do without."""
        if not isinstance(error, dspy.LMError):
            return False
        http = http_reply(error)
        if http is None:
            return self.negotiation.try_again(error, error.status, str(error), may_guess=may_guess)
        # A reply that is no error names "logprobs" too, so only an error inside it counts.
        inside = http.body.get("error") if http.status == 200 else None
        status = inside.get("code") if isinstance(inside, dict) else http.status
        words = str(inside) if http.status == 200 else http.text
        return self.negotiation.try_again(error, status, words, may_guess=may_guess)

    def _next_attempt(self, **changes: Any) -> tuple[dspy.BaseLM, Any]:
        request = self.negotiation.next_request()
        return _stand_in(self.lm, model=request.model, **changes), replace(self._prepared, request=request)

    @contextmanager
    def _negotiating(self) -> Iterator[None]:
        """Swallows the error of an attempt that is worth repeating with other options."""
        try:
            yield
        except dspy.LMError as error:
            if not self.changes_options_after(error):
                raise
        else:
            self.negotiation.answered()

    def _serve(self) -> CallResult:
        """For an ensemble's member outside a run, with DSPy's own cache and retries."""
        while True:
            with self._negotiating():
                return _transmit(*self._next_attempt())

    async def _aserve(self, cancellation: Cancellation) -> CallResult:
        # This loop may be a member's own, which nobody can cancel.
        elsewhere = cancellation.timed and isinstance(self.lm.engine, str)
        while True:
            cancellation.check()
            with self._negotiating():
                request = _patch.original["aexecute"](*self._next_attempt())
                return await (asyncio.wrap_future(cancellation.submit(request)) if elsewhere else request)


@dataclass(frozen=True)
class HttpReply:
    """What the server sent. `body` is `text` as a JSON object, or empty."""

    status: int
    headers: dict[str, str]  # names in lower case
    text: str
    body: dict[str, Any]


def http_reply(error: BaseException) -> HttpReply | None:
    """Neither engine's errors keep all of the reply, but the frames that raised them still hold it."""
    if known := getattr(error, "http_reply", None):
        return known
    for cause in reversed(causes(error)):
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            for value in list(frame.f_locals.values()):
                if issubclass(type(value), HttpResponse):
                    return _http_reply(value.status, value.headers, value.body)
                # litellm also makes up responses for its errors, which took no time.
                if type(value).__module__.startswith("httpx") and {"_elapsed", "_content"} <= set(dir(value)):
                    return _http_reply(value.status_code, value.headers.items(), value.content)
    return None


def _http_reply(status: int, headers: Any, content: bytes) -> HttpReply:
    text, body = content.decode("utf-8", "replace"), None
    with suppress(ValueError):
        body = json.loads(text)
    body = body[0] if body and isinstance(body, list) else body  # as Gemini sends its errors on some routes
    return HttpReply(status, {name.lower(): value for name, value in headers}, text, body if type(body) is dict else {})


def causes(error: BaseException | None) -> list[BaseException]:
    """The error, and each one that led to it."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _was_never_sent(error: BaseException) -> bool:
    """LiteLLM itself refuses an option that it knows the provider to lack."""
    return any(type(cause).__name__ == "UnsupportedParamsError" for cause in causes(error))


def _stand_in(lm: dspy.BaseLM, **changes: Any) -> dspy.BaseLM:
    """A shallow copy for one request, whose connections are not limited to DSPy's 100."""
    twin = object.__new__(type(lm))
    vars(twin).update(vars(lm), **changes)
    if isinstance(lm.engine, str):
        vars(twin).update(_engine_store=_WideEngines(lm._engine_store), _reap_closed_loops=lm._reap_closed_loops)
    return twin


class _WideEngines:
    """Engines with larger pools, kept among the LM's own so that its copies share them and `lm.close()` closes them."""

    def __init__(self, store: dict[Any, Any]) -> None:
        self._engines = store

    def get(self, key: tuple[Any, ...]) -> Any:
        return self._engines.get((*key, "wide"))

    def __setitem__(self, key: tuple[Any, ...], engine: Any) -> None:
        engine.__init__(replace(engine.config, max_connections=_MOST_CONNECTIONS), model_type=engine.model_type)
        self._engines[(*key, "wide")] = engine


def _transmit(lm: dspy.BaseLM, prepared: Any) -> CallResult:
    """On this thread, unless a timeout must be able to end the request or litellm's pool would hold it back."""
    cancellation = current_cancellation() or Cancellation()
    cancellation.check()
    execute = _patch.original["execute"]
    if not isinstance(lm.engine, str) or (not cancellation.timed and _is_native(lm, prepared)):
        return execute(lm, prepared)
    if not cancellation.timed and _LITELLM_SYNC_POOL.acquire(blocking=False):
        try:
            return execute(lm, prepared)
        finally:
            _LITELLM_SYNC_POOL.release()
    return cancellation.run(_patch.original["aexecute"](lm, prepared))


def _is_native(lm: dspy.BaseLM, prepared: Any) -> bool:
    with suppress(lm15.LM15Error):  # which `execute` raises again, as DSPy's own error
        return select_backend(lm, prepared.options, prepared.request).native
    return True


class Handler(Protocol):
    def answer(self, call: Call) -> Reply:
        """Takes the place of DSPy's cache, retries and sending."""


# A thread that a program keeps from call to call has no handler, but its predictors' `stage` can be "<key>:<text>".
STRAY_HANDLERS: "weakref.WeakValueDictionary[str, Handler]" = weakref.WeakValueDictionary()


@contextmanager
def handling(handler: Handler, **settings: Any) -> Iterator[None]:
    """A `dspy.context` in which `handler` answers every LM."""
    with intercepting(), passing_on(handler), dspy.context(**{_HANDLER: handler}, **settings):
        yield


def unhandled() -> AbstractContextManager[None]:
    """A block whose requests go straight to their LM, and count in no budget."""
    return passing_on(_NO_HANDLER)


def is_handled() -> bool:
    return _current_handler() is not None


@contextmanager
def cancellable(cancellation: Cancellation, **settings: Any) -> Iterator[None]:
    """A `dspy.context` whose requests end when `cancellation` is cancelled."""
    with intercepting(), dspy.context(**{_CANCELLATION: cancellation}, **settings):
        yield


def current_cancellation() -> Cancellation | None:
    return dspy.settings.get(_CANCELLATION)


@contextmanager
def intercepting() -> Iterator[None]:
    """Keep DSPy wrapped. Raises a `BudgetError` if this version of DSPy would let requests pass uncounted."""
    _test_dspy()
    with _patch:
        yield


@cache
def _test_dspy() -> None:
    try:
        with _patch, ThreadPoolExecutor(1) as thread:  # which has neither the caller's context nor a running loop
            thread.submit(_SelfTest().run).result()
    except Exception as error:
        raise BudgetError(_UNSUPPORTED.format(f"{type(error).__name__}: {error}")) from error


def _current_handler() -> Handler | None:
    if (inherited := passed_on()) is _NO_HANDLER:
        return None
    handler = dspy.settings.get(_HANDLER) or inherited
    if handler is None and STRAY_HANDLERS and (callers := dspy.settings.caller_modules):
        return STRAY_HANDLERS.get(str(getattr(callers[-1], "stage", "")).partition(":")[0])
    return handler


def _execute(lm: dspy.BaseLM, prepared: Any) -> CallResult:
    if (handler := _current_handler()) is None:
        return Call(lm, prepared)._serve() if current_cancellation() else _patch.original["execute"](lm, prepared)
    if prepared.n == 1:
        return handler.answer(Call(lm, prepared))._result
    results = []
    for index, candidate in enumerate(prepared.candidates()):
        single = replace(candidate, n=1, rollout_id=(prepared.rollout_id, index))
        results.append(handler.answer(Call(lm, single))._result)
    return combine(results, model_type=lm.model_type)


async def _aexecute(lm: dspy.BaseLM, prepared: Any) -> CallResult:
    if is_handled():  # on a thread of its own, a request is charged and stored even if the program cancels it
        return await asyncio.to_thread(_execute, lm, prepared)
    if (cancellation := current_cancellation()) is None:
        return await _patch.original["aexecute"](lm, prepared)
    return await Call(lm, prepared)._aserve(cancellation)


def _execute_once(lm: dspy.BaseLM, prepared: Any) -> CallResult:
    if (sharer := dspy.settings.get(SHARER)) is None:
        return _execute(lm, prepared)
    return sharer.reply(Call(lm, prepared), lambda: Reply(_execute(lm, prepared)))._result


async def _aexecute_once(lm: dspy.BaseLM, prepared: Any) -> CallResult:
    async def send() -> Reply:
        return Reply(await _aexecute(lm, prepared))

    sharer = dspy.settings.get(SHARER)
    return (await (sharer.areply(Call(lm, prepared), send) if sharer else send()))._result


def _model_info(*args: Any, **kwargs: Any) -> Any:
    """For a model that its price table lacks, DSPy would search the whole table twice for each reply."""
    return copy.deepcopy(_remembered_model_info(*args, **kwargs))


_remembered_model_info = cache(model_info)
_patch = Patch(
    (execution, "execute", _execute_once), (execution, "aexecute", _aexecute_once), (costs, "model_info", _model_info)
)


class _SelfTest:
    """Both an engine and a handler, to prove on a model that costs nothing what a budget rests on."""

    def __init__(self) -> None:
        self.steps: list[str] = []

    def run(self) -> None:
        lm = LM("local/dspy-cevolve-self-test", engine=self)
        with dspy.context(**{_HANDLER: self}, callbacks=[], usage_tracker=None, send_stream=None, disable_history=True):
            _stand_in(LM("openai/unused"))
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
