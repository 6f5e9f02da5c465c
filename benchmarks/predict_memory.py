"""The peak memory of `predict`'s bookkeeping for each row, drift included, on synthetic rows and answers.

No model is asked, so the threads, the stored replies and the files are left out. For Linux.
"""

import argparse
import os
import resource
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import dspy

from dspy_cevolve import Consensus
from dspy_cevolve.cli.data.fields import Field, Fields
from dspy_cevolve.cli.data.table import Table, TableRow
from dspy_cevolve.cli.running.labeller import Labeller
from dspy_cevolve.rollouts.batch import Answer

LABELS = ("card", "refund", "transfer")
FIRST = 10_000


class LastWord(dspy.Module):
    def forward(self, text: str) -> dspy.Prediction:
        return dspy.Prediction(label=text.split()[-1])


def text_of(number: int) -> str:
    return f"Ticket {number} is about a {LABELS[number % 3]}"


def answered(work: Any, rows: Iterator[TableRow]) -> Iterator[tuple[TableRow, tuple[Answer, int]]]:
    """Of twenty rows, one fails and on one a member does."""
    for row in rows:
        vote: dict[str, Any] = {"agreement": 1 / (1 + row.number % 3), "confidence": row.number % 100 / 100}
        answer = Answer(prediction=dspy.Prediction(label=LABELS[row.number % 3]), vote=vote)
        yield row, (Answer(error="failed") if row.number % 20 == 0 else answer, int(row.number % 20 == 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    size = parser.parse_args().rows
    examples = [dspy.Example(text=text_of(n), label=LABELS[n % 3]).with_inputs("text") for n in range(90)]
    ensemble = Consensus([LastWord()] * 3, "weighted").calibrate(examples, lambda gold, said: gold.label == said.label)
    table = Table("synthetic", ["text"], lambda: (TableRow(n, [text_of(n)]) for n in range(1, size + 1)))
    database = SimpleNamespace(count_results=lambda kind: 0, set_meta=lambda **values: None)
    runner: Any = SimpleNamespace(map=answered, database=database, ledger=SimpleNamespace())
    fields = Fields((Field("text", "text"),), (Field("label", "label"),))
    labeller = Labeller(ensemble, fields, table, runner, "", "", review_below=0.5)
    assert labeller.drift is not None
    with Path(os.devnull).open("w") as record:
        for count, _ in enumerate(labeller.label(table.rows(), record), 1):
            if count in (FIRST, size):
                labeller.drift.shifts()
                print(f"{count:,} rows: peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.1f} MiB")


if __name__ == "__main__":
    main()
