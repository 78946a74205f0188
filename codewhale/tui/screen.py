"""The main screen. It draws the view, and has the keys that only move about. The app has those that act.

Events only mark what is stale, and one task brings it up to date.
"""

import asyncio
from collections.abc import Callable

from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.screen import Screen
from textual.widgets import Input

from codewhale.core.errors import CodewhaleError
from codewhale.core.events import Announcement, TextDelta, ToolOutput
from codewhale.protocol.client import Client
from codewhale.protocol.events import AgentEvent, AgentUpdated, ClientEvent, WholeView
from codewhale.protocol.view import SessionView
from codewhale.tui import bars
from codewhale.tui.approval import ApprovalBox
from codewhale.tui.bars import Bar
from codewhale.tui.chat import Block, Chat
from codewhale.tui.composer import Composer
from codewhale.tui.drawing import Painter
from codewhale.tui.panel import ACTIONS, AgentPanel
from codewhale.tui.suggestions import Suggestions
from codewhale.tui.transcript_view import TranscriptView

FRAME_SECONDS = 0.05
WIDE = 100  # With fewer columns the panel folds away.


class MainScreen(Screen[None]):
    AUTO_FOCUS = "Composer"
    # A key with priority acts before the next one is routed. Those that move the focus or the selection need
    # that when keys arrive together, as over a slow link. They first let the composer finish the earlier keys.
    BINDINGS = [
        Binding("escape", "to_composer", priority=True),
        Binding("escape", "app.escape"),
        Binding("ctrl+c", "app.copy_or_quit", priority=True),
        Binding("shift+tab", "app.cycle_mode"),
        Binding("ctrl+t", "toggle_panel", priority=True),
        Binding("alt+up", "step_agent(-1)", priority=True),
        Binding("alt+down", "step_agent(1)", priority=True),
        Binding("ctrl+y", "app.answer('^Y')", priority=True),
        Binding("ctrl+r", "app.answer('^R')"),
        Binding("ctrl+s", "app.answer('^S')"),
        Binding("ctrl+n", "app.answer('^N')"),
        Binding("ctrl+l", "app.inspect"),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("ctrl+end", "follow"),
        Binding("ctrl+o", "unfold"),
        Binding("ctrl+f", "search", priority=True),
        Binding("ctrl+g", "app.edit_draft"),
    ]

    def __init__(
        self,
        client: Client,
        view: SessionView,
        root_chat: Chat,
        painter: Painter,
        themes: list[str],
        submit: Callable[[str], None],
    ) -> None:
        super().__init__(id="_default")
        self._client, self._view = client, view
        self.chat = self._root_chat = root_chat
        self.transcript = TranscriptView(painter, self.chat.blocks)
        self.panel = AgentPanel(painter, view.tree, view.activities, self.look_at)
        self.approval_box = ApprovalBox(painter)
        self._bars = {name: Bar(id=name) for name in ("viewing", "heading", "todos", "popup", "status")}
        history = [block.text for block in self.chat.blocks if block.kind == "user"]
        suggestions = Suggestions(client, view, themes, lambda: self.chat.record)
        self.composer = Composer(suggestions, self._bars["popup"], history, submit)
        keys = [(key, name, f"app.on_selected('{name}')") for key, name in ACTIONS.items()]
        actions = Bar(bars.buttons(keys[:3]) + "\n" + bars.buttons(keys[3:]), id="actions")
        self._left = Vertical(self._bars["viewing"], self.transcript, id="main")
        self._side = Vertical(self._bars["heading"], self.panel, actions, id="side")
        self._search = Input(
            placeholder="Search: Enter finds the one before, Esc closes", id="search", compact=True
        )
        self._timer: asyncio.TimerHandle | None = None
        self._frame_is_due = asyncio.Event()
        self._tree_is_stale, self._was_busy = True, False
        self._branch = bars.git_branch(view.facts.root)

    def compose(self) -> ComposeResult:
        yield Horizontal(self._left, self._side, id="body")
        yield from (self._bars["todos"], self.approval_box, self._bars["popup"], self._search)
        yield Horizontal(Bar("›", id="caret"), self.composer, id="input")
        yield self._bars["status"]

    def note(self, event: ClientEvent) -> None:
        """The view has just taken this event."""
        if isinstance(event, Announcement):
            self.chat.add_note(Block("info", event.text))
        elif isinstance(event, AgentEvent) and isinstance(event.event, TextDelta | ToolOutput):
            if event.agent_id != self.chat.record.id:
                return  # The tick of each second is enough for the panel.
        else:
            self.chat.is_stale = self._root_chat.is_stale = True
            if isinstance(event, AgentUpdated | WholeView):
                self._tree_is_stale = True
        self.update_soon()

    def show_note(self, block: Block) -> Block:
        self.update_soon()
        return self.chat.add_note(block)

    def look_at(self, lineage: str) -> None:
        if lineage != self.chat.record.lineage:
            is_root = lineage == self._view.tree.root.lineage
            self.chat = self._root_chat if is_root else Chat(self._client, self._view, lineage)
        self._frame_is_due.set()
        self._update_panel()
        self.panel.select(lineage)

    def paint_with(self, painter: Painter) -> None:
        self.transcript.painter = self.panel.painter = self.approval_box.detail.painter = painter
        self.refresh(layout=True)
        self.update()

    def update_soon(self, delay: float = FRAME_SECONDS) -> None:
        loop = asyncio.get_running_loop()
        if self._timer and self._timer.when() <= loop.time() + delay:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_later(delay, self._frame_is_due.set)

    async def keep_up_to_date(self) -> None:
        while True:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            self._frame_is_due.clear()
            try:
                await self.chat.load()
            except CodewhaleError as error:
                self.show_note(Block("error", str(error)))
            self.update()
            await self._frame_is_due.wait()

    def update(self) -> None:
        if not self.app.is_running or not self.composer.is_mounted:
            return
        view, record = self._view, self.chat.record
        self.chat.update()
        self.transcript.show(self.chat.blocks)
        self._update_panel()
        busy = bool(view.live)
        if (view.approvals and not self.approval_box.approval) or (self._was_busy and not busy):
            self._branch = bars.git_branch(view.facts.root)
            if view.facts.bell and (view.approvals or record.cause != "user"):
                self.app.bell()
        self.approval_box.present(view.approvals, view.tree)
        self._bars["todos"].show(bars.todo_lines(self.chat.transcript.todos), layout=True)
        self._bars["viewing"].show(bars.viewing_line(record))
        self._bars["status"].show(bars.status_line(view, record, self._branch, not self._side.display))
        self.composer.placeholder = bars.placeholder(record)
        self._was_busy = busy
        if busy:
            self.update_soon(1)

    def _update_panel(self) -> None:
        wide, focused = self.app.size.width >= WIDE, self.focused is self.panel
        self._side.display = focused or (wide and len(self._view.tree.members) > 1)
        self._left.display = wide or not focused
        self._side.set_class(not wide, "alone")
        self.panel.asking = {approval.agent_id for approval in self._view.approvals}
        if self._tree_is_stale and self._side.display:
            self._tree_is_stale = False
            self.panel.rebuild()
            self._bars["heading"].show(bars.panel_heading(self._view))
        self.panel.redraw()

    def on_input_changed(self, event: Input.Changed) -> None:
        event.input.set_class(bool(event.value) and not self.transcript.find(event.value), "missing")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.transcript.find(event.value, again=True)

    def on_resize(self) -> None:
        self.update_soon()

    def on_descendant_focus(self) -> None:
        self.update_soon()

    def action_to_composer(self) -> None:
        if self.focused is self.composer:
            raise SkipAction
        self._search.display, self.transcript.picked = False, None
        self.set_focus(self.composer)

    async def action_toggle_panel(self) -> None:
        await self.composer.catch_up()
        self._side.display = True
        self.set_focus(self.composer if self.focused is self.panel else self.panel)
        self.update()

    async def action_step_agent(self, step: int) -> None:
        await self.composer.catch_up()
        self.panel.action_step(step)

    def action_page(self, direction: int) -> None:
        self.transcript.scroll_by(direction * max(1, self.transcript.size.height - 2))

    def action_follow(self) -> None:
        self.transcript.action_follow()

    def action_unfold(self) -> None:
        self.transcript.unfold = not self.transcript.unfold
        self.transcript.redraw()

    async def action_search(self) -> None:
        await self.composer.catch_up()
        self._search.display = True
        self.set_focus(self._search)
