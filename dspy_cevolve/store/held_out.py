"""The held-out scores and their spend, which the command kept beside the run before a run held them itself."""

import json
import math
import os
from dataclasses import replace
from pathlib import Path

from ..errors import StoreError
from ..spend import NOTHING
from .budgets import TEST_SHARE, Caps
from .database import Database
from .folder import FILE_NAME, read_folder
from .record import RunRecord

HOLDOUT_FILE = "holdout.json"
VERSION = 2  # 1 had the scores alone, without each row's inputs, answers, confidence and tokens, or the spend


def with_holdout_file(run: RunRecord, folder: str | os.PathLike[str] | None) -> RunRecord:
    """With the scores in the folder's file, unless the run has a verdict or has moved on to other members since."""
    if folder is None or run.verdict is not None:
        return run
    path = Path(folder).expanduser() / HOLDOUT_FILE
    try:
        holdout = json.loads(path.read_bytes())
        version, members = holdout["version"], tuple(holdout["members"])
    except (OSError, ValueError, KeyError, TypeError):  # there is none, or the command did not write it
        return run
    try:
        if version > VERSION:
            raise StoreError(f"{path} was written by a newer cevolve. Upgrade dspy-cevolve.")
        sizes = {row["name"]: len(row["scores"]) for row in holdout["rows"]}
        if not sizes["seed"] == sizes["best member"] == sizes["vote"] > 0:
            raise ValueError("its rows differ in length")
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{path} is damaged ({error!r}). Restore it from a copy, or move it away.") from error
    return replace(run, holdout=holdout) if members == run.members else run


def adopt_spend(database: Database) -> None:
    """Makes what the folder's `holdout` store has spent a part of the run's spend, once."""
    folder = database.path and database.path.parent / "holdout"
    if folder is None or not (folder / FILE_NAME).is_file() or database.meta("test_spend") is not None:
        return
    spent, budgets = read_folder(folder).spend, database.meta("legs")
    with database.transaction():
        if spent.calls:
            paid = replace(spent, rollouts=0, seconds=0)
            database.charge("held-out", paid, NOTHING, database.spend()[1] + spent.seconds, None)
        for number in range(int(spent.rollouts)):
            database.add_result(f"held-out/{number}", "rollout", True)
        database.set_meta(test_spend=spent.row())
        if budgets:
            database.set_meta(given=_whole(budgets[-1]), caps=_whole(database.meta("caps")))


def _whole(part: Caps) -> Caps:
    """Only the search's part of each cap was stored. This is the most that the command can have been given."""
    whole = {name: cap / (1 - TEST_SHARE) for name, cap in part.items()}
    return {name: cap * 1.001 if name in ("dollars", "seconds") else math.ceil(cap) + 1 for name, cap in whole.items()}
