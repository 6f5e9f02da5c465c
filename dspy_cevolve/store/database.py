"""The SQLite file of a run. It holds JSON and numbers only."""

import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import StoreError
from ..spend import Spend

FORMAT_VERSION = 3  # `upgrade.py` reads the earlier ones
APPLICATION_ID = 0x4345564F  # "CEVO"
SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE meta (key TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE spend (
    role TEXT PRIMARY KEY, calls REAL, tokens REAL, dollars REAL, unpriced_calls REAL, seconds REAL,
    lost_calls REAL, lost_tokens REAL, lost_dollars REAL
) WITHOUT ROWID;
CREATE TABLE replies (key TEXT PRIMARY KEY, role TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE results (key TEXT PRIMARY KEY, kind TEXT NOT NULL, failed INTEGER NOT NULL, body TEXT NOT NULL);
CREATE TABLE events (kind TEXT NOT NULL, number INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (kind, number));
"""

_SLOTS = 1 << 21
_SIGNS_OF_DAMAGE = ("no such", "Could not decode", "unsupported file format")

Statement = tuple[str, Sequence[Any]]


class Database:
    """Safe to use from any thread. Without a `path` it is scratch space, which SQLite deletes on closing."""

    def __init__(self, connection: sqlite3.Connection, path: Path | None) -> None:
        self._connection, self.path = connection, path
        self.durable = path is not None
        self._lock = threading.RLock()
        self._written = False
        self._upgraded: dict[str, str] = {}
        self._marks: bytearray | None = None

    @classmethod
    def scratch(cls) -> "Database":
        connection = connect("")
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;" + SCHEMA)
        return cls(connection, None)

    def close(self, *, tidy: bool = False) -> None:
        with self._lock:
            if tidy:  # one file, which opens even on a read-only disk
                with suppress(sqlite3.Error):
                    self._connection.executescript("PRAGMA busy_timeout = 200; PRAGMA journal_mode = DELETE;")
            self._connection.close()

    def meta(self, key: str, default: Any = None) -> Any:
        if (body := self._upgraded.get(key)) is not None:
            return self.parse(body)
        rows = self.read("SELECT body FROM meta WHERE key = ?", key)
        return self.parse(rows[0][0]) if rows else default

    def set_meta(self, **values: Any) -> None:
        """A dataclass is stored as its fields."""
        rows = [(key, json.dumps(value, default=vars)) for key, value in values.items()]
        self._write(*(("REPLACE INTO meta VALUES (?, ?)", row) for row in rows))

    def upgrade_meta(self, values: dict[str, Any]) -> None:
        """They can be read at once, but reach the file only with the first write, as does the format's version."""
        self._upgraded = {key: json.dumps(value) for key, value in values.items()}

    def spend(self) -> tuple[dict[str, Spend], float]:
        """By role, and the seconds that the run has lasted."""
        rows = self.read("SELECT role, calls, tokens, dollars, unpriced_calls, seconds FROM spend ORDER BY role")
        roles = {
            role: Spend(calls=int(calls), tokens=int(tokens), dollars=dollars, unpriced_calls=int(unpriced))
            for role, calls, tokens, dollars, unpriced, _ in rows
        }
        return roles, max([self.meta("seconds", 0.0), *(row[-1] for row in rows)])

    def spent(self) -> Spend:
        roles, seconds = self.spend()
        return sum(roles.values(), Spend(rollouts=self.count_results("rollout"), seconds=seconds))

    def test_spend(self) -> Spend:
        """The part of that which went to test examples."""
        return Spend(*self.meta("test_spend", ()))

    def lost(self) -> dict[str, Spend]:
        """The part of each role's spend that brought no reply."""
        rows = self.read("SELECT role, lost_calls, lost_tokens, lost_dollars FROM spend")
        return {role: Spend(calls=calls, tokens=tokens, dollars=dollars) for role, calls, tokens, dollars in rows}

    def charge(self, role: str, total: Spend, lost: Spend, seconds: float, reply: tuple[str, str] | None) -> None:
        """A role's new totals, and the reply that it paid for, in one transaction."""
        statements: list[Statement] = []
        if self.durable:
            row = role, total.calls, total.tokens, total.dollars, total.unpriced_calls, seconds
            losses = lost.calls, lost.tokens, lost.dollars
            statements.append(("REPLACE INTO spend VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row + losses))
        if reply:
            self._keys()[hash(reply[0]) % _SLOTS] = 1
            statements.append(("REPLACE INTO replies VALUES (?, ?, ?)", (reply[0], role, reply[1])))
        if statements:
            self._write(*statements)

    def reply(self, key: str) -> str | None:
        return self._body("replies", key)

    def has_replies(self, role: str) -> bool:
        return bool(self.read("SELECT 1 FROM replies WHERE role = ? LIMIT 1", role))

    def result(self, key: str) -> Any:
        body = self._body("results", key)
        return None if body is None else self.parse(body)

    def add_result(self, key: str, kind: str, body: Any, *, failed: bool = False) -> None:
        self._keys()[hash(key) % _SLOTS] = 1
        self._write(("REPLACE INTO results VALUES (?, ?, ?, ?)", (key, kind, failed, json.dumps(body))))

    def successes(self, kind: str, pattern: str) -> Iterator[tuple[str, Any]]:
        """The results that did not fail, and whose keys are LIKE the pattern."""
        for (key,) in self.read("SELECT key FROM results WHERE kind = ? AND key LIKE ? AND NOT failed", kind, pattern):
            yield key, self.result(key)

    def count_results(self, kind: str) -> int:
        return self.read("SELECT count(*) FROM results WHERE kind = ?", kind)[0][0]

    def forget_results(self, *, only_failed: bool) -> None:
        """They are worked out again from the stored replies."""
        self._write(("DELETE FROM results WHERE failed >= ?", (only_failed,)))

    def events(self, kind: str) -> list[Any]:
        return [
            self.parse(body) for (body,) in self.read("SELECT body FROM events WHERE kind = ? ORDER BY number", kind)
        ]

    def count_events(self, kind: str) -> int:
        return self.read("SELECT count(*) FROM events WHERE kind = ?", kind)[0][0]

    def set_event(self, kind: str, number: int, body: Any) -> None:
        self._write(("REPLACE INTO events VALUES (?, ?, ?)", (kind, number, json.dumps(body))))

    def trim_events(self, kind: str, count: int) -> None:
        self._write(("DELETE FROM events WHERE kind = ? AND number >= ?", (kind, count)))

    def archive_search(self) -> None:
        """Keep the record of a search under other names, so that a new search can write its own."""
        self._write(
            ("UPDATE OR REPLACE events SET kind = 'archived ' || kind WHERE kind NOT LIKE 'archived %'", ()),
            ("UPDATE OR REPLACE meta SET key = 'archived ' || key WHERE key IN ('snapshot', 'legs')", ()),
        )

    def start_over(self) -> None:
        """Forget the search. What was spent stays, and so do the replies, which are keyed by their requests."""
        self._write(*((f"DELETE FROM {table}", ()) for table in ("meta", "results", "events")))

    def read(self, query: str, *arguments: Any) -> list[Any]:
        try:
            with self._lock:
                return self._connection.execute(query, arguments).fetchall()
        except sqlite3.Error as error:
            raise self._failure("read", error) from error

    def check_contents(self) -> None:
        """All of them, so that damage is found before anything is written or paid."""
        if (verdict := self.read("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise damaged(self.path, " ".join(verdict.split()))
        try:
            for table in ("meta", "replies", "results", "events"):
                for (body,) in self._connection.execute(f"SELECT body FROM {table}"):
                    self.parse(body)
        except sqlite3.Error as error:
            raise self._failure("read", error) from error

    def parse(self, body: str) -> Any:
        try:
            return json.loads(body)
        except (TypeError, ValueError) as error:
            raise damaged(self.path, error) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """This thread's writes become one transaction, which costs far less than one each. Other threads wait."""
        with self._lock:
            self._write(("BEGIN", ()))
            try:
                yield
            finally:
                if self._connection.in_transaction:
                    self._write(("COMMIT", ()))

    def _body(self, table: str, key: str) -> str | None:
        if not self._keys()[hash(key) % _SLOTS]:
            return None
        rows = self.read(f"SELECT body FROM {table} WHERE key = ?", key)
        return rows[0][0] if rows else None

    def _keys(self) -> bytearray:
        """A mark at the hash of each stored key. Most look-ups miss, and this saves them a query in fixed memory."""
        if self._marks is None:
            marks = bytearray(_SLOTS)
            for (key,) in self.read("SELECT key FROM replies UNION ALL SELECT key FROM results"):
                marks[hash(key) % _SLOTS] = 1
            with self._lock:
                self._marks = self._marks or marks
        return self._marks

    def _write(self, *statements: Statement) -> None:
        try:
            with self._lock:
                self._commit(statements)
        except sqlite3.Error as error:
            raise self._failure("write to", error) from error

    def _commit(self, statements: Sequence[Statement]) -> None:
        if self.durable and not self._written:  # not before, so that a run that is refused keeps every byte
            self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            with self._connection:
                self._connection.execute("BEGIN")
                self._connection.executemany("REPLACE INTO meta VALUES (?, ?)", self._upgraded.items())
                self._connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._written, self._upgraded = True, {}
        if len(statements) == 1 or self._connection.in_transaction:
            for statement in statements:
                self._connection.execute(*statement)
            return
        with self._connection:
            self._connection.execute("BEGIN")
            for statement in statements:
                self._connection.execute(*statement)

    def _failure(self, verb: str, error: sqlite3.Error) -> StoreError:
        # The subclasses of that error are for other causes.
        if type(error) is sqlite3.DatabaseError or str(error).startswith(_SIGNS_OF_DAMAGE):
            return damaged(self.path, error)
        name = self.path or "a temporary file"
        return StoreError(f"Could not {verb} {name}: {error}. If the disk is full, free some space.")


def connect(target: str, **options: Any) -> sqlite3.Connection:
    return sqlite3.connect(target, isolation_level=None, check_same_thread=False, **options)


def damaged(path: Path | None, cause: object) -> StoreError:
    return StoreError(
        f"{path} is damaged, or is not a C-Evolve run ({cause}).",
        "It has been left as it is: restore it from a copy, or use another $log_dir.",
    )
