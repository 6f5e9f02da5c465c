"""Opening a run's folder, to read it or to work in it."""

import json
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
from .upgrade import OLD_SPLIT, upgraded_meta

FILE_NAME = "run.sqlite"
LOCK_NAME = "run.lock"


def read_folder(log_dir: str | os.PathLike[str]) -> RunRecord:
    path = Path(log_dir).expanduser() / FILE_NAME
    if not path.is_file():
        raise StoreError(f"There is no run in {log_dir}: it has no {FILE_NAME}.", "Pass the $log_dir of a run.")
    with closing(_checked(path, thorough=False)) as database:
        database.read("BEGIN")  # one moment of a live run
        return read_run(database)


def has_old_split(log_dir: str | os.PathLike[str] | None) -> bool:
    """Whether the folder holds a search that began under an earlier format, and so keeps that format's split."""
    if log_dir is None or not os.path.isfile(path := Path(log_dir).expanduser() / FILE_NAME):
        return False
    with closing(_checked(path, thorough=False)) as database:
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
        with closing(_checked(path, thorough=True)) as database:
            read_run(database)  # a record of the wrong shape is damage too
        connection = connect(str(path), timeout=30)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"Could not write to {path}: {error}. If the disk is full, free some space.") from error
    return _upgraded(Database(connection, path))


def _create(path: Path) -> None:
    for suffix in ("wal", "shm", "journal"):
        Path(f"{path}-{suffix}").unlink(missing_ok=True)
    with replacing(path) as draft, closing(connect(str(draft))) as connection:
        connection.executescript("PRAGMA journal_mode = OFF;" + SCHEMA)


def _checked(path: Path, *, thorough: bool) -> Database:
    # A kill while the journal's mode changes leaves a journal that only a writer can roll back.
    mode = "rw" if Path(f"{path}-journal").exists() else "ro"
    try:
        connection = connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True, timeout=30)
    except sqlite3.Error as error:
        raise StoreError(f"Could not open {path}: {error}.") from error
    try:
        _check(connection, path, thorough)
        return _upgraded(Database(connection, path))
    except BaseException:
        connection.close()
        raise


def _upgraded(database: Database) -> Database:
    if database.read("PRAGMA user_version")[0][0] < FORMAT_VERSION:
        try:
            database.upgrade_meta(upgraded_meta(database))
        except (KeyError, TypeError) as error:
            raise damaged(database.path, repr(error)) from error
    return database


def _check(connection: sqlite3.Connection, path: Path, thorough: bool) -> None:
    try:
        (application,), (version,) = (
            connection.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
        )
        if application != APPLICATION_ID or version < 1:
            raise damaged(path, "it has no C-Evolve header")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{path} has format version {version}, and this dspy-cevolve reads up to {FORMAT_VERSION}. "
                "Upgrade dspy-cevolve. The file has been left as it is."
            )
        connection.execute("SELECT lost_calls FROM meta, spend, replies, results, events LIMIT 0")
        if thorough:
            _check_contents(connection, path)
    except sqlite3.OperationalError as error:
        if str(error).startswith(("no such", "Could not decode", "unsupported file format")):
            raise damaged(path, error) from error
        raise StoreError(f"Could not read {path}: {error}. If the disk is full, free some space.") from error
    except (sqlite3.Error, TypeError, ValueError) as error:
        raise damaged(path, error) from error


def _check_contents(connection: sqlite3.Connection, path: Path) -> None:
    """All of it, so that damage is found before anything is written or paid."""
    if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise damaged(path, " ".join(verdict.split()))
    for table in ("meta", "replies", "results", "events"):
        for (body,) in connection.execute(f"SELECT body FROM {table}"):
            json.loads(body)
