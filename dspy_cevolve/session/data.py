"""The user's examples: checked, split and put in a fair order."""

import enum
import inspect
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dspy
import numpy as np

from .._util.copies import copy_keys
from .._util.digest import digest
from .._util.equality import declared_labels
from .._util.text import show
from .._util.values import Unencodable, encode
from ..comparison.compare import checked_examples
from ..comparison.objective import Objective
from ..consensus import Consensus
from ..errors import ConfigError
from ..program.copying import output_types
from ..program.own_prompt import among_demos, keys_in_banks
from ..store.folder import has_old_split
from ..store.upgrade import old_order, old_split
from ..voting.kept import kept_keys
from .corrections import overruled
from .split import Row, different, fair_order, split

FEW_EXAMPLES = 30
FEWEST_LEFT = 5  # of a set that has lost most of its examples
MOST_CLASSES = 200
MOST_SPARE, FEWEST_KEPT = 300, 20
_LONG_INPUT_CHARS = 200
_IN_PROMPT = "are among the program's own demos (or those that its dspy.KNN finds), so the prompt holds their answers"
_NO_RECORD = (
    "The starting ensemble does not record which rows its search saw. The test scores hold only if it saw none of them."
)
_OLD_OVERLAP = (
    "This stored run keeps the split that it began with, in which some validation examples have copies among the "
    "training examples or the demos. So its validation scores mean little. A new folder gets a clean split."
)


@dataclass(frozen=True)
class Data:
    """The examples of one run. In the paper's words, `trainset` is the feedback set and `valset` the metric set.

    No input is in two of the sets, and any first part of `metric`, of its spare rows or of `test` is a fair sample.
    """

    feedback: list[dspy.Example]
    metric: list[dspy.Example]  # the validation rows, then the spare ones
    classes: list[str]  # of the feedback set
    answers: list[str]  # the classes, where they are what the program outputs
    warnings: list[str]
    test: list[dspy.Example]
    spare: int  # the last entries of `metric` are rows that no child sees, nor an earlier search
    metric_classes: list[str]
    seen: tuple[str, ...]  # the copy keys of all that this search, or one that it starts from, may have seen
    training: dict[str, dspy.Example]  # `trainset` and the corrections, by copy key
    corrections: list[dspy.Example]
    reviewed: frozenset[str]  # the copy keys of those that are in none of the sets that were given
    to_show: list[list[dspy.Example]]  # training rows of each class that those lack

    @property
    def validation(self) -> list[dspy.Example]:
        """`metric` without the spare rows."""
        return self.metric[: len(self.metric) - self.spare]


def prepare(
    program: dspy.Module,
    trainset: Any,
    valset: Any,
    seed: int,
    *,
    testset: Any = None,
    corrections: Any = None,
    spare: bool = False,
    favour_rare: bool = False,
    log_dir: str | os.PathLike[str] | None = None,
) -> Data:
    """`program` may be an ensemble. The test set has no effect on the others, so it can be added to a stored run.

    `spare` is for a search that confirms its choice on the last rows of `metric`. It then gets each input only once.
    """
    first = program.members[0] if isinstance(program, Consensus) else program
    training = _checked("trainset", trainset, first)
    validation = [] if valset is None else _checked("valset", valset, first)
    testing = [] if testset is None else _checked("testset", testset, first)
    corrected = [] if corrections is None else _checked("corrections", corrections, first)
    label = class_field([*training, *validation], first)
    fixes = rows_of(corrected, label)
    train, val, test = (overruled(rows_of(examples, label), fixes) for examples in (training, validation, testing))
    given = {row.key for row in (*train, *val, *test)}
    reviewed = list({row.key: row for row in fixes if row.key not in given}.values())
    to_learn = {row.key: row.example for row in (*train, *reviewed)}
    sizes = Counter(row.label for row in (*train, *val))
    scarce = [row for row in reviewed if label and sizes[row.label] < FEWEST_LEFT]
    warnings: list[str] = []
    in_prompt, earlier = keys_in_prompt(program, [*train, *val, *test, *reviewed]), seen_by(program)
    spared: list[Row] = []
    validating: list[Row] = []
    if has_old_split(log_dir):
        train, val = _as_stored(train, val, seed)
        if (in_prompt | {row.key for row in train}) & {row.key for row in val}:
            warnings.append(_OLD_OVERLAP)
    else:
        train, val = _divided(train, val, in_prompt, seed, warnings)
        if spare and (validation or favour_rare):
            train, spared = _spare(train, in_prompt | earlier, seed)
        if spare and any(row.key in earlier for row in val):  # else the search can borrow any of them
            val, unseen = _spare(val, earlier, seed)
            spared = fair_order(spared + unseen, seed)
        if spare and favour_rare:  # rare classes come first and run out, so the last validation rows are no fair sample
            most = min(FEW_EXAMPLES - len(spared), different(val) // 3)
            val, more = _spare(val, earlier, seed, most)
            spared = fair_order(spared + more, seed)
        validating = _validating([row for row in scarce if row.key not in in_prompt], val, seed)
        val += validating
        val = fair_order(val, seed, favour_rare=favour_rare)[: different(val) if spare else None]
    taken = {row.key for row in validating}
    train += [row for row in reviewed if row.key not in taken]
    to_show: dict[str, list[dspy.Example]] = {}
    for row in scarce:
        if row.key not in taken:
            to_show.setdefault(row.label, []).append(row.example)
    metric = val + spared
    seen = earlier | {row.key for row in (*train, *metric)}
    if test and isinstance(program, Consensus) and not earlier:
        warnings.append(_NO_RECORD)
    test = _without(test, in_prompt, "test", _IN_PROMPT, warnings)
    test = _without(test, earlier, "test", "were seen by the search that made the ensemble", warnings)
    test = _without(test, seen, "test", "have copies in the training or the validation set", warnings)
    if again := len(calibrated_on(program) & {row.key for row in test}):
        warnings.append(f"{again:,} of the test examples calibrated the earlier ensemble, which favours it a little.")
    if different(val) < FEW_EXAMPLES:
        warnings.append(f"The validation set has only {different(val)} examples, so its scores mean little.")
    return Data(
        feedback=[row.example for row in train],
        metric=[row.example for row in metric],
        classes=[row.label for row in train],
        answers=sorted({row.label for row in (*train, *metric)}) if label in _outputs(first) else [],
        warnings=warnings,
        test=[row.example for row in fair_order(test, seed)],
        spare=len(spared),
        metric_classes=[row.label for row in metric],
        seen=tuple(sorted(seen)),
        training=to_learn,
        corrections=[row.example for row in fixes],
        reviewed=frozenset(row.key for row in reviewed),
        to_show=list(to_show.values()),
    )


def rows_of(examples: Sequence[dspy.Example], label: str | None) -> list[Row]:
    keys = copy_keys(example.inputs() for example in examples)
    labels = ["" if label is None else show(example.get(label)) for example in examples]
    return list(map(Row, examples, keys, labels))


def keys_in_prompt(program: dspy.Module, rows: Sequence[Row]) -> set[str]:
    return {rows[index].key for index in among_demos(program, [row.example for row in rows])}


def seen_by(program: dspy.Module) -> set[str]:
    """The copy keys of the inputs that the searches behind an ensemble saw, and of those that it retrieves."""
    return keys_in_banks(program).union(program.seen if isinstance(program, Consensus) else ())


def calibrated_on(program: dspy.Module) -> set[str]:
    """The copy keys of the inputs that an ensemble's vote and its confidence were fitted to."""
    return kept_keys(program.calibration.kept) if isinstance(program, Consensus) and program.calibration else set()


def _validating(scarce: list[Row], val: list[Row], seed: int) -> list[Row]:
    """Corrections validate only a class that the random rows lack, and make it no larger than the largest other."""
    most = max(FEWEST_LEFT, *Counter(row.label for row in val).values())
    classes = [[row for row in scarce if row.label == label] for label in dict.fromkeys(row.label for row in scarce)]
    return [row for rows in classes for row in split(rows, min(most, 2 * len(rows) // 3), seed)[0]]


def _without(rows: list[Row], keys: set[str], kind: str, reason: str, warnings: list[str]) -> list[Row]:
    left = [row for row in rows if row.key not in keys]
    if len(left) < len(rows):
        fact = f"{len(rows) - len(left):,} of the {len(rows):,} {kind} examples {reason}."
        if len(left) < min(FEWEST_LEFT, len(rows) / 2):
            raise ConfigError(f"{fact} That leaves too few to score. Add examples with other inputs.")
        warnings.append(f"{fact} They are not scored.")
    return left


def _divided(
    train: list[Row], val: list[Row], in_prompt: set[str], seed: int, warnings: list[str]
) -> tuple[list[Row], list[Row]]:
    """Having no validation set is like being given the same rows as both."""
    scored = _without(val or train, in_prompt, "validation" if val else "given", _IN_PROMPT, warnings)
    shown = [row for row in train if row.key in in_prompt]  # they reveal no mistakes, so they fill no share
    others = [row for row in train if row.key not in in_prompt]
    others, scored = _apart(others, scored, seed, warnings if val else [])
    return others + shown, scored


def _apart(train: list[Row], val: list[Row], seed: int, warnings: list[str]) -> tuple[list[Row], list[Row]]:
    """Gives each input that is in both sets to one: to training until that has a third of all, else to validation."""
    val_keys = {row.key for row in val}
    shared = [row for row in train if row.key in val_keys]
    if not shared:
        return train, val
    inputs = different([*train, *val])
    if inputs < 2:
        raise ConfigError("All the examples have the same input, so none is left to score. Add different examples.")
    owed = round(inputs / 3) - (inputs - len(val_keys))
    to_train, to_val = ({row.key for row in part} for part in split(shared, max(owed, 0), seed))
    warnings.append(
        f"trainset and valset share {different(shared):,} inputs, counting near copies. {len(to_train):,} are used "
        f"only for training, and {len(to_val):,} only for validation."
    )
    return [row for row in train if row.key not in to_val], [row for row in val if row.key not in to_train]


def _spare(rows: list[Row], used: set[str], seed: int, most: int = MOST_SPARE) -> tuple[list[Row], list[Row]]:
    """The rows that are left, and one row for each of the inputs that are kept back to confirm the result."""
    fresh = [row for row in rows if row.key not in used]
    count = max(0, min(different(fresh) // 2, different(rows) - FEWEST_KEPT, most))
    spared, _ = split(fresh, count, seed)
    keys = {row.key for row in spared}
    return [row for row in rows if row.key not in keys], fair_order(spared, seed)[:count]


def _as_stored(train: list[Row], val: list[Row], seed: int) -> tuple[list[Row], list[Row]]:
    if not val:
        train, val = [[train[index] for index in part] for part in old_split([row.label for row in train], seed)]
    return train, [val[index] for index in old_order([row.label for row in val], seed)]


def shared_inputs(examples: Sequence[dspy.Example]) -> list[Any]:
    """The long input values that all examples have in common, such as a policy or a catalogue."""
    first, *others = examples
    shared = []
    for name, value in first.inputs().items():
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


def examples_digest(examples: Sequence[dspy.Example]) -> str:
    return digest([(fingerprint(example), sorted(example.inputs().keys())) for example in examples])


def _checked(name: str, given: Any, program: dspy.Module) -> list[dspy.Example]:
    examples = checked_examples(name, given)
    accepted, required = _parameters(program)
    for index, example in enumerate(examples):
        where, inputs = f"{name}[{index}]", set(example.inputs().keys())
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
        needed = {name for name, one in fields.items() if one.is_required() and "None" not in str(one.annotation)}
        return {*fields, *(["history", "max_iters"] if method is dspy.ReAct.forward else [])}, needed
    parameters = list(inspect.signature(method).parameters.values())[0 if "forward" in vars(program) else 1 :]
    named = [one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    open_ended = any(one.kind is one.VAR_KEYWORD for one in parameters)
    return None if open_ended else {one.name for one in named}, {one.name for one in named if one.default is one.empty}


def class_labels(program: dspy.Module, data: Data) -> list[str]:
    """The examples' labels that are classes: their type lists the values, or the values recur."""
    examples, types, found = [*data.feedback, *data.metric], output_types(program), []
    for name in dict.fromkeys(name for example in examples for name in example.labels().keys()):  # noqa: SIM118
        values = [example[name] for example in examples if name in example]
        are_single = not any(isinstance(value, list | tuple | set | dict) for value in values)
        if declared_labels(types.get(name)) or (are_single and len(set(map(show, values))) <= len(values) / 2):
            found.append(name)
    return found


def no_classes(objective: Objective, reason: str) -> ConfigError:
    return ConfigError(
        f'objective="{objective.name}" needs an output whose values are classes, but {reason}. Declare the output as a '
        "Literal, and give each example its class under that name. For lists or free text, use the mean of a metric."
    )


def _outputs(program: dspy.Module) -> set[str]:
    return {name for predictor in program.predictors() for name in predictor.signature.output_fields}


def class_field(examples: Sequence[dspy.Example], program: dspy.Module) -> str | None:
    """The label, if any, that takes few enough values to be a class. The program's own outputs come first."""
    outputs, labels = _outputs(program), examples[0].labels().keys()
    for name in [name for name in labels if name in outputs] or labels:
        values = [example.get(name) for example in examples]
        simple = all(isinstance(value, str | int | enum.Enum | np.integer | np.bool_) for value in values)
        if simple and 1 < len(set(values)) <= min(MOST_CLASSES, len(values) / 2):
            return name
    return None
