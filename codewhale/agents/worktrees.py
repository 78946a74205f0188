"""A child's own checkout. Nothing here touches the user's index, stash or branches."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from codewhale.core.errors import UsageError
from codewhale.core.records import Worktree

_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "codewhale"), ("EMAIL", "codewhale@localhost"))
}
_PLAIN_DIFF = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-color")


@dataclass(frozen=True)
class Merge:
    paths: list[Path]
    patch: bytes
    snapshot: str  # the worktree's files as they were merged


class Checkout:
    def __init__(self, folder: Path | str, environment: dict[str, str]) -> None:
        self.folder = Path(folder)
        self._environment = {
            name: value for name, value in environment.items() if not name.startswith("GIT_")
        }

    def run(
        self, *arguments: str, stdin: bytes = b"", **variables: str
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                ["git", "-c", "core.hooksPath=/dev/null", "-c", "commit.gpgSign=false", *arguments],
                cwd=self.folder,
                env=self._environment | _IDENTITY | {"GIT_OPTIONAL_LOCKS": "0"} | variables,
                input=stdin,
                capture_output=True,
            )
        except OSError as error:
            raise UsageError(f"Cannot run git in {self.folder}: {error.strerror}.") from error

    def output(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        done = self.run(*arguments, stdin=stdin, **variables)
        if done.returncode:
            raise UsageError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def git(self, *arguments: str, **variables: str) -> str:
        return os.fsdecode(self.output(*arguments, stdin=b"", **variables)).strip()

    def snapshot(self) -> str:
        """A tree of the files as they are now, untracked ones too, made through a copy of the index."""
        with tempfile.TemporaryDirectory() as scratch:
            index = os.path.join(scratch, "index")
            with suppress(FileNotFoundError):
                shutil.copy2(self.folder / self.git("rev-parse", "--git-path", "index"), index)
            self.git("add", "--all", GIT_INDEX_FILE=index)
            return self.git("write-tree", GIT_INDEX_FILE=index)


class Worktrees:
    """Every method blocks on git, so call it in a thread."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment

    def create(self, source: Path, path: Path, name: str) -> tuple[Worktree, bool]:
        """The worktree, and whether `source` has uncommitted changes that it lacks."""
        parent, own = self._at(source), self._at(path)
        if parent.run("rev-parse", "--verify", "HEAD").returncode:
            raise UsageError(f"A worktree needs a git repository with a commit, and {source} is not one.")
        branch = f"codewhale/{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')}-{path.name}"
        if path.exists():  # a crash came before its agent was saved, so nobody has worked in it
            parent.run("worktree", "remove", "--force", "--force", str(path))
            shutil.rmtree(path, ignore_errors=True)
        parent.git("worktree", "add", "--force", "-B", branch, str(path), "HEAD")
        worktree = Worktree(
            path=str(path), branch=branch, base=own.git("rev-parse", "HEAD"), source=str(source)
        )
        return worktree, bool(parent.git("status", "--porcelain"))

    def restore(self, worktree: Worktree) -> None:
        try:
            self._at(worktree.source).git("worktree", "add", "--force", worktree.path, worktree.branch)
        except UsageError as error:
            raise UsageError(
                f"Its worktree {worktree.path} is gone, and cannot be made again: {error}"
            ) from error

    def diff(self, worktree: Worktree) -> str:
        own = self._at(worktree.path)
        return own.output(*_PLAIN_DIFF, "--patch", worktree.base, own.snapshot()).decode(errors="replace")

    def plan_merge(self, worktree: Worktree) -> Merge:
        """Worked out among git's objects, so a conflict leaves every file as it was."""
        source = self._at(worktree.source)
        ours, theirs = source.snapshot(), self._at(worktree.path).snapshot()
        conflicts: list[str] = []
        for base in (worktree.base, *self._last_merged(worktree)):
            if source.run("cat-file", "-e", base).returncode:
                continue
            ancestor = source.git("commit-tree", f"{base}^{{tree}}", "-m", "base")
            sides = [source.git("commit-tree", tree, "-p", ancestor, "-m", "side") for tree in (ours, theirs)]
            done = source.run("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides)
            if done.returncode > 1:
                raise UsageError(
                    f"A merge needs git 2.38 or later: {done.stderr.decode(errors='replace')[:200]}"
                )
            merged, *conflicts = os.fsdecode(done.stdout).strip("\0").split("\0")
            if not done.returncode:
                names = os.fsdecode(source.output(*_PLAIN_DIFF, "--name-only", "-z", ours, merged)).split(
                    "\0"
                )
                patch = source.output(*_PLAIN_DIFF, "--binary", ours, merged)
                return Merge([source.folder / name for name in names if name], patch, theirs)
        raise UsageError(
            f"Its work conflicts with {worktree.source} in {', '.join(conflicts)}. No file was changed. "
            f"The work is in {worktree.path}."
        )

    def apply(self, worktree: Worktree, merge: Merge) -> None:
        self._at(worktree.source).output("apply", "--whitespace=nowarn", stdin=merge.patch)
        Path(f"{worktree.path}.merged").write_text(merge.snapshot)

    def holds_work(self, worktree: Worktree) -> bool:
        """Whether removing it would lose anything. In doubt, it would."""
        try:
            if not Path(worktree.path).exists():
                tip = self._at(worktree.source).run("rev-parse", "--verify", "-q", worktree.branch).stdout
                return tip.decode().strip() not in ("", worktree.base)
            return bool(self.plan_merge(worktree).paths)
        except UsageError:
            return Path(worktree.path).exists()

    def remove(self, worktree: Worktree) -> None:
        """A branch with commits of its own stays."""
        with suppress(UsageError):
            source = self._at(worktree.source)
            source.run("worktree", "remove", "--force", worktree.path)
            source.run("update-ref", "-d", f"refs/heads/{worktree.branch}", worktree.base)

    def _last_merged(self, worktree: Worktree) -> list[str]:
        """After one merge, further work on the same lines conflicts with the first base but not with this."""
        note = Path(f"{worktree.path}.merged")
        return [note.read_text()] if note.exists() else []

    def _at(self, folder: Path | str) -> Checkout:
        return Checkout(folder, self._environment)
