"""A child's own checkout. Nothing here touches the user's index, stash or branches."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codewhale.config.paths import trusted_search_path
from codewhale.core.errors import UsageError
from codewhale.core.records import Worktree
from codewhale.safety.git_folders import main_checkout

_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "codewhale"), ("EMAIL", "codewhale@localhost"))
}
_PLAIN_DIFF = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-color")
_NO_PROGRAMS = (
    "-c",
    "core.hooksPath=/dev/null",
    "-c",
    "core.fsmonitor=",
    "-c",
    "commit.gpgSign=false",
    "-c",
    "submodule.recurse=false",
)
_DRIVERS = r"^(filter\..*\.(clean|smudge|process)|merge\..*\.driver)$"
_ADDING = threading.Lock()  # `git worktree add` trips over another's half-written record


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
        # Without its `.git`, a worktree must not pass for a part of some repository above it.
        self._environment["GIT_CEILING_DIRECTORIES"] = str(self.folder.parent)

    def run(
        self, *arguments: str, stdin: bytes = b"", **variables: str
    ) -> subprocess.CompletedProcess[bytes]:
        return self._run(*arguments, stdin=stdin, **self._without_untrusted_drivers, **variables)

    @cached_property
    def _without_untrusted_drivers(self) -> dict[str, str]:
        """Variables that switch off the filters and merge drivers which a sandboxed command could have changed.

        Those are the ones that a file of the checkout defines, and the ones that run a file of the checkout.
        """
        checkouts = [self.folder, main_checkout(self.folder)]

        def in_checkout(name: str) -> bool:
            paths = [(folder, Path(os.path.realpath(folder / name))) for folder in checkouts]
            return any(
                os.path.isfile(path)
                and path.is_relative_to(folder)
                and ".git" not in path.relative_to(folder).parts
                for folder, path in paths
            )

        listed = os.fsdecode(
            self._run("config", "--show-origin", "-z", "--get-regexp", _DRIVERS).stdout
        ).split("\0")
        settings = {}
        for origin, setting in zip(listed[::2], listed[1::2], strict=False):
            key, _, command = setting.partition("\n")
            if any(map(in_checkout, [origin.removeprefix("file:"), *re.findall(r"[^\s'\";&|=]+", command)])):
                # With an empty command a filter is skipped, and a merge driver that fails reports a conflict.
                settings[key] = "false" if key.startswith("merge.") else ""
                settings[f"{key.rpartition('.')[0]}.required"] = "false"
        variables = {"GIT_CONFIG_COUNT": str(len(settings))}
        for number, (key, value) in enumerate(settings.items()):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return variables

    def _run(
        self, *arguments: str, stdin: bytes = b"", **variables: str
    ) -> subprocess.CompletedProcess[bytes]:
        variables["PATH"] = trusted_search_path(main_checkout(self.folder))
        try:
            return subprocess.run(
                ["git", *_NO_PROGRAMS, *arguments],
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
            # `add` would run `git status` in each submodule, under a config that a sandboxed command can replace.
            entries = self.output("ls-files", "--stage", "-z", stdin=b"", GIT_INDEX_FILE=index).split(b"\0")
            nested = [entry.partition(b"\t")[2] for entry in entries if entry.startswith(b"160000 ")]
            left_out = [name for name in nested if os.path.lexists(self.folder / os.fsdecode(name) / ".git")]
            pathspecs = b"\0".join([b".", *(b":(exclude,literal)" + name for name in left_out)])
            self.output(
                "add",
                "--all",
                "--pathspec-from-file=-",
                "--pathspec-file-nul",
                stdin=pathspecs,
                GIT_INDEX_FILE=index,
            )
            if left_out:
                self.run("update-index", "-z", "--stdin", stdin=b"\0".join(left_out), GIT_INDEX_FILE=index)
            return self.git("write-tree", GIT_INDEX_FILE=index)

    def merged(self, base: str, ours: str, theirs: str) -> tuple[str, list[str]]:
        """The merge of two trees and the files that conflict, worked out among git's objects alone."""
        ancestor = self.git("commit-tree", f"{base}^{{tree}}", "-m", "base")
        sides = [self.git("commit-tree", tree, "-p", ancestor, "-m", "side") for tree in (ours, theirs)]
        done = self.run("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides)
        if done.returncode > 1:
            raise UsageError(f"A merge needs git 2.38 or later: {done.stderr.decode(errors='replace')[:200]}")
        tree, *conflicts = os.fsdecode(done.stdout).strip("\0").split("\0")
        return tree, conflicts or ["a renamed folder"] * done.returncode


def _note(worktree: Worktree) -> Path:
    return Path(f"{worktree.path}.merged")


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
        with _ADDING:
            parent.git("worktree", "add", "--force", "-B", branch, str(path), "HEAD")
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

    def apply(self, worktree: Worktree, merge: Merge) -> None:
        self._at(worktree.source).output("apply", "--whitespace=nowarn", stdin=merge.patch)
        _note(worktree).write_text(merge.snapshot)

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
