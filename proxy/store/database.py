"""The SQLite file of the state. Every method blocks, and all must be called from one thread."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from proxy.store.folder import make_private

VERSION = 1
MAX_BYTES = 64 << 20
FULL_SHARE = 0.75  # from which the records that expire soonest make room
BUSY_SECONDS = 0.5
ROWS_AT_ONCE = 200  # old versions of SQLite take 999 values in a statement
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (
    space TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, expires REAL NOT NULL, UNIQUE (space, key)
);
CREATE INDEX IF NOT EXISTS by_expiry ON records (expires);
PRAGMA user_version = {VERSION};
COMMIT;
"""

Row = tuple[bytes, float]
"""A value, and the time at which it expires."""


class Database:
    """It sees only the records of its own `space`. All spaces share the bound on the file's size."""

    def __init__(self, path: Path, space: str, max_bytes: int = MAX_BYTES) -> None:
        self.path, self._space, self._max_bytes = path, space, max_bytes
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        with self._connected() as connection:
            for start in range(0, len(keys), ROWS_AT_ONCE):
                some = keys[start : start + ROWS_AT_ONCE]
                query = "SELECT key, CAST(value AS BLOB) FROM records WHERE space = ? AND expires > ? AND key IN "
                found.update(connection.execute(query + _places(len(some)), (self._space, time.time(), *some)))
        return found

    def write(self, rows: Mapping[str, Row]) -> None:
        """Many rows go into one statement, since each statement takes the interpreter lock from the event loop."""
        items = list(rows.items())
        with self._connected() as connection:
            for start in range(0, len(items), ROWS_AT_ONCE):
                some = items[start : start + ROWS_AT_ONCE]
                values = [value for key, row in some for value in (self._space, key, *row)]
                connection.execute(f"REPLACE INTO records VALUES {', '.join([_places(4)] * len(some))}", values)

    def replace(self, key: str, expected: bytes | None, row: Row) -> bool:
        with self._transaction():
            if is_expected := self.read([key]).get(key) == expected:
                self.write({key: row})
        return is_expected

    def add(self, key: str, amount: int, expires: float) -> int:
        with self._transaction():
            total = int(self.read([key]).get(key, 0)) + amount
            self.write({key: (b"%d" % total, expires)})
        return total

    def delete(self, patterns: Sequence[str]) -> int:
        """Delete the keys that match one of these globs, and leave no copy of them on the disk."""
        if not self.path.exists():
            return 0
        with self._connected() as connection:
            query = "DELETE FROM records WHERE space = ? AND key GLOB ?"
            deleted = sum(connection.execute(query, (self._space, pattern)).rowcount for pattern in patterns)
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        return deleted

    def tidy(self) -> None:
        """Follow a file that was deleted or replaced, drop what has expired, and keep room."""
        if self._inode != self._current_inode():
            self.close()
        with self._connected() as connection:
            connection.execute("DELETE FROM records WHERE expires <= ?", (time.time(),))
            pages, free, size = (_pragma(connection, name) for name in ("page_count", "freelist_count", "page_size"))
            if (pages - free) * size > FULL_SHARE * self._max_bytes:
                soonest = "SELECT rowid FROM records ORDER BY expires LIMIT (SELECT count(*) / 4 FROM records)"
                connection.execute(f"DELETE FROM records WHERE rowid IN ({soonest})")

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """A damaged file is deleted, so that the next call starts a new one."""
        try:
            yield self._connection or self._open()
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGED:
                self.close()
                if self._inode == self._current_inode():  # or another process has done it
                    for suffix in ("-wal", "-shm", ""):
                        Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            raise

    def _open(self) -> sqlite3.Connection:
        make_private(self.path)
        self._inode = self._current_inode()
        connection = sqlite3.connect(self.path, BUSY_SECONDS, isolation_level=None)
        try:
            if (version := _pragma(connection, "user_version")) > VERSION:
                raise sqlite3.NotSupportedError("a later release wrote it")
            _use_write_ahead_log(connection)
            pages = self._max_bytes // _pragma(connection, "page_size")
            connection.executescript(
                f"PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA max_page_count = {pages};"
            )
            if version < VERSION:
                connection.executescript(_SCHEMA)
        except sqlite3.Error:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _current_inode(self) -> int | None:
        return self.path.stat().st_ino if self.path.exists() else None


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this needs, and workers start together."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchall()[0][0])


def _places(count: int) -> str:
    return f"({', '.join('?' * count)})"
