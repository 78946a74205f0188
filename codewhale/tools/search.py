"""`grep` and `glob`. `rg` only narrows the list of files, so the results are the same without it."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import anyio
from pydantic import Field

from codewhale.config.paths import find_program
from codewhale.core.errors import ToolError
from codewhale.core.messages import ToolResult
from codewhale.core.text import clean
from codewhale.runner.tool import Arguments, Call
from codewhale.safety.patterns import alternatives, compiled
from codewhale.tools.context import AgentBoundTool
from codewhale.tools.walk import walk
from codewhale.workspace.editing import as_seen

MAX_MATCHES = 200
MAX_FILES = 500
MAX_LINE = 300
MAX_SEARCHED_BYTES = 20_000_000
SEARCH_SECONDS = 30
RG_BATCH = 1000

# The syntax that means the same to rg as to us, and the same in a whole file as in one of its lines.
_PORTABLE = re.compile(
    r"(?:\(\?i\))?(?:\\[wWdDsSb.*+?()\[\]{}|^$\\]|\[\^?(?:\\[wds]|\w-\w|[\w .,:/=])+\]|\(\?:|\((?![?*])"
    r"|(?:[*+?]|\{\d+(?:,\d*)?\})(?!\+)|(?![\\\[{(*+?])[ -~])*+",
    re.ASCII,
)
# rg and we may read a file differently if it has one of these bytes.
_ODD_BYTE = r"(?-u:[\x00-\x08\x0b-\x1f\x7f-\xff])"

A = TypeVar("A")


class _Search(AgentBoundTool[A]):
    read_only = True

    async def _answer(
        self, call: Call, name: str, most: int, search: Callable[[Path], Iterator[str]]
    ) -> ToolResult:
        place = await self.gate.check_read(call, name)
        if not place.exists():
            raise ToolError(f"There is no {name}.")
        try:
            lines = await anyio.to_thread.run_sync(
                lambda: list(islice(search(place), most + 1)), abandon_on_cancel=True
            )
        except (TimeoutError, subprocess.TimeoutExpired):
            raise ToolError(
                f"The search took over {SEARCH_SECONDS} s. Narrow the pattern or the path."
            ) from None
        if len(lines) > most:
            lines[most:] = [f"[more than {most}: narrow the pattern or the path]"]
        return call.result(clean("\n".join(lines)) or "No matches.")

    def _files(self, place: Path, pattern: str | None, deadline: float) -> Iterator[str]:
        if not place.is_dir():
            if place.is_file():
                yield str(place)
            return
        prefix = os.path.join(place, "")
        matches = _glob(pattern.removeprefix(prefix)) if pattern else bool
        for path in self.rights.visible(walk(place), place):
            if time.monotonic() > deadline:
                raise TimeoutError
            if matches(path[len(prefix) :]):
                yield path


class GlobArguments(Arguments):
    """Find files by name, honouring .gitignore."""

    pattern: str = Field(min_length=1, max_length=1000, description="Such as *.py or src/**/*.{ts,tsx}")
    path: str = "."


class Glob(_Search[GlobArguments]):
    name, arguments = "glob", GlobArguments

    async def run(self, call: Call, arguments: GlobArguments) -> ToolResult:
        def search(place: Path) -> Iterator[str]:
            files = self._files(place, arguments.pattern, time.monotonic() + SEARCH_SECONDS)
            return (self.rights.show(Path(path)) for path in files)

        return await self._answer(call, arguments.path, MAX_FILES, search)


class GrepArguments(Arguments):
    """Search file contents by regular expression, honouring .gitignore. Start with (?i) to ignore case."""

    pattern: str = Field(min_length=1, max_length=10_000)
    path: str = "."
    glob: str | None = Field(None, max_length=1000, description="Only files that match, such as *.py")


class Grep(_Search[GrepArguments]):
    name, arguments = "grep", GrepArguments

    async def run(self, call: Call, arguments: GrepArguments) -> ToolResult:
        return await self._answer(
            call, arguments.path, MAX_MATCHES, lambda place: self._search(place, arguments)
        )

    def _search(self, place: Path, arguments: GrepArguments) -> Iterator[str]:
        import regex  # Unlike `re`, it takes a timeout and lets go of the GIL.

        try:
            pattern = regex.compile(arguments.pattern, regex.MULTILINE)
        except regex.error as error:
            raise ToolError(f"The pattern is not a regular expression: {error}.") from error
        deadline = time.monotonic() + SEARCH_SECONDS

        def find(text: str) -> regex.Match[str] | None:
            return pattern.search(text, concurrent=True, timeout=max(1e-6, deadline - time.monotonic()))

        files = self._files(place, arguments.glob, deadline)
        if portable := _PORTABLE.fullmatch(arguments.pattern):
            files = _candidates(files, arguments.pattern, self.rights.root)
        for path in files:
            if time.monotonic() > deadline:
                raise TimeoutError
            # Keys are redacted first, because shortening a line could cut one in two.
            text = self.context.session_tools.keys.redact(_read_searchable(path))
            if text and (not portable or find(text)):
                for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
                    if match := find(line):
                        yield f"{self.rights.show(Path(path))}:{number}:{_excerpt(line, match.start())}"


def _candidates(files: Iterator[str], pattern: str, checkout: Path) -> Iterator[str]:
    """The files, without those in which `rg` is sure that there is no match."""
    if not (program := find_program("rg", checkout)):
        yield from files
        return
    options = ["--no-config", "--no-mmap", "--text", "--encoding=none", "--files-with-matches", "--null"]
    while batch := list(islice(files, RG_BATCH)):
        with suppress(OSError):
            done = subprocess.run(
                [program, *options, "-e", _ODD_BYTE, "-e", pattern, "--", *batch],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
                timeout=SEARCH_SECONDS,
            )
            if done.returncode in (0, 1):
                batch = sorted(os.fsdecode(done.stdout).split("\0")[:-1])
        yield from batch


def _excerpt(line: str, place: int) -> str:
    start = max(0, min(place - MAX_LINE // 2, len(line) - MAX_LINE))
    excerpt = line[start : start + MAX_LINE]
    if start > 0:
        excerpt = "…" + excerpt
    if start + MAX_LINE < len(line):
        excerpt += "…"
    return excerpt


def _read_searchable(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        data = file.read(8192)
        if len(data) == 8192 and b"\0" not in data:
            data += file.read(MAX_SEARCHED_BYTES)
        if b"\0" not in data:
            return as_seen(data.decode("utf-8-sig", "surrogateescape"))
    return ""


def _glob(pattern: str) -> Callable[[str], bool]:
    negated, pattern = pattern.startswith("!"), re.sub(r"^\./", "/", pattern.removeprefix("!"))
    try:
        expression = compiled(alternatives(pattern))
    except ValueError as error:
        raise ToolError(f"The pattern cannot be used: {error}.") from error
    matches = expression.match if negated or pattern.endswith("/") else expression.fullmatch
    return lambda path: bool(matches(path)) != negated
