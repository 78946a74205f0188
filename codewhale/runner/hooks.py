"""The places where code can watch or steer a run."""

from dataclasses import dataclass

from codewhale.core.messages import AssistantMessage, Json, ToolCall, ToolResult
from codewhale.core.run import AgentRun
from codewhale.providers.model import Request


@dataclass(frozen=True)
class Rewrite:
    """Run the call with these arguments. The history keeps what the model wrote."""

    arguments: Json


@dataclass(frozen=True)
class Skip:
    """Do not run the call, and give the model this reason."""

    reason: str


@dataclass(frozen=True)
class Stop:
    """End the run with `Stopped`."""

    reason: str = "stopped by a hook"


@dataclass(frozen=True)
class Suspend:
    """Hand the run back with `Suspended`, to be resumed at this very point."""

    reason: str = "suspended by a hook"


class Hook:
    """Override what you need. Hooks run in the order added, and returning None goes on."""

    async def before_model(self, run: AgentRun, request: Request) -> Stop | Suspend | None:
        return None

    async def after_model(self, run: AgentRun, reply: AssistantMessage) -> Stop | Suspend | None:
        """The reply is already in the run."""
        return None

    async def before_tool(self, run: AgentRun, call: ToolCall) -> Rewrite | Skip | Stop | Suspend | None:
        return None

    async def after_tool(self, run: AgentRun, call: ToolCall, result: ToolResult) -> ToolResult | None:
        """A result that is returned replaces this one."""
        return None
