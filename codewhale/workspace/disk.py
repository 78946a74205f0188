"""Reading a whole file, and replacing one so that a crash leaves the old or the new."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from codewhale.core.errors import ToolError

MAX_EDITED_BYTES = 20_000_000


def load(path: Path) -> bytes | None:
    """None if there is no such file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not a regular file.")
    if status.st_size > MAX_EDITED_BYTES:
        raise ToolError(f"{path} is larger than the {MAX_EDITED_BYTES:,} bytes that can be edited.")
    return path.read_bytes()


def save(path: Path, content: bytes | None, key: str) -> None:
    """`path` is a real path, and None deletes it. With the same `key`, a retry takes over a crash's draft."""
    if content is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    old = path.stat() if path.exists() else None
    if old and not os.access(path, os.W_OK):
        raise ToolError(f"{path} is read-only.")
    if old and old.st_nlink > 1:  # a rename would part it from its other names
        _write(path, content, os.O_WRONLY)
        return
    draft = path.with_name(f".codewhale-{key}")
    try:
        draft.unlink(missing_ok=True)
        _write(draft, content, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
        if old:
            with suppress(OSError):
                os.chown(draft, old.st_uid, old.st_gid)
            shutil.copystat(path, draft)  # the mode, and extended attributes such as access lists
            os.utime(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write(path: Path, content: bytes, flags: int, mode: int = 0o666) -> None:
    with open(os.open(path, flags, mode), "wb") as file:
        file.write(content)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())
