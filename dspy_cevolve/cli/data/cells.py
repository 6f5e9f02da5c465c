"""Where a field's value is in a row: a column, a path into a nested record, or a turn of a chat."""

from collections.abc import Callable, Sequence
from typing import Any

from .fields import Field
from .table import DataError, Table, TableRow, name_key
from .values import parse_structure

Cell = Callable[[TableRow], Any]
_MESSAGES = "messages"
_ROLES = {"system": ("system", "developer"), "user": ("user",), "assistant": ("assistant",)}


class UnusableRow(DataError):
    """One row has a cell that its field cannot take."""


def cell_reader(table: Table, column: str) -> Cell:
    """`column` is a column's name, a path such as `data.body` or `answers.0`, or in a chat file a role."""
    if not table.has(column):
        if name_key(column) in _ROLES and table.has(_MESSAGES):
            position = table.position(_MESSAGES)
            return lambda row: _turn(row.cells[position], name_key(column))
        root, *path = column.split(".")
        if path and table.has(root):
            position = table.position(root)
            return lambda row: _follow(row.cells[position], path)
    position = table.position(column)
    return lambda row: row.cells[position]


def is_chat(table: Table, inputs: Sequence[Field], outputs: Sequence[Field] = ()) -> bool:
    """Whether the only input is the user's turn and the output, if any, the assistant's, whatever their names."""
    return len(inputs) == 1 and len(outputs) <= 1 and table.has(_MESSAGES) and not _in_table(table, inputs[0])


def cell_readers(table: Table, inputs: Sequence[Field], outputs: Sequence[Field] = ()) -> dict[str, Cell]:
    """By the fields' names. A chat's turns stand in for the columns that the file lacks."""
    columns = {field.name: field.column for field in (*inputs, *outputs)}
    if is_chat(table, inputs, outputs):
        columns[inputs[0].name] = "user"
        columns |= {field.name: "assistant" for field in outputs if not _in_table(table, field)}
    return {name: cell_reader(table, column) for name, column in columns.items()}


def _in_table(table: Table, field: Field) -> bool:
    return table.has(field.column) or table.has(field.column.partition(".")[0])


def _follow(value: Any, path: Sequence[str]) -> Any:
    for step in path:
        value = parse_structure(value)
        if isinstance(value, list):
            value = value[int(step)] if step.isdecimal() and int(step) < len(value) else None
        elif isinstance(value, dict):
            similar = (item for key, item in value.items() if name_key(key) == name_key(step))
            value = value[step] if step in value else next(similar, None)
        else:
            return None
    return value


def _turn(cell: Any, role: str) -> Any:
    messages = parse_structure(cell) or []
    if not isinstance(messages, list) or not all(isinstance(turn, dict) and "role" in turn for turn in messages):
        raise UnusableRow(f'{_MESSAGES} is not a list of turns like {{"role": "user", "content": "..."}}')
    contents = [turn.get("content") for turn in messages if turn["role"] in _ROLES[role]]
    if len(contents) > 1:
        raise UnusableRow(f"the chat has {len(contents)} {role} turns, and only chats of one exchange can be read")
    content = contents[0] if contents else None
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise UnusableRow(f"the {role} turn holds something other than text")
    return "\n".join(part["text"] for part in content)
