"""`grep` and `glob`. `rg` only narrows the list of files, so the results are the same without it."""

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

from codewhale.core.errors import ToolError
from codewhale.core.messages import ToolResult
from codewhale.core.text import clean
from codewhale.runner.tool import Arguments, Call
from codewhale.tools.walk import SEARCH_SECONDS, list_files
from codewhale.tools.workbench import BenchTool

MAX_MATCHES = 200
MAX_FILES = 500
MAX_LINE = 300
MAX_SEARCHED_BYTES = 20_000_000

A = TypeVar("A")


class _Search(BenchTool[A]):
    read_only = True

    async def _answer(
        self, call: Call, name: str, most: int, search: Callable[[Path], Iterator[str]]
    ) -> ToolResult:
        place = await self.gate.reading(call, name)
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
        lines[most:] = [f"[more than {most}: narrow the pattern or the path]"] * (len(lines) > most)
        return call.result("\n".join(lines) or "No matches.")

    def _files(self, place: Path, pattern: str | None, *rg_options: str) -> Iterator[str]:
        if not place.is_dir():
            yield from [str(place)] * place.is_file()
            return
        prefix = str(place).rstrip("/") + "/"
        matches = _glob(pattern.removeprefix(prefix)) if pattern else bool
        for path in list_files(place, *rg_options):
            if matches(path[len(prefix) :]) and not self.gate.hidden(path):
                yield path


class GlobArguments(Arguments):
    """Find files by name, honouring .gitignore."""

    pattern: str = Field(min_length=1, max_length=1000, description="Such as *.py or src/**/*.{ts,tsx}")
    path: str = "."


class Glob(_Search[GlobArguments]):
    name, arguments = "glob", GlobArguments

    async def run(self, call: Call, arguments: GlobArguments) -> ToolResult:
        def search(place: Path) -> Iterator[str]:
            return (self.gate.show(Path(path)) for path in self._files(place, arguments.pattern))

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
        import regex  # unlike `re`, it takes a timeout and lets go of the GIL

        try:
            pattern = regex.compile(arguments.pattern, regex.MULTILINE)
        except regex.error as error:
            raise ToolError(f"The pattern is not a regular expression: {error}.") from error
        deadline = time.monotonic() + SEARCH_SECONDS

        def found(text: str) -> bool:
            return bool(pattern.search(text, concurrent=True, timeout=max(1e-6, deadline - time.monotonic())))

        # rg's wildcards match no byte outside UTF-8, so a file with such a byte is a candidate too.
        narrowing = ("--files-with-matches", "--crlf", "-e", arguments.pattern, "-e", r"(?-u:[\x80-\xff])")
        whole_file_will_do = not re.search(r"\\[AZz]|\(\?<?!", arguments.pattern)
        for path in self._files(place, arguments.glob, *narrowing):
            if time.monotonic() > deadline:
                raise TimeoutError
            text = _searchable(path)
            if text and (not whole_file_will_do or found(text)):
                for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
                    if found(line):
                        shown = line if len(line) <= MAX_LINE else line[:MAX_LINE] + "…"
                        yield clean(f"{self.gate.show(Path(path))}:{number}:{shown}")


def _searchable(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(8192)
        data = b"\0" if b"\0" in start else start + file.read(MAX_SEARCHED_BYTES)
        if b"\0" not in data:
            return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return ""


def _glob(pattern: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    patterns, finished = [re.sub(r"^\./", "/", pattern)], list[str]()
    while patterns:
        if len(patterns) + len(finished) > 100:
            raise ToolError("The pattern has more than 100 alternatives.")
        if braces := re.search(r"\{([^{}]*,[^{}]*)\}", each := patterns.pop()):
            patterns += [
                each[: braces.start()] + choice + each[braces.end() :] for choice in braces[1].split(",")
            ]
        else:
            finished.append(each)
    return GitIgnoreSpec.from_lines(["*", *finished] if pattern.startswith("!") else finished).match_file
