"""Seeing a child's work, and bringing a worktree's into the checkout that it came from."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anyio

from codewhale.agents.claims import Claims
from codewhale.core.errors import ToolError, UsageError
from codewhale.core.records import AgentRecord, Worktree
from codewhale.core.text import clip, count
from codewhale.core.tree import Tree
from codewhale.runner.tool import Call
from codewhale.safety.gate import Gate
from codewhale.store import journal
from codewhale.store.journal import Journal
from codewhale.tools.context import SessionTools
from codewhale.workspace import undo
from codewhale.workspace.worktrees import Merge, Worktrees

MAX_PREVIEW_BYTES = 200_000
MAX_NAMED_FILES = 20


@dataclass
class ChildWork:
    tree: Tree
    claims: Claims
    store: Journal
    tools: SessionTools
    folder: Path  # the session's, from which files are named

    async def diff(self, record: AgentRecord) -> str:
        """All of a worktree's changes. In a shared checkout, those that the lineage made with the file tools."""
        if record.spec.worktree:
            text = await anyio.to_thread.run_sync(self._worktrees.diff, record.spec.worktree)
        else:
            plan = await undo.plan_undo(self.store, self.tree.family(record))
            text = await anyio.to_thread.run_sync(undo.diff_of, plan, self.folder, True)
        return self.tools.keys.redact(text)

    async def merge_for_user(self, record: AgentRecord, next_prompt_time: Callable[[], int]) -> str:
        """The merge counts as a prompt of its own, so that /undo takes back just that."""
        worktree, merge = await self._plan(record)
        claimed = self.claims.of_others(self.tree.root.lineage)
        if holders := {
            who for held, who in claimed.items() for path in merge.paths if path.is_relative_to(held)
        }:
            raise UsageError(f"{', '.join(holders)} has claimed some of these files. Wait for it to end.")
        return await self._apply(record, worktree, merge, self.tree.root.lineage, next_prompt_time())

    async def merge_for_agent(self, record: AgentRecord, into: AgentRecord, gate: Gate, call: Call) -> str:
        """The agent passes its own gate for every file. Merging twice changes nothing more."""
        worktree, merge = await self._plan(record)
        if merge.paths:
            if refusal := gate.rights.refusal("edit"):
                raise ToolError(f"denied: {refusal}")
            changed = [gate.rights.resolve(str(path), writing=True) for path in merge.paths]
            preview = clip(self.tools.keys.redact(merge.patch.decode(errors="replace")), MAX_PREVIEW_BYTES)
            await gate.check_write(call, changed, f"merge the work of {record.name}", preview)
            for path in changed:  # Much may have changed while the user thought.
                gate.rights.check_claims(path)
            await call.begin()
        return await self._apply(record, worktree, merge, into.lineage, into.prompt_time)

    @property
    def _worktrees(self) -> Worktrees:
        return Worktrees(self.tools.keys.environment())

    async def _plan(self, record: AgentRecord) -> tuple[Worktree, Merge]:
        if not (worktree := record.spec.worktree):
            raise UsageError(f"{record.label} has no worktree: its changes are already in place.")
        if record.live:
            raise UsageError(f"{record.label} is still {record.status}. Wait for it, or interrupt it first.")
        return worktree, await anyio.to_thread.run_sync(self._worktrees.plan_merge, worktree)

    async def _apply(
        self, record: AgentRecord, worktree: Worktree, merge: Merge, lineage: str, prompt_time: int
    ) -> str:
        if not merge.paths:
            return f"Nothing to merge: {worktree.source} already has all the work of {record.name}."
        async with self.tools.locks.hold(merge.paths):
            with anyio.CancelScope(shield=True):
                changes = await anyio.to_thread.run_sync(self._worktrees.apply, worktree, merge)
                kept = [change for change in changes if not self.tools.keys.occur_in_change(change)]
                await self.store.commit(
                    *(journal.add_change(lineage, prompt_time, change) for change in kept), keep=True
                )
        names = ", ".join(os.path.relpath(path, worktree.source) for path in merge.paths[:MAX_NAMED_FILES])
        if len(merge.paths) > MAX_NAMED_FILES:
            names += "…"
        return f"Merged {count(len(merge.paths), 'file')} from {record.name}, uncommitted: {names}"
