"""The user's own commands as hooks: JSON on stdin, and exit code 2 to block with a reason."""

import tempfile
from dataclasses import dataclass
from fnmatch import fnmatchcase

from codewhale.agents.announcer import Announcer
from codewhale.config.loading import Config
from codewhale.config.settings import CommandHook, HookEvent
from codewhale.core.messages import AssistantMessage, Json, ToolCall, ToolResult, UserMessage
from codewhale.core.patches import paths_in
from codewhale.core.records import AgentRecord
from codewhale.core.run import AgentRun
from codewhale.core.spellings import tool_name
from codewhale.core.text import clip, one_line, to_json
from codewhale.runner.context import InnerHook, RunContext
from codewhale.runner.hooks import Skip
from codewhale.tools.context import SessionTools
from codewhale.workspace.launching import run_to_end

BLOCK = 2
MAX_REASON_BYTES = 4000
MAX_BLOCKED_ENDINGS = 3  # Then the agent ends, so that a hook cannot hold it for ever.


@dataclass
class HookRunner:
    config: Config
    session_id: str
    tools: SessionTools
    announcer: Announcer

    async def fire(self, record: AgentRecord, event: HookEvent, facts: Json) -> str | None:
        """The reason of the first hook that blocks. One that misses its deadline blocks what it guards."""
        about = {
            "event": event,
            "session_id": self.session_id,
            "agent_id": record.id,
            "agent_name": record.name,
        }
        for hook in self.config.settings.hooks:
            wants_tool = "tool" not in facts or any(fnmatchcase(facts["tool"], name) for name in hook.tools)
            if hook.event != event or not hook.tools or not wants_tool:
                continue
            code, said = await self._run(hook, about | {"cwd": record.spec.workspace} | facts)
            name = one_line(hook.command, 60)
            if code == BLOCK:
                return said or f"`{name}` gave no reason"
            if code is None and event in ("before_tool", "prompt"):
                return f"`{name}` did not answer in {hook.timeout:g} s"
            if code != 0:
                what = "timed out" if code is None else "failed"
                self.announcer.tell_once(f"The {event} hook `{name}` {what}. {said}".strip())
        return None

    async def _run(self, hook: CommandHook, facts: Json) -> tuple[int | None, str]:
        with tempfile.TemporaryFile() as stdin:
            stdin.write(self.tools.keys.redact(to_json(facts)).encode())
            stdin.seek(0)
            command = await self.tools.start_users_command(hook.command, self.config.root, stdin.fileno())
        code = await run_to_end(command, hook.timeout)
        return code, clip(command.output.text().strip(), MAX_REASON_BYTES)


class CommandHooks(InnerHook):
    """Fires the user's hooks at the places in one agent's run where they apply."""

    def __init__(self, record: AgentRecord, hooks: HookRunner) -> None:
        self._record, self._hooks = record, hooks
        self._blocked_endings = 0

    async def before_tool(self, run: AgentRun, call: ToolCall) -> Skip | None:
        reason = await self._fire_for(call, "before_tool", {})
        return Skip(f"blocked by a hook: {reason}") if reason else None

    async def after_tool(self, run: AgentRun, call: ToolCall, result: ToolResult) -> ToolResult | None:
        if call.id not in run.started:
            return None
        if reason := await self._fire_for(
            call, "after_tool", {"result": result.content, "is_error": result.is_error}
        ):
            return result.model_copy(
                update={"content": f"{result.content}\n[A hook objects: {reason}]", "is_error": True}
            )
        return None

    async def between_steps(self, context: RunContext) -> None:
        if context.run.answered and isinstance(answer := context.run.messages[-1], AssistantMessage):
            reason = await self._hooks.fire(
                self._record, "agent_end", {"status": "completed", "result": answer.text}
            )
            if reason and self._blocked_endings < MAX_BLOCKED_ENDINGS:
                self._blocked_endings += 1
                await context.record(
                    UserMessage(text=f"[A hook says that you are not done: {reason}]", source="system")
                )

    async def _fire_for(self, call: ToolCall, event: HookEvent, outcome: Json) -> str | None:
        """To a hook, a patch is one edit for each of its files."""
        if not self._hooks.config.settings.hooks:
            return None
        arguments = call.parsed() or {}
        each = [arguments]
        if call.name == "apply_patch":
            each = [{"path": path, **arguments} for path in paths_in(str(arguments.get("input")))]
        for arguments in each:
            facts = {"tool": tool_name(call.name), "arguments": arguments, **outcome}
            if reason := await self._hooks.fire(self._record, event, facts):
                return reason
        return None
