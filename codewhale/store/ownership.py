"""One process owns a session, by a lock that dies with it."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


class Ownership:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.file = folder / "owner"
        self._descriptor: int | None = None

    @property
    def held(self) -> bool:
        return self._descriptor is not None

    @property
    def acquired_at(self) -> float:
        """When the latest owner wrote its id."""
        return self.file.stat().st_mtime

    def acquire(self) -> bool:
        with self.keeping_others_out():
            descriptor = os.open(self.file, os.O_RDWR | os.O_CREAT, 0o600)
            if not _try_lock(descriptor):
                os.close(descriptor)
                return False
            self._descriptor = descriptor
            # The id is overwritten in place, so that this works on a full disk too.
            os.pwrite(descriptor, b"%-10d" % os.getpid(), 0)
        return True

    def owner(self) -> str | None:
        """The id of the process that owns the session now, if any does."""
        with self.keeping_others_out(), self.file.open() as file:
            return None if _try_lock(file.fileno()) else file.read().strip()

    def release(self, unless: Callable[[], object]) -> bool:
        """Let go. Whoever makes `unless` true after it was checked finds the session free."""
        if self.held:
            with self.keeping_others_out():
                if unless():
                    return False
                self.close()
        return True

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    @contextmanager
    def keeping_others_out(self) -> Iterator[None]:
        """Probing takes the lock for an instant. In this block nobody can take it, or mistake that for owning it."""
        gate = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(gate, fcntl.LOCK_EX)
            yield
        finally:
            os.close(gate)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
