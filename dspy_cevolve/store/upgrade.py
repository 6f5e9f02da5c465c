"""All that is known of earlier formats. The rest of the package sees only the present ones.

Run folders of formats 1 and 2 have the same tables as 3. But their results name an example by its place in a split that
is no longer made, and the folder does not hold the examples. So such a run is marked, and keeps that split for good.
The functions that make it again must never change.
"""

import json
import math
import random
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..errors import StoreError
from ..search.protocols import seeded_rng
from ..search.racing.search import Racing
from ..spend import NOTHING, Spend
from .budgets import TEST_SHARE, Caps
from .database import Database
from .record import HOLDOUT_FILE, HOLDOUT_VERSION, RunRecord

ENSEMBLE_FORMAT, ENSEMBLE_VERSION = "dspy-cevolve-ensemble", 3
OLD_SPLIT = "old_split"  # the mark, a key of the table `meta`


def check_ensemble_format(state: Any) -> None:
    if not isinstance(state, dict) or state.get("format") != ENSEMBLE_FORMAT:
        raise StoreError("It is not a saved ensemble. A single program's file is loaded with program.load(path).")
    if state["version"] > ENSEMBLE_VERSION:
        raise StoreError(
            f"It has format version {state['version']}, and this dspy-cevolve reads up to {ENSEMBLE_VERSION}. "
            "Upgrade dspy-cevolve."
        )


def upgraded_ensemble(state: Any) -> dict[str, Any]:
    """Before format 3, only some of a predictor's settings were saved, and the program supplied the others."""
    check_ensemble_format(state)
    if state["version"] < 3:
        members = [
            {name: {**part, "config_is_partial": True} for name, part in member.items()} for member in state["members"]
        ]
        models: dict[str, Any] = {"members": [{} for _ in members], "aggregator": None, "configured": None}
        state = {**state, "members": members, "models": models}
    return {"calibration": None, "stop_at": None, "seen": "", "banks": {}, **state}


def upgraded_calibration(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """In format 2, each stage holds its model. A member that is left alone gets its score as confidence."""
    if "vote_models" in state:
        return state
    stages = [stage if isinstance(stage, dict) else vars(stage) for stage in state["stages"]]  # a pickle has objects
    models = [(list(range(asked)), stage["model"]) for asked, stage in enumerate(stages, 1)]
    for member, score in list(enumerate(state["member_scores"]))[1:]:
        log_odds = math.log((score + 0.01) / (1.01 - score))
        models.append(([member], {"coefficients": [log_odds, 0.0, 0.0, -4.0, 0.0], "classes": []}))
    return {
        **state,
        "labels": None,
        "vote_models": [{"voters": voters, "confidence": model} for voters, model in models],
        "stages": [{**stage, "rights": stage["scores"], "answers": []} for stage in stages],
    }


def upgraded_meta(database: Database) -> dict[str, Any]:
    """The entries that make a folder of format 1 or 2 one of the present format."""
    identity = database.meta("identity")
    if identity is None or not database.meta("legs") or not database.count_results("rollout"):
        return {}  # no search has begun, so any call may take the folder over
    identity["objective"] = "mean"
    if identity["strategy"]["name"] == "Racing":  # it has gained settings
        identity["strategy"] = {**asdict(Racing()), **identity["strategy"]}
    return {"identity": identity, "search_revision": database.meta("search_revision", 1), OLD_SPLIT: True}


def with_holdout_file(run: RunRecord, folder: Path) -> RunRecord:
    """With the held-out scores that the command kept beside the run, unless it has moved on to other members since."""
    path = folder / HOLDOUT_FILE
    try:
        holdout = json.loads(path.read_bytes())
        version, members = holdout["version"], tuple(holdout["members"])
    except (OSError, ValueError, KeyError, TypeError):  # there is none, or the command did not write it
        return run
    try:
        if version > HOLDOUT_VERSION:
            raise StoreError(f"{path} was written by a newer cevolve. Upgrade dspy-cevolve.")
        sizes = {row["name"]: len(row["scores"]) for row in holdout["rows"]}
        if not sizes["seed"] == sizes["best member"] == sizes["vote"] > 0:
            raise ValueError("its rows differ in length")
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{path} is damaged ({error!r}). Restore it from a copy, or move it away.") from error
    return replace(run, holdout=holdout) if members == run.members else run


def adopt_test_spend(database: Database, spent: Spend) -> None:
    """Makes what the command `spent` on held-out rows, in a store of their own, a part of the run's spend."""
    budgets = database.meta("legs")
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


def old_split(classes: Sequence[str], seed: int) -> tuple[list[int], list[int]]:
    """The places of the training and of the validation examples, where `compile` got no `valset`."""
    train: list[int] = []
    val: list[int] = []
    for members in sorted(_by_class(classes, seed), key=len):
        owed = round((len(train) + len(val) + len(members)) / 3) - len(train)
        cut = min(max(owed, 1), len(members) - 1) if len(members) > 1 else min(max(owed, 0), 1)
        train += members[:cut]
        val += members[cut:]
    return train or val, val


def old_order(classes: Sequence[str], seed: int) -> list[int]:
    """The order of the validation examples."""
    rng = seeded_rng(seed, "order")
    placed = [
        ((rank + rng.random()) / len(members), index)
        for members in _by_class(classes, seed)
        for rank, index in enumerate(members)
    ]
    return [index for _, index in sorted(placed)]


def old_holdout(
    inputs: Sequence[Sequence[Any]], classes: Sequence[Hashable], holdout: float | None, seed: int
) -> tuple[list[int], list[int]]:
    """The places of the command's rows for the search, and of its held-out rows. `holdout` is its option."""
    if holdout is None:
        wanted = min(200, int(len(inputs) * 0.2))
    else:
        wanted = round(len(inputs) * holdout if holdout < 1 else holdout)
    by_input, by_class = defaultdict(list), defaultdict(list)
    for index, values in enumerate(inputs):
        by_input[tuple(str(value).casefold() for value in values)].append(index)
    for copies in by_input.values():
        by_class[classes[copies[0]]].append(copies)
    rng, ranked = random.Random(seed), []
    for group in by_class.values():
        rng.shuffle(group)
        ranked += [((rank + 0.5) / len(group), rng.random(), copies) for rank, copies in enumerate(group)]
    search: list[int] = []
    held: list[int] = []
    for _, _, copies in sorted(ranked):
        (held if len(held) + len(copies) <= wanted else search).extend(copies)
    return search, held


def _by_class(classes: Sequence[str], seed: int) -> list[list[int]]:
    members = defaultdict(list)
    for index in seeded_rng(seed, "shuffle").sample(range(len(classes)), len(classes)):
        members[classes[index]].append(index)
    return list(members.values())
