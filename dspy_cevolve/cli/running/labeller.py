"""A table's rows through the ensemble, to rows with the answers beside them."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import dspy
from pydantic_core import to_jsonable_python

from ..._util.digest import digest
from ..._util.failures import FirstFailures
from ..._util.text import clip
from ...consensus import Consensus
from ...errors import ProgramError
from ...lm.ledger import Halt
from ...program.copying import all_predictors
from ...rollouts.batch import Answer, BatchRunner
from ..data.cells import UnusableRow
from ..data.fields import Fields
from ..data.labelled import row_reader
from ..data.reviewed import line_writer
from ..data.table import RowNumbers, Table, TableRow, name_key

_HOPELESS = 20  # rows that the model fails on, with none answered


class Labeller:
    """Answers are stored by the row's inputs, so that sorting or extending the file loses none."""

    def __init__(
        self,
        ensemble: Consensus,
        fields: Fields,
        table: Table,
        runner: BatchRunner,
        scope: str,
        code: str,
        review_below: float | None,
    ) -> None:
        """Stored replies are used within one `scope`, and stored answers only for the same `code` too."""
        self._ensemble, self._fields, self._table = ensemble, fields, table
        self._runner, self._scope = runner, scope
        self._voters = digest(ensemble.dump_state(), code)
        # An older folder does not say which attempts failed, so the first one here may only replay such a failure.
        database = runner.database
        self._attempts = 2 if database.count_results("answer") and not database.meta("marks_failures") else 1
        database.set_meta(marks_failures=True)
        self._models = [
            {(one.lm or dspy.settings.lm).model for one in all_predictors(member).values()}
            for member in ensemble.members
        ]
        runner.ledger.can_do_without = self._can_do_without
        self._read = row_reader(table, fields.inputs)
        self._added = ["agreement"]
        if ensemble.calibration:
            self._added.append("confidence")
        if review_below is not None:
            self._added.append("review")
        self._added.append("error")
        self.review_below = review_below
        self.drift = ensemble._drift()
        self.to_review = 0
        self.agreement = Counter[float]()  # of the rows that were answered
        self.failed = RowNumbers()  # the numbers of the others
        self.partial = RowNumbers()  # of rows that were answered although a member failed
        self.member_failures = 0  # on those rows

    @property
    def models_down(self) -> list[str]:
        return sorted(self._runner.ledger.down)

    def _can_do_without(self, down: set[str]) -> bool:
        """Whether these are members' models, and enough members run on others."""
        left = sum(bool(models) and not models & down for models in self._models)
        return down <= set().union(*self._models) and left >= self._ensemble.min_votes

    def columns(self) -> list[str]:
        columns = list(self._table.columns)
        for name in (*(output.column for output in self._fields.outputs), *self._added):
            while name_key(name) in map(name_key, columns):
                name = f"predicted_{name}"
            columns.append(name)
        return columns

    def label(self, rows: Iterable[TableRow], record: TextIO) -> Iterator[list[Any]]:
        """Each row's answer also goes to the `record`, by which `update` sees what a person has changed."""
        first_failures, line_of = FirstFailures(_HOPELESS), line_writer(self._table, self._fields)
        for row, result in self._runner.map(self._answer, rows):
            assert result is not None  # `_answer` deals with a cap itself
            answer, failures = result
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
            if self.drift and not answer.error:
                self.drift.add(self._read(row), answer.prediction, added["confidence"])
            if failures:
                self.partial.append(row.number)
                self.member_failures += failures
            outputs = [answer.prediction and answer.prediction[output.name] for output in self._fields.outputs]
            outputs = to_jsonable_python(outputs, fallback=str)
            record.write("" if answer.error else line_of(row, outputs))
            yield [*row.cells, *outputs, *[added[name] for name in self._added]]

    def _added_cells(self, answer: Answer) -> dict[str, Any]:
        agreement, confidence = answer.vote.get("agreement"), answer.vote.get("confidence")
        return {
            "agreement": agreement and round(agreement, 3),
            "confidence": confidence,
            "review": confidence is None or confidence < (self.review_below or 0),
            "error": clip(" ".join(answer.error.split()), 300) or None,
        }

    def _answer(self, row: TableRow) -> tuple[Answer, int]:
        """The answer, and how many members failed to vote on it. A row with any failure is asked again."""
        try:
            inputs = self._read(row)
        except UnusableRow as error:
            return Answer(error=str(error)), 0
        results, asked = [], 0
        for attempt in itertools.count():
            # Replies are shared by every way of voting, but a new attempt must not replay those of one that failed.
            scope = digest(self._scope, inputs, attempt)
            key = digest(scope, self._voters)
            answer, failures = self._runner.stored(key), self._runner.database.result(f"failures/{scope}")
            if answer is None and failures is None:
                answer, failures = self._attempt(inputs, scope, key)
                asked += 1
            if answer:
                results.append((answer, failures or 0))
            if (answer and not answer.error and not failures) or asked == self._attempts:
                break
        # The latest of the best, so that asking again never leaves a row worse off.
        return min(reversed(results), key=lambda result: (bool(result[0].error), result[1]))

    def _attempt(self, inputs: dict[str, Any], scope: str, key: str) -> tuple[Answer, int]:
        database, failures = self._runner.database, 0

        def ask(**inputs: Any) -> Any:
            nonlocal failures
            prediction = self._ask(**inputs)
            if failures := sum(vote.status == "failed" for vote in prediction.ballot.votes):
                database.add_result(f"failures/{scope}", "failures", failures)
            return prediction

        try:
            answer = self._runner.answer(ask, inputs, key, scope=scope)
        except Halt:
            return Answer(error=f"not asked: the cap on {self._runner.ledger.cap} was reached"), 0
        if answer.error:
            database.add_result(f"failures/{scope}", "failures", 0)
        elif answer.provider_error and self.models_down and not failures:  # the program or the rule made do without
            failures = 1
            database.add_result(f"failures/{scope}", "failures", failures)
        return answer, failures

    def _ask(self, **inputs: Any) -> Any:
        prediction = self._ensemble(**inputs)
        for output in self._fields.outputs:
            if output.name not in prediction:
                raise ProgramError(f"The program's prediction has no field {output.name!r}.")
        return prediction
