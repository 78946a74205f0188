"""The main screen and its keys. Events only mark what is stale, and one timer brings it up to date."""

import asyncio
import time
from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING

from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input

from codewhale.core.errors import UsageError
from codewhale.core.events import AgentChanged, Event, Notice, TextDelta, ToolOutput
from codewhale.core.text import one_line
from codewhale.tui import bars
from codewhale.tui.activity import Activity
from codewhale.tui.approval import KEY_OF_OFFER, ApprovalBox, detail_of
from codewhale.tui.bars import Bar
from codewhale.tui.chat import Block, Chat
from codewhale.tui.commands import run_command
from codewhale.tui.composer import Composer
from codewhale.tui.drawing import Painter
from codewhale.tui.panel import ACTIONS, AgentPanel
from codewhale.tui.suggestions import Suggestions
from codewhale.tui.transcript import Transcript

if TYPE_CHECKING:
    from codewhale.tui.app import WhaleApp

FRAME_SECONDS = 0.05
WIDE = 100  # columns; with fewer the panel folds away
_NEXT_MODE = {"plan": "ask", "ask": "edit"}  # never `full`: agents would act on it in passing


class MainScreen(Screen[None]):
    AUTO_FOCUS = "Composer"
    # A key with priority acts before the next one is routed. Those that move the focus or the selection need
    # that when keys arrive together, as over a slow link. They first let the composer finish the earlier keys.
    BINDINGS = [
        Binding("escape", "to_composer", priority=True),
        Binding("escape", "escape"),
        Binding("ctrl+c", "copy_or_quit", priority=True),
        Binding("shift+tab", "cycle_mode"),
        Binding("ctrl+t", "toggle_panel", priority=True),
        Binding("alt+up", "step_agent(-1)", priority=True),
        Binding("alt+down", "step_agent(1)", priority=True),
        Binding("ctrl+y", "answer('once')", priority=True),
        Binding("ctrl+r", "answer('^R')"),
        Binding("ctrl+s", "answer('^S')"),
        Binding("ctrl+n", "answer('deny')"),
        Binding("ctrl+l", "inspect"),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("ctrl+end", "follow"),
        Binding("ctrl+o", "unfold"),
        Binding("ctrl+f", "search", priority=True),
        Binding("ctrl+g", "edit_draft"),
    ]

    def __init__(self, whale: "WhaleApp", painter: Painter) -> None:
        super().__init__(id="_default")
        self.whale, self.session = whale, (session := whale.session)
        self.activities: defaultdict[str, Activity] = defaultdict(Activity)
        self.chat = self._root_chat = Chat(session, session.tree.root.lineage)
        self.chat.update(Activity(), set())
        self.transcript = Transcript(painter, self.chat.blocks)
        self.panel = AgentPanel(painter, session.tree, self.activities, self.look_at)
        self.approval_box = ApprovalBox(painter)
        self._bars = {name: Bar(id=name) for name in ("viewing", "heading", "todos", "popup", "status")}
        history = [block.text for block in self.chat.blocks if block.kind == "user"]
        self.composer = Composer(Suggestions(whale), self._bars["popup"], history, whale.submit)
        keys = [(key, name, f"on_selected('{name}')") for key, name in ACTIONS.items()]
        actions = Bar(bars.buttons(keys[:3]) + "\n" + bars.buttons(keys[3:]), id="actions")
        self._left = Vertical(self._bars["viewing"], self.transcript, id="main")
        self._side = Vertical(self._bars["heading"], self.panel, actions, id="side")
        self._search = Input(
            placeholder="Search: Enter finds the one before, Esc closes", id="search", compact=True
        )
        self._notices: list[str] = []
        self._frame: asyncio.TimerHandle | None = None
        self._tree_stale, self._was_busy, self._quit_by = True, False, 0.0
        self._branch = bars.git_branch(session.team.config.root)
        session.team.listeners.append(self._on_session_event)

    def compose(self) -> ComposeResult:
        yield Horizontal(self._left, self._side, id="body")
        yield from (self._bars["todos"], self.approval_box, self._bars["popup"], self._search)
        yield Horizontal(Bar("›", id="caret"), self.composer, id="input")
        yield self._bars["status"]

    def look_at(self, lineage: str) -> None:
        if lineage != self.chat.record.lineage:
            is_root = lineage == self.session.tree.root.lineage
            self.chat = self._root_chat if is_root else Chat(self.session, lineage)
        self.update()
        self.panel.select(lineage)

    def paint_with(self, painter: Painter) -> None:
        self.transcript.painter = self.panel.painter = self.approval_box.detail.painter = painter
        self.refresh(layout=True)
        self.update()

    def update_soon(self, delay: float = FRAME_SECONDS) -> None:
        loop = asyncio.get_running_loop()
        if self._frame and self._frame.when() <= loop.time() + delay:
            return
        if self._frame:
            self._frame.cancel()
        self._frame = loop.call_later(delay, self.call_next, self.update)

    def update(self) -> None:
        if self._frame:
            self._frame.cancel()
        self._frame = None
        if not self.whale.is_running or not self.composer.is_mounted:
            return
        session, record, pending = self.session, self.chat.record, self.session.approvals.pending
        while self._notices:
            self.chat.add(Block("info", self._notices.pop(0)))
        self.chat.update(
            self.activities[record.id], {each.call_id for each in pending if each.agent_id == record.id}
        )
        self.transcript.show(self.chat.blocks)
        self._update_panel()
        busy = bool(session.manager.workers)
        if (pending and not self.approval_box.approval) or (self._was_busy and not busy):
            self._branch = bars.git_branch(session.team.config.root)
            if session.team.config.settings.bell and (pending or record.cause != "user"):
                self.whale.bell()
        self.approval_box.present(pending, session.tree)
        self._bars["todos"].show(bars.todo_lines(self.chat.todos), layout=True)
        self._bars["viewing"].show(bars.viewing_line(record))
        self._bars["status"].show(bars.status_line(session, record, self._branch, not self._side.display))
        verb = "Steer" if record.live else "Message" if record.is_root else "Follow up with"
        self.composer.placeholder = Content(f"{verb} {one_line(record.name)}…")
        self._was_busy = busy
        if busy:
            self.update_soon(1)

    def _update_panel(self) -> None:
        wide, focused = self.whale.size.width >= WIDE, self.focused is self.panel
        self._side.display = focused or (wide and len(self.session.tree.members) > 1)
        self._left.display = wide or not focused
        self._side.set_class(not wide, "alone")
        self.panel.asking = {each.agent_id for each in self.session.approvals.pending}
        if self._tree_stale and self._side.display:
            self._tree_stale = False
            self.panel.rebuild()
            self._bars["heading"].show(bars.panel_heading(self.session))
        self.panel.redraw()

    def _on_session_event(self, agent_id: str, event: Event) -> None:
        self.activities[agent_id].note(event)
        if isinstance(event, Notice):
            self._notices.append(event.text)
        elif isinstance(event, AgentChanged):
            self._tree_stale = True
        elif isinstance(event, TextDelta | ToolOutput) and agent_id != self.chat.record.id:
            return  # the tick of each second is enough for the panel
        self.update_soon()

    def on_transcript_copied(self, event: Transcript.Copied) -> None:
        self.transcript.picked = None
        self.whale.do(partial(self.whale.copy, event.text))

    def on_input_changed(self, event: Input.Changed) -> None:
        event.input.set_class(bool(event.value) and not self.transcript.find(event.value), "missing")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.transcript.find(event.value, again=True)

    def on_resize(self) -> None:
        self.update_soon()

    def on_descendant_focus(self) -> None:
        self.update_soon()

    def action_escape(self) -> None:
        async def interrupt() -> None:
            await self.session.manager.interrupt(self.chat.record.id)

        if self.whale.own_commands:
            self.whale.own_commands.pop().cancel()
        elif not self.composer.close_popup() and self.chat.record.live:
            self.whale.do(interrupt)

    def action_to_composer(self) -> None:
        if self.focused is self.composer:
            raise SkipAction
        self._search.display, self.transcript.picked = False, None
        self.set_focus(self.composer)

    def action_copy_or_quit(self) -> None:
        if self.transcript.picked:
            self.transcript.action_copy()
        elif self.composer.selected_text:
            self.whale.do(partial(self.whale.copy, self.composer.selected_text))
        elif self.composer.text:
            self.composer.set_text("")
        elif time.monotonic() < self._quit_by:
            self.whale.exit()
        else:
            self._quit_by = time.monotonic() + 3
            self.notify("Press Ctrl+C again to quit. What is live is saved.", timeout=3)

    def action_cycle_mode(self) -> None:
        self.whale.do(partial(self.session.set_mode, _NEXT_MODE.get(self.session.mode, "plan")))

    async def action_toggle_panel(self) -> None:
        await self.composer.catch_up()
        self._side.display = True
        self.set_focus(self.composer if self.focused is self.panel else self.panel)
        self.update()

    async def action_step_agent(self, step: int) -> None:
        await self.composer.catch_up()
        self.panel.action_step(step)

    def action_on_selected(self, command: str) -> None:
        self.whale.do(partial(run_command, self.whale, f"{command} {self.chat.record.id}"))

    def action_answer(self, verdict: str) -> None:
        """The answer names the request that is on the screen now, whatever waits by the time that it is given."""
        if not (approval := self.approval_box.answerable):
            return
        offered = [offer.name for offer in approval.offers if KEY_OF_OFFER[offer.name] == verdict]

        async def answer() -> str | None:
            if verdict == "deny":
                self.session.approvals.deny(approval.id)
            elif verdict == "once" or offered:
                return await self.session.allow(approval.id, offered[0] if offered else "once")
            return None

        self.whale.do(answer)

    def action_inspect(self) -> None:
        async def inspect() -> None:
            if not (approval := self.approval_box.approval):
                raise UsageError("No request waits for an answer.")
            if await self.whale.view(approval.title, detail_of(approval), "allow once"):
                await self.session.allow(approval.id)

        self.whale.do(inspect)

    def action_page(self, direction: int) -> None:
        self.transcript.scroll_by(direction * max(1, self.transcript.size.height - 2))

    def action_follow(self) -> None:
        self.transcript.action_follow()

    def action_unfold(self) -> None:
        self.transcript.unfold ^= True
        self.transcript.redraw()

    async def action_search(self) -> None:
        await self.composer.catch_up()
        self._search.display = True
        self.set_focus(self._search)

    def action_edit_draft(self) -> None:
        self.whale.do(self.whale.edit_draft)
