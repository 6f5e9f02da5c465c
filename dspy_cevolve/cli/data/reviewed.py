"""Reads the output of `predict` after a person has edited it, and tells that person's labels from the model's."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._util.digest import digest
from .cells import cell_reader, with_roles
from .fields import Fields
from .read import Source
from .table import DataError, Table, TableRow, is_blank, listing
from .values import label_key
from .write import as_given

ANSWERS_FILE = "answers.txt"  # in the progress folder: for each row, the digests of its inputs and of its answers
_ADDED = "predicted_"  # before the name of a column that the data had already


def line_writer(table: Table, fields: Fields) -> Callable[[TableRow, Sequence[Any]], str]:
    """A function from a row and its answers to their line, which a pass through a spreadsheet does not change."""
    readers = [cell_reader(table, field.column) for field in with_roles(table, fields.inputs, ())]
    return lambda row, answers: f"{_digest([read(row) for read in readers])} {_digest(answers)}\n"


def has_model_answers(table: Table, fields: Fields) -> bool:
    """Whether `predict` wrote the columns that the labels are read from."""
    return is_predicted(table) and not all(table.has(_ADDED + field.column) for field in fields.outputs)


def is_predicted(table: Table) -> bool:
    return table.has("agreement") and (table.has("error") or table.has("confidence"))


@dataclass(frozen=True)
class ReviewedSource(Source):
    """Of `predict`'s output, only the rows whose labels a person stands for. Any other file is read whole.

    Those are the rows that were changed, and with `checked` those that were "marked" for review, or "all".
    """

    fields: Fields = Fields((), ())  # noqa: RUF009
    checked: str = "changed"

    def open(self, wanted: Sequence[str] = ()) -> Table:
        table = super().open(wanted)
        if not is_predicted(table):
            return table
        with self.named_in_errors():
            review = _Review(table, self.fields, self.checked, Path(self.name))
            kinds = review.kinds()
            counts = Counter(kinds.values())
            if not counts["changed"] + counts["checked"]:
                raise DataError(
                    "predict wrote this file, and none of its labels has been changed. If a person has checked "
                    "them, say which: --marked, or --sample for all."
                )
        notes = [
            f"predict wrote this file. A person gave {counts['changed']:,} of its labels and checked "
            f"{counts['checked']:,} more. The other {counts['model']:,} are the model's, and are left out (see "
            "--marked and --sample)."
        ]
        if unknown := [number for number, kind in kinds.items() if kind == "unknown"]:
            notes.append(f"Left out, with an input that predict did not answer: {table.unit} {listing(unknown)}.")

        def rows() -> Iterator[TableRow]:
            return (review.judge(row)[1] for row in table.rows() if kinds[row.number] in ("changed", "checked"))

        return replace(table, rows=rows, notes=[*table.notes, *notes])


class _Review:
    def __init__(self, table: Table, fields: Fields, checked: str, path: Path) -> None:
        self._table, self._checked, self._line_of = table, checked, line_writer(table, fields)
        self._own = [table.position(field.column) for field in fields.outputs]
        self._answers = [_added(table, field.column) for field in fields.outputs]
        self._agreement = _added(table, "agreement")
        if checked == "marked" and not table.has("review"):
            raise DataError("--marked needs the review column, which predict writes with --review-below.")
        self._given = self._find_given(path)
        self._asked = {line.split()[0] for line in self._given}
        if not self._given and checked == "changed" and self._own == self._answers:
            raise DataError(
                "predict wrote this file, but no .progress folder beside it has its inputs, so a person's labels "
                "cannot be told from the model's. Put the folder there, and see that the spreadsheet has not changed "
                "the inputs. Or say which rows a person has checked: --marked, or --sample for all. Or keep only the "
                "corrected rows, without the agreement column."
            )

    def kinds(self) -> dict[int, str]:
        """By the rows' numbers. Where one copy of an input was corrected, the others keep the model's mistake."""
        judged = {row.number: (self.judge(row)[0], self._line(row).split()[0]) for row in self._table.rows()}
        corrected = {inputs for kind, inputs in judged.values() if kind == "changed"}
        return {
            number: "model" if kind == "checked" and inputs in corrected else kind
            for number, (kind, inputs) in judged.items()
        }

    def judge(self, row: TableRow) -> tuple[str, TableRow]:
        """Whose the labels are, and the row with them in the outputs' own columns."""
        line = self._line(row)
        cells, asked = list(map(as_given, row.cells)), line.split()[0] in self._asked
        failed = is_blank(cells[self._agreement])
        if failed and all(is_blank(cells[column]) for column in (*self._own, *self._answers)):
            return "model", row  # here a blank does not mean that there is nothing to find
        changed = failed or (asked and line not in self._given)
        filled_in = any(own != answer and not is_blank(cells[own]) for own, answer in self._columns())
        for own, answer in self._columns():
            if is_blank(cells[own]) or (changed and not is_blank(cells[answer])):
                cells[own] = cells[answer]
        row = replace(row, cells=cells)
        if changed or filled_in:
            return "changed", row
        is_marked = self._checked == "marked" and label_key(cells[_added(self._table, "review")]) in ("true", "1")
        if is_marked or self._checked == "all":
            return "checked", row
        return "model" if asked or not self._given else "unknown", row

    def _columns(self) -> Iterator[tuple[int, int]]:
        return zip(self._own, self._answers, strict=True)

    def _line(self, row: TableRow) -> str:
        return self._line_of(row, [row.cells[answer] for answer in self._answers])

    def _find_given(self, path: Path) -> set[str]:
        """The lines of the file's own progress folder, or if it was renamed, of the one nearby that fits it best."""
        own = path.with_name(f"{path.name}.progress") / ANSWERS_FILE
        nearby = [one for folder in (path.parent, Path()) for one in sorted(folder.glob(f"*.progress/{ANSWERS_FILE}"))]
        ours = {self._line(row) for row in self._table.rows()}
        inputs = {line.split()[0] for line in ours}

        def lines_of(record: Path) -> set[str]:
            with record.open(encoding="ascii", errors="replace") as file:
                return {line for line in file if line.partition(" ")[0] in inputs}

        found = map(lines_of, [own] if own.is_file() else nearby)
        return max(found, key=lambda lines: (len(lines), len(lines & ours)), default=set())


def _added(table: Table, name: str) -> int:
    """The position of the column that `predict` added under this name."""
    while table.has(_ADDED + name):
        name = _ADDED + name
    return table.position(name)


def _digest(cells: Sequence[Any]) -> str:
    return digest([label_key(as_given(cell)) for cell in cells])[:12]
