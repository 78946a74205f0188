"""A folder's files, without those that a .gitignore names."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from codewhale.config.paths import repository_root
from codewhale.safety.patterns import compiled


class _Lines(NamedTuple):
    """Neighbouring lines of a .gitignore that all ignore, or all bring back."""

    ignores: bool
    names: re.Pattern[str]
    paths: re.Pattern[str]


_Ignores = list[tuple[int, _Lines]]  # the strongest first, each with the length of its folder's path


def list_files(folder: Path) -> list[str]:
    return list(walk(folder))


def walk(folder: Path) -> Iterator[str]:
    """Absolute paths in sorted order. Links are passed over, and `folder` is entered even if it is ignored."""
    root = repository_root(folder)
    above = [rule for parent in folder.parents if parent.is_relative_to(root) for rule in _ignores_of(parent)]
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
            if not _is_ignored(path + name, name, ignores):
                waiting.append((path + name, ignores))


def _names(folder: str) -> set[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return {
            entry.name + "/" if is_folder else entry.name
            for entry in entries
            if (is_folder := entry.is_dir(follow_symlinks=False)) or entry.is_file(follow_symlinks=False)
        }
    return set()


def _ignores_of(folder: Path | str) -> _Ignores:
    with suppress(OSError):
        text = Path(folder, ".gitignore").read_text("utf-8-sig", "surrogateescape")
        return [(len(os.path.join(folder, "")), lines) for lines in _parsed(text)]
    return []


@lru_cache(256)
def _parsed(text: str) -> list[_Lines]:
    lines = [re.sub(r"(?<!\\) +$", "", line) for line in text.split("\n")]
    usable = [line for line in lines if line and not line.startswith("#") and not line.endswith("\\")]
    runs = []
    for negated, run in groupby(reversed(usable), lambda line: line.startswith("!")):
        names, paths = list[str](), list[str]()
        for written in run:
            line = written.removeprefix("!")
            with suppress(ValueError):  # Git passes over a bad line too.
                compiled([line])
                if "/" in line.rstrip("/"):
                    paths.append(line)
                else:  # Matching against the name alone is far cheaper.
                    names.append(f"/{line}")
        runs.append(_Lines(not negated, compiled(names), compiled(paths)))
    return runs


def _is_ignored(path: str, name: str, ignores: _Ignores) -> bool:
    for start, lines in ignores:
        if lines.names.fullmatch(name) or lines.paths.fullmatch(path[start:]):
            return lines.ignores
    return False
