"""The files that deny or ask rules cover just now, for a sandbox to close."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from codewhale.safety.git_folders import main_checkout
from codewhale.safety.patterns import alternatives
from codewhale.safety.rules import RuleSet


def covered_paths(rules: RuleSet, tools: tuple[str, ...], root: Path) -> Iterator[Path]:
    """Ignored files too, since those are where secrets are. A covered folder stands for all that it holds."""
    patterns = [os.path.expanduser(pattern) for _, pattern in rules.patterns(*tools)]
    for pattern in (choice for whole in patterns if whole.startswith("/") for choice in alternatives(whole)):
        yield from Path("/").glob(pattern.removesuffix("/**").strip("/") or "*")
    if all(pattern.startswith("/") for pattern in patterns):
        return
    for checkout in {root, main_checkout(root)}:
        covers, folders = rules.path_test(tools, checkout), [str(checkout)]
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    # No file has this name, so a rule that covers it covers the whole folder.
                    if covers(f"{entry.path}/\0" if entry.is_dir() else entry.path):
                        yield Path(entry.path)
                    elif entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
