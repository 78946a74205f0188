"""The oldest request in the approval queue. It takes no focus, and no key that types."""

import re
import time

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content

from codewhale.core.approvals import Approval
from codewhale.core.text import one_line
from codewhale.core.tree import Tree
from codewhale.tui.bars import Bar, buttons
from codewhale.tui.chat import Block
from codewhale.tui.drawing import Painter
from codewhale.tui.transcript_view import TranscriptView

GRACE_SECONDS = (
    0.3  # A new request ignores keys for so long, so that an answer to the last cannot land on it.
)
MAX_LINES = 10
MAX_OFFER_LENGTH = 150
KEY_OF_OFFER = {"always": "^R", "prefix": "^S", "session": "^S"}  # No request offers both of the last two.


class ApprovalBox(Vertical):
    def __init__(self, painter: Painter) -> None:
        super().__init__()
        self.approval: Approval | None = None
        self.detail = TranscriptView(painter, follow=False)
        self.detail.can_focus = False
        self._title, self._keys = Bar(classes="title"), Bar()
        self._shown_at = 0.0

    def compose(self) -> ComposeResult:
        yield from (self._title, self.detail, self._keys)

    @property
    def answerable(self) -> Approval | None:
        return self.approval if time.monotonic() - self._shown_at >= GRACE_SECONDS else None

    def present(self, pending: list[Approval], agents: Tree) -> None:
        approval, self.display = next(iter(pending), None), bool(pending)
        if approval:
            asker = agents.records[approval.agent_id].name
            title = one_line(f"? {asker} asks to {approval.title}", 200)
            if len(pending) > 1:
                title += f"   (+{len(pending) - 1} more)"
            self._title.show(Content(title), layout=True)
        if approval is self.approval:
            return
        self.approval, self._shown_at = approval, time.monotonic()
        if approval:
            block = detail_of(approval)
            lines = len(self.detail.painter.lines(block, self.screen.size.width - 6, False))
            room = min(MAX_LINES, self.screen.size.height // 4)
            self.detail.show([block])
            self.detail.top, self.detail.display = (0, 0), bool(approval.detail)
            self.detail.styles.height = min(lines, room)
            keys = [("^Y", "allow once", "app.answer('^Y')"), ("^N", "deny", "app.answer('^N')")]
            if lines > room:
                keys.append(("^L", f"see all {lines} lines", "app.inspect"))
            rows = [buttons(keys) + Content.styled("or /deny\xa0REASON", "$muted")]
            for offer in approval.offers:
                key = KEY_OF_OFFER[offer.name]
                label = one_line(offer.label, MAX_OFFER_LENGTH)
                rows.append(buttons([(key, label, f"app.answer('{key}')")], gap=""))
            self._keys.update(Content("\n").join(rows))


def detail_of(approval: Approval) -> Block:
    if approval.syntax == "diff":  # The diff's header is dropped, since the title names the file.
        return Block("diff", re.sub(r"\A--- .*\n\+\+\+ .*\n", "", approval.detail))
    return Block("plain", approval.detail)
