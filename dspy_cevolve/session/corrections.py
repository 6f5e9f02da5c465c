"""What corrections change before a search begins: the rows' labels, the members' label sets, and their demos."""

import copy
from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

import dspy

from .._util.copies import copy_key
from .._util.equality import canonical, match_label
from ..consensus import Consensus
from ..program.copying import all_predictors, copy_program, output_types
from ..program.describe import field_description
from .split import Row

Changes = dict[str, dict[str, Any]]  # by output field, arguments for `Signature.with_updated_fields`


def overruled(rows: Sequence[Row], corrections: Sequence[Row]) -> list[Row]:
    """Each row with the labels of the last correction that has its input."""
    latest = {row.key: row for row in corrections}
    return [latest.get(row.key, row) for row in rows]


def output_changes(member: dspy.Module, examples: Sequence[dspy.Example], program: dspy.Module | None) -> Changes:
    """What the member's outputs must become: those of the `program`, or else ones that allow the examples' labels."""
    return _new_labels(member, examples) if program is None else _outputs_of(program, member)


def _new_labels(program: dspy.Module, examples: Sequence[dspy.Example]) -> Changes:
    """For each `Literal` output that holds the examples' labels but for some, the type that has those too."""
    changes: Changes = {}
    for name, annotation in output_types(program).items():
        if get_origin(annotation) is not Literal:
            continue
        known = get_args(annotation)
        given = [value for one in examples if type(value := one.get(name)) is type(known[0])]
        new = {canonical(value): value for value in dict.fromkeys(given) if match_label(value, known) is None}
        if new and any(match_label(value, known) is not None for value in dict.fromkeys(given)):
            changes[name] = {"type_": Literal[(*known, *sorted(new.values()))]}
    return changes


def _outputs_of(program: dspy.Module, member: dspy.Module) -> Changes:
    """The types and descriptions of the program's outputs, where the member has others."""
    ours = {name: field for one in member.predictors() for name, field in one.signature.output_fields.items()}
    changes: Changes = {}
    for predictor in program.predictors():
        for name, field in predictor.signature.output_fields.items():
            description = field_description(field)
            if name in ours and field.annotation != ours[name].annotation:
                changes.setdefault(name, {})["type_"] = field.annotation
            if name in ours and description not in ("", field_description(ours[name])):
                changes.setdefault(name, {})["desc"] = description
    return changes


def revised(
    ensemble: Consensus, changes: Changes, corrections: Sequence[dspy.Example], to_show: Sequence[Sequence[Any]]
) -> Consensus:
    """A copy without calibration. `to_show` has, for each new class, the examples that may become its demo."""
    members = list(map(copy_program, ensemble.members))
    for number, member in enumerate(members):
        for predictor in all_predictors(member).values():
            for name in changes.keys() & predictor.signature.output_fields.keys():
                predictor.signature = predictor.signature.with_updated_fields(name, **changes[name])
            predictor.demos = _mended(predictor.demos, corrections)
            if predictor.demos:  # one that has none would take its only demo for the usual answer
                predictor.demos += _demos_for(predictor, [examples[number % len(examples)] for examples in to_show])
    result = copy.copy(ensemble)
    result._use(None, None)
    result.members = members
    return result


def _mended(demos: Sequence[Any], corrections: Sequence[dspy.Example]) -> list[Any]:
    """A demo that holds more than a correction does, such as reasoning for the wrong label, is dropped."""
    if not corrections:
        return list(demos)
    inputs = corrections[0].inputs().keys()
    by_key, mended = {copy_key(one.inputs()): one for one in corrections}, []
    for demo in demos:
        correction = by_key.get(copy_key({name: demo.get(name) for name in inputs}))
        labels = {name: value for name, value in correction.labels().items() if name in demo} if correction else {}
        if all(canonical(value) == canonical(demo[name]) for name, value in labels.items()):
            mended.append(demo)
        elif correction and all(name in correction or name == "augmented" for name in demo.keys()):  # noqa: SIM118
            mended.append(dspy.Example({**dict(demo.items()), **labels}))
    return mended


def _demos_for(predictor: dspy.Predict, examples: Sequence[dspy.Example]) -> list[dspy.Example]:
    """Of those that have all the predictor's fields, and an answer that it does not show yet."""
    fields, outputs = predictor.signature.fields, predictor.signature.output_fields
    shown = {canonical([demo.get(name) for name in outputs]) for demo in predictor.demos}
    whole = [one for one in examples if all(name in one for name in fields)]
    return [
        dspy.Example({name: one[name] for name in fields})
        for one in whole
        if canonical([one[name] for name in outputs]) not in shown
    ]
