"""A snapshot is a tree: each folder's listing is stored by its hash, so two snapshots share all that is the same."""

import json
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import field
from pathlib import Path

from codewhale.core.data import mutable
from codewhale.workspace.contents import Contents
from codewhale.workspace.file_states import FileState

FOLDER = stat.S_IFDIR
LEFT_OUT = 0  # The mode of an entry whose bytes are not kept. Its hash only says whether it has changed.

Listing = dict[str, FileState]


@mutable
class Difference:
    """Paths are relative, with slashes."""

    files: dict[str, tuple[FileState | None, FileState | None]] = field(default_factory=dict)
    # These differ too, but one tree or the other lacks their bytes.
    left_out: list[str] = field(default_factory=list)


def save_listing(contents: Contents, listing: Listing) -> str:
    return contents.put(json.dumps(listing, sort_keys=True, separators=(",", ":")).encode())


def read_listing(contents: Contents, tree: str | None) -> Listing:
    return {name: FileState(*entry) for name, entry in json.loads(contents.get(tree)).items()} if tree else {}


def files_in(contents: Contents, tree: str, prefix: str = "") -> Iterator[tuple[str, FileState]]:
    """Those that were left out come too."""
    for name, entry in read_listing(contents, tree).items():
        if entry.mode == FOLDER:
            yield from files_in(contents, entry.hash, f"{prefix}{name}/")
        else:
            yield prefix + name, entry


def write_out(contents: Contents, tree: str, folder: Path | str) -> None:
    """Into a new folder, which nobody uses yet. A child waits for this, so it makes few calls for each file."""
    for name, state in read_listing(contents, tree).items():
        path = f"{folder}/{name}"
        if state.mode == FOLDER:
            os.makedirs(path, exist_ok=True)
            write_out(contents, state.hash, path)
        elif state.is_link:
            os.symlink(contents.get(state.hash), path)
        elif state.mode != LEFT_OUT:
            _write_new(path, contents.get(state.hash), stat.S_IMODE(state.mode))


def _write_new(path: str, content: bytes, mode: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
        os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)


def add_hashes(contents: Contents, tree: str, hashes: set[str]) -> None:
    if tree in hashes:
        return
    hashes.add(tree)
    for entry in read_listing(contents, tree).values():
        if entry.mode == FOLDER:
            add_hashes(contents, entry.hash, hashes)
        elif entry.mode != LEFT_OUT:
            hashes.add(entry.hash)


def with_files(contents: Contents, tree: str | None, files: Mapping[str, FileState | None]) -> str:
    """A tree in which these paths have these states."""
    listing = read_listing(contents, tree)
    below: dict[str, dict[str, FileState | None]] = {}
    for path, state in files.items():
        name, slash, rest = path.partition("/")
        if slash:
            below.setdefault(name, {})[rest] = state
        elif state:
            listing[name] = state
        elif not _subtree(listing.get(name)):
            listing.pop(name, None)
    for name, inner in below.items():
        if any(inner.values()) or _subtree(listing.get(name)):
            listing[name] = FileState(FOLDER, with_files(contents, _subtree(listing.get(name)), inner))
    return save_listing(contents, listing)


def compare(contents: Contents, before: str, after: str) -> Difference:
    difference = Difference()
    waiting: list[tuple[str, str | None, str | None]] = [("", before, after)]
    for prefix, old_tree, new_tree in waiting:
        if old_tree == new_tree:
            continue
        old_listing, new_listing = read_listing(contents, old_tree), read_listing(contents, new_tree)
        for name in sorted(old_listing.keys() | new_listing.keys()):
            old, new = old_listing.get(name), new_listing.get(name)
            if old == new:
                continue
            if any(entry and entry.mode == LEFT_OUT for entry in (old, new)):
                difference.left_out.append(prefix + name)
                continue
            waiting.append((f"{prefix}{name}/", _subtree(old), _subtree(new)))
            if _file(old) != _file(new):
                difference.files[prefix + name] = (_file(old), _file(new))
    return difference


def _subtree(entry: FileState | None) -> str | None:
    return entry.hash if entry and entry.mode == FOLDER else None


def _file(entry: FileState | None) -> FileState | None:
    return entry if entry and entry.mode != FOLDER else None
