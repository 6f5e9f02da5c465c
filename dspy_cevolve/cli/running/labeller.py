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
from ..data.table import Table, TableRow, name_key

_HOPELESS = 20  # rows that the model fails on, with none answered


class Labeller:
    """Answers are stored by the row's inputs, so that sorting or extending the file loses none."""

    def __init__(
        self,
        ensemble: Consensus,
        fields: Fields,
        table: Table,
        runner: BatchRunner,
        identity: str,
        review_below: float | None,
    ) -> None:
        """`identity` is a digest of all that shapes a reply besides the request."""
        self._ensemble, self._fields, self._table = ensemble, fields, table
        self._runner, self._identity = runner, identity
        self._ensemble_digest = digest(ensemble.dump_state())
        self._read = row_reader(table, fields.inputs)
        self._added = ["agreement"]
        if ensemble.calibration:
            self._added.append("confidence")
        if review_below is not None:
            self._added.append("review")
        self._added.append("error")
        self.review_below = review_below
        self.to_review = 0
        self.agreement = Counter[float]()  # of the rows that were answered
        self.failed: list[int] = []  # the numbers of the others

    def columns(self) -> list[str]:
        columns = list(self._table.columns)
        for name in (*(output.column for output in self._fields.outputs), *self._added):
            while name_key(name) in map(name_key, columns):
                name = f"predicted_{name}"
            columns.append(name)
        return columns

    def label(self, rows: Iterable[TableRow]) -> Iterator[list[Any]]:
        first_failures = FirstFailures(_HOPELESS)
        for row, answer in self._runner.map(self._answer, rows):
            answer = answer or Answer(error=f"not asked: the cap on {self._runner.ledger.cap} was reached")
            added = self._added_cells(answer)
            if answer.whole and first_failures.hopeless_after(failed=bool(answer.error)):
                raise ProgramError(
                    f"Stopped, because the first {_HOPELESS} rows all failed. The last: {added['error']}"
                )
            self.to_review += added["review"]
            if answer.error:
                self.failed.append(row.number)
            else:
                self.agreement[added["agreement"]] += 1
            outputs = [answer.prediction and answer.prediction[output.name] for output in self._fields.outputs]
            yield [*row.cells, *to_jsonable_python(outputs, fallback=str), *[added[name] for name in self._added]]

    def _added_cells(self, answer: Answer) -> dict[str, Any]:
        agreement, confidence = answer.vote.get("agreement"), answer.vote.get("confidence")
        return {
            "agreement": agreement and round(agreement, 3),
            "confidence": confidence,
            "review": confidence is None or confidence < (self.review_below or 0),
            "error": clip(" ".join(answer.error.split()), 300) or None,
        }

    def _answer(self, row: TableRow) -> Answer:
        try:
            inputs = self._read(row)
        except UnusableRow as error:
            return Answer(error=str(error))
        attempt = 0
        while True:
            # Replies are shared by every way of voting, but a new attempt must not replay those of one that failed.
            scope = digest(self._identity, inputs, attempt)
            key = digest(scope, self._ensemble_digest)
            stored = self._runner.stored(key)
            if stored is None or not stored.error:
                return stored or self._runner.answer(self._ask, inputs, key, scope=scope)
            attempt += 1

    def _ask(self, **inputs: Any) -> Any:
        prediction = self._ensemble(**inputs)
        for output in self._fields.outputs:
            if output.name not in prediction:
                raise ProgramError(f"The program's prediction has no field {output.name!r}.")
        return prediction
