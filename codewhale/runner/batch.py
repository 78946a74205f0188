"""Answering the calls of one turn, whether they are new or were cut off by a crash."""

import itertools
import os
from typing import Any

import anyio

from codewhale.core.data import mutable
from codewhale.core.errors import MachineError, StoreError, ToolError, UsageError
from codewhale.core.log import log
from codewhale.core.messages import ToolCall, ToolResult
from codewhale.core.run import ToolStarted
from codewhale.core.text import clip, to_json
from codewhale.runner.context import RunContext
from codewhale.runner.hooks import Rewrite, Skip, Stop, Suspend
from codewhale.runner.tool import INTERRUPTED, Call, Tool
from codewhale.runner.understanding import FindTool, InvalidCallError, parse_arguments, understand

SIDE_BY_SIDE = 8
NOT_RUN = "not run: a new message came first. Read it, then call again if this is still wanted."


@mutable
class Batch:
    context: RunContext
    find_tool: FindTool
    concurrency: int | None  # With None, only neighbouring read-only calls run side by side.
    skip_unstarted: bool

    async def answer(self, calls: list[ToolCall]) -> None:
        for together, neighbours in itertools.groupby(calls, self._may_overlap):
            group = list(neighbours)
            if together and len(group) > 1:
                await self.context.halt(await self._answer_together(group))
            else:
                for call in group:
                    await self.context.halt(await self._answer(call))

    def _may_overlap(self, call: ToolCall) -> bool:
        if self.concurrency:
            return self.concurrency > 1
        _, tool = understand(call, self.find_tool)
        return bool(tool and tool.read_only)

    async def _answer_together(self, calls: list[ToolCall]) -> Stop | Suspend | None:
        """Once one call halts or fails no other starts, and those under way are still saved."""
        waiting = iter(calls)
        endings: list[Stop | Suspend | Exception] = []

        async def work() -> None:
            while not endings and (call := next(waiting, None)):
                try:
                    if halt := await self._answer(call):
                        endings.append(halt)
                except Exception as error:
                    endings.append(error)

        async with anyio.create_task_group() as group:
            for _ in calls[: self.concurrency or SIDE_BY_SIDE]:
                group.start_soon(work)
        ending = endings[0] if endings else None
        if isinstance(ending, Exception):
            raise ending
        return ending

    async def _answer(self, call: ToolCall) -> Stop | Suspend | None:
        context, (call, tool) = self.context, understand(call, self.find_tool)
        earlier = context.run.started.get(call.id)
        mark = earlier or ToolStarted(call_id=call.id, name=call.name, key=os.urandom(8).hex())
        running = Call(mark, earlier is not None, context.result_limit, context.emit, context.record)
        if earlier:
            settled = await tool.settle(running) if tool else running.result(INTERRUPTED, is_error=True)
            if settled:
                await self._record_result(call, settled)
                return None
        elif self.skip_unstarted:
            await self._record_result(call, running.result(NOT_RUN, is_error=True))
            return None
        try:
            # This raises first, so that hooks never see a call that cannot run.
            parse_arguments(call, tool, context)
            for hook in context.hooks:
                match await hook.before_tool(context.run, call):
                    case Rewrite(arguments):
                        call = call.model_copy(update={"arguments": to_json(arguments)})
                    case Skip(reason):
                        await self._record_result(call, running.result(f"not run: {reason}", is_error=True))
                        return None
                    case Stop() | Suspend() as halt:
                        return halt
            result = await self._run(running, *parse_arguments(call, tool, context))
        except InvalidCallError as problem:
            result = ToolResult(call_id=call.id, content=str(problem), is_error=True, invalid=True)
        await self._record_result(call, result)
        return None

    async def _run(self, running: Call, tool: Tool[Any], arguments: Any) -> ToolResult:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if not tool.begins_itself:
            await running.begin()
        try:
            return await tool.run(running, arguments)
        except (StoreError, MachineError):
            raise
        except (ToolError, UsageError) as error:
            return running.result(str(error), is_error=True)
        except Exception as error:
            log.exception("The tool %s raised an exception.", tool.name)
            return running.result(f"{type(error).__name__}: {error}", is_error=True)

    async def _record_result(self, call: ToolCall, result: ToolResult) -> None:
        try:
            for hook in self.context.hooks:
                result = await hook.after_tool(self.context.run, call, result) or result
        finally:  # The effect has happened, so its result is recorded even if a hook fails.
            content = clip(result.content, self.context.result_limit, "ask for less at once")
            await self.context.record(result.model_copy(update={"call_id": call.id, "content": content}))
