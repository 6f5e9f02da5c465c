"""Between a DSPy program and the individuals that the search evolves."""

import copy
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dspy

from .._util.digest import digest
from .._util.values import Unencodable, decode, encode
from ..errors import ConfigError
from ..search.individual import SEEDS_MODEL, Group, Individual, Retrieved
from ..text.bank import Nearest
from .copying import copy_program
from .describe import field_description, type_name
from .nearest import nearest_of, set_nearest

DEMO_CHARS = 6_000  # a longer step makes a poor demo, and is paid for in every call
_REACT_PROTOCOL = "You are an Agent. Use the supplied tools"


class NoDemo(Exception):
    """Says why a predictor's call cannot be a demo."""


class ProgramTemplate:
    """A program, and which of its text may change."""

    def __init__(self, program: dspy.Module, frozen: Collection[str] = (), shared_inputs: Sequence[Any] = ()) -> None:
        """`shared_inputs` are values that every example carries, and that demos therefore leave out."""
        self._shared_inputs = {_content_key(value) for value in shared_inputs} - {None}
        self.program = copy_program(program)
        self.predictors: dict[str, dspy.Predict] = dict(self.program.named_predictors())
        if not self.predictors:
            raise ConfigError(
                "The program has no predictors to evolve. Give it a dspy.Predict, ChainOfThought or ReAct as an "
                "attribute. Those inside a compiled sub-module or a nested Consensus are left alone."
            )
        for name in frozen:
            if not any(_covers(name, other) for other in self.predictors):
                raise ConfigError(f"frozen names {name!r}, but the program's predictors are {list(self.predictors)}.")
        self.names = tuple(name for name in self.predictors if not any(_covers(one, name) for one in frozen))
        if not self.names:
            raise ConfigError("Every predictor is frozen, so there is nothing to evolve. Take one out of frozen.")
        parts = self._split_instructions(self.program)
        self.seed = Individual(tuple(text for text, _ in parts), nearest=self.retrieved_by(self.program))
        self.initial_group: Group = (self.seed,)
        self.lms: Mapping[str, dspy.BaseLM] = {}  # by `Individual.model`, where members may run on several
        self._protocols = tuple(protocol for _, protocol in parts)

    def starting_from(self, group: Group) -> "ProgramTemplate":
        """A template whose seed is the group's first member. The editable predictors keep no demos of their own."""
        template = copy.copy(self)
        template.program = copy_program(self.program)
        template.predictors = dict(template.program.named_predictors())
        for name in self.names:
            template.predictors[name].demos = []
        template.seed, template.initial_group = replace(group[0], model=SEEDS_MODEL), group
        return template

    def instructions_of(self, member: dspy.Module) -> tuple[str, ...]:
        """The editable instructions of another copy of the program."""
        return tuple(text for text, _ in self._split_instructions(copy_program(member)))

    def retrieved_by(self, member: dspy.Module) -> Retrieved:
        """What the editable predictors of a copy of the program retrieve."""
        predictors = dict(copy_program(member).named_predictors())
        return tuple((name, nearest) for name in sorted(self.names) if (nearest := nearest_of(predictors[name])))

    def _split_instructions(self, program: dspy.Module) -> list[tuple[str, str]]:
        agents = {id(module.react) for _, module in program.named_sub_modules(dspy.ReAct)}
        predictors = dict(program.named_predictors())
        return [_split(predictors[name], agents) for name in self.names]

    def editable(self, individual: Individual) -> dict[str, str]:
        return dict(zip(self.names, individual.instructions, strict=True))

    def instructions(self, individual: Individual) -> dict[str, str]:
        """Every predictor's whole instruction."""
        texts = {name: predictor.signature.instructions for name, predictor in self.predictors.items()}
        for name, text, protocol in zip(self.names, individual.instructions, self._protocols, strict=True):
            texts[name] = text + protocol
        return texts

    def demos(self, individual: Individual) -> dict[str, list[dict[str, Any]]]:
        demos: dict[str, list[dict[str, Any]]] = {}
        for demo in individual.demos:
            for name, text in demo.steps:
                demos.setdefault(name, []).append(json.loads(text))
        return demos

    def nearest(self, individual: Individual) -> dict[str, Nearest]:
        """Of every predictor that retrieves demos, frozen ones too."""
        frozen = {name: nearest_of(one) for name, one in self.predictors.items() if name not in self.names}
        return {name: nearest for name, nearest in (*frozen.items(), *individual.nearest) if nearest}

    def build(self, individual: Individual) -> dspy.Module:
        instructions, demos = self.instructions(individual), self.demos(individual)
        member = with_prompts(self.program, instructions, demos, self.nearest(individual))
        if individual.model != SEEDS_MODEL:
            member.set_lm(self.lms[individual.model])
        return member

    def demo_text(self, name: str, values: Mapping[str, Any]) -> str:
        """One predictor's part of a demo, as JSON. Raises `NoDemo` if it cannot be one."""
        signature = self.predictors[name].signature
        fields = signature.fields
        if any(field.annotation in (dspy.History, dspy.ToolCalls) for field in fields.values()):
            raise NoDemo("it works on a History or with tools, and one turn of a conversation means nothing alone")
        inputs = [key for key in signature.input_fields if key in values]
        shared = [key for key in inputs if self._shared_inputs and _content_key(values[key]) in self._shared_inputs]
        if shared and shared == inputs:
            raise NoDemo("its inputs are the same in every example")
        kept = {key: values[key] for key in fields if key in values and key not in shared}
        try:
            text = json.dumps(encode(kept), ensure_ascii=False)
        except Unencodable:
            raise NoDemo("one of its fields holds a value that cannot be saved as JSON") from None
        if len(text) > DEMO_CHARS:
            longest = max(kept, key=lambda key: len(json.dumps(encode(kept[key]), ensure_ascii=False)))
            raise NoDemo(f"its field {longest} makes a demo longer than {DEMO_CHARS:,} characters")
        return text


def with_prompts(
    program: dspy.Module,
    instructions: Mapping[str, str],
    demos: Mapping[str, Sequence[dict[str, Any]]],
    nearest: Mapping[str, Nearest],
) -> dspy.Module:
    """A copy of the program with these instructions, these demos after its own, and these retrieved ones."""
    member = copy_program(program)
    for name, predictor in member.named_predictors():
        if instructions[name] != predictor.signature.instructions:
            predictor.signature = predictor.signature.with_instructions(instructions[name])
        predictor.demos = [*predictor.demos, *(dspy.Example(decode(demo)) for demo in demos.get(name, ()))]
        set_nearest(predictor, nearest.get(name))
    return member


def field_names(program: dspy.Module) -> dict[str, str]:
    return {name: predictor.signature.signature for name, predictor in program.named_predictors()}


def describe_signature(signature: Any) -> str:
    sides = (signature.input_fields, signature.output_fields)
    return " -> ".join(", ".join(_describe_field(name, field) for name, field in side.items()) for side in sides)


def _describe_field(name: str, field: Any) -> str:
    text = name if field.annotation is str else f"{name}: {type_name(field.annotation)}"
    description = field_description(field)
    return f"{text} ({description})" if description else text


def _content_key(value: Any) -> str | None:
    try:
        return digest(encode(value))
    except Unencodable:
        return None


def _covers(prefix: str, name: str) -> bool:
    return name == prefix or name.startswith((f"{prefix}.", f"{prefix}["))


def _split(predictor: dspy.Predict, agents: Collection[int]) -> tuple[str, str]:
    """ReAct's tool protocol is the end of its instruction, and must survive every edit."""
    text = predictor.signature.instructions
    if id(predictor) in agents and (start := text.rfind(f"\n{_REACT_PROTOCOL}")) > 0:
        return text[:start], text[start:]
    return text, ""
