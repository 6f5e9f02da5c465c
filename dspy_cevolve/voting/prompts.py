"""The members' prompts, for people to read or take, and as digests that show when they have changed."""

import json
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dspy
import pydantic

from .._util.digest import digest
from .._util.dspy_internals import unhandled
from .._util.text import show, show_fields
from ..program.copying import all_predictors
from ..program.nearest import nearest_of
from ..store.record import describe_nearest
from .serialization import field_wording

# The settings that saved calibrations have recorded, in their digests and of their LMs.
_SAMPLING = ("temperature", "top_p", "max_tokens", "n", "seed", "stop", "rollout_id", "reasoning_effort")


@dataclass(frozen=True)
class Prompt:
    """What one predictor of one member is given."""

    member: int
    predictor: str
    instructions: str
    demos: list[dict[str, str]]
    messages: list[dict[str, str]]  # each with `role` and `content`, and with `{name}` in place of an input
    nearest: str = ""  # says which demos are added for each input, and are therefore in neither of those

    @property
    def text(self) -> str:
        """The instructions and the demos, without an adapter's markup."""
        demos = [f"Example {number}\n{show_fields(demo)}" for number, demo in enumerate(self.demos, 1)]
        return "\n\n".join([self.instructions, *demos, *([f"[{self.nearest}]"] if self.nearest else [])])


class Prompts(tuple[Prompt, ...]):
    """The prompts of all members, strongest first. Prints as plain text."""

    def __repr__(self) -> str:
        sections = []
        for prompt in self:
            predictor = "" if prompt.predictor == "self" else f".{prompt.predictor}"
            sections.append(f"=== members[{prompt.member}]{predictor} ===\n{prompt.text}")
        return "\n\n".join(sections)


def prompts_of(members: Sequence[dspy.Module]) -> Prompts:
    return Prompts(
        Prompt(index, name, one.signature.instructions, _demos(one), _messages(one), _nearest(one))
        for index, member in enumerate(members)
        for name, one in all_predictors(member).items()
    )


def prompt_digest(member: dspy.Module) -> str:
    """Shows, on loading, whether the member still has the prompts that a calibration was made for."""
    parts: dict[str, tuple[Any, ...]] = {}
    for name, predictor in all_predictors(member).items():
        wording = {key: field_wording(field) for key, field in predictor.signature.fields.items()}
        sampling = {key: value for key, value in predictor.config.items() if key in _SAMPLING}
        parts[name] = predictor.signature.instructions, wording, _demos(predictor), sampling
        if nearest := nearest_of(predictor):
            parts[name] += (nearest.dump(),)
    return digest(parts)


def types_digest(member: dspy.Module) -> str:
    """Of the fields' types, with their labels. A saved ensemble takes them from the program that it is loaded with."""
    return digest({name: _field_types(predictor.signature) for name, predictor in all_predictors(member).items()})


def _field_types(signature: Any) -> str:
    return digest({name: _schema(field.annotation) for name, field in signature.fields.items()})


def _schema(annotation: Any) -> Any:
    def sort_labels(part: dict[str, Any]) -> dict[str, Any]:  # labels taken from a set come in any order
        return {**part, "enum": sorted(part["enum"], key=repr)} if isinstance(part.get("enum"), list) else part

    try:
        return json.loads(json.dumps(pydantic.TypeAdapter(annotation).json_schema()), object_hook=sort_labels)
    except Exception:  # not every type has a schema
        return getattr(annotation, "__name__", None)


def lm_sampling(member: dspy.Module) -> dict[str, Any]:
    """The sampling settings that the member would take from its LMs now, as JSON values."""
    settings = {}
    for name, predictor in all_predictors(member).items():
        options = getattr(predictor.lm or dspy.settings.lm, "kwargs", {})
        for key in (*_SAMPLING, "max_completion_tokens"):
            if options.get(key) is not None and key not in predictor.config:
                settings[key if name == "self" else f"{name}.{key}"] = options[key]
    return json.loads(json.dumps(settings, default=str))


def model_names(member: dspy.Module) -> str:
    """Of the models that the member would call now."""
    lms = [predictor.lm or dspy.settings.lm for predictor in all_predictors(member).values()]
    return ", ".join(sorted({str(getattr(lm, "model", "no model")) for lm in lms}))


def _demos(predictor: dspy.Predict) -> list[dict[str, str]]:
    names = predictor.signature.fields
    return [{name: show(demo[name]) for name in names if name in demo} for demo in predictor.demos]


def _nearest(predictor: dspy.Predict) -> str:
    nearest = nearest_of(predictor)
    return describe_nearest(nearest.dump() if nearest else None)


class _Captured(BaseException):
    """Carries a request out of DSPy, which would retry an ordinary exception."""


class _CapturingEngine:
    def complete(self, request: Any) -> None:
        raise _Captured(request)


def _messages(predictor: dspy.Predict) -> list[dict[str, str]]:
    """What the configured adapter would send; nothing if it cannot format a placeholder. No model is called."""
    inputs: dict[str, Any] = {}
    for name, field in predictor.signature.input_fields.items():
        if dspy.Tool in (field.annotation, *typing.get_args(field.annotation)):
            inputs[name] = []
        elif field.annotation is not dspy.History:
            inputs[name] = f"{{{name}}}"
    lm = dspy.LM("local/prompt", engine=_CapturingEngine(), cache=False, num_retries=0)
    adapter = dspy.settings.adapter or dspy.XMLAdapter()
    try:
        with unhandled(), dspy.context(callbacks=[], send_stream=None):
            adapter(lm, {}, predictor.signature, predictor.demos, inputs)
    except _Captured as captured:
        request = captured.args[0]
        turns = [("system", request.system)] if request.system else []
        for message in request.messages:
            turns.append((message.role, "".join(getattr(part, "text", f"[{part.type}]") for part in message.parts)))
        return [{"role": role, "content": content} for role, content in turns]
    except Exception:
        pass
    return []
