"""Which rows the search sees, and which are held out."""

import random
from collections import defaultdict

from ...errors import ConfigError
from .labelled import Labelled, input_key
from .outputs import Values

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 200
FEWEST_FOR_SEARCH = 3


def split(data: Labelled, holdout: float | None, most_for_search: int, seed: int) -> tuple[list[Values], list[Values]]:
    """Rows for the search and held-out rows. Rows with one input stay together, so that none is seen twice.

    Any first part of either list has the labels in about their true shares. The budget plays no part, because
    raising it must continue the same run.
    """
    total = len(data.examples)
    if holdout is None:
        wanted = min(MOST_HELD_OUT, int(total * HELD_OUT_SHARE))
    else:
        wanted = round(total * holdout if holdout < 1 else holdout)
    search: list[Values] = []
    held: list[Values] = []
    for twins in _evenly_mixed(data, random.Random(seed)):
        (held if len(held) + len(twins) <= wanted else search).extend(twins)
    if len(search) < FEWEST_FOR_SEARCH:
        raise ConfigError(
            f"The search needs {FEWEST_FOR_SEARCH} rows or more, and would get {len(search)} of {total}. "
            f"{'Lower --holdout, or label' if held else 'Label'} more rows; a hundred or more give useful scores."
        )
    return search[:most_for_search], held


def _evenly_mixed(data: Labelled, rng: random.Random) -> list[list[Values]]:
    by_input: dict[tuple[str, ...], list[Values]] = defaultdict(list)
    for example in data.examples:
        by_input[input_key(example, data.fields)].append(example)
    label = next((field.name for field in data.fields.outputs if field.labels or field.annotation is bool), None)
    by_label = defaultdict(list)
    for twins in by_input.values():
        by_label[twins[0][label] if label else None].append(twins)
    ranked = []
    for group in by_label.values():
        rng.shuffle(group)
        ranked += [((index + 0.5) / len(group), rng.random(), twins) for index, twins in enumerate(group)]
    return [twins for _, _, twins in sorted(ranked, key=lambda entry: entry[:2])]
