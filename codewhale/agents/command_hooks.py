"""The user's own commands as hooks: JSON on stdin, and exit code 2 to block with a reason."""

import tempfile
from fnmatch import fnmatchcase

from codewhale.agents.team import Team
from codewhale.config.settings import HookEvent
from codewhale.core.messages import AssistantMessage, Json, ToolCall, ToolResult, UserMessage
from codewhale.core.records import AgentRecord
from codewhale.core.run import AgentRun
from codewhale.core.text import clip, one_line, to_json
from codewhale.runner.hooks import InnerHook, Skip
from codewhale.runner.leg import Leg
from codewhale.tools.launching import run_to_end, start_command

BLOCK = 2
MAX_REASON_BYTES = 4000
MAX_BLOCKED_ENDINGS = 3  # then the agent ends, so that a hook cannot hold it for ever


class CommandHooks(InnerHook):
    def __init__(self, team: Team, record: AgentRecord) -> None:
        self._team, self._record = team, record
        self._blocked_endings = 0

    async def before_tool(self, run: AgentRun, call: ToolCall) -> Skip | None:
        reason = await self.fire("before_tool", {"tool": call.name, "arguments": call.parsed()})
        return Skip(f"blocked by a hook: {reason}") if reason else None

    async def after_tool(self, run: AgentRun, call: ToolCall, result: ToolResult) -> ToolResult | None:
        if call.id not in run.started:
            return None
        facts = {
            "tool": call.name,
            "arguments": call.parsed(),
            "result": result.content,
            "is_error": result.is_error,
        }
        if reason := await self.fire("after_tool", facts):
            return result.model_copy(
                update={"content": f"{result.content}\n[A hook objects: {reason}]", "is_error": True}
            )
        return None

    async def between_steps(self, leg: Leg) -> None:
        if leg.run.answered and isinstance(answer := leg.run.messages[-1], AssistantMessage):
            reason = await self.fire("agent_end", {"status": "completed", "result": answer.text})
            if reason and self._blocked_endings < MAX_BLOCKED_ENDINGS:
                self._blocked_endings += 1
                await leg.record(
                    UserMessage(text=f"[A hook says that you are not done: {reason}]", source="system")
                )

    async def fire(self, event: HookEvent, facts: Json) -> str | None:
        """The reason of the first hook that blocks. One that misses its deadline blocks what it guards."""
        team, record = self._team, self._record
        for hook in team.config.settings.hooks:
            if hook.event != event or not any(
                fnmatchcase(facts.get("tool", each), each) for each in hook.tools
            ):
                continue
            about = {
                "event": event,
                "session_id": team.folder.id,
                "agent_id": record.id,
                "agent_name": record.name,
            }
            with tempfile.TemporaryFile() as stdin:
                stdin.write(
                    team.shop.keys.redact(to_json(about | {"cwd": record.brief.workspace} | facts)).encode()
                )
                stdin.seek(0)
                shop = team.shop
                command = await start_command(
                    shop.reaper,
                    hook.command,
                    team.config.root,
                    shop.keys.environment(),
                    shop.new_output(),
                    stdin=stdin.fileno(),
                )
            code = await run_to_end(command, hook.timeout)
            said, name = clip(command.output.text().strip(), MAX_REASON_BYTES), one_line(hook.command, 60)
            if code == BLOCK:
                return said or f"`{name}` gave no reason"
            if code is None and event in ("before_tool", "prompt"):
                return f"`{name}` did not answer in {hook.timeout:g} s"
            if code != 0:
                team.tell_once(
                    f"The {event} hook `{name}` {'timed out' if code is None else 'failed'}. {said}".strip()
                )
        return None
