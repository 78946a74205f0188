"""One end of a link. Either end can make requests, and cancel them."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from codewhale.core.errors import CodewhaleError, MachineError, ToolError
from codewhale.core.log import log
from codewhale.core.messages import Json
from codewhale.machines.frames import PING_SECONDS, BadFrameError, Frame, read_frame

CANCEL_SECONDS = 8  # So long is the other end given to stop what was cancelled.

Handler = Callable[[Frame], Awaitable[Frame | Json | None]]


class Peer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handle: Handler) -> None:
        self._reader, self._writer, self._handle = reader, writer, handle
        self._ids = itertools.count(1)
        self._waiting: dict[int, tuple[str, asyncio.Future[Frame]]] = {}  # with each one's workspace
        self._handling: dict[tuple[str, object], anyio.CancelScope] = {}
        self._lost: dict[str, str] = {}  # why, by workspace
        self._frames_heard = 0
        self.ended: str | None = None  # why

    async def serve(self, silence: float) -> str:
        """Until the link ends, and it says why. Whatever is still being handled is then cancelled."""
        why = "the link was closed"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._ping)
            try:
                while True:
                    frame = await read_frame(self._reader, silence)
                    self._frames_heard += 1
                    if scope := self._take(frame):
                        tasks.start_soon(self._answer, frame, scope)
            except TimeoutError:
                why = f"the link was silent for {silence:g} s"
            except (EOFError, OSError):
                pass
            except (BadFrameError, TypeError) as error:
                why = f"it sent {error}"
            finally:
                self.ended = why
                self._fail(lambda _: True, why)
                tasks.cancel_scope.cancel()
        return why

    def why_lost(self, workspace: str) -> str | None:
        return self.ended or self._lost.get(workspace)

    def notify(self, workspace: str, kind: str, fields: Json) -> None:
        """It is dropped if the link is behind, so it is only for what the next one replaces."""
        if not self._writer.transport.get_write_buffer_size():
            self._send(Frame({"workspace": workspace, "kind": kind, **fields}))

    def request_without_waiting(self, workspace: str, kind: str) -> None:
        self._send(Frame({"workspace": workspace, "kind": kind, "id": next(self._ids)}))

    async def request(self, workspace: str, kind: str, fields: Json, data: bytes = b"") -> Frame:
        """A refusal is a `ToolError`. When this is cancelled, it waits until the other end has stopped."""
        if why := self.why_lost(workspace):
            raise MachineError(why)
        request_id, answer = next(self._ids), asyncio.get_running_loop().create_future()
        self._waiting[request_id] = (workspace, answer)
        try:
            self._send(Frame({"workspace": workspace, "kind": kind, "id": request_id, **fields}, data))
            reply: Frame = await asyncio.shield(answer)
        except asyncio.CancelledError:
            self._send(Frame({"workspace": workspace, "cancel": request_id}))
            heard = self._frames_heard
            with anyio.move_on_after(CANCEL_SECONDS, shield=True):
                await asyncio.shield(answer)
            if self._frames_heard == heard and not answer.done():  # Not even a ping has come.
                self._lose(workspace, f"the link was silent for {CANCEL_SECONDS:g} s after an interrupt")
            raise
        finally:
            del self._waiting[request_id]
        if "lost" in reply.head:
            raise MachineError(str(reply.head["lost"]))
        if "error" in reply.head:
            raise ToolError(str(reply.head["error"]))
        return reply

    def _take(self, frame: Frame) -> anyio.CancelScope | None:
        """The scope to handle it in, if it needs handling."""
        head, workspace = frame.head, str(frame.head.get("workspace"))
        if "reply_to" in head:
            _, answer = self._waiting.get(head["reply_to"], (None, None))
            if answer and not answer.done():
                answer.set_result(frame)
        elif "cancel" in head:
            if scope := self._handling.get((workspace, head["cancel"])):
                scope.cancel()
        elif "lost" in head:  # A bridge says so of one workspace, while the link goes on.
            self._lose(workspace, str(head["lost"]))
        elif "kind" in head:
            scope = self._handling[workspace, head.get("id")] = anyio.CancelScope()
            return scope
        return None

    async def _answer(self, frame: Frame, scope: anyio.CancelScope) -> None:
        workspace, request_id = str(frame.head.get("workspace")), frame.head.get("id")
        reply = Frame({"error": "It was cancelled."})
        try:
            with scope:
                answer = await self._handle(frame)
                reply = answer if isinstance(answer, Frame) else Frame(answer or {})
        except CodewhaleError as error:
            reply = Frame({"error": str(error)})
        except Exception as error:
            log.exception("A request of the kind %s failed.", frame.head["kind"])
            reply = Frame({"error": f"{type(error).__name__}: {error}"})
        finally:
            self._handling.pop((workspace, request_id), None)
        if request_id is not None:
            self._send(Frame({**reply.head, "workspace": workspace, "reply_to": request_id}, reply.data))

    def _lose(self, workspace: str, why: str) -> None:
        self._lost[workspace] = why
        self._fail(workspace.__eq__, why)

    def _fail(self, is_lost: Callable[[str], bool], why: str) -> None:
        for workspace, answer in self._waiting.values():
            if is_lost(workspace) and not answer.done():
                answer.set_result(Frame({"lost": why}))
        for (workspace, _), scope in self._handling.items():
            if is_lost(workspace):
                scope.cancel()

    async def _ping(self) -> None:
        while True:
            self._send(Frame({}))
            await anyio.sleep(PING_SECONDS)

    def _send(self, frame: Frame) -> None:
        """Nothing piles up, since whoever sends much waits for the answer before sending more."""
        if not self.ended and not self._writer.is_closing():
            with suppress(OSError):  # The reader finds out that the link has ended.
                self._writer.write(frame.encode())
