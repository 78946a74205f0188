"""A rule of another agent's, once it has been put into our words."""

from codewhale.core.messages import Frozen


class Rule(Frozen):
    label: str  # as it was written, and where
    tool: str  # one of ours, `skill`, or a pattern of MCP tools
    pattern: str | None = None  # in our syntax; for `agent` and `skill` it matches a name
    unless: tuple["Rule", ...] = ()  # What one of these covers is an exception.
