"""From an ensemble that is compiled again to one program, and an individual for each member."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, get_args

import dspy

from .._util.values import Unencodable, encode
from ..aggregators import dump_rule, resolve_rule
from ..consensus import Consensus
from ..errors import ConfigError
from ..program.copying import all_predictors, copy_program, output_types
from ..program.nearest import nearest_of
from ..program.template import ProgramTemplate, describe_signature
from ..search.individual import NO_EXAMPLE, SEEDS_MODEL, Demo, Group, Individual
from ..voting.prompts import model_names
from .corrections import Changes, output_changes, revised
from .data import Data, fingerprint
from .options import Options
from .task_models import single_lm


def members_of(student: dspy.Module) -> list[dspy.Module]:
    return list(student.members) if isinstance(student, Consensus) else [student]


def as_deployed(student: dspy.Module, options: Options) -> Consensus | None:
    """The student, if it is an ensemble that could go on being served as it is."""
    if not isinstance(student, Consensus) or not student.calibration or len(student.members) > options.num_islands:
        return None
    return student if student.calibration.models == list(map(model_names, student.members)) else None


def brought_up_to_date(student: dspy.Module, data: Data, options: Options, program: Any) -> dspy.Module:
    """An ensemble with its new labels, mended demos and a demo of each new class. None of that takes a call."""
    if program is not None and not (isinstance(student, Consensus) and isinstance(program, dspy.Module)):
        raise ConfigError("program gives an ensemble's members new output types. Pass both, or only the student.")
    if not isinstance(student, Consensus):
        return student
    changes = output_changes(student.members[0], [*data.feedback, *data.metric], program)
    result = revised(student, changes, data.corrections, data.to_show[: options.strategy.max_demos])
    result.added_labels = {} if program else _added_labels(student, changes)
    return result


def _added_labels(student: Consensus, changes: Changes) -> dict[str, list[Any]]:
    """All that the user's program lacks, so that the result can still be loaded with it."""
    added = {name: list(labels) for name, labels in student.added_labels.items()}
    types = output_types(student.members[0])
    for name, change in changes.items():
        added.setdefault(name, []).extend(get_args(change["type_"])[len(get_args(types[name])) :])
    return added


def with_ensembles_rule(options: Options, ensemble: Consensus) -> Options:
    """Under "auto" the run keeps the ensemble's rule, unless that is the default of `Consensus`, which nobody chose."""
    rule = resolve_rule(ensemble.aggregator)
    is_default = dump_rule(rule) == dump_rule(resolve_rule("majority"))
    return options if options.aggregator != "auto" or is_default else replace(options, aggregator=rule)


def check_cost_limit(options: Options, ensemble: Consensus) -> None:
    """The limit is met by ending votes early, which `min_votes` forbids."""
    if options.max_answer_cost is not None and ensemble.min_votes > 1:
        raise ConfigError(
            "max_answer_cost may need an answer to stop after one member, but the ensemble has "
            f"min_votes={ensemble.min_votes}. Set its min_votes to 1, or leave out the limit."
        )


def ensemble_template(ensemble: Consensus, first: ProgramTemplate) -> ProgramTemplate:
    """`first` is the template of the first member. In the result, demos belong to the individuals."""
    for number, member in enumerate(ensemble.members[1:], 1):
        if difference := _difference(first, member):
            raise ConfigError(
                f"members[{number}] of the ensemble differs from members[0] in {difference}. To seed the islands, the "
                "members must be one program with different instructions and demos. Leave that member out, or "
                "compile it by itself."
            )
    individuals = [_individual(first, member, number) for number, member in enumerate(ensemble.members)]
    group: Group = tuple(dict.fromkeys(individuals))
    return first.starting_from(group)


def _individual(template: ProgramTemplate, member: dspy.Module, number: int) -> Individual:
    predictors = dict(copy_program(member).named_predictors())
    try:
        demos = {name: [encode(dict(demo.items())) for demo in predictors[name].demos] for name in template.names}
    except Unencodable as error:
        raise ConfigError(
            f"A demo of members[{number}] of the ensemble cannot be stored as JSON ({error}). Remove that demo, or "
            "add its predictor to frozen."
        ) from error
    return Individual(
        template.instructions_of(member), as_demos(demos), template.retrieved_by(member), _model_of(template, member)
    )


def _model_of(template: ProgramTemplate, member: dspy.Module) -> str:
    name = getattr(single_lm(member), "model", SEEDS_MODEL)
    return name if name in template.lms else SEEDS_MODEL


def as_demos(by_predictor: Mapping[str, Sequence[Any]]) -> tuple[Demo, ...]:
    """From each predictor's demos as JSON values."""
    steps = [[(name, json.dumps(demo, ensure_ascii=False)) for demo in demos] for name, demos in by_predictor.items()]
    return tuple(Demo(NO_EXAMPLE, tuple(filter(None, row))) for row in zip_longest(*steps))


def _difference(template: ProgramTemplate, member: dspy.Module) -> str:
    """The first thing in which the member differs that an individual cannot hold."""
    if type(member) is not type(template.program):
        return f"its class ({type(member).__name__}, not {type(template.program).__name__})"
    ours, theirs = all_predictors(template.program), all_predictors(member)
    if list(ours) != list(theirs):
        return f"its predictors ({list(theirs)}, not {list(ours)})"
    editable = {id(template.predictors[name]) for name in template.names}
    for name, one in ours.items():
        other = theirs[name]
        if describe_signature(one.signature) != describe_signature(other.signature):
            return f"the fields of {name}"
        if one.config != other.config if _model_of(template, member) else _model(one) != _model(other):
            return f"the model of {name}, or its settings"
        if id(one) not in editable and _prompt(one) != _prompt(other):
            return f"the prompt of {name}, which is frozen"
    return ""


def _model(predictor: dspy.Predict) -> tuple[str | None, dict[str, Any]]:
    lm = predictor.lm or dspy.settings.lm
    return getattr(lm, "model", None), {**getattr(lm, "kwargs", {}), **predictor.config}


def _prompt(predictor: dspy.Predict) -> tuple[Any, ...]:
    return predictor.signature.instructions, [fingerprint(demo) for demo in predictor.demos], nearest_of(predictor)
