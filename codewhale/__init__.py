"""Run an agent, save it between steps, and finish it later. See docs/library.md.

The names in `__all__` are the public API. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codewhale.core.errors import CodewhaleError, ProtocolError, ProviderError
    from codewhale.core.events import Retrying, TextDelta
    from codewhale.core.messages import AssistantMessage, Message, ToolCall, ToolResult, Usage, UserMessage
    from codewhale.core.run import (
        AgentRun,
        CallModel,
        CallTools,
        Done,
        MaxTurnsError,
        RunError,
        Stopped,
        Suspended,
        ToolStarted,
    )
    from codewhale.providers.model import Model, Request
    from codewhale.runner.agent import Agent, AgentRunner, Response
    from codewhale.runner.hooks import Hook, Rewrite, Skip, Stop, Suspend
    from codewhale.runner.memory import InMemory, Memory, SqliteMemory
    from codewhale.runner.telemetry import Telemetry
    from codewhale.tools.toolbox import coding_tools

__version__ = "0.1.0"

__all__ = [
    "Agent", "AgentRun", "AgentRunner", "AssistantMessage", "CallModel", "CallTools", "CodewhaleError",
    "Done", "Hook", "InMemory", "MaxTurnsError", "Memory", "Message", "Model", "ProtocolError",
    "ProviderError", "Request", "Response", "Retrying", "Rewrite", "RunError", "Skip", "SqliteMemory",
    "Stop", "Stopped", "Suspend", "Suspended", "Telemetry", "TextDelta", "ToolCall", "ToolResult",
    "ToolStarted", "Usage", "UserMessage", "coding_tools",
]  # fmt: skip

# Lightest first, so that a name from the core loads no HTTP client and no database.
_HOMES = (
    "core.errors", "core.messages", "core.run", "core.events", "providers.model", "runner.hooks",
    "runner.telemetry", "runner.memory", "runner.agent", "tools.toolbox",
)  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'codewhale' has no attribute {name!r}")
    modules = (import_module(f"codewhale.{home}") for home in _HOMES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
