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
from ..data.reviewed import reviewed
from ..data.table import DataError
from ..task.kept import KeptOptions, KeptRows, open_to_new_labels
from ..task.predict_config import ensemble_path, read_config
from ..task.setup import continued_task, run_folder, set_up
from .optimize import optimize


def run(args: Namespace, console: Console) -> Result:
    start = ensemble_path(args.ensemble)
    config = read_config(start)
    (config.options if config else KeptOptions()).fill_in(args)
    model, program, earlier = continued_task(start, config, args)
    folder, old_folder = run_folder(args).resolve(), start.resolve().parent
    if folder == old_folder or (Path(args.ensemble).is_dir() and old_folder in folder.parents):
        raise ConfigError(f"An update leaves {args.ensemble} as it is. Name a new folder outside it with --run-dir.")

    kept, fields = _kept_rows(start.parent, earlier, args), open_to_new_labels(earlier).with_columns(args.column)
    checked = "all" if args.sample else "marked" if args.marked else "changed"
    table = reviewed(Source.from_options(args).open(fields.all), Path(args.data), fields, checked)
    data = read_labelled(table, fields, not args.metric, earlier, kept.all)
    old = KeptRows(data.kept[: len(kept.sample)], data.kept[len(kept.sample) :])
    rows, overruled = _merged(old, data.examples, fields, is_sample=args.sample)
    if overruled:
        data.notes.append(f"{overruled:,} of these rows have the input of an earlier row, and replace it.")
    if not args.sample:
        data.notes.append("New rows are learnt from, but not scored, unless --sample says that they were random.")
    # The next file to predict has the columns of the first, whatever this one calls them.
    data = replace(data, fields=data.fields.with_columns([f"{one.name}={one.column}" for one in earlier.all]))
    return optimize(set_up(args, console, data, model, program, start, rows), console)


def _kept_rows(folder: Path, earlier: Fields, args: Namespace) -> KeptRows:
    kept, fields = KeptRows.read(folder, earlier), open_to_new_labels(earlier)
    if args.rows:
        try:
            sample = read_labelled(Source(args.rows).open(fields.all), fields, not args.metric, earlier).examples
        except DataError as error:
            error.file = args.rows
            raise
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

    latest, sample, others = dict(keyed(new)), keyed(old.sample), dict(keyed(old.reviewed))
    drawn = {key for key, _ in sample}
    overruled = len(latest.keys() & {*drawn, *others})
    added = {key: row for key, row in latest.items() if key not in drawn}
    rows = [latest.get(key, row) for key, row in sample]
    if is_sample:
        return KeptRows([*rows, *added.values()], [row for key, row in others.items() if key not in added]), overruled
    return KeptRows(rows, list((others | added).values())), overruled
