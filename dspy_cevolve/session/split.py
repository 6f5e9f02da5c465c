"""The one way in which rows are divided and ordered, for `compile` and for the command."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import dspy

from ..search.protocols import seeded_rng


class Row(NamedTuple):
    """An example, with what a split needs to know of it."""

    example: dspy.Example
    key: str  # the same for copies
    label: str  # its class, or "" if the task has none


def different(rows: Sequence[Row]) -> int:
    """The number of different inputs."""
    return len({row.key for row in rows})


def split(rows: Sequence[Row], count: int, seed: int) -> tuple[list[Row], list[Row]]:
    """The rows of `count` different inputs, and the others, both in the order given.

    The inputs are lined up class by class, and taken at even steps from a random start. So each row has the same
    chance, and each class gets its share to within one input.
    """
    classes = _by_class(rows, seed)
    rng = seeded_rng(seed, "split")
    rng.shuffle(classes)
    line = [copies[0].key for inputs in classes for copies in sorted(inputs, key=len)]
    start = rng.randrange(len(line) or 1)
    keys = {key for place, key in enumerate(line) if (start + place * count) % len(line) < count}
    return [row for row in rows if row.key in keys], [row for row in rows if row.key not in keys]


def fair_order(rows: Sequence[Row], seed: int, *, favour_rare: bool = False) -> list[Row]:
    """Any first part is a stratified random sample, and no input comes twice before each has come once.

    With `favour_rare`, classes come in proportion to the square roots of their shares, until they run out.
    """
    rng, placed = seeded_rng(seed, "order"), []
    for inputs in _by_class(rows, seed):
        pace = len(inputs) ** 0.5 if favour_rare else len(inputs)
        for rank, copies in enumerate(inputs):
            place = (rank + rng.random()) / pace
            placed += [((turn, place), row) for turn, row in enumerate(copies)]
    return [row for _, row in sorted(placed, key=lambda pair: pair[0])]


def _by_class(rows: Sequence[Row], seed: int) -> list[list[list[Row]]]:
    """For each class its inputs in a random order, and for each input its rows."""
    inputs = defaultdict(list)
    for row in rows:
        inputs[row.key].append(row)
    rng, classes = seeded_rng(seed, "shuffle"), defaultdict(list)
    for copies in rng.sample(list(inputs.values()), len(inputs)):
        rng.shuffle(copies)  # copies may differ in their labels
        classes[copies[0].label].append(copies)
    return list(classes.values())
