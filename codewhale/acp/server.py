"""`codewhale acp`: sessions for an editor, over the Agent Client Protocol."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import acp
import anyio
from acp import schema
from anyio.abc import TaskGroup, TaskStatus

from codewhale import __version__
from codewhale.acp.relay import Relay
from codewhale.config.settings import McpServer
from codewhale.core.errors import CodewhaleError, UsageError
from codewhale.core.records import MODE_MEANINGS
from codewhale.core.text import fenced
from codewhale.protocol import replies, requests
from codewhale.protocol.slash_commands import read_line
from codewhale.protocol.view import SessionView
from codewhale.session.opening import open_client
from codewhale.session.options import Options
from codewhale.session.signals import Signals

SETTLE_SECONDS = 0.05  # An editor drops updates that come before it knows the session's id.


class EditorAgent:
    def __init__(self, options: Options, tasks: TaskGroup) -> None:
        self._options, self._tasks = options, tasks
        self._relays: dict[str, Relay] = {}

    def on_connect(self, client: acp.Client) -> None:
        self._editor = client

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="codewhale", version=__version__),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _as_request_error():
            view = (await self._open(cwd, mcp_servers, None)).view
        return schema.NewSessionResponse(session_id=view.facts.id, modes=_modes(view))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _as_request_error():
            relay = self._relays.get(session_id) or await self._open(cwd, mcp_servers, session_id)
            await relay.replay()
        return schema.LoadSessionResponse(modes=_modes(relay.view))

    async def set_session_mode(
        self, session_id: str, mode_id: str, **_: Any
    ) -> schema.SetSessionModeResponse:
        with _as_request_error():
            if not mode_id.strip():  # Without a name, /mode would only list the modes.
                raise UsageError(f"Name a mode. The modes are {', '.join(MODE_MEANINGS)}.")
            await self._relay(session_id).client.request(requests.RunLine(f"/mode {mode_id}"))
        return schema.SetSessionModeResponse()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        """A prompt lasts until the root is idle and no child is live."""
        with _as_request_error():
            relay = self._relay(session_id)
            relay.cancelled = False
            await _send_line(relay, "\n".join(map(_text, prompt)).strip())
            await relay.client.request(requests.WaitUntilIdle())
        return schema.PromptResponse(stop_reason="cancelled" if relay.cancelled else "end_turn")

    async def cancel(self, session_id: str, **_: Any) -> None:
        """An editor has no panel in which children could go on, so they stop too."""
        if relay := self._relays.get(session_id):
            relay.cancelled = True
            await relay.client.request(requests.InterruptAll())

    def _relay(self, session_id: str) -> Relay:
        if session_id not in self._relays:
            raise UsageError(f"The session {session_id!r} is not open: load it first.")
        return self._relays[session_id]

    async def _open(self, cwd: str, servers: list[Any] | None, session_id: str | None) -> Relay:
        if not (folder := Path(cwd).resolve()).is_dir():
            raise UsageError(f"{cwd} is not a folder.")
        options = replace(
            self._options, workspace=folder, resume=session_id or None, mcp=dict(map(_server, servers or []))
        )
        relay: Relay = await self._tasks.start(self._run_session, options)
        self._relays[relay.view.facts.id] = relay
        return relay

    async def _run_session(self, options: Options, task_status: TaskStatus[Relay]) -> None:
        async with open_client(options) as client:
            events = client.events()
            relay = Relay(client, SessionView(await anext(events)), self._editor)
            task_status.started(relay)
            await anyio.sleep(SETTLE_SECONDS)
            await relay.offer_commands()
            await relay.follow(events)
        del self._relays[relay.view.facts.id]  # It was stopped from outside, and can be loaded again.


async def _send_line(relay: Relay, text: str) -> None:
    """In an editor, a text is a prompt unless it begins with one of the commands that were offered."""
    line = read_line(text)
    command = relay.view.facts.commands.get(line.name)
    if (not command or command.needs_screen) and not line.names_mcp_prompt:
        await relay.client.request(requests.Followup("root", text))
        return
    reply = await relay.client.request(requests.RunLine(text))
    if isinstance(reply, replies.Preview):
        if not await relay.confirm(reply):
            return
        reply = await relay.client.request(requests.Confirm(reply.id))
    if isinstance(reply, replies.Document):
        await relay.say(fenced(replies.as_text(reply), "diff" if reply.syntax == "diff" else ""))
    elif isinstance(reply, replies.Choices) or (isinstance(reply, replies.Said) and reply.is_table):
        await relay.say(fenced(replies.as_text(reply)))
    elif said := replies.as_text(reply):
        await relay.say(said)


def _text(block: Any) -> str:
    if block.type == "resource":
        return f"{block.resource.uri}:\n{getattr(block.resource, 'text', '(binary)')}"
    if block.type not in ("text", "resource_link"):
        raise UsageError(f"A prompt cannot hold {block.type}. Name a file, and the agent reads it.")
    return str(block.text if block.type == "text" else block.uri)


def _server(server: Any) -> tuple[str, McpServer]:
    if isinstance(server, schema.McpServerStdio):
        env = {variable.name: variable.value for variable in server.env}
        return server.name, McpServer(command=server.command, args=server.args, env=env)
    headers = {header.name: header.value for header in server.headers}
    return server.name, McpServer(type=server.type, url=server.url, headers=headers)


def _modes(view: SessionView) -> schema.SessionModeState:
    modes = [
        schema.SessionMode(id=mode, name=mode, description=meaning) for mode, meaning in MODE_MEANINGS.items()
    ]
    return schema.SessionModeState(current_mode_id=view.facts.mode, available_modes=modes)


@contextmanager
def _as_request_error() -> Iterator[None]:
    try:
        yield
    except CodewhaleError as error:
        raise acp.RequestError(-32602 if isinstance(error, UsageError) else -32603, str(error)) from error


def serve(options: Options) -> int:
    async def run() -> int:
        with Signals() as signals:
            async with anyio.create_task_group() as tasks:

                async def talk() -> None:
                    await acp.run_agent(cast(acp.Agent, EditorAgent(options, tasks)))
                    tasks.cancel_scope.cancel()

                tasks.start_soon(talk)
                await signals.arrived.wait()
                tasks.cancel_scope.cancel()
        return signals.exit_code

    return anyio.run(run)
