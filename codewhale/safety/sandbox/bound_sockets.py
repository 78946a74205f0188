"""Finding the files of the sockets that the user's programs have bound.

The kernel lists only the name that each was bound by. The searches for those that lie elsewhere are remembered,
since this runs before every command.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

# The columns are an address, three counts and flags, a type, a state, an inode, and a name if there is one.
_NAME = re.compile(r"^\S+: +(?:\S+ +){6}([^@\n].*)$", re.MULTILINE)
_UNCONNECTED = re.compile(r"^\S+: +(?:\S+ +){4}01 +(\d+) ([^@/\n].*)$", re.MULTILINE)


def bound_sockets(is_closed: Callable[[str], bool]) -> set[str]:
    """Their real paths, for programs on the user's own network. Those that are closed already are left out."""
    try:
        with open("/proc/net/unix", errors="surrogateescape") as file:
            table = file.read()
    except OSError:
        return set()
    listed = set(_NAME.findall(table))
    names = {name for name in listed if name.startswith("/")}
    if names != listed:
        for inode, name in _UNCONNECTED.findall(table):
            names.update(_in_working_folders(name, inode))
    found = set()
    for path in map(os.path.realpath, names):
        if is_closed(path):
            continue
        if os.path.exists(path):
            found.add(path)
            continue
        # A program often binds a temporary name, and renames it once it is ready.
        with suppress(OSError):
            folder = os.path.dirname(path)
            found.update(_sockets_in(folder, os.stat(folder).st_mtime_ns))
    return found


@lru_cache(1024)
def _in_working_folders(name: str, _inode: str) -> list[str]:
    """Where a relative name is a socket for some process. A new inode makes for a new search."""
    folders = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            folders.add(os.readlink(f"/proc/{pid}/cwd"))
    paths = (os.path.join(folder, name) for folder in folders)
    return list(filter(_is_socket, paths))


@lru_cache(64)
def _sockets_in(folder: str, _changed_at: int) -> list[str]:
    """A change to the folder makes for a new search."""
    with os.scandir(folder) as entries:
        special = [entry.path for entry in entries if not (entry.is_symlink() or entry.is_file())]
    return list(filter(_is_socket, special))


def _is_socket(path: str) -> bool:
    with suppress(OSError):
        return Path(path).is_socket()
    return False
