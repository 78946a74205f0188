"""The `!` commands that the user types. They belong to the session, so closing a screen cuts none of them."""

from pathlib import Path

import anyio

from codewhale.agents.announcer import Announcer
from codewhale.agents.manager import SubAgentManager
from codewhale.core.events import ToolOutput
from codewhale.core.records import AgentRecord
from codewhale.protocol.replies import CommandRan
from codewhale.tools.context import SessionTools
from codewhale.workspace.launching import MAX_TIMEOUT, bounded, run_to_end

USER_OUTPUT_BYTES = 8000


class UserCommands:
    def __init__(self, tools: SessionTools, announcer: Announcer, manager: SubAgentManager) -> None:
        self._tools, self._announcer, self._manager = tools, announcer, manager
        self._running: dict[anyio.CancelScope, str] = {}  # with the id of each one's call

    async def run(self, line: str, record: AgentRecord, call_id: str) -> CommandRan:
        """It needs no approval. The agent reads of it when it next runs, unless it was stopped."""
        with anyio.CancelScope() as scope:
            self._running[scope] = call_id
            try:
                command = await self._tools.start_users_command(line, Path(record.spec.workspace))
                command.on_output = lambda text: self._announcer.emit(record.id, ToolOutput(call_id, text))
                code = await run_to_end(command, MAX_TIMEOUT)
            finally:
                del self._running[scope]
        if scope.cancelled_caught:
            return CommandRan("[stopped]", failed=True)
        text = bounded(command.output, USER_OUTPUT_BYTES)
        if code != 0:
            text = f"{text}\n[exit code {code}]".lstrip("\n")
        await self._manager.inform(record, f"[The user ran: {line}]\n{text}")
        return CommandRan(text, failed=code != 0)

    def stop(self, call_id: str | None = None) -> None:
        """With no id, all of them."""
        for scope, its_id in self._running.items():
            if call_id in (None, its_id):
                scope.cancel()
