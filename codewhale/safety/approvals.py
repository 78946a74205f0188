"""One queue of questions for the user, from every agent in the tree."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import anyio

from codewhale.core.errors import ToolError


@dataclass(eq=False)
class Approval:
    agent_id: str
    call_id: str
    title: str  # what is asked for, such as "edit src/dates.py"
    detail: str = ""
    syntax: Literal["diff", "bash", "text"] = "text"
    rules: list[str] = field(default_factory=list)  # what "always" saves; without any it is not offered
    refusal: str | None = None
    answered: anyio.Event = field(default_factory=anyio.Event)


class Approvals:
    def __init__(
        self,
        interactive: bool = False,
        on_change: Callable[[Approval], None] = lambda _: None,
        remember: Callable[[list[str]], None] = lambda _: None,
    ) -> None:
        self.pending: list[Approval] = []
        self._interactive, self._on_change, self._remember = interactive, on_change, remember

    async def ask(self, approval: Approval) -> None:
        """Returns if the user allows it."""
        if not self._interactive:
            rules = f", or the allow rule {', '.join(approval.rules)}" if approval.rules else ""
            raise ToolError(
                f"denied: to {approval.title} needs approval, and nobody can be asked in this run. "
                f"It takes a wider --mode{rules}."
            )
        self.pending.append(approval)
        self._on_change(approval)
        try:
            await approval.answered.wait()
        finally:
            self._close(approval)
        if approval.refusal is not None:
            raise ToolError(f"denied by the user{': ' if approval.refusal else '.'}{approval.refusal}")

    def allow(self, approval: Approval, always: bool = False) -> None:
        if always and approval.rules:
            self._remember(approval.rules)
            for other in [each for each in self.pending if each.rules == approval.rules]:
                self._close(other)
        self._close(approval)

    def deny(self, approval: Approval, reason: str = "") -> None:
        if approval in self.pending:
            approval.refusal = reason
            self._close(approval)

    def _close(self, approval: Approval) -> None:
        if approval in self.pending:
            self.pending.remove(approval)
            approval.answered.set()
            self._on_change(approval)
