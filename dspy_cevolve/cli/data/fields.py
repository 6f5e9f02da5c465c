"""The fields of a signature, parsed without DSPy so that `cevolve check` starts at once."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...errors import ConfigError
from .table import listing

SCALARS = ("str", "int", "float", "bool")
_SIMPLE = "|".join(SCALARS)
_TYPES = re.compile(rf"|{_SIMPLE}|dict|list|list\[({_SIMPLE})\]")


@dataclass(frozen=True)
class Field:
    """`annotation` is "" where no type was given. `labels` are the allowed values of a `Literal`.

    `form` is what an output's cells turned out to be, and `description` tells the model so.
    """

    name: str
    column: str
    annotation: str = ""
    labels: tuple[Any, ...] = ()
    form: Literal["plain", "any of", "worked solution"] = "plain"
    description: str = ""

    def __str__(self) -> str:
        if self.labels:
            return f"{self.name}: Literal[{', '.join(map(repr, self.labels))}]"
        return f"{self.name}: {self.annotation}" if self.annotation else self.name


@dataclass(frozen=True)
class Fields:
    """The inputs and outputs that a file must supply."""

    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.inputs))} -> {', '.join(map(str, self.outputs))}"

    @property
    def all(self) -> tuple[Field, ...]:
        return self.inputs + self.outputs

    def with_columns(self, pairs: Sequence[str]) -> "Fields":
        """Apply `--column FIELD=COLUMN` options."""
        names, columns = [field.name for field in self.all], {}
        for pair in pairs:
            name, _, column = (part.strip() for part in pair.partition("="))
            if name not in names or not column:
                raise ConfigError(f"--column {pair!r} must be FIELD=COLUMN, and the fields are {listing(names)}.")
            columns[name] = column

        def moved(fields: tuple[Field, ...]) -> tuple[Field, ...]:
            return tuple(replace(field, column=columns.get(field.name, field.column)) for field in fields)

        return Fields(moved(self.inputs), moved(self.outputs))


def parse_signature(text: str) -> Fields:
    """`"ticket text, priority: int -> label"`. A name with spaces is a column's; its field gets underscores."""
    sides = _split(text, "->")
    if len(sides) != 2 or not all(side.strip() for side in sides):
        raise ConfigError(f'The signature {text!r} must be inputs, one arrow and outputs: --signature "text -> label"')
    inputs, outputs = (tuple(_field(part) for part in _split(side, ",") if part.strip()) for side in sides)
    names = [field.name for field in inputs + outputs]
    if len(set(names)) < len(names) or not inputs or not outputs:
        raise ConfigError(f"The signature {text!r} needs a different name for each input and output.")
    return Fields(inputs, outputs)


def _split(text: str, mark: str) -> list[str]:
    """Split at `mark` outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|->|.""", text, re.DOTALL):
        depth += (token == "[") - (token == "]")
        if token == mark and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def _field(text: str) -> Field:
    column, _, annotation = (part.strip() for part in text.partition(":"))
    name = re.sub(r"\W+", "_", column).strip("_")
    if not name.isidentifier():
        raise ConfigError(f'{column!r} cannot name a field. Choose a word, and add --column "WORD={column}".')
    if annotation.startswith("Literal["):
        try:
            labels = ast.literal_eval(annotation.removeprefix("Literal"))
        except (ValueError, SyntaxError, TypeError):
            labels = None
        if not isinstance(labels, list) or not labels or not all(isinstance(x, str | int) for x in labels):
            raise ConfigError(f"Write the labels of {name!r} in quotes, as in Literal['spam', 'ham'].")
        return Field(name, column, labels=tuple(labels))
    if not _TYPES.fullmatch(annotation):
        raise ConfigError(
            f"{name!r} has the type {annotation!r}. --signature takes str, int, float, bool, dict, a list such as "
            "list[str], and Literal['a', 'b']. For other types, write a program and pass --program."
        )
    return Field(name, column, annotation)
