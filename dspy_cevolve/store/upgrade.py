"""All that is known of run folders of earlier formats. The rest of the package sees only the present one.

Formats 1 and 2 have the same tables as 3. But their results name an example by its place in a split that is no longer
made, and the folder does not hold the examples. So such a run is marked, and keeps that split for good. The functions
below make it again, and must never change.
"""

import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from typing import Any

from ..search.protocols import seeded_rng
from ..search.racing.search import Racing
from .database import Database

OLD_SPLIT = "old_split"  # the mark, a key of the table `meta`


def upgraded_meta(database: Database) -> dict[str, Any]:
    """The entries that make a folder of format 1 or 2 one of the present format."""
    identity = database.meta("identity")
    if identity is None or not database.meta("legs") or not database.count_results("rollout"):
        return {}  # no search has begun, so any call may take the folder over
    identity["objective"] = "mean"
    if identity["strategy"]["name"] == "Racing":  # it has gained settings
        identity["strategy"] = {**asdict(Racing()), **identity["strategy"]}
    return {"identity": identity, "search_revision": database.meta("search_revision", 1), OLD_SPLIT: True}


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
