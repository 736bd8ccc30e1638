"""The embedded registry: one SQLite file, for the nodes of one machine."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from nodeagent.errors import NeedsRootError, NodeAgentError, UnavailableError
from nodeagent.registry.errors import LeaseLostError
from nodeagent.registry.kv import origin
from nodeagent.registry.kv.readers import shake_off_readers
from nodeagent.registry.kv.store import Entry, Page, Read, StoreReply, Write, revision_of
from nodeagent.settings.cluster import RegistrySettings
from nodeagent.state import make_folder

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"node")
POLL_SECONDS = 0.1
LONGEST_WAIT = 1
TIMEOUTS_UNDER_CONTENTION = 30

SCHEMA = (
    "CREATE TABLE entries (revision INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE NOT NULL,"
    " value BLOB NOT NULL, version INTEGER NOT NULL, lease INTEGER NOT NULL)",
    "CREATE INDEX entries_by_lease ON entries (lease)",
    "CREATE TABLE leases (id INTEGER PRIMARY KEY, ttl REAL NOT NULL, renewed REAL NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
LAPSED = "SELECT id FROM leases WHERE renewed + ttl <= :now"

T = TypeVar("T")


class SqliteStore:
    """Keeps a rollback journal: with a write-ahead log, other users could not read the file."""

    def __init__(self, path: Path, timeout: float, *, own: bool = False) -> None:
        """`own` says that no other machine is meant to have written the file."""
        self._path = path
        self._unchecked = own
        self._timeout = timeout

    def transact(
        self,
        reads: Sequence[Read] = (),
        writes: Sequence[Write] = (),
        expect: Mapping[str, int] | None = None,
    ) -> StoreReply:
        def work(database: sqlite3.Connection) -> StoreReply:
            for key, revision in (expect or {}).items():
                if revision_of(_read(database, Read(key, values=False)).first) != revision:
                    return StoreReply(committed=False, pages=())
            for write in writes:
                _write(database, write)
            return StoreReply(committed=True, pages=tuple(_read(database, read) for read in reads))

        return self._run(work, write=bool(writes))

    def grant(self, lease: int, ttl: float) -> None:
        insert = "REPLACE INTO leases VALUES (?, ?, ?)"
        self._run(lambda database: database.execute(insert, (lease, ttl, time.time())), write=True)

    def renew(self, lease: int) -> bool:
        def work(database: sqlite3.Connection) -> bool:
            update = "UPDATE leases SET renewed = ? WHERE id = ?"
            return database.execute(update, (time.time(), lease)).rowcount == 1

        return self._run(work, write=True)

    def age(self, lease: int) -> float | None:
        def work(database: sqlite3.Connection) -> float | None:
            row = database.execute(
                "SELECT :now - renewed FROM leases WHERE id = :id AND renewed + ttl > :now",
                {"id": lease, "now": time.time()},
            ).fetchone()
            return float(row[0]) if row else None

        age = self._run(work, write=False)
        if age is not None and age < 0 and os.access(self._path, os.W_OK):
            age = self._run(work, write=True)
        return age and max(age, 0)

    def follow(self, prefix: str, deadline: float) -> Iterator[Mapping[str, Entry]]:
        known = None
        while True:
            (page,) = self.transact([Read(prefix, prefix=True)]).pages
            if page != known:
                known = page
                yield {entry.key: entry for entry in page.entries}
            if time.monotonic() >= deadline:
                return
            time.sleep(POLL_SECONDS)

    def await_change(self, key: str, revision: int, deadline: float) -> None:
        time.sleep(POLL_SECONDS)

    def check_writable(self, key: str) -> None:
        """Trying would create the file, and wait for its lock."""

    def reconnected(self, settings: RegistrySettings) -> "SqliteStore":
        return self

    def close(self) -> None:
        """No connection outlives its transaction, so any thread or child may use the store."""

    def _run(self, work: Callable[[sqlite3.Connection], T], *, write: bool) -> T:
        """SQLite's lock is no queue, so in a crowd one caller can lose out for a long time.

        That is no fault while the others get their writes done, so it goes on waiting.
        """
        began = progressed = time.monotonic()
        while True:
            written = self._last_written()
            try:
                with closing(self._begin(write=write)) as database:
                    if write:
                        _expire_leases(database)
                    result = work(database)
                    database.execute("COMMIT")
                    return result
            except (sqlite3.Error, FileExistsError) as error:
                moved = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_READONLY_DBMOVED
                if _code(error) != sqlite3.SQLITE_BUSY and not moved:
                    raise self._explain(error) from error
                now = time.monotonic()
                if self._last_written() != written or (write and shake_off_readers(self._path)):
                    progressed = now
                crowded_out = now - began > TIMEOUTS_UNDER_CONTENTION * self._timeout
                if crowded_out or now - progressed >= self._timeout:
                    raise self._explain(error) from error

    def _last_written(self) -> int | None:
        try:
            return self._path.stat().st_mtime_ns
        except OSError:
            return None

    def _begin(self, *, write: bool) -> sqlite3.Connection:
        if write:
            make_folder(self._path.parent)
        if write and self._unchecked:
            origin.adopt(self._path)
            self._unchecked = False
        if write and not self._path.exists():
            self._path.touch()
            self._path.chmod(0o644)
        if self._path.exists() and not (self._unchecked and origin.is_foreign(self._path)):
            database = sqlite3.connect(
                self._path, timeout=min(self._timeout, LONGEST_WAIT), isolation_level=None
            )
            try:
                # A deferred transaction that later writes fails at once when others compete.
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if self._has_schema(database):
                    return database
                if write:
                    return _with_schema(database)
            except BaseException:
                database.close()
                raise
            database.close()
        # Reading creates nothing: a registry that is not there yet reads as an empty one.
        database = sqlite3.connect(":memory:", isolation_level=None)
        database.execute("BEGIN")
        return _with_schema(database)

    def _has_schema(self, database: sqlite3.Connection) -> bool:
        application, version, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise NodeAgentError(
                f"{self._path} is another program's database",
                hint="It was kept as it is. Give registry.url a file of its own.",
            )
        if version > FORMAT_VERSION:
            raise NodeAgentError(
                f"{self._path} has format {version}, and this release reads up to {FORMAT_VERSION}",
                hint="Upgrade nodeagent.",
            )
        return bool(tables)

    def _explain(self, error: Exception) -> NodeAgentError:
        code = _code(error)
        if code == sqlite3.SQLITE_BUSY:
            return UnavailableError(
                f"{self._path} stayed locked for {self._timeout:g} s",
                hint="See which program holds it open, and try again.",
            )
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN) and os.geteuid() != 0:
            verb = "change" if os.access(self._path, os.R_OK) else "read"
            return NeedsRootError(
                f"this user may not {verb} {self._path}",
                hint="Run it as root, or pass a --registry of your own.",
            )
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            return NodeAgentError(
                f"the registry {self._path} is damaged: {error}",
                hint="It was kept as it is. Restore it, or move it away to start afresh.",
            )
        return NodeAgentError(
            f"cannot use the registry {self._path}: {error}",
            hint="Check that it is a file in a folder, on a writable disk with free space.",
        )


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _expire_leases(database: sqlite3.Connection) -> None:
    now = {"now": time.time()}
    # After the clock has gone back, a dead daemon's lease would last for that much longer.
    database.execute("UPDATE leases SET renewed = :now WHERE renewed > :now", now)
    database.execute(f"DELETE FROM entries WHERE lease IN ({LAPSED})", now)
    database.execute(f"DELETE FROM leases WHERE id IN ({LAPSED})", now)


def _with_schema(database: sqlite3.Connection) -> sqlite3.Connection:
    for statement in SCHEMA:
        database.execute(statement)
    return database


def _read(database: sqlite3.Connection, read: Read) -> Page:
    last = read.key + "\U0010ffff" if read.prefix else read.key
    chosen = f"FROM entries WHERE key BETWEEN :first AND :last AND lease NOT IN ({LAPSED})"
    arguments = read._asdict() | {"first": read.start or read.key, "last": last, "now": time.time()}
    rows = database.execute(
        "SELECT key, CAST(CASE WHEN :values THEN value ELSE '' END AS BLOB), revision, version,"
        f" lease {chosen} AND +revision >= :since ORDER BY key LIMIT coalesce(:limit, -1)",
        arguments,
    ).fetchall()
    total = len(rows)
    if read.limit or read.since:
        (total,) = database.execute(f"SELECT count(*) {chosen}", arguments).fetchone()
    return Page(tuple(Entry(*row) for row in rows), total)


def _write(database: sqlite3.Connection, write: Write) -> None:
    if write.value is None:
        database.execute("DELETE FROM entries WHERE key = ?", (write.key,))
        return
    held = database.execute("SELECT 1 FROM leases WHERE id = ?", (write.lease,)).fetchone()
    if write.lease and not held:
        raise LeaseLostError
    database.execute(
        "REPLACE INTO entries (key, value, lease, version) VALUES"
        " (:key, :value, :lease, 1 + coalesce((SELECT version FROM entries WHERE key = :key), 0))",
        write._asdict(),
    )
