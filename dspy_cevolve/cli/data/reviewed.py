"""Reads the output of `predict` after a person has edited it, and tells that person's labels from the model's."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._util.digest import digest
from .cells import cell_readers
from .fields import Fields
from .table import DataError, Table, TableRow, is_blank
from .values import label_key
from .write import as_given

ANSWERS_FILE = "answers.txt"  # in the progress folder: for each row, the digests of its inputs and of its answers
_ADDED = "predicted_"  # before the name of a column that the data had already


def line_writer(table: Table, fields: Fields) -> Callable[[TableRow, Sequence[Any]], str]:
    """A function from a row and its answers to their line, which a pass through a spreadsheet does not change."""
    readers = cell_readers(table, fields.inputs).values()
    return lambda row, answers: f"{_digest([read(row) for read in readers])} {_digest(answers)}\n"


def has_model_answers(table: Table, fields: Fields) -> bool:
    """Whether `predict` wrote the columns that the labels are read from."""
    return is_predicted(table) and not all(table.has(_ADDED + field.column) for field in fields.outputs)


def is_predicted(table: Table) -> bool:
    return table.has("agreement") and (table.has("error") or table.has("confidence"))


def reviewed(table: Table, path: Path, fields: Fields, checked: str) -> Table:
    """Of `predict`'s output, only the rows whose labels a person stands for. Any other table as it is.

    Those are the rows that were "changed", and with `checked` those that were "marked" for review, or "all".
    """
    if not is_predicted(table):
        return table
    judged = _judged(table, path, fields, checked)
    counts = Counter(kind for kind, _ in judged)
    if not counts["changed"] + counts["checked"]:
        raise DataError(
            "predict wrote this file, and none of its labels has been changed. If a person has checked "
            "them, say which: --marked, or --sample for all."
        )
    table.notes.append(
        f"predict wrote this file. A person gave {counts['changed']:,} of its labels and checked {counts['checked']:,} "
        f"more. The other {counts['model']:,} are the model's, and are left out (see --marked and --sample)."
    )
    if unknown := [row.number for kind, row in judged if kind == "unknown"]:
        table.notes.append(f"Left out, with an input that predict did not answer: {table.places(unknown)}.")
    return replace(table, rows=lambda: (row for kind, row in judged if kind in ("changed", "checked")))


def _judged(table: Table, path: Path, fields: Fields, checked: str) -> list[tuple[str, TableRow]]:
    """For each row, whose the labels are, and the row with them in the outputs' own columns."""
    if checked == "marked" and not table.has("review"):
        raise DataError("--marked needs the review column, which predict writes with --review-below.")
    columns = [(table.position(field.column), _added(table, field.column)) for field in fields.outputs]
    agreement, line_of = _added(table, "agreement"), line_writer(table, fields)
    lines = [line_of(row, [row.cells[answer] for _, answer in columns]) for row in table.rows()]
    given = _given_lines(path, set(lines))
    if not given and checked == "changed" and all(own == answer for own, answer in columns):
        raise DataError(
            "predict wrote this file, but no .progress folder beside it has its inputs, so a person's labels "
            "cannot be told from the model's. Put the folder there, and see that the spreadsheet has not changed "
            "the inputs. Or say which rows a person has checked: --marked, or --sample for all. Or keep only the "
            "corrected rows, without the agreement column."
        )
    asked, judged = set(map(_inputs_of, given)), []
    for row, line in zip(table.rows(), lines, strict=True):
        cells = list(map(as_given, row.cells))
        failed = is_blank(cells[agreement])
        changed = failed or (_inputs_of(line) in asked and line not in given)
        is_marked = checked == "marked" and label_key(cells[_added(table, "review")]) in ("true", "1")
        if failed and all(is_blank(cells[column]) for pair in columns for column in pair):
            kind = "model"  # here a blank does not mean that there is nothing to find
        elif changed or any(own != answer and not is_blank(cells[own]) for own, answer in columns):
            kind = "changed"
        elif is_marked or checked == "all":
            kind = "checked"
        else:
            kind = "model" if _inputs_of(line) in asked or not given else "unknown"
        for own, answer in columns:
            if is_blank(cells[own]) or (changed and not is_blank(cells[answer])):
                cells[own] = cells[answer]
        # Only the rows that are used keep their cells, since the file may have millions.
        judged.append((kind, _inputs_of(line), replace(row, cells=cells if kind in ("changed", "checked") else ())))
    # Where one copy of an input was corrected, the others keep the model's mistake.
    corrected = {inputs for kind, inputs, _ in judged if kind == "changed"}
    return [("model" if kind == "checked" and inputs in corrected else kind, row) for kind, inputs, row in judged]


def _given_lines(path: Path, ours: set[str]) -> set[str]:
    """The lines of the file's own progress folder, or if it was renamed, of the one nearby that fits it best."""
    own = path.with_name(f"{path.name}.progress") / ANSWERS_FILE
    nearby = [one for folder in (path.parent, Path()) for one in sorted(folder.glob(f"*.progress/{ANSWERS_FILE}"))]
    inputs = set(map(_inputs_of, ours))

    def lines_of(record: Path) -> set[str]:
        with record.open(encoding="ascii", errors="replace") as file:
            return {line for line in file if _inputs_of(line) in inputs}

    found = map(lines_of, [own] if own.is_file() else nearby)
    return max(found, key=lambda lines: (len(lines), len(lines & ours)), default=set())


def _inputs_of(line: str) -> str:
    return line.partition(" ")[0]


def _added(table: Table, name: str) -> int:
    """The position of the column that `predict` added under this name."""
    while table.has(_ADDED + name):
        name = _ADDED + name
    return table.position(name)


def _digest(cells: Sequence[Any]) -> str:
    return digest([label_key(as_given(cell)) for cell in cells])[:12]
