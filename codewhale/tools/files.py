"""`read`, `write` and `edit`."""

import os
from abc import abstractmethod
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
from pydantic import Field

from codewhale.config.keys import REDACTED
from codewhale.core.changes import content_hash
from codewhale.core.errors import ToolError
from codewhale.core.messages import Json, ToolResult
from codewhale.core.text import clip, diff_counts
from codewhale.runner.tool import Arguments, Call
from codewhale.tools.context import AgentBoundTool
from codewhale.tools.reading import DEFAULT_LINES, read_path
from codewhale.workspace import editing
from codewhale.workspace.file_states import MAX_EDITED_BYTES, Version, new_file_mode, read_version


class ReadArguments(Arguments):
    """Read a text file with line numbers, view an image, or list a folder."""

    path: str
    offset: int = Field(1, ge=0, description="First line")
    limit: int = Field(DEFAULT_LINES, gt=0, description="How many lines")


class Read(AgentBoundTool[ReadArguments]):
    name, arguments, read_only = "read", ReadArguments, True

    async def run(self, call: Call, arguments: ReadArguments) -> ToolResult:
        path = await self.gate.check_read(call, arguments.path)
        read = partial(
            read_path,
            self.rights,
            path,
            arguments.path,
            call.limit - 200,
            max(1, arguments.offset),
            arguments.limit,
        )
        reading = await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
        details = {"path": str(path), "seen": reading.seen} if reading.seen else None
        self.context.recall(result := call.result(reading.text, details=details, image=reading.image))
        return result


class WriteArguments(Arguments):
    """Create a file, or replace all of one."""

    path: str
    content: str


class EditArguments(Arguments):
    """Replace text in a file. old_string must match once, unless replace_all is set."""

    path: str
    old_string: str
    new_string: str
    replace_all: bool = False


A = TypeVar("A", WriteArguments, EditArguments)


class _Changer(AgentBoundTool[A]):
    """The mark holds the file's hash before and after, so the change lands exactly once."""

    begins_itself = True

    @abstractmethod
    def change(self, path: Path, content: bytes | None, arguments: A) -> bytes: ...

    async def run(self, call: Call, arguments: A) -> ToolResult:
        path = self.rights.resolve(arguments.path, writing=True)
        name = self.rights.show(path)

        def plan() -> tuple[Version | None, Version, str]:
            old = read_version(path, MAX_EDITED_BYTES)
            before = old.content if old else None
            new = Version.of(old.state.mode if old else new_file_mode(), self.change(path, before, arguments))
            return old, new, editing.diff(name, before, new.content)

        if self.gate.asks_to_write(path):
            try:
                _, _, preview = await anyio.to_thread.run_sync(plan)
            except ToolError:
                await self.gate.check_read(call, arguments.path)  # the error may quote the file
                raise
            await self.gate.check_write(call, [path], f"{self.name} {name}", preview)
        async with self.context.session_tools.locks.hold([path]):
            if self.rights.resolve(arguments.path, writing=True) != path:  # much may have changed meanwhile
                raise ToolError(f"{arguments.path} now leads to another file, so nothing was written.")
            old, new, diff = await anyio.to_thread.run_sync(plan)
            if old == new:
                return call.result(f"{name} is already so; nothing changed.")
            if old and not os.access(path, os.W_OK):
                raise ToolError(f"{path} is read-only.")
            done = f"{'Changed' if old else 'Created'} {name} ({diff_counts(diff)})."
            intent = {
                "path": str(path),
                "before": old and old.state.hash,
                "after": new.state.hash,
                "done": done,
            }
            with anyio.CancelScope(shield=True):
                await call.begin(intent)
                await self.context.change_file(path, old, new, call.mark.key)
        return self._done(
            call, intent, {"diff": clip(self.context.session_tools.keys.redact(diff), editing.MAX_DIFF_BYTES)}
        )

    async def settle(self, call: Call) -> ToolResult | None:
        if not (intent := call.mark.intent):
            return await super().settle(call)
        try:
            version = await anyio.to_thread.run_sync(read_version, Path(intent["path"]), MAX_EDITED_BYTES)
            now = version and version.state.hash
        except (OSError, ToolError):
            now = "unreadable"
        if now == intent["after"]:
            return self._done(call, intent, {})
        if now == intent["before"]:
            return None
        changed = (
            "interrupted: the file has changed since, so it was left alone. This call may have taken effect."
        )
        return call.result(f"{changed} Read the file.", is_error=True)

    def _done(self, call: Call, intent: Json, details: Json) -> ToolResult:
        """After an edit the agent knows the file only if it knew it before."""
        if self.name == "write" or self.context.seen.get(intent["path"]) == intent["before"]:
            details |= {"path": intent["path"], "seen": intent["after"]}
        self.context.recall(result := call.result(intent["done"], details=details))
        return result


class Write(_Changer[WriteArguments]):
    name, arguments = "write", WriteArguments

    def change(self, path: Path, content: bytes | None, arguments: WriteArguments) -> bytes:
        if content is not None and self.context.seen.get(str(path), content_hash(content)) != content_hash(
            content
        ):
            raise ToolError(f"{arguments.path} has changed since you read it. Read it again, or use edit.")
        if REDACTED in arguments.content and self.context.session_tools.keys.occur_in(content or b""):
            raise ToolError(f"{arguments.path} holds a key that you see as {REDACTED}. Use edit, to keep it.")
        return editing.rewritten(content, arguments.content)


class Edit(_Changer[EditArguments]):
    name, arguments = "edit", EditArguments

    def change(self, path: Path, content: bytes | None, arguments: EditArguments) -> bytes:
        if content is None:
            raise ToolError(f"There is no file {arguments.path}. To create it, use write.")
        if b"\0" in content[:8192]:
            raise ToolError(f"{arguments.path} is binary or UTF-16, so it cannot be edited.")
        return editing.edited(content, arguments.old_string, arguments.new_string, arguments.replace_all)
