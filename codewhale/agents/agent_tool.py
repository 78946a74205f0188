"""The `agent` tool: the manager, as a model sees it."""

from typing import TYPE_CHECKING, Literal

import anyio
from pydantic import Field

from codewhale.agents import merging, messages
from codewhale.agents.briefing import Order
from codewhale.agents.calls import Caller
from codewhale.agents.worker import Worker
from codewhale.core.errors import ToolError
from codewhale.core.messages import ToolResult
from codewhale.core.records import AgentRecord
from codewhale.runner.tool import Arguments, Call, Tool

if TYPE_CHECKING:
    from codewhale.agents.manager import SubAgentManager


class AgentArguments(Arguments):
    """Run child agents in the background. start: needs prompt. followup: send a message, and resume the child
    if it has ended. message: only queue one. interrupt: stop, resumably. cancel: discard. wait: for that child,
    or any. diff, merge: see or bring in a worktree child's work. Results come only as notices."""

    action: Literal["start", "followup", "message", "interrupt", "cancel", "wait", "list", "diff", "merge"]
    prompt: str = ""
    name: str = ""
    type: str = Field(
        "worker",
        description="Role: worker (default), builder; verifier (no edits); scout, planner, reviewer, "
        "consultant (read-only); custom",
    )
    model: str | None = Field(None, description="PROVIDER/NAME; default yours")
    cwd: str | None = None
    worktree: bool = False
    write_roots: list[str] = Field([], description="Paths from the repository's root that only it writes to")
    allowed_tools: list[str] = []
    agent_id: str = Field("", description="Or a name")
    message: str = ""
    timeout: float = Field(600, ge=0, description="Seconds to wait")


class AgentTool(Tool[AgentArguments]):
    name, arguments, repeatable, begins_itself = "agent", AgentArguments, True, True

    def __init__(self, manager: "SubAgentManager", worker: Worker) -> None:
        self._manager, self._worker = manager, worker

    async def run(self, call: Call, arguments: AgentArguments) -> ToolResult:
        given = arguments.model_dump_json(exclude_unset=True)
        await self._worker.bench.gate.check_call(call, self.name, given, harmless=True)
        if arguments.action != "merge":  # which may have to ask first
            await call.begin()
        return call.result(
            self._manager.team.journal.answer(call.mark.key) or await self._act(call, arguments)
        )

    async def _act(self, call: Call, given: AgentArguments) -> str:
        manager, worker = self._manager, self._worker
        caller, reference = Caller(worker.record, call.mark.key), given.agent_id or given.name
        if given.action == "start":
            roots, tools = tuple(given.write_roots), tuple(given.allowed_tools)
            order = Order(
                given.prompt, given.name, given.type, given.model, given.cwd, given.worktree, roots, tools
            )
            return (await manager.start(order, caller)).text
        if not reference and given.action not in ("wait", "list"):
            raise ToolError(f"{given.action} needs agent_id.")
        named = [manager.target(reference, caller)] if reference else []
        text = given.message or given.prompt
        match given.action:
            case "followup":
                return (await manager.followup(reference, text, caller)).text
            case "message":
                if not text.strip():
                    raise ToolError("message needs a message.")
                return (await manager.message(reference, text, caller)).text
            case "interrupt" | "cancel":
                return await manager.interrupt(reference, caller, discard=given.action == "cancel")
            case "diff":
                return manager.team.shop.bounded(
                    await merging.diff(manager.team, named[0]) or "No changes.", call.limit
                )
            case "merge":
                return await merging.merge(manager.team, named[0], worker.record, worker.bench.gate, call)
            case "wait":
                await self._wait(named or manager.tree.children(worker.record), bool(named), given.timeout)
        listed = [manager.tree.newest(each.lineage) for each in named] or list(
            manager.tree.descendants(worker.record)
        )
        return messages.roster(listed, call.limit) or "You have no children."

    async def _wait(self, children: list[AgentRecord], named: bool, seconds: float) -> None:
        worker, tree = self._worker, self._manager.tree

        def over() -> bool:
            mail = worker.team.journal.inbox(worker.record.lineage)
            news = any(each.has_words or (each.about and each.wakes and not named) for each in mail)
            return news or not any(tree.newest(each.lineage).live for each in children)

        if not over():
            async with worker.waiting():
                with anyio.move_on_after(seconds):
                    await worker.until(over)
