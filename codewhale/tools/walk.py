"""A folder's files, without those that a .gitignore names."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from codewhale.config.paths import repository_root
from codewhale.workspace.ignores import Ignores, ignores_in, is_ignored


def list_files(folder: Path) -> list[str]:
    return list(walk(folder))


def walk(folder: Path) -> Iterator[str]:
    """Absolute paths in sorted order. Links are passed over, and `folder` is entered even if it is ignored."""
    root = repository_root(folder)
    above = [
        lines for parent in folder.parents if parent.is_relative_to(root) for lines in _ignores_of(parent)
    ]
    waiting = [(os.path.join(folder, ""), above)]
    while waiting:
        path, ignores = waiting.pop()
        if not path.endswith("/"):
            yield path
            continue
        names = _names(path)
        if ".git" in names or ".git/" in names:
            ignores = []
        if ".gitignore" in names:
            ignores = _ignores_of(path) + ignores
        for name in sorted(names - {".git", ".git/"}, reverse=True):
            if not is_ignored(path + name, name, ignores):
                waiting.append((path + name, ignores))


def _names(folder: str) -> set[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return {
            f"{entry.name}/" if is_folder else entry.name
            for entry in entries
            if (is_folder := entry.is_dir(follow_symlinks=False)) or entry.is_file(follow_symlinks=False)
        }
    return set()


def _ignores_of(folder: Path | str) -> Ignores:
    return ignores_in(folder, Path(folder, ".gitignore"))
