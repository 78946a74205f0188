"""Making and removing a child's own checkout. Nothing here touches the user's index, stash or branches.

Its files come from a snapshot, not from git, so it has the parent's uncommitted work and submodules byte for byte.
Git gets only the worktree's record and branch, so that the child can commit. Every method blocks.
"""

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from codewhale.config.paths import private_folder, remove_tree
from codewhale.core.errors import UsageError
from codewhale.core.records import Worktree
from codewhale.workspace import trees
from codewhale.workspace.contents import Contents
from codewhale.workspace.file_states import MAX_FILE_BYTES
from codewhale.workspace.git import Checkout, is_blob
from codewhale.workspace.scanner import Scanner

_ADDING = threading.Lock()  # `git worktree add` trips over another's half-written record.


def is_whole(path: Path | str) -> bool:
    """A worktree counts as made only once its making has been finished."""
    return os.path.isdir(path) and not _unfinished_mark(path).exists()


def repair_worktrees(root: Path, worktrees: Iterable[Worktree], environment: dict[str, str]) -> None:
    """Tell them where their repository is, after it has moved."""
    if paths := [worktree.path for worktree in worktrees if worktree.branch and Path(worktree.path).exists()]:
        Checkout(root, environment).run("worktree", "repair", *paths)


def _is_in_inner_repository(checkout: Path, name: str) -> bool:
    return any(os.path.lexists(checkout / folder / ".git") for folder in Path(name).parents[:-1])


def _unfinished_mark(path: Path | str) -> Path:
    return Path(f"{path}.unfinished")


class Worktrees:
    def __init__(self, contents: Contents, environment: dict[str, str], copied: Sequence[str] = ()) -> None:
        """`copied` are patterns for the ignored files that a worktree needs."""
        self._contents, self._environment, self._copied = contents, environment, copied

    def head_of(self, checkout: Path) -> str | None:
        with suppress(UsageError):
            return self._at(checkout).git("rev-parse", "--verify", "HEAD")
        return None

    def create(self, source: Path, folder: Path, name: str, files: str, subfolder: Path) -> Worktree:
        """A new one in `folder`, with these files. Where `source` has no commit, it is a plain folder."""
        # A new name each time, because the git of a killed owner may still be at work under an old one.
        path, head = private_folder(folder) / os.urandom(4).hex(), self.head_of(source)
        branch = f"codewhale/{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')}-{path.name}" if head else ""
        worktree = Worktree(path=str(path), branch=branch, base=head or "", source=str(source), files=files)
        self._make(worktree, files, subfolder, ["-b", branch, str(path), str(head)])
        return worktree

    def make_again(self, worktree: Worktree, files: str, subfolder: Path) -> None:
        """For one that has gone, or whose remaking was cut off."""
        remove_tree(Path(worktree.path))
        self._make(worktree, files, subfolder, [worktree.path, worktree.branch])

    def snapshot_of_git_tree(self, checkout: Path | str, git_tree: str) -> str:
        """The files as git would check them out. Earlier releases knew a worktree's start only by its commit."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).resolve() / "files"
            folder.mkdir()
            self._at(checkout).export(git_tree, folder)
            forced = [str(path.relative_to(folder)) for path in folder.rglob("*")]
            return Scanner(
                folder, self._contents, MAX_FILE_BYTES, lambda _: False, self._environment, forced
            ).snapshot()

    def back_at_commit(self, worktree: Worktree, difference: trees.Difference) -> list[str]:
        """The files whose uncommitted start it has dropped, as `git stash` and `git clean` do."""
        if not worktree.base or not worktree.files or not difference.files:
            return []
        committed = self._at(worktree.source).blob_names(worktree.base)
        renamed = {new.hash for old, new in difference.files.values() if new and not old}
        names = []
        for name, (old, new) in difference.files.items():
            if not old or (new and new.hash == old.hash):
                continue
            if new:
                if name in committed and is_blob(self._contents.get(new.hash), committed[name]):
                    names.append(name)
                continue
            is_elsewhere = old.hash in renamed or _is_in_inner_repository(Path(worktree.source), name)
            if name not in committed and not is_elsewhere:
                names.append(name)
        return names

    def keep_on_branch(self, worktree: Worktree, names: Iterable[str]) -> bool:
        """Commit its files to its branch. Whether that has saved all of these."""
        if not worktree.branch:
            return False
        own, branch = self._at(worktree.path), f"refs/heads/{worktree.branch}"
        git_tree = own.snapshot()
        saved = os.fsdecode(own.output("ls-tree", "-r", "--name-only", "-z", git_tree)).split("\0")
        if not set(names) <= set(saved):
            return False
        own.git(
            "update-ref",
            branch,
            own.git("commit-tree", git_tree, "-p", branch, "-m", "Keep the work of a removed worktree"),
        )
        return True

    def remove(self, worktree: Worktree, repository: Path) -> None:
        """Its branch stays if it has commits. `repository` is any checkout of it that remains."""
        if worktree.branch:
            with suppress(UsageError):
                self._at(repository).run("worktree", "remove", "--force", "--force", worktree.path)
                self._at(repository).run("update-ref", "-d", f"refs/heads/{worktree.branch}", worktree.base)

    def _make(self, worktree: Worktree, files: str, subfolder: Path, arguments: list[str]) -> None:
        path, source = Path(worktree.path), Path(worktree.source)
        private_folder(path.parent)
        _unfinished_mark(path).touch()
        if worktree.branch:
            with _ADDING:
                self._at(source).git("worktree", "add", "--force", "--no-checkout", *arguments)
        (path / subfolder).mkdir(parents=True, exist_ok=True)
        trees.write_out(self._contents, files, path)
        self._copy_ignored(source, path)
        if worktree.branch:
            self._at(path).git("read-tree", "HEAD")
            self._at(path).run("update-index", "-q", "--refresh", "--ignore-submodules")
        _unfinished_mark(path).unlink()

    def _copy_ignored(self, source: Path, folder: Path) -> None:
        for pattern in self._copied:
            for original in source.glob(pattern):
                copy = folder / original.relative_to(source)
                if os.path.lexists(copy) or os.path.realpath(copy.parent) != str(copy.parent):
                    continue
                copy.parent.mkdir(parents=True, exist_ok=True)
                if original.is_dir() and not original.is_symlink():
                    shutil.copytree(original, copy, symlinks=True)
                else:
                    shutil.copy2(original, copy, follow_symlinks=False)

    def _at(self, folder: Path | str) -> Checkout:
        return Checkout(folder, self._environment)
