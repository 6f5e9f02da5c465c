"""The program to optimize or serve: one made from a signature, or the user's own."""

import importlib
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import dspy

from ...errors import ConfigError
from ..data.fields import TYPES, Field, Fields, parse_signature
from ..data.outputs import Values

_RESERVED = ("signature", "demos", "config", "lm", "self")  # arguments of dspy.Predict's call


def signature_program(fields: Fields, instructions: str | None = None) -> dspy.Module:
    for side, reserved in ((fields.inputs, _RESERVED), (fields.outputs, ("ballot",))):
        for field in side:
            if field.name in reserved:
                option = shlex.quote(f"OTHER={field.column}")
                raise ConfigError(f"The name {field.name!r} is reserved. Use another, with --column {option}.")
    declared = {field.name: (field.type, dspy.InputField()) for field in fields.inputs}
    declared |= {field.name: (field.type, dspy.OutputField(**_wording(field))) for field in fields.outputs}
    try:
        return dspy.Predict(dspy.Signature(declared, instructions))
    except (ValueError, TypeError, NameError) as error:
        raise ConfigError(f"DSPy cannot use this signature: {error}. Rename the field, and add --column.") from error


def _wording(field: Field) -> dict[str, str]:
    """Only for a text does the type not show every adapter how to say that there is nothing."""
    nothing = "Empty if there is nothing to find" if field.type == str | None else ""
    description = ". ".join(filter(None, [field.description, nothing]))
    return {"desc": description} if description else {}


def as_examples(rows: Iterable[Values], fields: Fields) -> list[dspy.Example]:
    return [dspy.Example(row).with_inputs(*(field.name for field in fields.inputs)) for row in rows]


def load_program(reference: str) -> dspy.Module:
    """`reference` names a Module, or a class or function that makes one from no arguments."""
    program = load_object(reference, "--program")
    if callable(program) and not isinstance(program, dspy.Module):
        try:
            program = program()
        except Exception as error:
            raise ConfigError(
                f"--program {reference} raised {type(error).__name__}: {error}. It is called with no arguments."
            ) from error
    if not isinstance(program, dspy.Module):
        raise ConfigError(f"--program {reference} must give a dspy.Module, not a {type(program).__name__}.")
    return program


def load_object(reference: str, option: str) -> Any:
    """`package.module:name`, found from the current folder too, or `path/to/file.py:name`."""
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise ConfigError(f"{option} {reference} must be MODULE:NAME, such as mycode:Name for Name in mycode.py.")
    folder, module = (Path(where).parent, Path(where).stem) if where.endswith(".py") else (Path(), where)
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    try:
        found = importlib.import_module(module)
    except Exception as error:
        raise ConfigError(f"{option}: importing {where} raised {type(error).__name__}: {error}") from error
    if not hasattr(found, name):
        raise ConfigError(f"{option}: {getattr(found, '__file__', where)} has nothing called {name!r}.")
    return getattr(found, name)


def choose_fields(signature_text: str | None, program: dspy.Module | None) -> Fields:
    """Only DSPy's own one-step modules show which columns go in and come out."""
    if signature_text:
        return parse_signature(signature_text)
    if program is None or type(program) not in (dspy.Predict, dspy.ChainOfThought):
        raise ConfigError('Say which columns go in and which come out, as in --signature "text -> label".')
    signature = program.predictors()[0].signature
    outputs = {name: field for name, field in signature.output_fields.items() if name != "reasoning"}
    return Fields(*(tuple(map(_field, side.items())) for side in (signature.input_fields, outputs)))


def _field(item: tuple[str, Any]) -> Field:
    """Plain text, and a type that no signature can name, are left for the column to decide."""
    name, kind = item[0], item[1].annotation
    options = get_args(kind)
    optional = len(options) == 2 and options[1] is type(None)
    field = Field(name, name, options[0] if optional else kind, optional)
    known = field.labels or field.tags or (field.annotation in TYPES.values() and field.annotation is not str)
    return field if known else Field(name, name, optional=optional)
