"""Seeing a child's work, and bringing a worktree's into the checkout that it came from."""

import os
from contextlib import suppress
from pathlib import Path

import anyio

from codewhale.agents.claims import others_claims
from codewhale.agents.team import Team
from codewhale.agents.undo import diff_of, plan_undo
from codewhale.agents.worktrees import Worktrees
from codewhale.core.changes import Change
from codewhale.core.errors import ToolError, UsageError
from codewhale.core.records import AgentRecord
from codewhale.core.text import clip, count
from codewhale.runner.tool import Call
from codewhale.safety.gate import Gate
from codewhale.store import journal
from codewhale.tools import disk

MAX_PREVIEW_BYTES = 200_000


async def diff(team: Team, record: AgentRecord) -> str:
    """All of a worktree's changes. In a shared checkout, those that the lineage made with the file tools."""
    if record.brief.worktree:
        text = await anyio.to_thread.run_sync(
            Worktrees(team.shop.keys.environment()).diff, record.brief.worktree
        )
    else:
        text = diff_of(team, await plan_undo(team, record), forwards=True)
    return team.shop.keys.redact(text)


async def merge(
    team: Team, record: AgentRecord, into: AgentRecord, gate: Gate | None = None, call: Call | None = None
) -> str:
    """An agent that merges passes its own gate for every file. Merging twice changes nothing more."""
    if not (worktree := record.brief.worktree):
        raise UsageError(f"{record.label} has no worktree: its changes are already in place.")
    if record.live:
        raise UsageError(f"{record.label} is still {record.status}. Wait for it, or interrupt it first.")
    worktrees = Worktrees(team.shop.keys.environment())
    plan = await anyio.to_thread.run_sync(worktrees.plan_merge, worktree)
    if not plan.paths:
        return f"Nothing to merge: {worktree.source} already has all the work of {record.name}."
    if gate and call:
        if refusal := gate.rights.refusal("edit"):
            raise ToolError(f"denied: {refusal}")
        changed = [gate.rights.resolve(str(path), writing=True) for path in plan.paths]
        preview = clip(team.shop.keys.redact(plan.patch.decode(errors="replace")), MAX_PREVIEW_BYTES)
        await gate.check_write(call, changed, f"merge the work of {record.name}", preview)
        for path in changed:  # much may have changed while the user thought
            gate.rights.check_claims(path)
        await call.begin()
    elif holders := {
        who
        for held, who in others_claims(team, into.lineage).items()
        for path in plan.paths
        if path.is_relative_to(held)
    }:
        raise UsageError(f"{', '.join(holders)} has claimed some of these files. Wait for it to end.")

    def apply() -> list[Change]:
        before = _contents(plan.paths)
        worktrees.apply(worktree, plan)
        after = _contents(plan.paths)
        return [Change.between(str(path), before[path], after[path]) for path in before.keys() & after.keys()]

    async with team.shop.locked(plan.paths):
        with anyio.CancelScope(shield=True):
            changes = [
                each for each in await anyio.to_thread.run_sync(apply) if not team.shop.holds_key(each)
            ]
            turn = into.turn if gate else team.next_turn()
            await team.journal.commit(
                *(journal.add_change(into.lineage, turn, each) for each in changes), keep=True
            )
    names = ", ".join(os.path.relpath(path, worktree.source) for path in plan.paths[:20])
    return f"Merged {count(len(plan.paths), 'file')} from {record.name}, uncommitted: {names}{'…' * (len(plan.paths) > 20)}"


def _contents(paths: list[Path]) -> dict[Path, bytes | None]:
    """Of those that undo can handle: regular files that are not too large."""
    contents = {}
    for path in paths:
        with suppress(ToolError, OSError):
            if not path.is_symlink():
                contents[path] = disk.load(path)
    return contents
