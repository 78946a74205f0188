"""A child's own checkout. Nothing here touches the user's index, stash or branches."""

import os
import re
import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from codewhale.config.paths import private_folder
from codewhale.core.changes import Change
from codewhale.core.errors import ToolError, UsageError
from codewhale.core.records import Worktree
from codewhale.workspace import disk
from codewhale.workspace.git import Checkout

_PLAIN_DIFF = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-color")
_ADDING = threading.Lock()  # `git worktree add` trips over another's half-written record


@dataclass(frozen=True)
class Merge:
    paths: list[Path]
    patch: bytes
    snapshot: str  # the worktree's files as they were merged


def _contents(paths: list[Path]) -> dict[Path, bytes | None]:
    """Of those that undo can handle: regular files that are not too large."""
    contents = {}
    for path in paths:
        with suppress(ToolError, OSError):
            if not path.is_symlink():
                contents[path] = disk.load(path)
    return contents


def _note(worktree: Worktree) -> Path:
    return Path(f"{worktree.path}.merged")


class Worktrees:
    """Every method blocks on git, so call it in a thread."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment

    def create(self, source: Path, path: Path, name: str, subfolder: Path) -> tuple[Worktree, bool]:
        """The worktree, and whether `source` has uncommitted changes that it lacks. `subfolder` is made in it."""
        parent, own = self._at(source), self._at(path)
        if parent.run("rev-parse", "--verify", "HEAD").returncode:
            raise UsageError(f"A worktree needs a git repository with a commit, and {source} is not one.")
        branch = f"codewhale/{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')}-{path.name}"
        if path.exists():  # a crash came before its agent was saved, so nobody has worked in it
            parent.run("worktree", "remove", "--force", "--force", str(path))
            shutil.rmtree(path, ignore_errors=True)
        private_folder(path.parent)
        with _ADDING:
            parent.git("worktree", "add", "--force", "-B", branch, str(path), "HEAD")
        (path / subfolder).mkdir(parents=True, exist_ok=True)
        worktree = Worktree(
            path=str(path), branch=branch, base=own.git("rev-parse", "HEAD"), source=str(source)
        )
        return worktree, bool(parent.git("status", "--porcelain", "--ignore-submodules=dirty"))

    def restore(self, worktree: Worktree) -> None:
        try:
            with _ADDING:
                self._at(worktree.source).git("worktree", "add", "--force", worktree.path, worktree.branch)
            _note(worktree).unlink(missing_ok=True)  # or what was lost with it would count as deleted
        except UsageError as error:
            raise UsageError(
                f"Its worktree {worktree.path} is gone, and cannot be made again: {error}"
            ) from error

    def diff(self, worktree: Worktree) -> str:
        own = self._at(worktree.path if Path(worktree.path).exists() else worktree.source)
        return own.output(*_PLAIN_DIFF, "--patch", worktree.base, self._work(worktree)).decode(
            errors="replace"
        )

    def plan_merge(self, worktree: Worktree) -> Merge:
        """No file is touched, so a conflict leaves all as it was."""
        source = self._at(worktree.source)
        ours, theirs = source.snapshot(), self._work(worktree)
        base, start = worktree.base, ours
        if last := self._last_merged(worktree):
            # First what was merged before, in case it was undone; where that conflicts, it has been built on.
            again, conflicts = source.merged(base, ours, last)
            base, start = last, ours if conflicts else again
        merged, conflicts = source.merged(base, start, theirs)
        if conflicts:
            raise UsageError(
                f"Its work conflicts with {worktree.source} in {', '.join(conflicts)}. No file was changed. "
                f"The work is in {worktree.path}."
            )
        names = os.fsdecode(source.output(*_PLAIN_DIFF, "--name-only", "-z", ours, merged)).split("\0")
        patch = source.output(*_PLAIN_DIFF, "--binary", ours, merged)
        return Merge([source.folder / name for name in names if name], patch, theirs)

    def apply(self, worktree: Worktree, merge: Merge) -> list[Change]:
        before = _contents(merge.paths)
        self._at(worktree.source).output("apply", "--whitespace=nowarn", stdin=merge.patch)
        _note(worktree).write_text(merge.snapshot)
        after = _contents(merge.paths)
        return [Change.between(str(path), before[path], after[path]) for path in before.keys() & after.keys()]

    def repair(self, root: Path, worktrees: list[Worktree]) -> None:
        """Tell these worktrees where their repository is, after it has moved."""
        if paths := [worktree.path for worktree in worktrees if Path(worktree.path).exists()]:
            self._at(root).run("worktree", "repair", *paths)

    def holds_work(self, worktree: Worktree) -> bool:
        """Whether removing it would lose anything. In doubt, it would."""
        try:  # of one that is gone only the branch is left, and that stays
            return Path(worktree.path).exists() and bool(self.plan_merge(worktree).paths)
        except UsageError:
            return True

    def remove(self, worktree: Worktree) -> None:
        """Its branch stays if it has commits, and gets one for work that the source no longer has as it was."""
        with suppress(UsageError):
            own = self._at(worktree.path if Path(worktree.path).exists() else worktree.source)
            # The source may be a worktree too, and removed already.
            shared = self._at(own.git("rev-parse", "--path-format=absolute", "--git-common-dir"))
            branch = f"refs/heads/{worktree.branch}"
            if self._last_merged(worktree) and not self._source_has(worktree, work := self._work(worktree)):
                kept = own.git("commit-tree", work, "-p", branch, "-m", "Keep the work of a removed worktree")
                own.git("update-ref", branch, kept)
            shared.run("worktree", "remove", "--force", worktree.path)
            shared.run("update-ref", "-d", branch, worktree.base)

    def _source_has(self, worktree: Worktree, work: str) -> bool:
        with suppress(UsageError):
            ours = (source := self._at(worktree.source)).snapshot()
            return source.merged(worktree.base, ours, work) == (ours, [])
        return False

    def _work(self, worktree: Worktree) -> str:
        """Its files as a tree. Of one that is gone, what was committed is left."""
        if Path(worktree.path).exists():
            return self._at(worktree.path).snapshot()
        return self._at(worktree.source).git("rev-parse", f"refs/heads/{worktree.branch}^{{tree}}")

    def _last_merged(self, worktree: Worktree) -> str | None:
        if not (_note(worktree).exists() and Path(worktree.path).exists()):
            return None
        tree = _note(worktree).read_text()  # which git may have collected since
        return None if self._at(worktree.path).run("cat-file", "-e", tree).returncode else tree

    def _at(self, folder: Path | str) -> Checkout:
        return Checkout(folder, self._environment)
