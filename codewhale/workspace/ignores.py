"""What a .gitignore leaves out."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from codewhale.safety.patterns import compiled


class _Lines(NamedTuple):
    """Neighbouring lines of a .gitignore that all ignore, or all bring back."""

    ignores: bool
    names: re.Pattern[str]
    paths: re.Pattern[str]


Ignores = list[tuple[int, _Lines]]  # the strongest first, each with the length of its folder's path


def ignores_in(folder: Path | str, file: Path | str) -> Ignores:
    """The lines of this file, as they apply from this folder."""
    if os.path.isfile(file):
        with suppress(OSError):
            text = Path(file).read_text("utf-8-sig", "surrogateescape")
            return [(len(os.path.join(folder, "")), lines) for lines in _parsed(text)]
    return []


@lru_cache(256)
def _parsed(text: str) -> list[_Lines]:
    lines = [re.sub(r"(?<!\\) +$", "", line) for line in text.split("\n")]
    usable = [line for line in lines if line and not line.startswith("#") and not line.endswith("\\")]
    runs = []
    for negated, run in groupby(reversed(usable), lambda line: line.startswith("!")):
        names, paths = list[str](), list[str]()
        for line in (text.removeprefix("!") for text in run):
            with suppress(ValueError):  # git passes over a bad line too
                compiled([line])
                if "/" in line.rstrip("/"):
                    paths.append(line)
                else:  # far cheaper against the name alone
                    names.append(f"/{line}")
        runs.append(_Lines(not negated, compiled(names), compiled(paths)))
    return runs


def is_ignored(path: str, name: str, ignores: Ignores) -> bool:
    for start, lines in ignores:
        if lines.names.fullmatch(name) or lines.paths.fullmatch(path[start:]):
            return lines.ignores
    return False
