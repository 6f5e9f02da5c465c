"""The held-out scores and the report in a run's folder."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._util.text import aligned
from ...errors import StoreError
from ...run import Run
from ...voting import serialization

HOLDOUT_FILE, REPORT_FILE = "holdout.json", "report.html"
_VERSION = 2  # 1 had the scores alone, without each row's inputs, answers, confidence and tokens, or the spend


def save_holdout(folder: Path, run: Run, holdout: dict[str, Any]) -> None:
    """A repeat of the command that changes no score leaves the file as it is, in whichever version."""
    with suppress(StoreError):
        if (earlier := read_holdout(folder, run)) and _summary(earlier) == _summary(holdout):
            return
    serialization.write(folder / HOLDOUT_FILE, {"version": _VERSION, "members": run.members, **holdout})


def _summary(holdout: dict[str, Any]) -> list[Any]:
    return [(row.get("scores"), row["tokens"]) for row in holdout["rows"]]


def read_holdout(folder: Path, run: Run) -> dict[str, Any] | None:
    """None if there are no held-out scores, or if the run has moved on to other members since."""
    path = folder / HOLDOUT_FILE
    if not path.exists():
        return None
    with serialization.loading(path):
        holdout = serialization.read(path)
        if holdout["version"] > _VERSION:
            raise StoreError("It was written by a newer cevolve. Upgrade dspy-cevolve.")
        holdout_table(holdout)  # fails on a damaged file
        return holdout if tuple(holdout["members"]) == run.members else None


def holdout_table(holdout: dict[str, Any]) -> list[str]:
    priced = any(row["dollars"] for row in holdout["rows"])
    table = [["", "score", "95% interval", "against the seed", "calls", "tokens", *["$ per 1,000"] * priced]]
    notes = []
    for row in holdout["rows"]:
        gain = ""
        if row["difference_interval"]:
            gain = "{:+.1f} ({:+.1f} to {:+.1f})".format(
                *(100 * x for x in (row["difference"], *row["difference_interval"]))
            )
        interval = "{:.1%} to {:.1%}".format(*row["interval"])
        costs = [f"{row['calls']:.1f}", f"{row['tokens']:,.0f}", *[f"{1000 * row['dollars']:,.2f}"] * priced]
        table.append([row["name"], f"{row['score']:.1%}", interval, gain, *costs])
        if row["failures"]:
            notes.append(f"The {row['name']} raised an error on {row['failures']} of them, which scored 0.")
    lines = [f"  {line}" for line in aligned(table)]
    return [f"On {holdout['examples']:,} held-out rows (calls and tokens are for one answer):", *lines, *notes]


def search_data(run: Run) -> dict[str, Any]:
    """The part of `--json` that describes the search."""
    scores = run.scores
    return {
        "stop_reason": run.stop_reason,
        "members": len(run.members),
        "metric_set": scores
        and {"examples": scores.examples, "seed": scores.seed, "best member": scores.best_member, "vote": scores.vote},
        "notes": run.notes,
    }
