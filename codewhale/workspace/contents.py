"""The bytes of every version of a file that we may have to bring back, by their hash.

The sessions of a folder share one such store, so a file is copied once. It is no git repository, and owes nothing to
the user's: their filters, their line endings and their `git gc` cannot touch it.
"""

import fcntl
import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from codewhale.core.changes import content_hash
from codewhale.core.errors import StoreError
from codewhale.store.database import Statement, failure, open_database

MIGRATIONS = [
    [
        "CREATE TABLE contents (hash TEXT PRIMARY KEY, packed BLOB NOT NULL)",
        # What each session needs: a file's bytes, or a tree with all that is below it.
        """CREATE TABLE roots (
            session TEXT, hash TEXT, is_tree INTEGER NOT NULL, PRIMARY KEY (session, hash)) WITHOUT ROWID""",
        # For each folder, the sizes and times with which its files were last read, and their hashes then.
        "CREATE TABLE seen (folder BLOB PRIMARY KEY, files TEXT NOT NULL)",
    ]
]
MAX_WAITING_BYTES = 8_000_000


class Contents:
    """Any thread may use it. What was put is on disk once `keep` has returned."""

    def __init__(self, path: Path, session_id: str) -> None:
        self._path, self._session_id = path, session_id
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None  # Many sessions never need it.
        self._waiting: dict[str, bytes] = {}
        self._waiting_bytes = 0
        self._statements: list[Statement] = []
        self._kept: set[str] = set()
        self._closed = False

    def put(self, content: bytes, known_hash: str | None = None) -> str:
        name = known_hash or content_hash(content) or ""
        with self._using() as connection:
            stored = connection.execute("SELECT 1 FROM contents WHERE hash = ?", (name,)).fetchone()
            if not stored and name not in self._waiting:
                self._waiting[name] = packed = zlib.compress(content, 1)
                self._waiting_bytes += len(packed)
                if self._waiting_bytes > MAX_WAITING_BYTES:
                    self._write(connection)
        return name

    def lacking(self, hashes: Iterable[str]) -> list[str]:
        with self._using() as connection:
            sql = "SELECT 1 FROM contents WHERE hash = ?"
            return [
                name
                for name in hashes
                if name not in self._waiting and not connection.execute(sql, (name,)).fetchone()
            ]

    def get(self, name: str) -> bytes:
        with self._using() as connection:
            row = connection.execute("SELECT packed FROM contents WHERE hash = ?", (name,)).fetchone()
            packed = row[0] if row else self._waiting.get(name)
        try:
            return zlib.decompress(packed or b"")
        except zlib.error:
            raise StoreError(f"An earlier version of a file is missing from {self._path}.") from None

    def keep(self, hashes: Iterable[str], are_trees: bool = False) -> None:
        """Save all that was put, and spare these from pruning for as long as the session exists."""
        with self._using() as connection:
            new = set(hashes) - self._kept
            sql = "INSERT INTO roots VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET is_tree = max(is_tree, excluded.is_tree)"
            self._statements += [(sql, (self._session_id, name, are_trees)) for name in new]
            self._write(connection)
            self._kept |= new

    def seen_in(self, folder: str) -> dict[str, list[Any]]:
        with self._using() as connection:
            row = connection.execute(
                "SELECT files FROM seen WHERE folder = ?", (os.fsencode(folder),)
            ).fetchone()
        return json.loads(row[0]) if row else {}

    def note_seen(self, folder: str, files: dict[str, list[Any]]) -> None:
        with self._lock:
            self._statements.append(
                ("INSERT OR REPLACE INTO seen VALUES (?, ?)", (os.fsencode(folder), json.dumps(files)))
            )

    def sweep(self, session_exists: Callable[[str], bool], below: Callable[[str, set[str]], None]) -> bool:
        """Free what only deleted sessions needed. `below` adds all that a tree holds to a set.

        It does nothing, and returns False, while another process has the store open.
        """
        with self._using() as connection:
            try:
                fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            sessions = [row[0] for row in connection.execute("SELECT DISTINCT session FROM roots")]
            if not (gone := [(name,) for name in sessions if not session_exists(name)]):
                return True
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                connection.executemany("DELETE FROM roots WHERE session = ?", gone)
                roots, needed = connection.execute("SELECT hash, is_tree FROM roots").fetchall(), set[str]()
                for name in (name for name, is_tree in roots if is_tree):
                    below(name, needed)
                needed.update(name for name, _ in roots)
                unneeded = [
                    row for row in connection.execute("SELECT hash FROM contents") if row[0] not in needed
                ]
                connection.executemany("DELETE FROM contents WHERE hash = ?", unneeded)
                connection.execute("DELETE FROM seen")
            connection.execute("VACUUM")
        return True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._connection:
                self._connection.close()
                os.close(self._users)
                self._connection = None

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            if self._closed:  # This also ends a snapshot that is still being taken in a thread.
                raise StoreError("The session has been closed.")
            try:
                yield self._connection or self._open()
            except (sqlite3.Error, OSError) as error:
                raise failure(self._path, error) from error

    def _open(self) -> sqlite3.Connection:
        users = os.open(self._path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            # Changing the journal's mode fails at once if another process is busy, so they open it in turn.
            with open(
                self._path.with_suffix(".opening"),
                "a",
                opener=lambda name, flags: os.open(name, flags, 0o600),
            ) as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                fcntl.flock(users, fcntl.LOCK_SH)
                connection = open_database(self._path, MIGRATIONS)
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = FULL")
        except BaseException:
            os.close(users)
            raise
        self._users, self._connection = users, connection
        return connection

    def _write(self, connection: sqlite3.Connection) -> None:
        if not self._waiting and not self._statements:
            return
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?)", self._waiting.items())
            for sql, values in self._statements:
                connection.execute(sql, values)
        self._waiting, self._waiting_bytes, self._statements = {}, 0, []
