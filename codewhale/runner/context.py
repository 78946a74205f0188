"""One stretch of a run in one process: what the loop and its hooks work on."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from codewhale.core.errors import ProviderError
from codewhale.core.events import Event
from codewhale.core.messages import BYTES_PER_TOKEN, AssistantMessage, Message, ToolResult
from codewhale.core.run import AgentRun, Entry, Stopped, Suspended
from codewhale.providers.model import Backoff, Limits, Model, Request
from codewhale.runner.hooks import Hook, Stop, Suspend
from codewhale.runner.retry import with_retries

MAX_RESULT_BYTES = 48_000


@dataclass
class RunContext:
    run: AgentRun
    model: Model
    limits: Limits
    head: Request  # all of a request but its messages
    hooks: Sequence[Hook]

    def __post_init__(self) -> None:
        self.inner_hooks = [hook for hook in self.hooks if isinstance(hook, InnerHook)]
        self._backoff = self.model.backoff or Backoff()

    def share(self, fraction: float) -> int:
        """This part of the context window, in bytes."""
        return int(self.limits.window * BYTES_PER_TOKEN * fraction)

    @property
    def result_limit(self) -> int:
        return min(MAX_RESULT_BYTES, self.share(1 / 8))

    async def record(self, entry: Entry) -> None:
        """The only way in which a driven run changes."""
        self.run.apply(entry)
        for hook in self.inner_hooks:
            await hook.on_entry(entry)

    def emit(self, event: Event) -> None:
        for hook in self.inner_hooks:
            hook.on_event(event)

    def request(self, messages: Sequence[Message], tool_choice: str) -> Request:
        return replace(self.head, messages=messages, tool_choice=tool_choice)

    async def ask(self, request: Request, quietly: bool = False) -> AssistantMessage:
        on_delta = (lambda _: None) if quietly else self.emit
        return await with_retries(lambda: self.model.complete(request, on_delta), self._backoff, self.emit)

    async def halt(self, action: Stop | Suspend | None) -> None:
        if isinstance(action, Suspend):
            raise Suspended(action.reason, self.run)
        if isinstance(action, Stop):
            for call in self.run.pending_calls:
                if call.id not in self.run.started:
                    await self.record(
                        ToolResult(call_id=call.id, content=f"not run: {action.reason}", is_error=True)
                    )
            raise Stopped(action.reason, self.run)


class InnerHook(Hook):
    """The further places that our own journal, inbox and compaction need. Not public."""

    def around(self, context: RunContext) -> AbstractContextManager[object]:
        return nullcontext()

    async def on_entry(self, entry: Entry) -> None:
        """The run has taken an entry. The loop waits, so a journal can commit it first."""

    def on_event(self, event: Event) -> None:
        """Something passing has happened, such as a piece of text."""

    async def between_steps(self, context: RunContext) -> None:
        """No call is pending. A message recorded here is read next, even if the model had answered."""

    async def recover(self, context: RunContext, error: ProviderError) -> bool:
        """Whether the run was changed so that the failed request is worth making again."""
        return False
