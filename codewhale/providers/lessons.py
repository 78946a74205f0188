"""What a request can do without, and what one model has been found not to take."""

from dataclasses import field

from codewhale.core.data import frozen, mutable
from codewhale.core.messages import ToolSpec


@frozen
class OptionalPart:
    told: str  # It ends the sentence "The model took the request…".
    words: str  # A refusal that matches this pattern has the part tried first.


# The wires look for these names in `Request.without`. They stand in the order in which they are tried.
OPTIONAL_PARTS = {
    "usage": OptionalPart(
        "without stream_options, so tokens may go uncounted", "stream_options|include_usage"
    ),
    "eager": OptionalPart("without eager streaming of tool arguments", "eager_input"),
    "summaries": OptionalPart("without asking to see its reasoning", r"display|reasoning\.summary"),
    "encryption": OptionalPart("without asking for encrypted reasoning", "encrypted content is not"),
    "cache": OptionalPart("without hints for the prompt cache", "cache_control|prompt_cache"),
    "cap": OptionalPart("with the usual cap on output; see max_output_tokens", r"max_(\w+_)?tokens"),
    "choice": OptionalPart("without tool_choice", "tool.choice"),
    "thoughts": OptionalPart("without the text of its earlier reasoning", "property 'reasoning"),
    "effort": OptionalPart("without the effort, so it runs at its own default", "effort|thinking\\.type"),
    "roles": OptionalPart("with user and assistant in strict turns", "alternat"),
    "system": OptionalPart("with the system prompt as a user's message", "system role"),
}


@frozen
class Omissions:
    """What is left out of a request as it is sent. The saved history keeps all of it."""

    parts: frozenset[str] = frozenset()  # optional parts, and also "images" and "reasoning"
    efforts: frozenset[str | None] = frozenset()  # A model that refuses one level may take another.
    tools: tuple[ToolSpec, ...] = ()
    most_tools: int | None = None

    def __or__(self, other: "Omissions") -> "Omissions":
        return Omissions(
            self.parts | other.parts,
            self.efforts | other.efforts,
            (*self.tools, *(tool for tool in other.tools if tool not in self.tools)),
            min(filter(None, [self.most_tools, other.most_tools]), default=None),
        )


@mutable
class Lessons:
    """All agents on a model share them. They end with the process, since a server may be mended."""

    omissions: Omissions = Omissions()
    cures: dict[str, str] = field(default_factory=dict)  # from a refusal's wording to the rung that cured it
