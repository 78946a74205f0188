"""A folder's files as git sees them, by `rg` where there is one and by our own walk where not."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codewhale.config.paths import repository_root

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

SEARCH_SECONDS = 30

_Ignores = list[tuple[str, "GitIgnoreSpec"]]  # each with the folder that it applies to, the deepest first
_ONLY_GITIGNORE = ["--no-config", "--hidden", "--no-ignore-dot", "--no-ignore-global", "--no-ignore-exclude"]


def list_files(folder: Path, *rg_options: str) -> list[str]:
    """Sorted absolute paths. `rg_options` may narrow the list, if `rg` is there and takes them."""
    if program := shutil.which("rg"):
        loose = [] if _in_repository(folder) else ["--no-require-git", "--no-ignore-parent"]
        command = [program, *_ONLY_GITIGNORE, *loose, "--glob=!.git", "--null", "--no-messages"]
        for options in dict.fromkeys([rg_options or ("--files",), ("--files",)]):
            done = subprocess.run(
                [*command, *options, "--", "."],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=SEARCH_SECONDS,
            )
            if done.stdout or done.returncode != 2:  # else the pattern is beyond its dialect
                prefix = str(folder).rstrip("/")
                return sorted(prefix + name[1:] for name in os.fsdecode(done.stdout).split("\0")[:-1])
    return sorted(walk(folder))


def walk(folder: Path, with_ignored: bool = False) -> Iterator[str]:
    """`with_ignored` adds ignored files, and ignored folders (with a slash) without entering them."""
    root, in_repository = repository_root(folder), _in_repository(folder)
    above = [spec for each in folder.parents if each.is_relative_to(root) for spec in _ignores_of(str(each))]
    folders: list[tuple[str, _Ignores]] = [(str(folder), above)]
    while folders:
        current, ignores = folders.pop()
        entries: list[os.DirEntry[str]] = []
        with suppress(OSError):
            entries = list(os.scandir(current))
        names = {entry.name for entry in entries}
        if ".git" in names and in_repository:
            ignores = []
        if ".gitignore" in names:
            ignores = _ignores_of(current) + ignores
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name == ".git" or not (is_folder or entry.is_file(follow_symlinks=False)):
                continue
            path = entry.path + "/" * is_folder
            if _is_ignored(path, ignores):
                yield from [path] * with_ignored
            elif is_folder:
                folders.append((entry.path, ignores))
            else:
                yield path


def _in_repository(folder: Path) -> bool:
    return (repository_root(folder) / ".git").exists()


def _ignores_of(folder: str) -> _Ignores:
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    with suppress(OSError):
        for line in Path(folder, ".gitignore").read_text("utf-8-sig", "surrogateescape").splitlines():
            with suppress(ValueError):  # git passes over a bad line too
                patterns += GitIgnoreSpec.from_lines([line]).patterns
    return [(folder.rstrip("/") + "/", GitIgnoreSpec(patterns))] if patterns else []


def _is_ignored(path: str, ignores: _Ignores) -> bool:
    for folder, spec in ignores:
        if (verdict := spec.check_file(path[len(folder) :]).include) is not None:
            return verdict
    return False
