"""A whole checkout against its last commit, whoever changed it. Nothing is written to the user's `.git`."""

import os
import stat
from pathlib import Path

from codewhale.core.errors import ToolError, UsageError
from codewhale.core.text import names_in_short
from codewhale.workspace.change_set import Swap
from codewhale.workspace.diffs import MAX_DIFFED_BYTES, diff_of_swaps
from codewhale.workspace.file_states import LINK_MODE, Version, read_version
from codewhale.workspace.git import Checkout

MAX_FILES = 2000


def diff_against_head(folder: Path, environment: dict[str, str]) -> str:
    """It blocks. Untracked files count as new, and ignored ones are left out."""
    if not (folder / ".git").exists():
        raise UsageError(f"{folder} is not a git repository, so it has no commit to compare with.")
    checkout = Checkout(folder, environment)
    status = checkout.output(
        "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=all"
    )
    names = sorted({entry[3:] for entry in os.fsdecode(status).split("\0") if entry})
    committed, too_large = _committed_versions(checkout, set(names[:MAX_FILES]))
    swaps, contents, left_out = [], dict[str, bytes](), names[MAX_FILES:]
    for name in names[:MAX_FILES]:
        try:
            old, new = committed.get(name), _as_git_sees(read_version(folder / name, MAX_DIFFED_BYTES))
        except (ToolError, OSError):
            too_large.add(name)
        if name in too_large:
            left_out.append(name)
        elif old != new:
            swaps.append(Swap(folder / name, old and old.state, new and new.state))
            contents |= {version.state.hash: version.content for version in (old, new) if version}
    diff = diff_of_swaps(swaps, contents.__getitem__, folder, lambda _: False)
    if left_out:
        return (
            f"Changed, but too large, too many or no plain file: {names_in_short(left_out)}\n{diff}".strip()
        )
    return diff


def _committed_versions(checkout: Checkout, names: set[str]) -> tuple[dict[str, Version], set[str]]:
    """Those of these files that HEAD has, and the names of those that are too large to compare."""
    listing = checkout.run(
        "ls-tree", "-r", "--long", "-z", "HEAD"
    ).stdout  # It is empty before a first commit.
    wanted, too_large = [], set()
    for entry in os.fsdecode(listing).split("\0")[:-1]:
        facts, _, name = entry.partition("\t")
        octal_mode, kind, blob, digits = facts.split()
        if name in names and (kind != "blob" or int(digits) > MAX_DIFFED_BYTES):
            too_large.add(name)
        elif name in names:
            wanted.append((name, int(octal_mode, 8), blob, int(digits)))
    output = checkout.output(
        "cat-file", "--batch", stdin="".join(f"{blob}\n" for _, _, blob, _ in wanted).encode()
    )
    versions, end = {}, -1
    for name, mode, _, length in wanted:
        start = output.index(b"\n", end + 1) + 1  # Each blob has a line before it, and a line break after it.
        end = start + length
        versions[name] = Version.of(LINK_MODE if stat.S_ISLNK(mode) else mode, output[start:end])
    return versions, too_large


def _as_git_sees(version: Version | None) -> Version | None:
    """Of a file's mode, git keeps only whether it can be run."""
    if not version or version.state.is_link:
        return version
    return Version.of(0o100755 if version.state.mode & stat.S_IXUSR else 0o100644, version.content)
