"""Taking back what `write`, `edit` and merges did, from the changes that the journal keeps."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from codewhale.core.changes import content_hash
from codewhale.core.errors import ToolError
from codewhale.store import journal
from codewhale.store.journal import Journal, SavedChange
from codewhale.workspace import disk, editing
from codewhale.workspace.locks import FileLocks


@dataclass(frozen=True)
class FilePlan:
    path: Path
    now: bytes | None
    then: bytes | None
    seqs: list[int]


@dataclass
class Plan:
    undone: int | None  # what its changes are marked with afterwards; None is a redo
    files: list[FilePlan] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # they have changed since


async def plan_undo(store: Journal, lineages: set[str] | None = None) -> Plan:
    """These lineages' changes, or else those for the newest prompt that has any left to undo."""

    def plan(reader: Journal) -> Plan:
        changes = reader.changes()
        standing = [saved for saved in changes if saved.undone is None]
        number = max((saved.undone or 0 for saved in changes), default=0) + 1
        if lineages:
            return _plan([saved for saved in standing if saved.lineage in lineages], number)
        return _first_plan(_newest_groups(standing, lambda saved: saved.prompt_time), number)

    return await store.read_in_thread(plan)


async def plan_redo(store: Journal) -> Plan:
    def plan(reader: Journal) -> Plan:
        undone = [saved for saved in reader.changes() if saved.undone]
        return _first_plan(_newest_groups(undone, lambda saved: saved.undone or 0), None)

    return await store.read_in_thread(plan)


async def carry_out(plan: Plan, store: Journal, locks: FileLocks) -> Plan:
    """What was really done: a file may have changed since the plan was made."""
    done = Plan(plan.undone, [], list(plan.skipped))
    for file in plan.files:
        async with locks.hold([file.path]):
            try:
                if await anyio.to_thread.run_sync(_load, file.path) != file.now:
                    raise ToolError
                await anyio.to_thread.run_sync(disk.save, file.path, file.then, "undo")
            except (ToolError, OSError):
                done.skipped.append(file.path)
                continue
            await store.commit(*(journal.set_undone(seq, plan.undone) for seq in file.seqs), keep=True)
            done.files.append(file)
    return done


def diff_of(plan: Plan, folder: Path, forwards: bool = False) -> str:
    """What the plan would do, or with `forwards` what it would take back. Files are named from `folder`."""
    lines = [f"Skipped, as it has changed since: {os.path.relpath(path, folder)}" for path in plan.skipped]
    for file in plan.files:
        old, new = (file.then, file.now) if forwards else (file.now, file.then)
        lines.append(editing.diff(os.path.relpath(file.path, folder), old, new))
    return "\n".join(lines)


def _newest_groups(changes: list[SavedChange], key: Callable[[SavedChange], int]) -> list[list[SavedChange]]:
    groups = defaultdict(list)
    for saved in changes:
        groups[key(saved)].append(saved)
    return [groups[number] for number in sorted(groups, reverse=True)]


def _first_plan(groups: Iterable[list[SavedChange]], undone: int | None) -> Plan:
    """Of the first group with anything left to do, so that one which is all skipped blocks no other."""
    skipped: list[Path] = []
    for group in groups:
        plan = _plan(group, undone)
        skipped = list(dict.fromkeys(skipped + plan.skipped))
        if plan.files:
            return Plan(undone, plan.files, skipped)
    return Plan(undone, [], skipped)


def _load(path: Path) -> bytes | None:
    if os.path.realpath(path) != str(path):
        raise ToolError(f"{path} has become a link.")
    return disk.load(path)


def _plan(changes: list[SavedChange], undone: int | None) -> Plan:
    plan, by_path = Plan(undone), defaultdict(list)
    for row in changes:
        by_path[Path(row.change.path)].append(row)
    for path, saved in by_path.items():
        steps = (
            [row.change.reversed() for row in reversed(saved)] if undone else [row.change for row in saved]
        )
        try:
            now = then = _load(path)
            for change in steps:
                if content_hash(then) == change.before:
                    then = change.apply(then)
                elif content_hash(then) not in (
                    change.after,
                    steps[-1].after,
                ):  # else it never landed, or is back already
                    raise ToolError
        except (ToolError, OSError):
            plan.skipped.append(path)
            continue
        if then != now:
            plan.files.append(FilePlan(path, now, then, [row.seq for row in saved]))
    return plan
