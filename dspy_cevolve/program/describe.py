"""A program's fields and tools in words, for the evolver."""

import json
from typing import Any, get_args

import dspy
import pydantic

from .._util.text import clip
from .copying import tools_of

_SCHEMA_CHARS = 8_000


def visible_signatures(program: dspy.Module) -> dict[str, Any]:
    """Each predictor's signature. For an agent it is the one that the user wrote, not that of a single turn."""
    agents = {id(module.react): module.signature for _, module in program.named_sub_modules(dspy.ReAct)}
    return {name: agents.get(id(predictor), predictor.signature) for name, predictor in program.named_predictors()}


def describe_fields(signature: Any) -> str:
    """A line for each field of which there is more to say than its name."""
    lines = []
    for side, fields in (("Input", signature.input_fields), ("Output", signature.output_fields)):
        for name, field in fields.items():
            if details := "; ".join(filter(None, [field_description(field), _describe_type(field)])):
                lines.append(f"{side} {name}: {details}")
    return "\n".join(lines)


def describe_tools(program: dspy.Module) -> list[str]:
    return [
        f"{tool.name}: {' '.join((tool.desc or 'No description.').split())} Arguments: {_json(tool.args or {})}"
        for tool in tools_of(program)
    ]


def field_description(field: Any) -> str:
    """Empty where DSPy has filled in its own stand-in."""
    description = field.json_schema_extra.get("desc") or ""
    return "" if description.startswith("${") else description


def type_name(annotation: Any) -> str:
    return str(annotation).replace("typing.", "") if get_args(annotation) else getattr(annotation, "__name__", "")


def _describe_type(field: Any) -> str:
    annotation = field.annotation
    if getattr(annotation, "__module__", "").startswith("dspy.adapters"):
        return type_name(annotation)  # an image, a history or the like, whose schema is DSPy's business
    try:
        schema = pydantic.TypeAdapter(field.rebuild_annotation()).json_schema()
    except pydantic.PydanticUserError:
        return type_name(annotation)
    if "enum" in schema:
        return "one of " + ", ".join(map(_json, schema["enum"]))
    if list(schema) == ["type"]:
        return "" if annotation is str else type_name(annotation)
    return f"JSON schema {clip(_json(schema), _SCHEMA_CHARS)}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
