"""Opening a run's folder, to read it or to work in it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from .._util.files import replacing
from ..errors import StoreError
from .database import APPLICATION_ID, FORMAT_VERSION, SCHEMA, Database, connect, damaged
from .record import RunRecord
from .snapshot import read_run
from .upgrade import OLD_SPLIT, adopt_test_spend, upgraded_meta

FILE_NAME = "run.sqlite"
LOCK_NAME = "run.lock"


def read_folder(log_dir: str | os.PathLike[str]) -> RunRecord:
    path = Path(log_dir).expanduser() / FILE_NAME
    if not path.is_file():
        raise StoreError(f"There is no run in {log_dir}: it has no {FILE_NAME}.", "Pass the $log_dir of a run.")
    with closing(_open(path)) as database:
        database.read("BEGIN")  # one moment of a live run
        return read_run(database)


def has_old_split(log_dir: str | os.PathLike[str] | None) -> bool:
    """Whether the folder holds a search that began under an earlier format, and so keeps that format's split."""
    if log_dir is None or not os.path.isfile(path := Path(log_dir).expanduser() / FILE_NAME):
        return False
    with closing(_open(path)) as database:
        return database.meta(OLD_SPLIT, False)


@contextmanager
def working_in(log_dir: str | os.PathLike[str] | None) -> Iterator[Database]:
    """The run's database, for this caller alone."""
    if log_dir is None:
        with closing(Database.scratch()) as database:
            yield database
        return
    path = Path(log_dir).expanduser() / FILE_NAME
    with closing(_lock(path.parent)):
        database = _open_for_writing(path)
        try:
            yield database
        finally:
            database.close(tidy=True)


def finish_upgrade(database: Database) -> None:
    """The part that must write, and so waits until the run has been accepted."""
    folder = database.path and database.path.parent / "holdout"
    if folder and (folder / FILE_NAME).is_file() and database.meta("test_spend") is None:
        adopt_test_spend(database, read_folder(folder).spend)


def _lock(folder: Path) -> sqlite3.Connection:
    """An open transaction is a lock that works on every system and ends with its process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = connect(str(folder / LOCK_NAME), timeout=0)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(
            f"Could not write to {folder}: {error}.", "Choose a $log_dir that is a writable folder."
        ) from error
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
    except sqlite3.Error as error:
        lock.close()
        if "locked" in str(error):
            raise StoreError(f"{folder} is in use by another run.", "Wait for it, or use another $log_dir.") from error
        raise StoreError(f"Could not lock {folder / LOCK_NAME}: {error}.") from error
    return lock


def _open_for_writing(path: Path) -> Database:
    try:
        if not path.exists():
            _create(path)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"Could not write to {path}: {error}. If the disk is full, free some space.") from error
    with closing(_open(path)) as database:
        database.check_contents()
        read_run(database)  # a record of the wrong shape is damage too
    return _open(path, to_write=True)


def _create(path: Path) -> None:
    for suffix in ("wal", "shm", "journal"):
        Path(f"{path}-{suffix}").unlink(missing_ok=True)
    with replacing(path) as draft, closing(connect(str(draft))) as connection:
        connection.executescript("PRAGMA journal_mode = OFF;" + SCHEMA)


def _open(path: Path, *, to_write: bool = False) -> Database:
    # A kill while the journal's mode changes leaves a journal that only a writer can roll back.
    mode = "rw" if to_write or Path(f"{path}-journal").exists() else "ro"
    try:
        database = Database(connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True, timeout=30), path)
    except sqlite3.Error as error:
        raise StoreError(f"Could not open {path}: {error}.") from error
    try:
        _upgrade(database)
    except BaseException:
        database.close()
        raise
    return database


def _upgrade(database: Database) -> None:
    application, version = (database.read(f"PRAGMA {name}")[0][0] for name in ("application_id", "user_version"))
    if application != APPLICATION_ID or version < 1:
        raise damaged(database.path, "it has no C-Evolve header")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{database.path} has format version {version}, and this dspy-cevolve reads up to {FORMAT_VERSION}. "
            "Upgrade dspy-cevolve. The file has been left as it is."
        )
    database.read("SELECT lost_calls FROM meta, spend, replies, results, events LIMIT 0")
    if version < FORMAT_VERSION:
        try:
            database.upgrade_meta(upgraded_meta(database))
        except (KeyError, TypeError) as error:
            raise damaged(database.path, repr(error)) from error
