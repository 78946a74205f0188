"""What a worktree holds that its source may lack."""

import filecmp
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from codewhale.config.keys import Keys
from codewhale.config.paths import repository_root, trusted_search_path
from codewhale.core.data import mutable
from codewhale.core.errors import UsageError
from codewhale.core.records import Worktree
from codewhale.store import file_history
from codewhale.store.journal import Journal
from codewhale.workspace import trees
from codewhale.workspace.change_set import Swap
from codewhale.workspace.contents import Contents
from codewhale.workspace.file_keeper import FileKeeper
from codewhale.workspace.file_states import FileState, read_state
from codewhale.workspace.git import merge_text
from codewhale.workspace.merging import Merge, Sides, plan_merge
from codewhale.workspace.snapshots import Snapshots
from codewhale.workspace.worktrees import Worktrees, is_whole


@mutable
class WorktreeWork:
    keeper: FileKeeper
    snapshots: Snapshots
    worktrees: Worktrees
    environment: dict[str, str]

    @classmethod
    def open(
        cls,
        store: Journal,
        contents: Contents,
        keys: Keys,
        tell_once: Callable[[str], None],
        copied: Sequence[str] = (),
    ) -> "WorktreeWork":
        """`copied` is the setting `worktrees.copy`."""
        keeper, environment = FileKeeper(store, contents), keys.environment()
        # A merge of texts runs git in a scratch folder, which says nothing of where the checkout is.
        environment["PATH"] = trusted_search_path(repository_root(Path(store.meta("folder", Path.cwd()))))
        return cls(
            keeper, Snapshots(keeper, keys, tell_once), Worktrees(contents, environment, copied), environment
        )

    async def changes(self, worktree: Worktree) -> list[Swap]:
        """From its start to now. The paths are in the worktree."""
        difference = await self._difference(worktree)
        return [Swap(Path(worktree.path, name), old, new) for name, (old, new) in difference.files.items()]

    async def plan_merge(self, worktree: Worktree, name: str) -> Merge:
        if not is_whole(worktree.source):
            raise UsageError(f"The checkout that it came from, {worktree.source}, is gone.")
        difference = await self._difference(worktree)
        merge = await self.keeper.store.read_in_thread(partial(self._plan_merge, worktree, name, difference))
        merge.left_out = await self.left_out(worktree)
        return merge

    async def left_out(self, worktree: Worktree) -> list[str]:
        """The ignored and the huge among its paths, but for files that its source has just so."""

        def find(tree: str) -> list[str]:
            files = trees.files_in(self.keeper.contents, tree)
            names = [name for name, state in files if state.mode == trees.LEFT_OUT]
            return [
                name for name in names if _is_its_own(Path(worktree.path, name), Path(worktree.source, name))
            ]

        return await anyio.to_thread.run_sync(find, await self.current_files(worktree))

    async def current_files(self, worktree: Worktree) -> str:
        """Of one that has gone, that is what it started with and all that the journal knows was done there."""
        if is_whole(worktree.path):
            return await self.snapshots.take_whole(Path(worktree.path), worktree)
        if worktree.files:
            return await self.keeper.store.read_in_thread(partial(self._rebuild, worktree))
        return await self._from_git(worktree, f"refs/heads/{worktree.branch}")

    async def files_at(self, checkout: Path, worktree: Worktree | None, seq: int) -> str:
        """A checkout's files without the changes and the undos that were recorded since this row of the journal."""
        now = await (self.current_files(worktree) if worktree else self.snapshots.take_whole(checkout))

        def turn_back(reader: Journal) -> str:
            then = {}
            changes = [
                each for each in file_history.changes(reader) if each.is_stored and each.is_under(checkout)
            ]
            for change in reversed(changes):
                if change.at_seq >= seq:
                    then[os.path.relpath(change.path, checkout)] = _state(change.before_state)
            for change in changes:
                if (
                    change.at_seq < seq
                    and change.undone
                    and reader.meta(file_history.undo_key(change.undone), 0) >= seq
                ):
                    then[os.path.relpath(change.path, checkout)] = _state(change.after_state)
            return self._with_files(now, then)

        return await self.keeper.store.read_in_thread(turn_back)

    async def restore(self, worktree: Worktree, tree: str) -> None:
        """Only for a worktree in which nobody is at work."""
        now = await self.current_files(worktree)
        difference = await anyio.to_thread.run_sync(trees.compare, self.keeper.contents, now, tree)
        if swaps := [Swap(Path(worktree.path, name), *sides) for name, sides in difference.files.items()]:
            await self.keeper.apply(swaps, {}, [])

    async def starting_files(self, worktree: Worktree) -> str:
        return worktree.files or await self._from_git(worktree, worktree.base)

    async def _difference(self, worktree: Worktree) -> trees.Difference:
        start, now = await self.starting_files(worktree), await self.current_files(worktree)
        return await anyio.to_thread.run_sync(trees.compare, self.keeper.contents, start, now)

    async def _from_git(self, worktree: Worktree, git_tree: str) -> str:
        return await anyio.to_thread.run_sync(
            self.worktrees.snapshot_of_git_tree, _a_checkout(worktree), git_tree
        )

    def _rebuild(self, worktree: Worktree, reader: Journal) -> str:
        files = {}
        for change in file_history.changes(reader):
            if change.is_stored and change.undone is None and Path(change.path).is_relative_to(worktree.path):
                files[str(Path(change.path).relative_to(worktree.path))] = _state(change.after_state)
        return self._with_files(worktree.first_files or str(worktree.files), files)

    def _with_files(self, tree: str, files: Mapping[str, FileState | None]) -> str:
        changed = trees.with_files(self.keeper.contents, tree, files)
        self.keeper.contents.keep([changed], are_trees=True)
        return changed

    def _plan_merge(
        self, worktree: Worktree, name: str, difference: trees.Difference, reader: Journal
    ) -> Merge:
        """A file that was merged before starts from that version, so that merging twice changes nothing more."""
        source = Path(worktree.source)
        work = {relative: Sides(*sides) for relative, sides in difference.files.items()}
        for relative in self.worktrees.back_at_commit(worktree, difference):
            work[relative] = work[relative]._replace(drops_uncommitted=True)
        for relative, (start, merged) in self._merged_by_earlier_release(worktree).items():
            if read_state(source / relative) != start:
                work[relative] = Sides(merged, work[relative].theirs if relative in work else start)
        merges = [
            change for change in file_history.changes(reader) if change.merged and change.undone is None
        ]
        for change in merges:
            assert change.merged
            path = Path(change.path)
            # Where the user has put the file back by other means, that merge counts as undone too.
            if change.merged.worktree == worktree.path and read_state(path) != _state(change.before_state):
                relative = str(path.relative_to(source))
                theirs = (
                    work[relative].theirs if relative in work else read_state(Path(worktree.path, relative))
                )
                work[relative] = Sides(_state(change.merged.state), theirs)
        return plan_merge(
            source, work, name, self.keeper.contents, partial(merge_text, name, self.environment)
        )

    def _merged_by_earlier_release(
        self, worktree: Worktree
    ) -> dict[str, tuple[FileState | None, FileState | None]]:
        """Those releases left a note that names the git tree which they merged last."""
        with suppress(OSError, UsageError):
            git_tree, checkout = Path(f"{worktree.path}.merged").read_text(), _a_checkout(worktree)
            start, merged = (
                self.worktrees.snapshot_of_git_tree(checkout, name) for name in (worktree.base, git_tree)
            )
            return trees.compare(self.keeper.contents, start, merged).files
        return {}


def _is_its_own(path: Path, in_source: Path) -> bool:
    if path.is_file() and in_source.is_file():
        return not filecmp.cmp(path, in_source, shallow=False)
    return os.path.lexists(path)


def _a_checkout(worktree: Worktree) -> str:
    return worktree.path if is_whole(worktree.path) else worktree.source


def _state(saved: tuple[int, str] | None) -> FileState | None:
    return FileState(*saved) if saved else None
