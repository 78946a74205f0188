"""Who asks the manager for something, and what they get back."""

from dataclasses import dataclass
from typing import Literal

from codewhale.core.records import AgentRecord


@dataclass(frozen=True)
class Outcome:
    kind: Literal["started", "resumed", "delivered", "queued"]
    record: AgentRecord
    text: str  # for whoever asked


@dataclass(frozen=True)
class Caller:
    """An agent that acts through its `agent` tool. Without one, the user does."""

    record: AgentRecord
    key: str | None = None  # of the call: its answer is saved with its effect, so it has only one
