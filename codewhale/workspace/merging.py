"""Working out, file by file, what bringing a worktree's work into a checkout would do. Nothing is touched."""

import os
import re
import stat
from collections.abc import Callable, Mapping
from dataclasses import field
from pathlib import Path
from typing import NamedTuple

from codewhale.core.data import mutable
from codewhale.core.errors import ToolError
from codewhale.workspace.change_set import Swap, obstacle
from codewhale.workspace.contents import Contents
from codewhale.workspace.diffs import is_text
from codewhale.workspace.file_states import FileState, Version, read_state, read_version

MergeText = Callable[
    [bytes, bytes, bytes], tuple[bytes, bool]
]  # ours, base, theirs; the result and if it conflicts

_HUNK = re.compile(r"^<{7} .*?^>{7} .*?$", re.MULTILINE | re.DOTALL)


class Sides(NamedTuple):
    base: FileState | None  # what the worktree's version started from
    theirs: FileState | None
    drops_uncommitted: bool = False  # `base` was uncommitted, and `theirs` is as in the commit again.


class Conflict(NamedTuple):
    path: Path
    detail: str


@mutable
class Merge:
    """`swaps` has the conflicts in it too, marked. They are carried out only if that was asked for."""

    swaps: list[Swap] = field(default_factory=list)
    theirs: dict[Path, FileState | None] = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def plan_merge(
    source: Path, work: Mapping[str, Sides], name: str, contents: Contents, merge_text: MergeText
) -> Merge:
    """`name` is the child's. A version that cannot go into its file goes beside it, with that name as its ending."""
    merge, swaps = Merge(), []
    for relative, sides in work.items():
        path = source / relative
        merge.theirs[path] = sides.theirs
        try:
            ours = read_version(path) if read_state(path) else None
        except (ToolError, OSError) as error:
            merge.conflicts.append(Conflict(path, str(error)))
            continue
        result, conflict = _merge_file(ours, sides, contents, merge_text)
        if conflict:
            merge.conflicts.append(Conflict(path, conflict))
        if conflict and ours and sides.theirs and result == ours.state:
            swaps.append(_beside(path, name, sides.theirs))
        elif result != (ours and ours.state):
            swaps.append(Swap(path, ours and ours.state, result))
            if ours:
                contents.put(ours.content, ours.state.hash)
    removed = {swap.path for swap in swaps if not swap.after}
    for swap in swaps:
        if (why := obstacle(swap, removed)) and swap.after:
            merge.conflicts.append(Conflict(swap.path, f"It cannot be written here, since {why}."))
            swap = _beside(source / str(swap.path.relative_to(source)).replace("/", "_"), name, swap.after)
        if swap.before != swap.after:
            merge.swaps.append(swap)
    return merge


def _merge_file(
    ours: Version | None, sides: Sides, contents: Contents, merge_text: MergeText
) -> tuple[FileState | None, str]:
    """What the file becomes, and what conflicts in it, if anything does."""
    base, theirs = sides.base, sides.theirs
    if ours and sides.drops_uncommitted and not _same_bytes(ours.state, theirs):
        return ours.state, "It has uncommitted work here, which was thrown away there."
    if _same_bytes(base, theirs):
        return _with_mode(ours.state, ours.state, sides) if ours else None, ""
    if _same_bytes(ours and ours.state, base) or _same_bytes(ours and ours.state, theirs):
        return theirs and _with_mode(theirs, ours and ours.state, sides), ""
    if not ours:
        return theirs, "It is deleted here, and changed there."
    if not theirs:
        return ours.state, "It is changed here, and deleted there."
    texts = ours.content, contents.get(base.hash) if base else b"", contents.get(theirs.hash)
    if ours.state.is_link or theirs.is_link or not all(map(is_text, texts)):
        return ours.state, "Both changed it, and it is not text."
    merged, conflicts = merge_text(*texts)
    result = _with_mode(FileState(ours.state.mode, contents.put(merged)), ours.state, sides)
    return result, "\n".join(
        _HUNK.findall(merged.decode(errors="replace"))
    ) or "Both changed it." if conflicts else ""


def _same_bytes(one: FileState | None, other: FileState | None) -> bool:
    if not one or not other:
        return one == other
    return one.hash == other.hash and one.is_link == other.is_link


def _with_mode(result: FileState, ours: FileState | None, sides: Sides) -> FileState:
    """A file keeps its own mode, so a private one stays private. Only whether it can be run follows the worktree."""
    if not ours or ours.is_link or result.is_link:
        return result
    mode = ours.mode
    if sides.theirs and (not sides.base or (sides.base.mode ^ sides.theirs.mode) & stat.S_IXUSR):
        can_read = mode & 0o444
        mode = mode | can_read >> 2 if sides.theirs.mode & stat.S_IXUSR else mode & ~0o111
    return FileState(mode, result.hash)


def _beside(path: Path, name: str, state: FileState) -> Swap:
    stem, number = f"{path}.{re.sub(r'[^A-Za-z0-9_-]', '_', name)}", 1
    other = Path(stem)
    while os.path.lexists(other) and read_state(other) != state:
        other = Path(f"{stem}-{(number := number + 1)}")
    return Swap(other, read_state(other), state)
