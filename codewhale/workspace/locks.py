"""Changes to one file take turns, across all of a session's agents."""

import weakref
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio


class FileLocks:
    def __init__(self) -> None:
        self._locks: weakref.WeakValueDictionary[str, anyio.Lock] = weakref.WeakValueDictionary()

    @asynccontextmanager
    async def hold(self, real_paths: Iterable[Path]) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for name in sorted(set(map(_lock_name, real_paths))):
                await stack.enter_async_context(self._locks.setdefault(name, anyio.Lock()))
            yield


def _lock_name(path: Path) -> str:
    """A hard-linked file is one file under all its names, and keeps its inode when it is written."""
    with suppress(OSError):
        if (status := path.stat()).st_nlink > 1:
            return f"{status.st_dev}:{status.st_ino}"
    return str(path)
