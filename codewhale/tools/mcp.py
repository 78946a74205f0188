"""MCP servers, each kept connected by a task of its own, and their tools."""

import hashlib
import logging
import math
import re
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, cast

import anyio
from anyio.abc import TaskGroup

from codewhale.config.loading import expand_variables
from codewhale.config.paths import private_folder
from codewhale.config.settings import McpServer
from codewhale.core.errors import ToolError
from codewhale.core.messages import Image, Json, ToolResult, ToolSpec
from codewhale.core.text import count, one_line, to_json
from codewhale.runner.tool import Call
from codewhale.tools.context import AgentBoundTool, SessionTools, ToolContext
from codewhale.workspace.processes import enrolled, saved_output

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult

MAX_TOOLS = 1000  # of one server
_OPENING_KEYWORDS = ("additionalProperties", "patternProperties", "oneOf", "anyOf", "allOf", "$ref")


class Server:
    def __init__(
        self,
        name: str,
        settings: McpServer,
        session_tools: SessionTools,
        folder: Path,
        tell: Callable[[str], None],
    ):
        self.name, self.settings = name, settings
        self.prefix = f"mcp__{_legal(name)}__"
        # Our name for each tool maps to the server's name for it, and its spec.
        self.tools: dict[str, tuple[str, ToolSpec]] = {}
        self.readers: set[str] = set()  # the tools that the server declares to be read-only
        self.settled = anyio.Event()  # It is set when the present attempt to connect is over.
        self._session_tools, self._folder, self._tell = session_tools, folder, tell
        self._log = session_tools.output / f"mcp-{_legal(name)}.log"
        self._client: Client | None = None
        self._problem = ""
        self._again = anyio.Event()

    @property
    def status(self) -> str:
        if not self.settled.is_set():
            return "connecting"
        return f"connected, {count(len(self.tools), 'tool')}" if self._client else f"failed: {self._problem}"

    async def serve(self) -> None:
        await anyio.to_thread.run_sync(import_module, "mcp", abandon_on_cancel=True)
        # With no handler, the library's log would be written over the screen.
        logging.getLogger("mcp").addHandler(logging.NullHandler())
        while True:
            again, settled = self._again, self.settled
            try:
                with anyio.fail_after(self.settings.connect_timeout) as deadline:
                    async with self._connect() as client:
                        await self._list_tools(client)
                        deadline.deadline, self._client = math.inf, client
                        settled.set()
                        await again.wait()
            except Exception as error:
                said = saved_output(self._log).strip().splitlines()[-1:]
                problem = one_line(": ".join([_cause(error), *said]), 300)
                self._problem = self._session_tools.keys.redact(problem)
                if not settled.is_set():
                    self._tell(f"The MCP server {self.name} failed: {self._problem}")
            self._client = None
            settled.set()
            await again.wait()

    def reconnect(self) -> None:
        if self.settled.is_set():
            self._again.set()
            self._again, self.settled, self._client = anyio.Event(), anyio.Event(), None

    async def connected(self) -> "Client":
        if not self._client:
            self.reconnect()
        await self.settled.wait()
        if not self._client:
            raise ToolError(f"not run: the MCP server {self.name} {self.status}")
        return self._client

    @asynccontextmanager
    async def _connect(self) -> "AsyncIterator[Client]":
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        settings = self.settings
        async with AsyncExitStack() as stack:
            stack.callback(self._session_tools.reaper.forget_ended)
            if settings.url:
                headers = {name: expand_variables(value) for name, value in settings.headers.items()}
                http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
                transport = streamable_http_client(expand_variables(settings.url), http_client=http)
            else:
                private_folder(self._log.parent)
                self._log.touch(mode=0o600)
                self._log.write_bytes(b"")
                words = [expand_variables(word) for word in (settings.command or "", *settings.args)]
                argv = enrolled(words, self._log)
                own = {name: expand_variables(value) for name, value in settings.env.items()}
                environment = self._session_tools.keys.environment() | own | self._session_tools.reaper.mark
                program = StdioServerParameters(
                    command=argv[0], args=argv[1:], env=environment, cwd=self._folder
                )
                transport = stdio_client(program, errlog=cast(TextIO, self._session_tools.reaper.pipe))
            yield await stack.enter_async_context(Client(transport, validate_tool_results=False))

    async def _list_tools(self, client: "Client") -> None:
        tools, readers, cursor = {}, set(), None
        while client.server_capabilities.tools:
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                name = self.prefix + _legal(tool.name)
                if len(name) > 64 or name in tools:  # Providers take no name longer than that.
                    name = f"{name[:55]}_{hashlib.sha256(tool.name.encode()).hexdigest()[:8]}"
                schema = {"type": "object", "properties": {}, **tool.input_schema}
                spec = ToolSpec(
                    name=name, description=(tool.description or tool.name)[:2000], parameters=schema
                )
                tools[name] = (tool.name, spec)
                if tool.annotations and tool.annotations.read_only_hint:
                    readers.add(name)
            if len(tools) > MAX_TOOLS:
                raise ToolError(f"it lists more than {MAX_TOOLS} tools")
            if not (cursor := page.next_cursor):
                break
        self.tools, self.readers = tools, readers


class McpServers:
    def __init__(self, servers: list[Server], patience: float | None = None) -> None:
        """`patience` is how long after their start an agent still waits for them. None is to their deadlines."""
        self.servers, self._patience = servers, patience
        self._wait_until = math.inf

    def start(self, tasks: TaskGroup) -> None:
        self._wait_until = anyio.current_time() + (self._patience or math.inf)
        for server in self.servers:
            tasks.start_soon(server.serve)

    async def settled(self) -> list[str]:
        """The servers that are still connecting when patience runs out."""
        with anyio.CancelScope(deadline=self._wait_until):
            for server in self.servers:
                await server.settled.wait()
        return [server.name for server in self.servers if not server.settled.is_set()]

    def specs(self, only_readers: bool) -> list[ToolSpec]:
        return [
            spec
            for server in self.servers
            for name, (_, spec) in server.tools.items()
            if name in server.readers or not only_readers
        ]

    def tool(self, name: str, context: ToolContext) -> "McpTool | None":
        """A stored tool may be called before its server has connected, so a prefix is enough."""
        fitting = [server for server in self.servers if name.startswith(server.prefix[:55])]
        server = max(fitting, key=lambda server: (name in server.tools, len(server.prefix)), default=None)
        return McpTool(context, server, name) if server else None


class McpTool(AgentBoundTool[Json]):
    begins_itself, is_built_in = True, False

    def __init__(self, context: ToolContext, server: Server, name: str) -> None:
        super().__init__(context)
        self.name, self._server = name, server

    @property
    def schema(self) -> Json:
        listed = self._server.tools.get(self.name)
        return listed[1].parameters if listed else {}

    @property
    def argument_names(self) -> Collection[str] | None:
        """Many servers drop an argument that they do not know, so one passes only if the schema provides for it."""
        schema = self.schema
        is_open = any(schema.get(keyword) not in (None, False) for keyword in _OPENING_KEYWORDS)
        return None if is_open else schema.get("properties") or None

    def parse(self, arguments: Json) -> Json:
        return arguments

    async def run(self, call: Call, arguments: Json) -> ToolResult:
        server = self._server
        await server.connected()
        if self.name not in server.tools:
            raise ToolError(f"not run: the MCP server {server.name} no longer has this tool.")
        self._check_posture()
        await self.gate.check_call(call, self.name, to_json(arguments))
        self._check_posture()  # The mode may have changed while the user was deciding.
        client = await server.connected()
        async with nullcontext() if self.name in server.readers else self.context.between_snapshots():
            return await self._call(call, client, arguments)

    async def _call(self, call: Call, client: "Client", arguments: Json) -> ToolResult:
        server = self._server
        await call.begin()
        try:
            with anyio.fail_after(server.settings.timeout):
                answer = await client.call_tool(server.tools[self.name][0], arguments)
        except TimeoutError:
            raise ToolError(
                f"No answer in {server.settings.timeout:g} s. The call may have taken effect."
            ) from None
        except Exception as error:
            from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

            connection_broke = isinstance(error, ConnectionClosedError | SessionNotFoundError)
            if isinstance(error, MCPError) and not connection_broke:
                raise ToolError(f"The MCP server {server.name} answered: {error}") from error
            server.reconnect()
            raise ToolError(
                f"The connection broke ({_cause(error)}). The call may have taken effect."
            ) from error
        return self._result(call, answer)

    def _check_posture(self) -> None:
        if self.rights.posture.read_only and self.name not in self._server.readers:
            who = "this agent may call" if self.rights.own_posture.read_only else "plan mode allows"
            raise ToolError(f"denied: {who} only the MCP tools that their server declares read-only.")

    def _result(self, call: Call, answer: "CallToolResult") -> ToolResult:
        texts, image = [], None
        blocks: list[Any] = answer.content
        for block in blocks:
            body = getattr(block, "resource", block)
            if block.type == "image" and not image and len(block.data) <= 5_000_000:
                image = Image(media_type=block.mime_type, data=block.data)
            texts.append(
                getattr(body, "text", None) or f"[{block.type} {getattr(body, 'uri', '')}".strip() + "]"
            )
        text = "\n".join(texts) or (to_json(answer.structured_content) if answer.structured_content else "")
        return call.result(
            self.context.session_tools.bounded(text, call.limit), is_error=answer.is_error, image=image
        )


def _legal(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "no answer before the deadline"
    return str(error) or type(error).__name__
