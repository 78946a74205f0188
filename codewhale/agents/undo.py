"""Taking back what `write`, `edit` and merges did, from the changes that the journal keeps."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from codewhale.agents.team import Team
from codewhale.core.changes import digest
from codewhale.core.errors import ToolError
from codewhale.core.records import AgentRecord
from codewhale.store import journal
from codewhale.store.journal import SavedChange
from codewhale.tools import disk, editing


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


async def plan_undo(team: Team, record: AgentRecord | None = None) -> Plan:
    """That child's changes with its descendants', or else those of the newest turn that has any left to undo."""
    changes = team.journal.changes()
    standing = [each for each in changes if each.undone is None]
    number = max((each.undone or 0 for each in changes), default=0) + 1
    if record:
        lineages = {record.lineage, *(each.lineage for each in team.tree.descendants(record))}
        return await anyio.to_thread.run_sync(
            _plan, [each for each in standing if each.lineage in lineages], number
        )
    turns = sorted({each.turn for each in standing}, reverse=True)
    groups = ([each for each in standing if each.turn == turn] for turn in turns)
    return await anyio.to_thread.run_sync(_first_plan, groups, number)


async def plan_redo(team: Team) -> Plan:
    changes = team.journal.changes()
    undone = sorted({each.undone for each in changes if each.undone}, reverse=True)
    groups = ([each for each in changes if each.undone == number] for number in undone)
    return await anyio.to_thread.run_sync(_first_plan, groups, None)


async def carry_out(team: Team, plan: Plan) -> Plan:
    """What was really done: a file may have changed while the user read the preview."""
    done = Plan(plan.undone, [], list(plan.skipped))
    for file in plan.files:
        async with team.shop.locked([file.path]):
            try:
                if await anyio.to_thread.run_sync(_load, file.path) != file.now:
                    raise ToolError
                await anyio.to_thread.run_sync(disk.save, file.path, file.then, "undo")
            except (ToolError, OSError):
                done.skipped.append(file.path)
                continue
            await team.journal.commit(*(journal.set_undone(seq, plan.undone) for seq in file.seqs), keep=True)
            done.files.append(file)
    return done


def diff_of(team: Team, plan: Plan, forwards: bool = False) -> str:
    """What the plan would do, or with `forwards` what it would take back."""
    diffs = []
    for file in plan.files:
        old, new = (file.then, file.now) if forwards else (file.now, file.then)
        diffs.append(editing.diff(os.path.relpath(file.path, team.config.folder), old, new))
    skipped = [
        f"Skipped, as it has changed since: {os.path.relpath(path, team.config.folder)}"
        for path in plan.skipped
    ]
    return "\n".join([*skipped, *diffs])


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
    for each in changes:
        by_path[Path(each.change.path)].append(each)
    for path, saved in by_path.items():
        steps = (
            [each.change.reversed() for each in reversed(saved)]
            if undone
            else [each.change for each in saved]
        )
        try:
            now = then = _load(path)
            for change in steps:
                if digest(then) == change.before:
                    then = change.apply(then)
                elif digest(then) not in (
                    change.after,
                    steps[-1].after,
                ):  # else it never landed, or is back already
                    raise ToolError
        except (ToolError, OSError):
            plan.skipped.append(path)
            continue
        if then != now:
            plan.files.append(FilePlan(path, now, then, [each.seq for each in saved]))
    return plan
