"""Deleting old sessions, and what only they needed, without losing work."""

import os
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio

from codewhale.config.keys import Keys
from codewhale.config.paths import project_data, repository_root
from codewhale.core.errors import CodewhaleError
from codewhale.core.records import Worktree
from codewhale.core.text import count, names_in_short
from codewhale.safety.sandbox import caches
from codewhale.session.saved import Summary
from codewhale.store.journal import Journal
from codewhale.store.ownership import Ownership
from codewhale.store.sessions import CONTENTS_FILE, SessionFolder
from codewhale.workspace import trees
from codewhale.workspace.contents import Contents
from codewhale.workspace.file_states import read_state
from codewhale.workspace.worktree_work import WorktreeWork
from codewhale.workspace.worktrees import is_whole


async def prune(summary: Summary, force: bool) -> str | None:
    """Why the session was kept, if it was."""
    if not summary.readable:
        return "it cannot be read"
    if summary.resumable and not force:
        return f"it has {count(summary.resumable, 'interrupted child', 'interrupted children')}; --force deletes it"
    folder = summary.folder
    with closing(Ownership(folder.path)) as ownership:
        if not ownership.acquire():
            return f"it is open in process {ownership.owner()}"
        with closing(folder.open()) as store, closing(Contents(folder.contents, folder.id)) as contents:
            try:
                store.migrate()
                files = WorktreeWork.open(store, contents, Keys([]), lambda _: None)
                await files.keeper.recover()
                why = await _remove_worktrees(folder, store, files, force)
            except (CodewhaleError, OSError) as error:  # In doubt, it holds work.
                why = f"its worktrees could not be checked: {error}"
        if not why:
            folder.delete()
        return why


def free_space(workspace: Path, unused_since: float) -> bool:
    """Of the sandbox's caches, and of the snapshots of sessions that are gone. False if those have to wait."""
    caches.remove_unused(repository_root(workspace), unused_since)
    if (path := project_data(workspace) / CONTENTS_FILE).exists():
        with closing(Contents(path, "")) as contents:
            return contents.sweep(
                lambda name: (path.parent / "sessions" / name).exists(), partial(trees.add_hashes, contents)
            )
    return True


async def _remove_worktrees(
    folder: SessionFolder, store: Journal, files: WorktreeWork, force: bool
) -> str | None:
    """Why they have to stay, if they do. Then none is removed."""
    worktrees = list({record.spec.worktree: None for record in store.records() if record.spec.worktree})
    known = {worktree.path for worktree in worktrees}
    if unknown := [
        str(path) for path in folder.worktrees.glob("*") if is_whole(path) and str(path) not in known
    ]:
        return f"no readable record says what became of {', '.join(unknown)}"
    present = [worktree for worktree in worktrees if is_whole(worktree.path)]
    unmerged = []
    for worktree in present:
        merge = await files.plan_merge(worktree, "theirs")
        if merge.swaps or merge.conflicts:
            unmerged.append(worktree.path)
    if unmerged:
        return f"unmerged work is in {', '.join(unmerged)}"
    for worktree in present:
        if not force and (ignored := await files.left_out(worktree)):
            return f"{worktree.path} has ignored files ({names_in_short(ignored)}); --force deletes them"
    for worktree in present:
        if not await _keep_what_it_alone_holds(worktree, files):
            return f"{worktree.path} holds work that nothing else has"
    repository = repository_root(Path(store.meta("folder")))
    for worktree in worktrees:
        await anyio.to_thread.run_sync(files.worktrees.remove, worktree, repository)
    return None


async def _keep_what_it_alone_holds(worktree: Worktree, files: WorktreeWork) -> bool:
    """Work that was merged, and then changed or dropped in the source, goes onto the worktree's branch."""
    alone = []
    for swap in await files.changes(worktree):
        name = os.path.relpath(swap.path, worktree.path)
        ours = read_state(Path(worktree.source, name))
        if swap.after and swap.after.hash != (ours and ours.hash):
            alone.append(name)
    tree = await files.current_files(worktree)
    folders = {os.path.dirname(name) for name, _ in trees.files_in(files.keeper.contents, tree)} - {""}
    if any(os.path.lexists(Path(worktree.path, name, ".git")) for name in folders):
        return False  # A repository inside it can have commits of its own.
    return not alone or await anyio.to_thread.run_sync(files.worktrees.keep_on_branch, worktree, alone)
