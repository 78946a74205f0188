"""Seeing an agent's work, and bringing a worktree's into the checkout that it came from."""

import os
from collections.abc import Callable
from pathlib import Path

import anyio

from codewhale.agents.claims import Claims
from codewhale.config.loading import Config
from codewhale.core.data import mutable
from codewhale.core.errors import ToolError, UsageError
from codewhale.core.records import AgentRecord, Worktree
from codewhale.core.text import clip, count, names_in_short
from codewhale.core.tree import Tree
from codewhale.runner.tool import Call
from codewhale.safety.gate import Gate
from codewhale.store import file_history
from codewhale.store.file_history import Author, Merged, SavedChange
from codewhale.tools.context import SessionTools
from codewhale.workspace import undo
from codewhale.workspace.diffs import diff_of_swaps
from codewhale.workspace.merging import Merge
from codewhale.workspace.worktree_work import WorktreeWork

MAX_PREVIEW_BYTES = 200_000
MAX_CONFLICT_BYTES = 8000

Hidden = Callable[[Path], object]  # whether whoever asks may not read a file


@mutable
class ChildWork:
    tree: Tree
    claims: Claims
    files: WorktreeWork
    tools: SessionTools
    config: Config

    async def diff(self, record: AgentRecord, hidden: Hidden = lambda _: False) -> str:
        """All that has changed in its worktree, or else what it and its descendants changed in the session's checkout."""
        contents, family = self.files.keeper.contents, self.tree.family(record)

        def is_theirs(change: SavedChange) -> bool:
            return change.lineage in family and change.is_under(self.config.root)

        if worktree := record.spec.worktree:
            swaps = await self.files.changes(worktree)
            text = await anyio.to_thread.run_sync(
                diff_of_swaps, swaps, contents.get, Path(worktree.path), hidden
            )
            if left_out := await self.files.left_out(worktree):
                text = f"Not shown, as it is ignored or too large: {names_in_short(left_out)}\n{text}"
        else:
            plan = await undo.plan_undo(self.files.keeper, is_theirs)
            text = await anyio.to_thread.run_sync(
                undo.describe, plan, contents, self.config.folder, True, hidden
            )
        return self.tools.keys.redact(text)

    async def preview_merge(self, record: AgentRecord, markers: bool) -> str:
        """What `merge_for_user` would change now."""
        worktree, merge = await self._plan_for_user(record, markers)
        diff = await anyio.to_thread.run_sync(
            diff_of_swaps, merge.swaps, self.files.keeper.contents.get, Path(worktree.source), lambda _: False
        )
        if diff and merge.left_out:
            diff = f"Not merged, as it is ignored or too large: {names_in_short(merge.left_out)}\n{diff}"
        return self.tools.keys.redact(diff)

    async def merge_for_user(
        self, record: AgentRecord, markers: bool, next_prompt_time: Callable[[], int]
    ) -> str:
        """The merge counts as a prompt of its own, so that /undo takes back just that."""
        worktree, merge = await self._plan_for_user(record, markers)
        return await self._apply(record, worktree, merge, Author(self.tree.root.lineage, next_prompt_time()))

    async def merge_for_agent(
        self, record: AgentRecord, markers: bool, into: AgentRecord, gate: Gate, call: Call
    ) -> str:
        """The agent passes its own gate for every file. Merging twice changes nothing more."""
        rights = gate.rights
        worktree, merge = await self._plan(record, None if markers else "markers=true", rights.hidden)
        if merge.swaps:
            if refusal := rights.refusal("edit"):
                raise ToolError(f"denied: {refusal}")
            changed = [rights.resolve(str(swap.path), writing=True) for swap in merge.swaps]
            read = self.files.keeper.contents.get
            diff = await anyio.to_thread.run_sync(
                diff_of_swaps, merge.swaps, read, Path(worktree.source), rights.hidden
            )
            preview = clip(self.tools.keys.redact(diff), MAX_PREVIEW_BYTES)
            await gate.check_write(call, changed, f"merge the work of {record.name}", preview)
            for path in changed:  # Much may have changed while the user thought.
                rights.check_claims(path)
            await call.begin()
        return await self._apply(record, worktree, merge, Author(into.lineage, into.prompt_time))

    async def _plan_for_user(self, record: AgentRecord, markers: bool) -> tuple[Worktree, Merge]:
        advice = None if markers else f"/merge {record.name} --markers"
        worktree, merge = await self._plan(record, advice, lambda _: False)
        claimed = self.claims.of_others(self.tree.root.lineage)
        if holders := {
            who for held, who in claimed.items() for swap in merge.swaps if swap.path.is_relative_to(held)
        }:
            raise UsageError(f"{', '.join(holders)} has claimed some of these files. Wait for it to end.")
        return worktree, merge

    async def _plan(
        self, record: AgentRecord, way_forward: str | None, hidden: Hidden
    ) -> tuple[Worktree, Merge]:
        """With a `way_forward` to name, a conflict is refused."""
        if not (worktree := record.spec.worktree):
            raise UsageError(f"{record.label} has no worktree: its changes are already in place.")
        if record.live:
            raise UsageError(f"{record.label} is still {record.status}. Wait for it, or interrupt it first.")
        merge = await self.files.plan_merge(worktree, record.name)
        if not merge.conflicts or not way_forward:
            return worktree, merge
        names = [os.path.relpath(conflict.path, worktree.source) for conflict in merge.conflicts]
        details = [
            f"{name}:\n{'(It may not be read.)' if hidden(conflict.path) else conflict.detail}"
            for name, conflict in zip(names, merge.conflicts, strict=True)
        ]
        shown = self.tools.keys.redact(clip("\n".join(details), MAX_CONFLICT_BYTES))
        raise UsageError(
            f"Its work conflicts with {worktree.source} in {names_in_short(names)}. No file was changed.\n{shown}\n"
            f"{way_forward} brings in all of its work, with conflict markers. The work is in {worktree.path}."
        )

    async def _apply(self, record: AgentRecord, worktree: Worktree, merge: Merge, author: Author) -> str:
        def names(paths: list[Path]) -> str:
            return names_in_short([os.path.relpath(path, worktree.source) for path in paths])

        paths = [swap.path for swap in merge.swaps]
        said = f"Nothing to merge: {worktree.source} already has all the work of {record.name}."
        if paths:
            rows = []
            for swap in merge.swaps:
                merged = Merged(worktree.path, merge.theirs[swap.path]) if swap.path in merge.theirs else None
                rows.append(file_history.add_change(author, *swap, "merge", merged))
            async with self.tools.locks.hold(paths):
                await self.files.keeper.apply(merge.swaps, {}, rows)
            said = f"Merged {count(len(paths), 'file')} from {record.name}, uncommitted: {names(paths)}"
        if merge.conflicts:
            said = f"{said}\n" if paths else ""
            said += f"Conflicts to resolve: {names([conflict.path for conflict in merge.conflicts])}."
            if beside := [path for path in paths if path not in merge.theirs]:
                said += f" Its versions that could not be marked are in: {names(beside)}."
        if merge.left_out:
            said += f"\nNot merged, as it is ignored or too large: {names_in_short(merge.left_out)}"
        return said
