"""A table's rows through the ensemble, to rows with the answers beside them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from ..._util.digest import digest
from ..._util.failures import FirstFailures
from ..._util.text import clip
from ...consensus import Consensus
from ...errors import ProgramError
from ...rollouts.batch import Answer, BatchRunner
from ..data.cells import UnusableRow
from ..data.fields import Fields
from ..data.labelled import row_reader
from ..data.table import Row, Table, name_key

_HOPELESS = 20  # rows that the model fails on, with none answered


class Labeller:
    """Answers are stored by the row's inputs, so that sorting or extending the file loses none."""

    def __init__(self, ensemble: Consensus, fields: Fields, table: Table, runner: BatchRunner, identity: str) -> None:
        self._ensemble, self._fields, self._table = ensemble, fields, table
        self._runner, self._identity = runner, identity
        self._read = row_reader(table, fields.inputs)
        self.agreement = Counter[float]()  # of the rows that were answered
        self.failed: list[int] = []  # the numbers of the others

    def columns(self) -> list[str]:
        columns = list(self._table.columns)
        for name in (*(output.column for output in self._fields.outputs), "agreement", "error"):
            while name_key(name) in map(name_key, columns):
                name = f"predicted_{name}"
            columns.append(name)
        return columns

    def label(self, rows: Iterable[Row]) -> Iterator[list[Any]]:
        first_failures = FirstFailures(_HOPELESS)
        for row, answer in self._runner.map(self._answer, rows):
            answer = answer or Answer(error=f"not asked: the cap on {self._runner.ledger.cap} was reached")
            error = clip(" ".join(answer.error.split()), 300)
            if answer.whole and first_failures.hopeless_after(failed=bool(error)):
                raise ProgramError(f"Stopped, because the first {_HOPELESS} rows all failed. The last: {error}")
            if answer.prediction is None:
                self.failed.append(row.number)
                yield [*row.cells, *[None] * len(self._fields.outputs), None, error]
                continue
            agreement = round(answer.vote["agreement"] or 0.0, 3)
            self.agreement[agreement] += 1
            outputs = [answer.prediction.get(output.name) for output in self._fields.outputs]
            yield [*row.cells, *to_jsonable_python(outputs, fallback=str), agreement, None]

    def _answer(self, row: Row) -> Answer:
        try:
            inputs = self._read(row)
        except UnusableRow as error:
            return Answer(error=str(error))
        # Each try has its own key, so that it does not replay the replies of one that failed.
        key = digest(self._identity, inputs)
        attempt = 0
        while (stored := self._runner.stored(f"{key}.{attempt}")) and stored.error:
            attempt += 1
        return stored or self._runner.answer(self._ask, inputs, f"{key}.{attempt}")

    def _ask(self, **inputs: Any) -> Any:
        prediction = self._ensemble(**inputs)
        for output in self._fields.outputs:
            if output.name not in prediction:
                raise ProgramError(f"The program's prediction has no field {output.name!r}.")
        return prediction
