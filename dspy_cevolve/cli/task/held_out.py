"""How many of a file's rows the command holds out, and how many the search gets."""

import dspy

from ...errors import ConfigError
from ...session.data import FEWEST_LEFT, calibrated_on, class_field, keys_in_prompt, rows_of, seen_by
from ...session.split import Row, different, fair_order, split
from ...store.upgrade import old_holdout
from ..data.fields import Fields

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 200
FEWEST_FOR_SEARCH = 3
ENOUGH_HELD_OUT = 50  # for an update, before it turns to older rows

Examples = list[dspy.Example]


def hold_out(
    examples: Examples, program: dspy.Module, holdout: float | None, seed: int, new: Examples | None = None
) -> tuple[Examples, Examples]:
    """The rows for the search and the held-out rows. Any first part of either is a fair sample.

    `holdout` is a count or a share. The budget plays no part, because raising it must continue the same run.
    For an update, `new` are those of the examples that it brings.
    """
    rows = rows_of(examples, class_field(examples, program))
    used = seen_by(program) | keys_in_prompt(program, rows)
    fresh = [row for row in rows if row.key not in used]
    inputs, most = _wanted(rows, holdout)
    if new is None:
        # Unless the user says how many, half of the new rows stay with the search, which has to learn what is new.
        count = min(inputs, different(fresh) // 2 if holdout is None else different(fresh))
        if len(fresh) < len(rows) and count < min(FEWEST_LEFT, inputs / 2):
            raise ConfigError(
                f"Too few rows can be held out: {len(rows) - len(fresh):,} of the {len(rows):,} were seen by the "
                "search behind --start-from, or are among the program's demos. Add new rows, or pass --holdout 0."
            )
        held = split(fresh, count, seed)[0]
    else:
        most, enough = (MOST_HELD_OUT, ENOUGH_HELD_OUT) if holdout is None else (inputs, inputs)
        held = _newest(fresh, {row.key for row in rows_of(new, None)}, calibrated_on(program), enough, most, seed)
    keys = {row.key for row in held}
    search = [row for row in rows if row.key not in keys]
    if different(search) < FEWEST_FOR_SEARCH:
        raise ConfigError(
            f"The search needs {FEWEST_FOR_SEARCH} different rows or more, and would get {different(search)} of "
            f"{len(rows)}. {'Lower --holdout, or label' if held else 'Label'} more rows; a hundred or more give "
            "useful scores."
        )
    return [row.example for row in fair_order(search, seed)], [row.example for row in fair_order(held, seed)[:most]]


def _newest(fresh: list[Row], new: set[str], calibrating: set[str], enough: int, most: int, seed: int) -> list[Row]:
    """Half of the new rows, then half of the older ones, and last those that have calibrated the ensemble."""
    unused = [row for row in fresh if row.key not in calibrating]
    pools = [
        ([row for row in unused if row.key in new], 2),
        ([row for row in unused if row.key not in new], 2),
        ([row for row in fresh if row.key in calibrating], 1),
    ]
    held: list[Row] = []
    for pool, parts in pools:
        if different(held) < enough:
            held += split(pool, min(most - different(held), different(pool) // parts), seed)[0]
    return held


def _wanted(rows: list[Row], holdout: float | None) -> tuple[int, int]:
    """The number of different inputs to hold out, and the most of their rows to score."""
    inputs = different(rows)
    if holdout is None:
        return min(MOST_HELD_OUT, int(inputs * HELD_OUT_SHARE)), MOST_HELD_OUT
    if holdout < 1:
        return round(inputs * holdout), len(rows)
    return max(1, round(inputs * holdout / len(rows))), round(holdout)


def as_stored(examples: Examples, fields: Fields, holdout: float | None, seed: int) -> tuple[Examples, Examples]:
    """As `hold_out`, for a run that keeps the split of an earlier format."""
    label = next((field.name for field in fields.outputs if field.classes), None)
    inputs = [example.inputs().values() for example in examples]
    search, held = old_holdout(inputs, [label and example[label] for example in examples], holdout, seed)
    return [examples[index] for index in search], [examples[index] for index in held]
