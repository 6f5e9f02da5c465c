"""How many of a file's rows the command holds out, and how many the search gets."""

from pathlib import Path

import dspy

from ...errors import ConfigError
from ...session.data import FEWEST_LEFT, calibrated_on, class_field, keys_in_prompt, rows_of, seen_by
from ...session.split import Row, different, fair_order, split
from ...store.folder import has_old_split
from ...store.upgrade import old_holdout
from ..data.fields import Fields

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 200
FEWEST_FOR_SEARCH = 3
ENOUGH_HELD_OUT = 50  # for an update, before it turns to older rows

Examples = list[dspy.Example]


def hold_out(
    examples: Examples, fields: Fields, program: dspy.Module, holdout: float | None, seed: int, folder: Path
) -> tuple[Examples, Examples]:
    """The rows for the search and the held-out rows. Any first part of either is a fair sample.

    `holdout` is a count or a share. The budget plays no part, because raising it must continue the same run.
    """
    if has_old_split(folder):
        return _as_stored(examples, fields, holdout, seed)
    rows = rows_of(examples, class_field(examples, program))
    used = seen_by(program) | keys_in_prompt(program, rows)
    fresh = [row for row in rows if row.key not in used]
    inputs, most = _wanted(rows, holdout)
    # Unless the user says how many, half of the new rows stay with the search, which has to learn what is new.
    count = min(inputs, different(fresh) // 2 if holdout is None else different(fresh))
    if len(fresh) < len(rows) and count < min(FEWEST_LEFT, inputs / 2):
        raise ConfigError(
            f"Too few rows can be held out: {len(rows) - len(fresh):,} of the {len(rows):,} were seen by the search "
            "behind --start-from, or are among the program's demos. Add new rows, or pass --holdout 0."
        )
    held, _ = split(fresh, count, seed)
    keys = {row.key for row in held}
    search = [row for row in rows if row.key not in keys]
    if different(search) < FEWEST_FOR_SEARCH:
        raise ConfigError(
            f"The search needs {FEWEST_FOR_SEARCH} different rows or more, and would get {different(search)} of "
            f"{len(rows)}. {'Lower --holdout, or label' if held else 'Label'} more rows; a hundred or more give "
            "useful scores."
        )
    return [row.example for row in fair_order(search, seed)], [row.example for row in fair_order(held, seed)[:most]]


def hold_out_again(
    examples: Examples, new: Examples, ensemble: dspy.Module, holdout: float | None, seed: int
) -> tuple[Examples, Examples]:
    """As `hold_out`, for an update. Of the rows that no search saw, the `new` ones come first.

    Last come those that were held out before, since they have calibrated the ensemble.
    """
    rows = rows_of(examples, class_field(examples, ensemble))
    used, before = seen_by(ensemble) | keys_in_prompt(ensemble, rows), calibrated_on(ensemble)
    latest = {row.key for row in rows_of(new, None)} - before
    fresh = [row for row in rows if row.key not in used]
    pools = [
        ([row for row in fresh if row.key in latest], 2),
        ([row for row in fresh if row.key not in latest and row.key not in before], 2),
        ([row for row in fresh if row.key in before], 1),
    ]
    wanted, enough = (MOST_HELD_OUT, ENOUGH_HELD_OUT) if holdout is None else (_wanted(rows, holdout)[0],) * 2
    held: list[Row] = []
    for pool, parts in pools:
        if different(held) < enough and holdout != 0:
            held += split(pool, min(wanted - different(held), different(pool) // parts), seed)[0]
    keys = {row.key for row in held}
    search = fair_order([row for row in rows if row.key not in keys], seed)
    return [row.example for row in search], [row.example for row in fair_order(held, seed)[:wanted]]


def _wanted(rows: list[Row], holdout: float | None) -> tuple[int, int]:
    """The number of different inputs to hold out, and the most of their rows to score."""
    inputs = different(rows)
    if holdout is None:
        return min(MOST_HELD_OUT, int(inputs * HELD_OUT_SHARE)), MOST_HELD_OUT
    if holdout < 1:
        return round(inputs * holdout), len(rows)
    return max(1, round(inputs * holdout / len(rows))), round(holdout)


def _as_stored(examples: Examples, fields: Fields, holdout: float | None, seed: int) -> tuple[Examples, Examples]:
    label = next((field.name for field in fields.outputs if field.classes), None)
    inputs = [example.inputs().values() for example in examples]
    search, held = old_holdout(inputs, [label and example[label] for example in examples], holdout, seed)
    return [examples[index] for index in search], [examples[index] for index in held]
