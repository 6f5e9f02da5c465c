"""What each worker is sent once: the task, DSPy's settings, and the provider's environment variables."""

import io
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import dspy
import numpy as np

from ...errors import ConfigError
from ...program.copying import all_predictors
from ...program.nearest import ATTRIBUTE, nearest_of
from ...program.template import ProgramTemplate
from ..worker import RolloutContext
from .pickling import Packer, obstacle

logger = logging.getLogger(__name__)

_THIS_PROCESS = {"trace", "usage_tracker", "caller_predict", "caller_modules", "send_stream", "stream_listeners"}
# Variables that do not start with their provider's name.
_PREFIXES = {
    "bedrock": ("AWS_",),
    "sagemaker": ("AWS_",),
    "gemini": ("GOOGLE_API_KEY",),
    "huggingface": ("HF_TOKEN",),
    "together": ("TOGETHERAI_",),
    "vertex": ("VERTEXAI_",),
}


@dataclass(frozen=True)
class WorkerPayload:
    """`secret` may hold keys anywhere, so it must never enter Ray's object store, which can spill to disk."""

    secret: bytes
    arrays: list[np.ndarray]
    classes: list[type]  # those pickled by value
    paths: list[str]


@dataclass(frozen=True)
class ProgramSource:
    """In place of the template: the factory, and the state that the caller's program has in its predictors."""

    factory: Callable[[], dspy.Module]
    states: dict[str, dict[str, Any]]  # without what cannot be pickled
    frozen: list[str]
    lms: Mapping[str, dspy.BaseLM]
    left_out: list[str]  # DSPy's settings that cannot be pickled

    def build(self, defaults: Mapping[str, Any]) -> ProgramTemplate:
        """`defaults` are the settings that the worker began with."""
        program = self.factory()
        if not isinstance(program, dspy.Module):
            raise ConfigError(f"The factory must return a dspy.Module, not a {type(program).__name__}.")
        predictors = dict(program.named_predictors())
        if list(predictors) != list(self.states):
            raise ConfigError(
                f"The factory builds a program with the predictors {list(predictors)}, but the one given to compile "
                f"has {list(self.states)}. Build both with the factory."
            )
        missing = [f"dspy.configure({one}=...)" for one in self.left_out if dspy.settings.get(one) is defaults.get(one)]
        for name, state in self.states.items():
            vars(predictors[name]).update(state)
            if "lm" not in state and predictors[name].lm is None:
                missing.append(f"{name}.lm")
        if missing:
            raise ConfigError(f"The factory must set what cannot be pickled for Ray's workers: {', '.join(missing)}.")
        template = ProgramTemplate(program, self.frozen)
        template.lms = self.lms
        return template


def pack(task: RolloutContext, factory: Callable[[], dspy.Module] | None) -> WorkerPayload:
    """Raises if the workers could not do what this process would."""
    given = dspy.settings.copy().items()
    settings = {name: value for name, value in given if name not in _THIS_PROCESS and not name.startswith("cevolve_")}
    settings["callbacks"] = list(filter(_travels, settings["callbacks"] or ()))
    source: ProgramTemplate | ProgramSource = task.template
    if factory is not None:
        source = _recipe(task.template, factory, settings)
        settings = {name: value for name, value in settings.items() if name not in source.left_out}
    packer, bare = Packer(), replace(task, template=None)  # type: ignore[arg-type]
    try:
        packer.dump((source, bare, settings))
    except Exception as error:
        raise _refusal(task, factory, settings, error) from None
    own = [predictor.lm for predictor in all_predictors(task.template.program).values()]
    variables = _variables([*packer.lms, *own, dspy.settings.lm])
    classes = list(packer.classes)
    packer.dump(([(kind, kind.__qualname__) for kind in classes], variables, _cache_settings()))
    arrays = [np.frombuffer(array, np.uint8) for array in packer.arrays]
    return WorkerPayload(packer.file.getvalue(), arrays, classes, [os.path.abspath(path) for path in sys.path])


def unpack(secret: bytes, arrays: Sequence[np.ndarray], paths: Sequence[str]) -> tuple[RolloutContext, list[type]]:
    """In a worker, whose whole process takes on the caller's settings."""
    sys.path += [path for path in paths if path not in sys.path]
    defaults, unpickler = dspy.settings.copy(), pickle.Unpickler(io.BytesIO(secret), buffers=arrays)
    source, task, settings = unpickler.load()
    named, variables, cache = unpickler.load()
    for kind, name in named:
        if kind.__qualname__ != name:  # lost in the pickle, and stored values are found by it
            kind.__qualname__ = name
    for name, value in variables.items():
        os.environ.setdefault(name, value)
    if cache:
        if not os.path.isdir(cache["disk_cache_dir"] or ""):
            del cache["disk_cache_dir"]
        dspy.configure_cache(**cache)
    dspy.configure(**settings)
    if isinstance(source, ProgramSource):
        source = source.build(defaults)
        dspy.configure(**settings)  # they outrank any that the factory made
    return replace(task, template=source), [kind for kind, _ in named]


def _recipe(template: ProgramTemplate, factory: Callable[[], dspy.Module], settings: dict[str, Any]) -> ProgramSource:
    states = {}
    for name, predictor in template.predictors.items():
        state = {key: getattr(predictor, key) for key in ("signature", "demos", "config", "lm")}
        state |= {ATTRIBUTE: nearest} if (nearest := nearest_of(predictor)) else {}
        states[name] = {key: value for key, value in state.items() if not obstacle(key, value)}
    frozen = [name for name in template.predictors if name not in template.names]
    left_out = [name for name, value in settings.items() if obstacle(name, value)]
    return ProgramSource(factory, states, frozen, template.lms, left_out)


def _travels(callback: Any) -> bool:
    if found := obstacle("dspy.settings.callbacks[...]", callback):
        logger.warning("Ray's workers do not get a callback, since it cannot be pickled: %s.", found)
    return not found


def _cache_settings() -> dict[str, Any] | None:
    cache = vars(dspy).get("cache")  # absent until it is first used or configured
    names = ("enable_disk_cache", "enable_memory_cache", "disk_cache_dir")
    return {name: getattr(cache, name) for name in names} if all(hasattr(cache, name) for name in names) else None


def _variables(lms: Iterable[dspy.BaseLM | None]) -> dict[str, str]:
    """Only those of the providers in use: the rest of the environment is none of the cluster's business."""
    prefixes = {"LITELLM_LOCAL_MODEL_COST_MAP"}
    for lm in lms:
        if lm is not None and isinstance(getattr(lm, "engine", None), str):
            provider = lm.model.partition("/")[0] if "/" in lm.model else "openai"
            family = provider.replace("-", "_").partition("_")[0].lower()
            prefixes.update((f"{family.upper()}_", *_PREFIXES.get(family, ())))
    return {name: value for name, value in os.environ.items() if name.startswith(tuple(prefixes))}


def _refusal(task: RolloutContext, factory: Any, settings: dict[str, Any], error: Exception) -> ConfigError:
    suspects = {
        "program": task.template.program if factory is None else None,
        **{f"dspy.settings.{name}": value for name, value in settings.items()},
        "metric": task.metric.metric,
        "teacher": task.teacher,
        "task_lms": list(task.template.lms.values()),
    }
    found = next(filter(None, starmap(obstacle, suspects.items())), f"the factory or the examples ({error})")
    return ConfigError(
        f"Ray's workers need a copy of {found}, which cannot be pickled. Create it on first use, or build the program "
        "and call dspy.configure in RayExecutor(factory=make_program). ray.util.inspect_serializability says more."
    )
