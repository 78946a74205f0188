"""Our own calls of git. They run no hook, and no program that a sandboxed command could have set up."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from codewhale.config.paths import trusted_search_path
from codewhale.core.errors import UsageError
from codewhale.safety.git_folders import main_checkout

_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "codewhale"), ("EMAIL", "codewhale@localhost"))
}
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
