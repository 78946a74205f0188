"""A set of changes to files, as a unified diff."""

import os
import stat
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from codewhale.workspace import editing
from codewhale.workspace.change_set import Read, Swap

MAX_DIFFED_BYTES = 2_000_000
MAX_WHOLE_BYTES = 1_000_000  # of all the versions that one call shows whole


def is_text(content: bytes) -> bool:
    return b"\0" not in content[:8192]


def can_be_shown_whole(contents: Sequence[bytes]) -> bool:
    return all(map(is_text, contents)) and sum(map(len, contents)) <= MAX_WHOLE_BYTES


def diff_of_swaps(swaps: Iterable[Swap], read: Read, folder: Path, hidden: Callable[[Path], object]) -> str:
    """Files are named from `folder`. Of a `hidden` one there is only the name."""
    return "\n".join(
        _diff(swap, read, os.path.relpath(swap.path, folder), bool(hidden(swap.path))) for swap in swaps
    )


def _diff(swap: Swap, read: Read, name: str, is_hidden: bool) -> str:
    heading = f"--- {name}\n+++ {name}"
    if is_hidden:
        return f"{heading}\n(It may not be read.)"
    old, new = (read(state.hash) if state else None for state in (swap.before, swap.after))
    notes = []
    if not swap.before or not swap.after:
        notes.append("(deleted)" if swap.before else "(new)")
    elif swap.before.mode != swap.after.mode:
        notes.append(f"(from {stat.filemode(swap.before.mode)} to {stat.filemode(swap.after.mode)})")
    if not all(is_text(content) and len(content) <= MAX_DIFFED_BYTES for content in (old or b"", new or b"")):
        return "\n".join(
            [heading, *notes, f"(binary or large: {len(old or b''):,} to {len(new or b''):,} bytes)"]
        )
    hunks = editing.diff(name, old, new)[len(heading) + 1 :]
    return "\n".join(filter(None, [heading, *notes, hunks]))
