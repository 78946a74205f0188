"""Our own calls of git. They run no hook, and no program that a sandboxed command could have set up."""

import hashlib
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
from codewhale.safety.git_folders import git_folder, main_checkout
from codewhale.safety.sandbox.places import config_home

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
        variables["PATH"] = trusted_search_path(main_checkout(self.folder), self._environment)
        try:
            return subprocess.run(
                ["git", *_NO_PROGRAMS, *arguments],
                cwd=self.folder,
                env=self._environment | _IDENTITY | {"GIT_OPTIONAL_LOCKS": "0"} | variables,
                input=stdin,
                capture_output=True,
                start_new_session=True,  # A terminal that is closed must not cut it short.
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

    def export(self, git_tree: str, folder: Path) -> None:
        """Write its files into that folder, through an index of their own."""
        index = f"{folder}.index"
        self.git("read-tree", git_tree, GIT_INDEX_FILE=index)
        self.git("checkout-index", "--all", f"--prefix={folder}/", GIT_INDEX_FILE=index)

    def blob_names(self, commit: str) -> dict[str, str]:
        """What git calls the contents of each of its files, by their paths."""
        entries = os.fsdecode(self.output("ls-tree", "-r", "-z", commit)).split("\0")[:-1]
        return {path: facts.split()[2] for facts, _, path in (entry.partition("\t") for entry in entries)}

    def tracked_although_ignored(self) -> list[str]:
        listed = self._run("ls-files", "--cached", "--ignored", "--exclude-standard", "-z").stdout
        return [name for name in os.fsdecode(listed).split("\0") if name]

    def exclude_files(self) -> list[Path]:
        """The files besides .gitignore that say what is ignored, the strongest first."""
        configured = os.fsdecode(self._run("config", "--path", "core.excludesFile").stdout).strip()
        folder = git_folder(self.folder) or self.folder / ".git"
        return [
            folder / "info/exclude",
            self.folder / configured if configured else config_home() / "git/ignore",
        ]


def is_blob(content: bytes, blob_name: str) -> bool:
    algorithm = "sha1" if len(blob_name) == 40 else "sha256"
    return hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content)).hexdigest() == blob_name


def merge_text(
    their_name: str, environment: dict[str, str], ours: bytes, base: bytes, theirs: bytes
) -> tuple[bytes, bool]:
    """The three-way merge of a text, and whether it has conflict markers."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in (("ours", ours), ("base", base), ("theirs", theirs)):
            Path(scratch, name).write_bytes(text)
        labels = ("-L", "yours", "-L", "base", "-L", their_name)
        done = Checkout(scratch, environment)._run(
            "merge-file", "--stdout", *labels, "ours", "base", "theirs"
        )
    if done.returncode not in range(128):  # Below that it is the number of conflicts.
        raise UsageError(f"git merge-file failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout, done.returncode > 0
