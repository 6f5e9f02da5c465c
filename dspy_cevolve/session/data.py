"""The user's examples: checked, split and put in a fair order."""

import enum
import inspect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dspy
import numpy as np

from .._util.digest import digest
from .._util.dspy_internals import input_keys
from .._util.text import show
from .._util.values import Unencodable, encode
from ..errors import ConfigError
from ..search.protocols import seeded_rng

FEW_EXAMPLES = 30
MOST_CLASSES = 200
_LONG_INPUT_CHARS = 200


@dataclass(frozen=True)
class Data:
    """The examples of one run. In the paper's words, `trainset` is the feedback set and `valset` the metric set."""

    feedback: list[dspy.Example]
    metric: list[dspy.Example]  # any first part of it is a stratified random sample
    classes: list[str]  # of the feedback set
    answers: list[str]  # the classes, where they are what the program outputs
    warnings: list[str]


def prepare(program: dspy.Module, trainset: Any, valset: Any, seed: int) -> Data:
    train = _checked("trainset", trainset, program)
    val = None if valset is None else _checked("valset", valset, program)
    label = _class_field([*train, *(val or ())], program)
    feedback, metric = (train, val) if val is not None else _split(train, label, seed)
    warnings = []
    if len(metric) < FEW_EXAMPLES:
        warnings.append(f"The validation set has only {len(metric)} examples, so its scores mean little.")
    seen = {fingerprint(example.inputs()) for example in feedback}
    if repeated := sum(fingerprint(example.inputs()) in seen for example in metric):
        warnings.append(
            f"{repeated} examples are in both the training and the validation set, so scores on them mean little."
        )
    classes = [_class(one, label) for one in feedback]
    answers = sorted(set(classes)) if label in _outputs(program) else []
    return Data(feedback, _fair_order(metric, label, seed), classes, answers, warnings)


def shared_inputs(examples: Sequence[dspy.Example]) -> list[Any]:
    """The long input values that all examples have in common, such as a policy or a catalogue."""
    first, *others = (example.inputs() for example in examples)
    shared = []
    for name, value in first.items():
        if others and len(show(value)) > _LONG_INPUT_CHARS:
            key = fingerprint({name: value})
            if all(one.get(name) is value or fingerprint({name: one.get(name)}) == key for one in others):
                shared.append(value)
    return shared


def fingerprint(example: Any) -> str:
    def stable(value: Any) -> Any:
        try:
            return encode(value)
        except Unencodable:
            return show(value)

    return digest({name: stable(value) for name, value in example.items()})


def _checked(name: str, given: Any, program: dspy.Module) -> list[dspy.Example]:
    if isinstance(given, dspy.Example | str | dict) or not isinstance(given, Iterable):
        raise ConfigError(f"{name} must be a list of dspy.Example, not {type(given).__name__}.")
    examples = list(given)
    if not examples:
        raise ConfigError(f"{name} is empty. Pass examples such as dspy.Example(...).with_inputs(...).")
    accepted, required = _parameters(program)
    for index, example in enumerate(examples):
        where = f"{name}[{index}]"
        if not isinstance(example, dspy.Example):
            raise ConfigError(f"{where} is a {type(example).__name__}. Use dspy.Example(...).with_inputs(...).")
        if not input_keys(example):
            raise ConfigError(f"{where} has no inputs marked. Call example.with_inputs(...) with the input fields.")
        inputs = set(example.inputs().keys())
        if absent := (input_keys(example) or set()) - inputs:
            raise ConfigError(f"{where}: with_inputs names {sorted(absent)}, but its fields are {example.keys()}.")
        if accepted is not None and (extra := inputs - accepted):
            raise ConfigError(
                f"{where} has the inputs {sorted(extra)}, which the program does not take: it takes "
                f"{sorted(accepted)}. Rename the fields, or change with_inputs(...)."
            )
        if missing := required - inputs:
            raise ConfigError(f"{where} lacks the program's inputs {sorted(missing)}. Add them to with_inputs(...).")
    return examples


def _parameters(program: dspy.Module) -> tuple[set[str] | None, set[str]]:
    """The inputs that the program takes (None for any) and those that it needs."""
    kind = type(program)
    method = vars(program).get("forward") or getattr(kind, "forward", None) or getattr(kind, "aforward", None)
    if method is None:
        raise ConfigError(f"{kind.__name__} has neither forward nor aforward. Define one.")
    if method is dspy.ChainOfThought.forward:
        return _parameters(program.predict)
    if method in (dspy.Predict.forward, dspy.ReAct.forward):
        fields = program.signature.input_fields
        needed = {name for name, field in fields.items() if field.is_required() and "None" not in str(field.annotation)}
        return {*fields, *(["history", "max_iters"] if method is dspy.ReAct.forward else [])}, needed
    parameters = list(inspect.signature(method).parameters.values())[0 if "forward" in vars(program) else 1 :]
    named = [one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    open_ended = any(one.kind is one.VAR_KEYWORD for one in parameters)
    return None if open_ended else {one.name for one in named}, {one.name for one in named if one.default is one.empty}


def _outputs(program: dspy.Module) -> set[str]:
    return {name for predictor in program.predictors() for name in predictor.signature.output_fields}


def _class_field(examples: Sequence[dspy.Example], program: dspy.Module) -> str | None:
    """The label, if any, that takes few enough values to be a class. The program's own outputs come first."""
    outputs, labels = _outputs(program), examples[0].labels().keys()
    for name in [name for name in labels if name in outputs] or labels:
        values = [example.get(name) for example in examples]
        simple = all(isinstance(value, str | int | enum.Enum | np.integer | np.bool_) for value in values)
        if simple and 1 < len(set(values)) <= min(MOST_CLASSES, len(values) / 2):
            return name
    return None


def _class(example: dspy.Example, label: str | None) -> str:
    return "" if label is None else show(example[label])


def _by_class(examples: Sequence[dspy.Example], label: str | None, seed: int) -> list[list[dspy.Example]]:
    classes = defaultdict(list)
    for example in seeded_rng(seed, "shuffle").sample(list(examples), len(examples)):
        classes[_class(example, label)].append(example)
    return list(classes.values())


def _split(examples: list[dspy.Example], label: str | None, seed: int) -> tuple[list[Any], list[Any]]:
    """1:2 within each class, and a class of two or more is in both sets."""
    feedback: list[dspy.Example] = []
    metric: list[dspy.Example] = []
    for members in sorted(_by_class(examples, label, seed), key=len):
        owed = round((len(feedback) + len(metric) + len(members)) / 3) - len(feedback)
        cut = min(max(owed, 1), len(members) - 1) if len(members) > 1 else min(max(owed, 0), 1)
        feedback += members[:cut]
        metric += members[cut:]
    return feedback or metric, metric


def _fair_order(examples: Sequence[dspy.Example], label: str | None, seed: int) -> list[dspy.Example]:
    rng = seeded_rng(seed, "order")
    placed = [
        ((rank + rng.random()) / len(members), example)
        for members in _by_class(examples, label, seed)
        for rank, example in enumerate(members)
    ]
    return [example for _, example in sorted(placed, key=lambda pair: pair[0])]
