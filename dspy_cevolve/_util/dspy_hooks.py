"""The uses of DSPy's private parts that concern predictors. `dspy_internals` has those that concern requests.

A program may choose its own adapter in `forward`, and an adapter makes its own fallback, so no setting reaches all of
them. Two methods that they all pass through are therefore wrapped while one of our calls runs. Outside that call's
context they do exactly what they did before.
"""

import copy
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import dspy

from .patch import Patch

_HOOKS = "cevolve_hooks"  # in DSPy's context, which reaches its threads too
_KNN_FORWARD = "KNNFewShot.compile.<locals>.forward_pass"

Outputs = list[dict[str, Any]]  # a predictor's output fields, for each of its completions
ParseAs = Callable[[Mapping[str, Any]], Outputs]  # parses a reply as if these output fields had these types


class Listener(Protocol):
    def before(self, lm: dspy.BaseLM, options: dict[str, Any], signature: Any) -> Callable[[Outputs], Outputs] | None:
        """May add to the `options` of one call of a predictor. The function that it returns gets the call's outputs."""


@dataclass(frozen=True)
class Hooks:
    rescue: Callable[[Any, ParseAs], Outputs | None]  # tried on a reply that does not parse, before any fallback
    listener: Listener | None = None
    inputs: Mapping[str, Any] | None = None  # of the program that is being called


@contextmanager
def hooked(hooks: Hooks, **settings: Any) -> Iterator[None]:
    """A `dspy.context` in which every predictor uses the hooks."""
    with _patch, dspy.context(**{_HOOKS: hooks}, **settings):
        yield


def _prepare(predictor: dspy.Predict, *args: Any, **kwargs: Any) -> Any:
    prepared = _patch.original["_forward_preprocess"](predictor, *args, **kwargs)
    hooks = dspy.settings.get(_HOOKS)
    if hooks is None or hooks.listener is None:
        return prepared
    adapter, lm, options, signature, demos = prepared
    after = hooks.listener.before(lm, options, signature) if isinstance(adapter, dspy.Adapter) else None
    return prepared if after is None else (_Followed(adapter, after), lm, options, signature, demos)


@dataclass(frozen=True)
class _Followed:
    """An adapter whose outputs pass through a function."""

    adapter: dspy.Adapter
    after: Callable[[Outputs], Outputs]

    def __call__(self, *args: Any, **kwargs: Any) -> Outputs:
        return self.after(self.adapter(*args, **kwargs))

    async def acall(self, *args: Any, **kwargs: Any) -> Outputs:
        return self.after(await self.adapter.acall(*args, **kwargs))


def _parse(adapter: dspy.Adapter, processed_signature: Any, original_signature: Any, responses: Any) -> Outputs:
    parse = _patch.original["_call_postprocess"]

    def parse_as(types: Mapping[str, Any]) -> Outputs:
        signature = processed_signature
        for name in types.keys() & signature.output_fields.keys():
            signature = signature.with_updated_fields(name, type_=types[name])
        return parse(adapter, signature, original_signature, responses)

    try:
        return parse(adapter, processed_signature, original_signature, responses)
    except dspy.AdapterParseError:
        hooks = dspy.settings.get(_HOOKS)
        if hooks is None or (rescued := hooks.rescue(original_signature, parse_as)) is None:
            raise
        return rescued


_patch = Patch((dspy.Predict, "_forward_preprocess", _prepare), (dspy.Adapter, "_call_postprocess", _parse))


def program_inputs() -> Mapping[str, Any]:
    """Those that the program was given, if one of our calls is running it."""
    hooks = dspy.settings.get(_HOOKS)
    return {} if hooks is None or hooks.inputs is None else hooks.inputs


def before_each_call(predictor: dspy.Predict, change: Callable[[dspy.Predict, dict[str, Any]], None]) -> None:
    """Let `change` add to the arguments of every call, sync or async, of this predictor and of its copies."""
    predictor._forward_preprocess = partial(prepare_changed, predictor, change)


def prepare_changed(predictor: dspy.Predict, change: Callable[..., None], arguments: dict[str, Any]) -> Any:
    """Stored pickles name this function."""
    change(predictor, arguments)
    return type(predictor)._forward_preprocess(predictor, arguments)


def follow_own_prompts(module: dspy.Module) -> None:
    """Make a result of `KNNFewShot` run its own predictors. As DSPy builds it, it runs hidden copies of them."""
    forward = vars(module).get("forward")
    if getattr(forward, "__qualname__", "") != _KNN_FORWARD:
        return
    captured = inspect.getclosurevars(forward).nonlocals
    picker, teacher = captured["self"], captured["teacher"]

    def forward_with_nearest(self: dspy.Module, **inputs: Any) -> Any:
        student = copy.copy(self)
        del vars(student)["forward"]
        return picker.compile(student, teacher=teacher)(**inputs)

    module.forward = types.MethodType(forward_with_nearest, module)


def watched(prediction: dspy.Prediction, read: set[str]) -> dspy.Prediction:
    """A copy that adds to `read` the name of each field whose value is taken from it."""
    twin, fields = copy.copy(prediction), _WatchedFields(prediction._store)
    twin._store, fields.read = fields, read
    return twin


class _WatchedFields(dict[str, Any]):
    read: set[str]

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def _all(self) -> dict[str, Any]:
        return {name: self[name] for name in self}

    copy = _all

    def items(self) -> Any:
        return self._all().items()

    def values(self) -> Any:
        return self._all().values()

    def __eq__(self, other: object) -> bool:
        return self._all() == other
