"""What the runner needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field

from codewhale.core.events import TextDelta
from codewhale.core.messages import AssistantMessage, Json, Message, ToolSpec

DEFAULT_WINDOW = 128_000

OnDelta = Callable[[TextDelta], None]


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    tool_choice: str = "auto"
    effort: str | None = None
    cache_key: str | None = None
    parameters: Json = field(default_factory=dict)  # added to the request's body as they are


@dataclass
class Limits:
    window: int = DEFAULT_WINDOW
    max_output: int | None = None
    adaptive_thinking: bool | None = None


@dataclass
class Backoff:
    """How to retry. All of a provider's agents share one, so that they hold back together."""

    attempts: int = 6
    first_delay: float = 1.0
    until: float = 0
    reason: str = ""


class Model(ABC):
    """Subclass it and write `complete` to bring a model of your own."""

    name = "custom/model"
    backoff: Backoff | None = None

    @abstractmethod
    async def complete(self, request: Request, on_delta: OnDelta) -> AssistantMessage:
        """One whole reply. Raise `ProviderError` if there is none."""

    def connect(self) -> "AbstractAsyncContextManager[Model]":
        """The model as one running agent uses it."""
        return nullcontext(self)

    async def limits(self) -> Limits:
        return Limits()
