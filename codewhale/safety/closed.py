"""The files that deny rules cover just now, for a sandbox to close."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from codewhale.safety.patterns import alternatives
from codewhale.safety.rules import RuleSet


def covered_paths(deny: RuleSet, tools: tuple[str, ...], root: Path) -> Iterator[Path]:
    """Ignored files too, since those are where secrets are. A covered folder stands for all that it holds."""
    patterns = [os.path.expanduser(pattern) for _, pattern in deny.patterns(*tools)]
    for pattern in (each for whole in patterns if whole.startswith("/") for each in alternatives(whole)):
        yield from Path("/").glob(pattern.removesuffix("/**").strip("/") or "*")
    if all(pattern.startswith("/") for pattern in patterns):
        return
    for checkout in {root, _main_checkout(root)}:
        covers, folders = deny.path_test(tools, checkout), [str(checkout)]
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    # No file has this name, so a rule that covers it covers the whole folder.
                    if covers(entry.path + "/\0" * entry.is_dir()):
                        yield Path(entry.path)
                    elif entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)


def _main_checkout(root: Path) -> Path:
    """A command in a worktree can read the checkout that it came from."""
    with suppress(OSError):
        record = os.fsdecode((root / ".git").read_bytes()).removeprefix("gitdir: ")
        main, found, _ = record.rpartition("/.git/worktrees/")
        if found:
            return (root / main).resolve()
    return root
