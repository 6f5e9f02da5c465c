"""The folder beside the output of `predict` or `evaluate`, with its replies, answers and receipts."""

import hashlib
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import dspy

from ..._util.digest import digest
from ..._util.files import remove_drafts
from ...budget import caps_of
from ...consensus import Consensus
from ...errors import ConfigError
from ...rollouts.batch import BatchRunner
from ...spend import Spend
from ...store.database import Database
from ...store.folder import FILE_NAME, working_in
from ..data.fields import Fields
from ..data.read import Source
from ..data.reviewed import line_writer
from ..data.table import DataError
from ..destination import Destination, fingerprint
from ..task.limits import THREADS, budget_of
from ..task.predict_config import PredictConfig

_NOT_THE_USERS = {"site-packages", "dist-packages"}


def progress_folder(output: Path) -> Path:
    return output.with_name(f"{output.name}.progress")


@contextmanager
def answering(
    output: Path, ensemble: Consensus, config: PredictConfig, args: Namespace
) -> Iterator[tuple[BatchRunner, Callable[[], Spend]]]:
    """A runner on the model, under this command's caps, and a function that gives what the command has spent."""
    budget, lm, progress = budget_of(args), config.model.lm(args.api_key_env), progress_folder(output)
    try:
        progress.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make the folder {progress} ({error.strerror}). Choose another --output.") from error
    with working_in(progress) as database, dspy.context(lm=lm, adapter=config.model.make_adapter()):
        remove_drafts(output)
        before = database.spent()
        caps = {name: cap + getattr(before, name) for name, cap in caps_of(budget).items()}
        at_once = 1 if ensemble.lazy or ensemble.stop_at is not None else len(ensemble.members)
        try:
            with BatchRunner(database, caps, budget.prices, (args.threads or THREADS) // at_once).running() as runner:
                yield runner, lambda: database.spent() - before
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Interrupted. The answers so far are in {progress}; the same command resumes."
            ) from None
        database.set_meta(complete=True)


def output_file(output: Path, source: Source, fields: Fields, overwrite: bool) -> Destination:
    """The data is known by its place, seen from the output: it may be edited, and the two may be moved together."""
    place = source.name
    if Path(place).exists():
        with suppress(ValueError):  # on another drive
            place = os.path.relpath(Path(place).resolve(), output.absolute().parent.resolve())
    return Destination(
        output,
        progress_folder(output),
        digest(place, source.sheet, source.subset, source.split),
        unrecorded=lambda path: overwrite or _is_older_output(path, source, fields),
        advice="Choose another --output, or give --overwrite.",
    )


def reply_scope(config: PredictConfig) -> str:
    """A digest of all that shapes a reply besides the request. A limit on its length changes no complete one."""
    names = ("name", "endpoint", "adapter", "temperature", "context", "thinking")
    model = {name: getattr(config.model, name) for name in names}
    return digest({**model, "reply_tokens": None}, str(config.fields), config.program)


def code_version(database: Database, program: str | None, overwrite: bool) -> str:
    """Changes when the user's program has to run again, on the stored replies, for the rows that it has answered.

    That is when its code has changed, and on `--overwrite` after a complete run, since it may read other files too.
    """
    if program is None:
        return ""
    reruns = database.meta("reruns", 0) + (overwrite and database.meta("complete", False))
    database.set_meta(reruns=reruns, complete=False)
    return digest(reruns, sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in _code_files(program)))


def _code_files(program: str) -> list[Path]:
    """Those of the program's own package, and of every other loaded module that is not an installed library."""
    own, files = program.rpartition(":")[0].partition(".")[0], []
    for name, module in list(sys.modules.items()):
        package, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or package in (*sys.stdlib_module_names, "dspy_cevolve", "__main__"):
            continue
        path = Path(file)
        if (package == own or not _NOT_THE_USERS.intersection(path.parts)) and path.is_file():
            files.append(path)
    return files


def _is_older_output(output: Path, source: Source, fields: Fields) -> bool:
    """Folders from before the receipts do not say which data their output was for, so its rows have to show that."""
    folder = progress_folder(output)
    if not (folder / FILE_NAME).exists():
        return False
    with working_in(folder) as database:
        if database.meta("output") != fingerprint(output):
            return False
    try:
        return _inputs(Source(str(output)), fields) <= _inputs(replace(source, limit=None), fields)
    except DataError:
        return False


def _inputs(source: Source, fields: Fields) -> set[str]:
    table = source.open(fields.inputs)
    line_of = line_writer(table, fields)
    return {line_of(row, ()) for row in table.rows()}
