"""`Agent` is the environment of a run, and `AgentRunner` the only loop."""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import anyio
from pydantic import BaseModel, ValidationError

from codewhale.config.files import explain
from codewhale.config.loading import load_config
from codewhale.core.errors import UsageError
from codewhale.core.events import Event, Retrying, TextDelta
from codewhale.core.messages import AssistantMessage, Json, Message, ToolResult, Usage, UserMessage, as_text
from codewhale.core.run import AgentRun, CallModel, CallTools, Done, Entry, RunError, ToolStarted
from codewhale.core.text import to_json
from codewhale.providers.model import Model, Request
from codewhale.providers.registry import Providers
from codewhale.runner.batch import Batch
from codewhale.runner.context import InnerHook, RunContext
from codewhale.runner.hooks import Hook
from codewhale.runner.memory import Memory
from codewhale.runner.tool import FunctionTool, Tool

MAX_OUTPUT_RETRIES = 2


@dataclass(frozen=True)
class Response:
    output: Any  # the answer's text, or an instance of the agent's `output_type`
    usage: Usage  # of the whole run, including what it used before it was resumed
    messages: list[Message]  # from the prompt on
    run: AgentRun


StreamEvent = TextDelta | Retrying | AssistantMessage | ToolStarted | ToolResult | Response


class Agent:
    def __init__(
        self,
        model: str | Model,
        *,
        preamble: str = "",
        tools: Iterable[Callable[..., Any] | Tool[Any]] = (),
        hooks: Iterable[Hook] = (),
        output_type: type[BaseModel] | None = None,
        memory: Memory | None = None,
        effort: str | None = None,
        parameters: Json | None = None,
    ) -> None:
        if isinstance(model, str):
            model = Providers(load_config(Path.cwd(), needs_rules=False).settings).model(model)
        self._model = model
        by_name: dict[str, Tool[Any]] = {}
        for given in tools:
            tool = given if isinstance(given, Tool) else FunctionTool(given)
            if by_name.setdefault(tool.name, tool) is not tool:
                raise UsageError(f"Two tools are named {tool.name!r}.")
        self._find_tool: Callable[[str], Tool[Any] | None] = by_name.get
        self._hooks, self._output_type, self._memory = list(hooks), output_type, memory
        if output_type:
            schema = to_json(output_type.model_json_schema())
            instruction = f"Your final answer must be only JSON that fits this schema: {schema}"
            preamble = f"{preamble}\n\n{instruction}".strip()
        specs = [tool.spec for tool in by_name.values()]
        self._head = Request(preamble, (), specs, effort=effort, parameters=parameters or {})

    def runner(self, prompt: str) -> "AgentRunner":
        return AgentRunner(self, AgentRun.start(prompt), fresh=True)

    def resume(self, run: AgentRun) -> "AgentRunner":
        return AgentRunner.resume(self, run)

    @classmethod
    def _stored(
        cls, model: Model, head: Request, find_tool: Callable[[str], Tool[Any] | None], hooks: list[Hook]
    ) -> Self:
        """A session's agent: it sends the prompt and definitions that it began with, and binds to today's tools."""
        agent = cls(model, hooks=hooks)
        agent._head, agent._find_tool = head, find_tool
        return agent

    @asynccontextmanager
    async def _connect(self, run: AgentRun, hooks: list[Hook]) -> AsyncIterator[RunContext]:
        async with self._model.connect() as model:
            # The first message stays the same when a run is resumed, so the cache key does too.
            opening = "".join(map(as_text, run.messages[:1])).encode()
            head = replace(
                self._head, cache_key=self._head.cache_key or hashlib.sha256(opening).hexdigest()[:32]
            )
            context = RunContext(run, model, await model.limits(), head, hooks)
            with ExitStack() as stack:
                for hook in context.inner_hooks:
                    stack.enter_context(hook.around(context))
                yield context


class AgentRunner:
    """Drives a run in place. Each option returns the runner."""

    def __init__(
        self, agent: Agent, run: AgentRun, *, fresh: bool = False, skip_unstarted: bool = False
    ) -> None:
        self.state = run
        self._agent, self._fresh, self._skip_unstarted = agent, fresh, skip_unstarted
        self._hooks, self._memory = list(agent._hooks), agent._memory
        self._concurrency: int | None = None

    @classmethod
    def resume(cls, agent: Agent, run: AgentRun) -> Self:
        return cls(agent, run)

    def add_hook(self, hook: Hook) -> Self:
        self._hooks.append(hook)
        return self

    def max_turns(self, turns: int | None) -> Self:
        """The budget of the whole run, with the turns already taken."""
        self.state.max_turns = turns
        return self

    def max_invalid_turns(self, turns: int) -> Self:
        self.state.max_invalid_turns = turns
        return self

    def tool_choice(self, choice: str) -> Self:
        self.state.tool_choice = choice
        return self

    def tool_concurrency(self, calls: int) -> Self:
        if calls < 1:
            raise UsageError("tool_concurrency must be at least 1.")
        self._concurrency = calls
        return self

    def conversation(self, conversation: str) -> Self:
        self.state.conversation = conversation
        return self

    def without_memory(self) -> Self:
        self._memory = None
        return self

    async def run(self) -> Response:
        return await self._drive(self._hooks)

    async def stream(self) -> AsyncGenerator[StreamEvent, None]:
        """The events of `run()`, with the response last. The loop waits for the reader after each entry."""
        tap, scope = _Tap(), anyio.CancelScope()

        async def drive() -> None:
            with scope:
                tap.events.put_nowait(await self._drive([*self._hooks, tap]))

        task = asyncio.create_task(drive())
        task.add_done_callback(lambda _: tap.events.put_nowait(None))
        try:
            while (event := await tap.events.get()) is not None:
                yield event
                tap.events.task_done()
        finally:
            scope.cancel()
            with anyio.CancelScope(shield=True):
                await task

    async def _drive(self, hooks: list[Hook]) -> Response:
        await self._load_memory()
        async with self._agent._connect(self.state, hooks) as context:
            return await self._loop(context)

    async def _loop(self, context: RunContext) -> Response:
        while True:
            await anyio.lowlevel.checkpoint()
            if not context.run.pending_calls:
                self._skip_unstarted = False
                for hook in context.inner_hooks:
                    await hook.between_steps(context)
            match context.run.next_step():
                case CallModel() as step:
                    await _call_model(context, step)
                case CallTools(calls):
                    batch = Batch(context, self._agent._find_tool, self._concurrency, self._skip_unstarted)
                    await batch.answer(calls)
                case Done(text):
                    if response := await self._finish(context, text):
                        return response

    async def _load_memory(self) -> None:
        run, fresh, self._fresh = self.state, self._fresh, False
        if fresh and self._memory and run.conversation is not None:
            history = await self._memory.load(run.conversation)
            run.messages, run.history_length = [*history, *run.messages], len(history)

    async def _finish(self, context: RunContext, text: str) -> Response | None:
        run = context.run
        output: Any = text
        if output_type := self._agent._output_type:
            try:
                output = output_type.model_validate_json(re.sub(r"\A```\w*|```\Z", "", text.strip()))
            except ValidationError as error:
                if run.output_retries >= MAX_OUTPUT_RETRIES:
                    reason = f"the answer does not fit {output_type.__name__}: {explain(error)}"
                    raise RunError(reason, run) from error
                run.output_retries += 1
                correction = f"[Your answer does not fit the schema: {explain(error)}. Give only the JSON.]"
                await context.record(UserMessage(text=correction, source="system"))
                return None
        messages = run.messages[run.history_length :]
        if self._memory and run.conversation is not None and not run.remembered:
            await self._memory.append(run.conversation, messages)
            run.remembered = True
        return Response(output, run.usage, messages, run)


async def _call_model(context: RunContext, step: CallModel) -> None:
    run, request = context.run, context.request(step.messages, step.tool_choice)
    for hook in context.hooks:
        await context.halt(await hook.before_model(run, request))
    answer = await context.ask(request)
    reply = answer.reply
    if answer.rewritten:
        await context.record(answer.rewritten)
    run.offered = [spec.name for spec in request.tools]
    await context.record(reply)
    for hook in context.hooks:
        await context.halt(await hook.after_model(run, reply))
    if reply.stop == "refusal" and not reply.tool_calls:
        raise RunError(f"the model refused: {reply.refusal or reply.text or 'it gave no reason'}", run)


class _Tap(InnerHook):
    def __init__(self) -> None:
        self.events: asyncio.Queue[StreamEvent | None] = asyncio.Queue()

    def on_event(self, event: Event) -> None:
        if isinstance(event, TextDelta | Retrying | AssistantMessage | ToolStarted | ToolResult):
            self.events.put_nowait(event)

    async def on_entry(self, entry: Entry) -> None:
        self.on_event(entry)
        await self.events.join()
