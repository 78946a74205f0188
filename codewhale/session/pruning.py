"""Deleting old sessions without losing work."""

import os
from pathlib import Path

from codewhale.config.paths import repository_root
from codewhale.core.text import count
from codewhale.safety.sandbox import caches
from codewhale.session.saved import Summary, look_at
from codewhale.store.ownership import Ownership
from codewhale.workspace.worktrees import Worktrees


def prune_caches(workspace: Path, unused_since: float) -> None:
    caches.remove_unused(repository_root(workspace), unused_since)


def prune(summary: Summary, even_resumable: bool) -> str | None:
    """Why the session was kept, if it was."""
    if not summary.readable:
        return "it cannot be read"
    if summary.resumable and not even_resumable:
        return f"it has {count(summary.resumable, 'interrupted child', 'interrupted children')}; --force deletes it"
    ownership, worktrees = Ownership(summary.folder.path), Worktrees(dict(os.environ))
    if not ownership.acquire():
        return f"it is open in process {ownership.owner()}"
    try:
        with look_at(summary.folder) as saved:
            own = {
                record.spec.worktree: None for record in saved.tree.records.values() if record.spec.worktree
            }
        if unmerged := [worktree.path for worktree in own if worktrees.holds_work(worktree)]:
            return f"unmerged work is in {', '.join(unmerged)}"
        for worktree in own:
            worktrees.remove(worktree)
        summary.folder.delete()
    finally:
        ownership.close()
    return None
