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
from codewhale.agents.prompt import MODE_MEANINGS
from codewhale.config.settings import McpServer
from codewhale.core.errors import CodewhaleError, UsageError
from codewhale.core.text import fenced, first_word
from codewhale.session.describe import describe_tree
from codewhale.session.session import Options, Session
from codewhale.session.signals import Signals
from codewhale.store.sessions import find_session

_COMMANDS = {
    "followup": ("Resume a child from its checkpoint, or steer it", "AGENT [TEXT], or --all"),
    "interrupt": ("Stop a child, so that it can be resumed", "AGENT"),
    "agents": ("List every agent", ""),
}


class EditorAgent:
    def __init__(self, options: Options, tasks: TaskGroup) -> None:
        self._options, self._tasks = options, tasks
        self._relays: dict[str, Relay] = {}

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="codewhale", version=__version__),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _as_request_error():
            session = (await self._open(cwd, mcp_servers, None)).session
        return schema.NewSessionResponse(session_id=session.id, modes=_modes(session))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _as_request_error():
            relay = self._relays.get(session_id) or await self._open(cwd, mcp_servers, session_id)
            await relay.replay()
        return schema.LoadSessionResponse(modes=_modes(relay.session))

    async def set_session_mode(
        self, session_id: str, mode_id: str, **_: Any
    ) -> schema.SetSessionModeResponse:
        with _as_request_error():
            await self._relay(session_id).session.set_mode(mode_id)
        return schema.SetSessionModeResponse()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        """A turn lasts until the root is idle and no child is live."""
        with _as_request_error():
            relay = self._relay(session_id)
            relay.cancelled = False
            if said := await _act(relay.session, "\n".join(map(_text, prompt)).strip()):
                relay.say(said)
            await relay.session.manager.wait_idle()
            await relay.flush()
        return schema.PromptResponse(stop_reason="cancelled" if relay.cancelled else "end_turn")

    async def cancel(self, session_id: str, **_: Any) -> None:
        """An editor has no panel in which children could go on, so they stop too."""
        if relay := self._relays.get(session_id):
            manager, relay.cancelled = relay.session.manager, True
            while manager.workers:
                await manager.interrupt(
                    min(manager.workers, key=lambda each: manager.tree.newest(each).brief.depth)
                )

    def _relay(self, session_id: str) -> Relay:
        if session_id not in self._relays:
            raise UsageError(f"The session {session_id!r} is not open: load it first.")
        return self._relays[session_id]

    async def _open(self, cwd: str, servers: list[Any] | None, session_id: str | None) -> Relay:
        if not (folder := Path(cwd).resolve()).is_dir():
            raise UsageError(f"{cwd} is not a folder.")
        resume = find_session(folder, session_id) if session_id else None
        options = replace(
            self._options, workspace=folder, resume=resume, mcp=dict(map(_server, servers or []))
        )
        relay: Relay = await self._tasks.start(self._hold, options)
        self._relays[relay.session.id] = relay
        return relay

    async def _hold(self, options: Options, task_status: TaskStatus[Relay]) -> None:
        async with Session.open(options) as session:
            relay = Relay(session, self._client)
            await session.begin()
            task_status.started(relay)
            await anyio.sleep(0.05)  # an editor drops updates that come before it knows the session's id
            custom = {
                name: (each.description or name, "ARGUMENTS")
                for name, each in session.team.extensions.commands.items()
            }
            relay.offer(custom | _COMMANDS)
            await relay.run()


async def _act(session: Session, text: str) -> str | None:
    manager = session.manager
    name, given = first_word(text)
    if name == "/followup":
        return await session.followup_line(given)
    if name == "/interrupt":
        return await manager.interrupt(given)
    if name == "/agents":
        return fenced("\n".join(["root", *describe_tree(session.tree)]))
    if name.startswith("/") and (custom := session.team.extensions.commands.get(name[1:])):
        text = custom.expand(given)
    await manager.followup(session.tree.root.id, text)
    return None


def _text(block: Any) -> str:
    if block.type == "resource":
        return f"{block.resource.uri}:\n{getattr(block.resource, 'text', '(binary)')}"
    if block.type not in ("text", "resource_link"):
        raise UsageError(f"A prompt cannot hold {block.type}. Name a file, and the agent reads it.")
    return str(block.text if block.type == "text" else block.uri)


def _server(server: Any) -> tuple[str, McpServer]:
    if isinstance(server, schema.McpServerStdio):
        return server.name, McpServer(
            command=server.command, args=server.args, env={each.name: each.value for each in server.env}
        )
    return server.name, McpServer(url=server.url, headers={each.name: each.value for each in server.headers})


def _modes(session: Session) -> schema.SessionModeState:
    modes = [
        schema.SessionMode(id=mode, name=mode, description=meaning) for mode, meaning in MODE_MEANINGS.items()
    ]
    return schema.SessionModeState(current_mode_id=session.mode, available_modes=modes)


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
