"""One row through the ensemble, unless its answer is stored already."""

from dataclasses import asdict, dataclass, field
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from ..._util.digest import digest
from ..._util.text import clip
from ...consensus import Consensus
from ...errors import BudgetError, StoreError
from ...lm.faults import redact
from ..data.fields import Fields
from ..data.labelled import UnusableRow, Values, row_reader
from ..data.table import Row, Table
from .batch import BatchRunner


@dataclass(frozen=True)
class Answer:
    """`failures` counts the times that the models were asked and gave no answer."""

    outputs: dict[str, Any] = field(default_factory=dict)
    agreement: float | None = None
    error: str = ""
    failures: int = 0


class Labeller:
    """Answers are stored by the row's inputs, so that sorting or extending the file loses none."""

    def __init__(self, ensemble: Consensus, fields: Fields, table: Table, runner: BatchRunner, identity: str) -> None:
        self._ensemble, self._fields, self._metered, self._identity = ensemble, fields, runner, identity
        self._read = row_reader(table, fields.inputs)

    def __call__(self, row: Row) -> Answer:
        try:
            inputs = self._read(row)
        except UnusableRow as error:
            return Answer(error=str(error))
        key = digest(self._identity, inputs)
        stored = self._metered.database.result(key)
        if stored and not stored["error"]:
            return Answer(**stored)
        answer = self._ask(inputs, key, stored["failures"] if stored else 0)
        self._metered.database.add_result(key, "row", asdict(answer), failed=bool(answer.error))
        return answer

    def _ask(self, inputs: Values, key: str, failures: int) -> Answer:
        try:
            # The number of failures is in the scope, so that a second try does not replay the first one's replies.
            with self._metered.account().charging("task", f"{key}.{failures}", trace=None):
                prediction = self._ensemble(**inputs)
            outputs = {output.name: prediction[output.name] for output in self._fields.outputs}
        except (BudgetError, StoreError):
            raise
        except Exception as error:
            cause = error.__cause__ or error
            message = " ".join(redact(f"{type(cause).__name__}: {cause}", dspy.settings.lm).split())
            return Answer(error=clip(message, 300), failures=failures + 1)
        plain = to_jsonable_python(outputs, fallback=str)
        return Answer(plain, round(prediction.ballot.agreement, 3))
