"""`cevolve update`: a deployed ensemble and some new or corrected rows, to a new run."""

import shlex
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from ..._util.copies import copy_keys
from ...errors import ConfigError
from ..console import Console, Result
from ..data.fields import Fields
from ..data.labelled import read_labelled
from ..data.outputs import Values
from ..data.read import Source
from ..data.reviewed import ReviewedSource
from ..task.kept import KeptOptions, KeptRows, open_to_new_labels
from ..task.predict_config import ensemble_path, read_config
from ..task.setup import continued_task, set_up
from .optimize import optimize


def run(args: Namespace, console: Console) -> Result:
    start = ensemble_path(args.ensemble)
    config = read_config(start)
    (config.options if config else KeptOptions()).fill_in(args)
    model, program, earlier = continued_task(start, args)
    fields = open_to_new_labels(earlier)
    checked = "all" if args.sample else "marked" if args.marked else "changed"
    source = ReviewedSource(**vars(Source.from_options(args)), fields=fields.with_columns(args.column), checked=checked)
    args.run_dir = args.run_dir or f"{source.stem}-run"
    folder, old_folder = Path(args.run_dir).resolve(), start.resolve().parent
    if folder == old_folder or (Path(args.ensemble).is_dir() and old_folder in folder.parents):
        raise ConfigError(f"An update leaves {args.ensemble} as it is. Name a new folder outside it with --run-dir.")

    kept = _kept_rows(start.parent, fields, earlier, args)
    data = read_labelled(source, source.fields, args.limit, not args.metric, earlier, [*kept.sample, *kept.reviewed])
    old = KeptRows(list(data.kept[: len(kept.sample)]), list(data.kept[len(kept.sample) :]))
    rows, overruled = _merged(old, data.examples, fields, is_sample=args.sample)
    data.notes.append(
        f"{overruled:,} of these rows have the input of an earlier row, and replace it. The others are "
        + ("a random sample." if args.sample else "learnt from, but not scored: they may be no random sample.")
    )
    # The next file to predict has the columns of the first, whatever this one calls them.
    data = replace(data, fields=data.fields.with_columns([f"{one.name}={one.column}" for one in earlier.all]))
    return optimize(set_up(args, console, source, data, model, program, start, rows), console)


def _kept_rows(folder: Path, fields: Fields, earlier: Fields, args: Namespace) -> KeptRows:
    kept = KeptRows.read(folder)
    if args.rows:
        sample = read_labelled(Source(args.rows), fields, None, not args.metric, earlier).examples
        return KeptRows(sample, kept.reviewed if kept else [])
    if kept is None:
        command = shlex.join(["cevolve", "update", args.ensemble, args.data, "--rows"])
        raise ConfigError(
            f"{args.ensemble} does not hold the rows that it was made from. Give that file too: {command} OLD.csv"
        )
    return kept


def _merged(old: KeptRows, new: list[Values], fields: Fields, *, is_sample: bool) -> tuple[KeptRows, int]:
    """All the rows, and how many of the new ones replace an old one. A row that was drawn at random stays so."""

    def keyed(rows: list[Values]) -> list[tuple[str, Values]]:
        keys = copy_keys({one.name: row[one.name] for one in fields.inputs} for row in rows)
        return list(zip(keys, rows, strict=True))

    latest, sample, reviewed = dict(keyed(new)), keyed(old.sample), dict(keyed(old.reviewed))
    drawn = {key for key, _ in sample}
    overruled = len(latest.keys() & {*drawn, *reviewed})
    added = {key: row for key, row in latest.items() if key not in drawn}
    rows = [latest.get(key, row) for key, row in sample]
    if is_sample:
        return KeptRows([*rows, *added.values()], [row for key, row in reviewed.items() if key not in added]), overruled
    return KeptRows(rows, list((reviewed | added).values())), overruled
