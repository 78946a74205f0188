"""What follows an answer in plan mode: carry it out, or keep planning. Like an approval, it takes no typing."""

import time

from textual.content import Content

from codewhale.protocol.view import SessionView
from codewhale.tui.approval import GRACE_SECONDS
from codewhale.tui.bars import Bar, buttons

_KEYS = [
    ("^Y", "in edit mode", "app.answer('allow')"),
    ("^S", "in ask mode", "app.answer('grant')"),
    ("^N", "keep planning", "app.answer('deny')"),
]


class PlanChoice(Bar):
    def __init__(self, view: SessionView) -> None:
        super().__init__()
        self._view, self._shown_at = view, 0.0
        self._settled_step = 0  # The root's answers up to this step are no plan that waits.

    @property
    def is_answerable(self) -> bool:
        return self.display and time.monotonic() - self._shown_at >= GRACE_SECONDS

    def present(self, is_root_in_view: bool) -> None:
        root = self._view.tree.root
        if self._view.facts.mode != "plan":
            self._settled_step = root.steps
        has_plan = root.status == "completed" and root.result and root.steps > self._settled_step
        if not (has_plan and is_root_in_view) or self._view.live:
            self.show(Content())
        elif not self.display:
            self._shown_at = time.monotonic()
            self.show(Content.styled("Carry out this plan?   ", "bold") + buttons(_KEYS), layout=True)

    def settle(self) -> None:
        self._settled_step = self._view.tree.root.steps
        self.show(Content())
