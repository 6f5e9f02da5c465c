"""The fields of a signature, parsed without DSPy so that `cevolve check` starts at once."""

import ast
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args, get_origin

from ...errors import ConfigError
from .table import listing

SCALARS = (str, int, float, bool)
TYPES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (*SCALARS, dict, list)},
    **{f"list[{kind.__name__}]": list[kind] for kind in SCALARS},  # type: ignore[valid-type]
}


@dataclass(frozen=True)
class Field:
    """`annotation` is the type of a filled cell, or None where none was given. An `optional` cell may be blank.

    `form` is what an output's cells turned out to be, and `description` tells the model what the type cannot.
    """

    name: str
    column: str
    annotation: Any = None
    optional: bool = False
    form: Literal["plain", "any of", "record", "worked solution"] = "plain"
    description: str = ""

    def __str__(self) -> str:
        text = _type_text(self.annotation or str)
        if self.optional:
            return f"{self.name}: Optional[{text}]"
        return f"{self.name}: {text}" if self.annotation else self.name

    @property
    def type(self) -> Any:
        """As the program declares it."""
        return (self.annotation or str) | None if self.optional else self.annotation or str

    @property
    def is_list(self) -> bool:
        return list in (self.annotation, get_origin(self.annotation))

    @property
    def labels(self) -> tuple[Any, ...]:
        """The values that a cell may have, if it has one of a fixed set."""
        return labels_of(self.annotation)

    @property
    def classes(self) -> tuple[Any, ...]:
        """Its labels, or those of a bool."""
        return (True, False) if self.annotation is bool else self.labels

    @property
    def tags(self) -> tuple[Any, ...]:
        """The values that the items of a cell may have, if it lists some of a fixed set."""
        return labels_of(item_type(self.annotation)) if self.is_list else ()


def labels_of(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def item_type(annotation: Any) -> Any:
    return next(iter(get_args(annotation)), None)


def label_type(labels: Sequence[Any], listed: bool = False) -> Any:
    kind: Any = Literal[tuple(labels)]
    return list[kind] if listed else kind


def _type_text(annotation: Any) -> str:
    if labels := labels_of(annotation):
        return f"Literal[{', '.join(map(repr, labels))}]"
    return f"list[{_type_text(item_type(annotation))}]" if get_args(annotation) else annotation.__name__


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
        option = f'"WORD={column}"' if shlex.quote(column) == column else shlex.quote(f"WORD={column}")
        raise ConfigError(f"{column!r} cannot name a field. Choose a word, and add --column {option}.")
    optional = re.fullmatch(r"Optional(?:\[(.*)\])?|(.+?)\s*\|\s*None", annotation, re.DOTALL)
    if optional:
        annotation = (optional[1] or optional[2] or "").strip()
    return Field(name, column, _type(name, annotation) if annotation else None, bool(optional))


def _type(name: str, text: str) -> Any:
    if text in TYPES:
        return TYPES[text]
    literal = re.fullmatch(r"Literal(\[.*)|list\[Literal(\[.*)\]", text, re.DOTALL)
    if not literal:
        raise ConfigError(
            f"{name!r} has the type {text!r}. --signature takes str, int, float, bool, dict, Literal['a', 'b'], a list "
            "such as list[str], and Optional[...] of these. For other types, write a program and pass --program."
        )
    try:
        labels = ast.literal_eval(literal[1] or literal[2])
    except (ValueError, SyntaxError, TypeError):
        labels = None
    if not isinstance(labels, list) or not labels or not all(isinstance(x, str | int) for x in labels):
        raise ConfigError(f"Write the labels of {name!r} in quotes, as in Literal['spam', 'ham'].")
    return label_type(labels, listed=bool(literal[2]))
