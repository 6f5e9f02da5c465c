"""Describes the public interface as JSON values, without the names of the modules that define it."""

import argparse
import dataclasses
import inspect
from importlib import import_module
from unittest import mock

import dspy_cevolve
from dspy_cevolve.cli.main import main

from . import task

MODULES = {
    "dspy_cevolve": None,  # all of `__all__`
    "dspy_cevolve.local": None,
    "dspy_cevolve.report": None,
    "dspy_cevolve.tracking": ["MLflowCallback"],
    "dspy_cevolve.demo.task": ["Route", "metric", "program", "splits"],
}


def describe_names():
    found = {}
    for path, names in MODULES.items():
        module = import_module(path)
        for name in names or module.__all__:
            found[f"{path}.{name}"] = _describe(getattr(module, name))
    return found


def describe_objects():
    """The objects that users get or make, with the attributes that only an instance has."""
    seen = []

    class Listener(dspy_cevolve.ProgressCallback):
        def on_iteration(self, progress):
            seen.append(progress)

    model, program, examples = task.Model(), task.Sorter(), task.examples()
    ensemble = task.compile_run("paper", None, model, [Listener()])
    run = ensemble.run
    with model.configured():
        ballot = ensemble(text="parcel 1").ballot
        comparison = dspy_cevolve.compare({"seed": program, "vote": ensemble}, examples[:4], task.metric)
    objects = {
        "ensemble": ensemble,
        "ballot": ballot,
        "ballot.votes[0]": ballot.votes[0],
        "run": run,
        "run.scores": run.scores,
        "run.spend": run.spend,
        "run.lineage[0]": run.lineage[0],
        "run.history[0]": run.history[0],
        "progress": seen[0],
        "comparison": comparison,
        "interrupted": dspy_cevolve.Interrupted("Interrupted."),
    }
    return {name: _attributes(type(one), getattr(one, "__dict__", ())) for name, one in objects.items()}


def describe_command():
    parse = argparse.ArgumentParser.parse_known_args
    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=parse) as spy:
        main([])
    return _describe_parser(spy.call_args_list[0].args[0])


def _describe_parser(parser):
    found, position = {}, 0
    for action in parser._actions:
        if isinstance(action.choices, dict):
            found.update({name: _describe_parser(command) for name, command in action.choices.items()})
            continue
        entry = {"nargs": action.nargs, "default": repr(action.default), "required": action.required}
        if action.choices:
            entry["choices"] = dict.fromkeys(action.choices, True)
        if not action.option_strings:
            position += 1
        found.update(dict.fromkeys(action.option_strings or [f"argument {position}"], entry))
    return found


def _describe(thing):
    if not inspect.isclass(thing):
        return {"arguments": _arguments(thing)} if callable(thing) else {}
    found = {"attributes": _attributes(thing)}
    if inspect.isfunction(thing.__init__) and any("__init__" in vars(base) for base in _own_classes(thing)):
        found["arguments"] = _arguments(thing.__init__)
    bases = [base for base in thing.__mro__[1:] if base.__name__ in dspy_cevolve.__all__ or not _is_own(base)]
    return {**found, "bases": {base.__name__: True for base in bases if base.__name__ not in ("ABC", "Generic")}}


def _is_own(kind):
    return kind.__module__.partition(".")[0] == "dspy_cevolve"


def _own_classes(kind):
    return [base for base in kind.__mro__ if _is_own(base)]


def _attributes(kind, extra=()):
    names = {*extra, *(name for base in _own_classes(kind) for name in vars(base))}
    if dataclasses.is_dataclass(kind):
        names.update(field.name for field in dataclasses.fields(kind))
    found = {}
    for name in sorted(names):
        if not name.startswith("_"):
            value = getattr(kind, name, None)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            found[name] = {"arguments": _arguments(value)} if is_method else {}
    return found


def _arguments(function):
    found = {}
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for position, one in enumerate(parameters):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            found[one.kind.description] = "present"
            continue
        kind = one.kind.description if one.kind == one.KEYWORD_ONLY else f"{one.kind.description} {position}"
        found[one.name] = f"{kind}, " + ("required" if one.default is one.empty else f"default {one.default!r}")
    return found
