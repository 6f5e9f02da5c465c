"""Calling any DSPy program, from sync or async code."""

import asyncio
import contextvars
import copy
import dataclasses
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

import dspy
import pydantic

from .._util.dspy_hooks import Hooks, hooked
from ..errors import ProgramError
from .copying import tools_of
from .probabilities import LabelReader, Reading
from .spelling import rescue_labels

T = TypeVar("T")


def call_program(
    program: Any, inputs: Mapping[str, Any], args: tuple[Any, ...] = (), reader: LabelReader | None = None
) -> dspy.Prediction:
    """Run `program` once and wait for it, also if it has only `aforward`. With a `reader`, see `label_logprobs`."""
    if _defined_at(program, "forward") is None and _defined_at(program, "aforward") is not None:
        return run_coroutine(acall_program(program, inputs, args, reader))
    if _loop_is_running() and any(inspect.iscoroutinefunction(tool.func) for tool in tools_of(program)):
        return in_thread(lambda: call_program(program, inputs, args, reader)).result()  # a tool needs its own loop
    reading = None if reader is None else Reading(reader)
    with hooked(Hooks(rescue_labels, reading, inputs), allow_tool_async_sync_conversion=True):
        result = program(*map(own_copy, args), **{name: own_copy(value) for name, value in inputs.items()})
        if isinstance(result, Awaitable):
            result = run_coroutine(result)
    return _finished(result, program, reading)


async def acall_program(
    program: Any, inputs: Mapping[str, Any], args: tuple[Any, ...] = (), reader: LabelReader | None = None
) -> dspy.Prediction:
    """Run `program` once without blocking the loop, also if it has only `forward`."""
    plain, awaited = _defined_at(program, "forward"), _defined_at(program, "aforward")
    # An `aforward` inherited from above an overridden `forward` would skip the subclass's logic.
    if awaited is None or (plain is not None and plain < awaited):
        return await asyncio.wrap_future(in_thread(lambda: call_program(program, inputs, args, reader)))
    reading = None if reader is None else Reading(reader)
    with hooked(Hooks(rescue_labels, reading, inputs)):
        result = await program.acall(*map(own_copy, args), **{name: own_copy(value) for name, value in inputs.items()})
    return _finished(result, program, reading)


def _finished(result: Any, program: Any, reading: Reading | None) -> dspy.Prediction:
    prediction = as_prediction(result, program)
    return prediction if reading is None else reading.attached(prediction)


def as_prediction(result: Any, source: Any) -> dspy.Prediction:
    """`result` as a Prediction. A dict or an Example names its fields; anything else is refused."""
    if isinstance(result, dspy.Prediction):
        return result
    if isinstance(result, dspy.Example | Mapping) and all(isinstance(name, str) for name in result):
        return dspy.Prediction(dict(result.items()))
    name = getattr(source, "__name__", type(source).__name__)
    raise ProgramError(
        f"{name} returned {type(result).__name__}, which has no named fields to vote on or score. "
        "Return a dspy.Prediction, such as dspy.Prediction(answer=...)."
    )


def run_coroutine(coroutine: Awaitable[T]) -> T:
    """Run to completion from sync code, in the caller's `dspy.context`, whether or not a loop is running."""

    async def wait() -> T:
        return await coroutine

    if _loop_is_running():
        return in_thread(lambda: asyncio.run(wait())).result()
    return asyncio.run(wait())


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def in_thread(function: Callable[[], T]) -> "Future[T]":
    """Start `function` on a thread of its own, in a copy of the caller's context.

    A pool would cap how many callers are served at once, and would hold up exit for a request that hangs.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="cevolve-call", daemon=True).start()
    return future


def _defined_at(program: Any, method: str) -> int | None:
    """How far up the program's classes `method` is. Reading `program.forward` would make DSPy log a warning."""
    owners = (program, *type(program).__mro__)
    return next((level for level, owner in enumerate(owners) if method in getattr(owner, "__dict__", ())), None)


def own_copy(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """An input that the program may change: plain data is copied, and any other object inside it stays shared.

    Plain data is lists, dicts, sets, tuples, examples, dataclasses and pydantic models, such as a `dspy.History`.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    copies = {} if copies is None else copies
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, tuple):
        items = [own_copy(item, copies) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if isinstance(value, set | bytearray):
        return value.copy()
    if isinstance(value, list | dict):
        clone = copies[id(value)] = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (item_copy := own_copy(item, copies)) is not item:
                clone[key] = item_copy
        return clone
    if _is_record(value):
        clone = copies[id(value)] = copy.copy(value)
        slots = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        for name in getattr(value, "__dict__", slots):
            object.__setattr__(clone, name, own_copy(getattr(value, name), copies))  # also if it is frozen
        return clone
    return value


def _is_record(value: Any) -> bool:
    if isinstance(value, type | dspy.Tool):
        return False
    return isinstance(value, pydantic.BaseModel | dspy.Example) or dataclasses.is_dataclass(value)
