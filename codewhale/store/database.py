"""A SQLite file with a schema version, and one thread that commits writes in groups."""

import asyncio
import os
import queue
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import anyio

from codewhale.core.errors import StoreError

Statement = tuple[str, Sequence[Any]]
Migration = Sequence[str]
_Job = tuple[Sequence[Statement], "asyncio.Future[None]"]


class DamagedError(StoreError):
    """The file is no longer a database that SQLite can read."""


def failure(path: Path, error: sqlite3.Error | OSError) -> StoreError:
    if type(error) is sqlite3.DatabaseError:
        return DamagedError(f"{path} is damaged: {error}.")
    if isinstance(error, sqlite3.IntegrityError):
        return StoreError(f"{path} refused a write: {error}.")
    return StoreError(f"Cannot save to {path}: {error}. Free some space, or make it writable, then resume.")


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection


def open_database(path: Path, migrations: Sequence[Migration]) -> sqlite3.Connection:
    """Create or upgrade the file. Its version is the number of migrations applied to it."""
    try:
        if not path.exists():  # SQLite gives its side files the same mode
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        connection = connect(path)
        try:
            _migrate(connection, path, migrations)
        except BaseException:
            connection.close()
            raise
    except (sqlite3.Error, OSError) as error:
        raise failure(path, error) from error
    return connection


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _migrate(connection: sqlite3.Connection, path: Path, migrations: Sequence[Migration]) -> None:
    version = _version(connection)
    if version > len(migrations):
        raise StoreError(
            f"{path} has schema version {version}, from a newer release; this one reads up to "
            f"{len(migrations)}. Upgrade codewhale. The file was not changed."
        )
    if version == len(migrations):
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        version = _version(connection)  # another process may have got here first
        if 0 < version < len(migrations):
            backup = path.with_name(f"{path.name}.v{version}.backup")
            backup.touch(mode=0o600)
            with closing(connect(path)) as source, closing(connect(backup)) as target:
                source.backup(target)
        for migration in migrations[version:]:
            for statement in migration:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(migrations)}")


class Database:
    """Reads run in place: under WAL they never wait for a writer."""

    def __init__(self, path: Path, migrations: Sequence[Migration]) -> None:
        self.path = path
        self._reader = open_database(path, migrations)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._writer: threading.Thread | None = None

    def query(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._reader.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise failure(self.path, error) from error

    async def commit(self, *statements: Statement) -> None:
        """All or nothing, and on disk on return. A cancelled caller still learns the outcome."""
        if self._writer is None:
            self._writer = threading.Thread(target=self._write, name="journal", daemon=True)
            self._writer.start()
        done = asyncio.get_running_loop().create_future()
        self._jobs.put((statements, done))
        with anyio.CancelScope(shield=True):
            await done

    def close(self) -> None:
        if self._writer:
            self._jobs.put(None)
            self._writer.join()
        self._reader.close()

    def _write(self) -> None:
        connection: sqlite3.Connection | None = None

        def transact(jobs: list[_Job]) -> Exception | None:
            nonlocal connection
            try:
                if connection is None:
                    connection = connect(self.path)
                    connection.execute("PRAGMA synchronous = FULL")
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    for statements, _ in jobs:
                        for sql, values in statements:
                            connection.execute(sql, values)
            except Exception as error:
                if connection:  # one that was opened read-only would stay so after the disk is mended
                    connection.close()
                connection = None
                return failure(self.path, error) if isinstance(error, sqlite3.Error) else error
            return None

        while first := self._jobs.get():
            jobs = [first]
            while not self._jobs.empty():
                if (job := self._jobs.get()) is None:
                    self._jobs.put(None)
                    break
                jobs.append(job)
            _answer(jobs, transact)
        if connection:
            connection.close()


def _answer(jobs: list[_Job], transact: Callable[[list[_Job]], Exception | None]) -> None:
    error = transact(jobs)
    if error and len(jobs) > 1:  # one bad job must not fail its neighbours
        for job in jobs:
            _answer([job], transact)
        return

    def settle() -> None:
        for _, done in jobs:
            if done.cancelled():
                continue
            if error:
                done.set_exception(error)
            else:
                done.set_result(None)

    jobs[0][1].get_loop().call_soon_threadsafe(settle)
