"""What tools work with: the parts that a session shares, and one agent's own."""

import os
import shutil
import tempfile
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import anyio

from codewhale.config.keys import Keys
from codewhale.config.paths import write_private
from codewhale.core.changes import Change
from codewhale.core.messages import Json, ToolResult
from codewhale.core.text import clean, clip, size
from codewhale.runner.tool import Tool
from codewhale.safety.gate import Gate
from codewhale.tools.agent_command import AgentCommand
from codewhale.tools.processes import MAX_SPILL_BYTES, Output, Reaper

A = TypeVar("A")


class Workshop:
    def __init__(self, keys: Keys, output: Path | None = None) -> None:
        self.keys, self._output = keys, output
        self.reaper = Reaper()
        self._locks: weakref.WeakValueDictionary[str, anyio.Lock] = weakref.WeakValueDictionary()

    @cached_property
    def _scratch(self) -> Path:
        """For the output of tools that belong to no session."""
        folder = tempfile.mkdtemp(prefix="codewhale-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(os.path.realpath(folder))

    @property
    def output(self) -> Path:
        """Where text that is too long for a message goes."""
        return self._output or self._scratch

    def new_output(self, name: str = "") -> Output:
        """For what a command prints."""
        return Output(self.output / (name or os.urandom(8).hex()), self.keys.secrets)

    def bounded(self, text: str, limit: int, name: str = "") -> str:
        """`text`, or its start and end and where to read the rest."""
        if size(text := self.keys.redact(clean(text))) <= limit:
            return text
        file = self.output / (name or os.urandom(8).hex())
        try:
            write_private(file, text[:MAX_SPILL_BYTES])
        except OSError:
            return clip(text, limit)
        return clip(text, limit, f"read {file}")

    def holds_key(self, change: Change) -> bool:
        """Such a change is not kept for undo, since no key may enter the journal."""
        return self.keys.occur_in(change.removed) or self.keys.occur_in(change.added)

    @asynccontextmanager
    async def locked(self, real_paths: Iterable[Path]) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for name in sorted(set(map(_lock_name, real_paths))):
                await stack.enter_async_context(self._locks.setdefault(name, anyio.Lock()))
            yield


def _lock_name(path: Path) -> str:
    """A hard-linked file is one file under all its names, and keeps its inode when it is written."""
    with suppress(OSError):
        if (status := path.stat()).st_nlink > 1:
            return f"{status.st_dev}:{status.st_ino}"
    return str(path)


@dataclass
class Workbench:
    shop: Workshop
    gate: Gate
    on_change: Callable[[Change], None] = lambda _: None  # called just before the change's mark is saved
    jobs: dict[str, AgentCommand] = field(default_factory=dict)
    seen: dict[str, str | None] = field(default_factory=dict)  # the digest of each file as the agent knows it
    todos: list[Json] = field(default_factory=list)

    def recall(self, result: ToolResult) -> None:
        """Take up what an earlier leg knew."""
        details = result.details or {}
        if "seen" in details:
            self.seen[details["path"]] = details["seen"]
        self.todos = details.get("todos", self.todos)


class BenchTool(Tool[A]):
    def __init__(self, bench: Workbench) -> None:
        self.bench, self.gate, self.rights = bench, bench.gate, bench.gate.rights
