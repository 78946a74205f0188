"""The files and folders that a plain command's arguments name."""

import glob
import itertools
import os
import re
from pathlib import Path

from codewhale.safety.commands import Parsed, Wildcard
from codewhale.safety.rights import Rights

_MAX_FOLDERS = 16  # that one command's `cd`s could lead to


def named_paths(parsed: Parsed, rights: Rights) -> list[Path] | None:
    """The real paths of those that exist. None if the command is not plain, or not once its wildcards expand."""
    if not parsed.plain:
        return None
    folders, found = [rights.workspace], list[Path]()
    for program, *arguments in parsed.parts:
        if program == "cd" and all(word.startswith("-") for word in arguments):
            arguments = ["~"]
        for word, folder in itertools.product(arguments, list(folders)):
            for name in _spellings(word, folder):
                if isinstance(word, Wildcard) and name.startswith("-") and os.path.lexists(folder / name):
                    return None  # a file's name would become an option
                if name != os.devnull and os.path.exists(located := rights.locate(name, folder)):
                    found.append(path := Path(os.path.realpath(located)))
                    if program == "cd" and path not in folders:
                        folders.append(path)
                    if (
                        program == "diff" and path.is_dir()
                    ):  # it follows the links in a folder that it compares
                        found += [entry.resolve() for entry in path.glob("*") if entry.is_symlink()]
        if len(folders) > _MAX_FOLDERS:
            return None
    return found


def _spellings(word: str, folder: Path) -> list[str]:
    """The paths that an argument could stand for, such as the end of `-f/etc/x` or of `--file=x`."""
    names = [os.path.expanduser(word), os.path.expanduser(word.partition("=")[2] or word)]
    if options := re.match(r"-\w{1,20}", word):
        names += [word[at:] for at in range(2, options.end() + 1)]
    if isinstance(word, Wildcard):
        names += glob.glob(names[0], root_dir=folder)
    return [name for name in dict.fromkeys(names) if name]
