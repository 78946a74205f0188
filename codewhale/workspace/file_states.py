"""What a path holds: nothing, a file or a link, with its mode and the hash of its bytes."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from codewhale.core.changes import content_hash
from codewhale.core.errors import ToolError

MAX_EDITED_BYTES = 20_000_000
MAX_FILE_BYTES = 500_000_000  # No larger file is merged, restored or copied into a worktree.
LINK_MODE = stat.S_IFLNK | 0o777


class FileState(NamedTuple):
    mode: int  # as lstat gives it, so it tells a link from a file
    hash: str  # of a file's bytes, or of a link's target

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


class Version(NamedTuple):
    """A state together with its bytes."""

    state: FileState
    content: bytes

    @classmethod
    def of(cls, mode: int, content: bytes) -> "Version":
        return cls(FileState(mode, content_hash(content) or ""), content)


def read_version(path: Path | str, limit: int = MAX_FILE_BYTES) -> Version | None:
    """None if nothing is there. A link is not followed."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(status.st_mode):
        return Version.of(LINK_MODE, os.fsencode(os.readlink(path)))
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not a regular file.")
    if status.st_size > limit:
        raise ToolError(f"{path} is larger than the {limit:,} bytes that can be edited.")
    with open(path, "rb") as file:
        return Version.of(status.st_mode, file.read())


def read_state(path: Path) -> FileState | None:
    """None also for a folder, and for a path behind a link: neither holds a file of its own by this name."""
    if os.path.realpath(path.parent) != str(path.parent) or (path.is_dir() and not path.is_symlink()):
        return None
    version = read_version(path)
    return version.state if version else None


def new_file_mode() -> int:
    return stat.S_IFREG | (0o666 & ~_UMASK)


# The umask can only be read by setting it, which is safe only before any thread has been started.
_UMASK = os.umask(0o077)
os.umask(_UMASK)
