"""The app: it follows a client's events, and turns keys and lines into its requests."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Self

from textual.app import SystemCommand
from textual.markup import escape
from textual.screen import Screen

from codewhale.core.errors import CodewhaleError, UsageError
from codewhale.core.events import ToolOutput
from codewhale.core.records import CRASH
from codewhale.core.text import nearest, one_line
from codewhale.protocol import requests
from codewhale.protocol.client import Client, OwnerGoneError
from codewhale.protocol.describe import describe_cut_off
from codewhale.protocol.events import AgentEvent, AgentUpdated, ClientEvent
from codewhale.protocol.view import SessionView
from codewhale.session.warm_up import warm_up
from codewhale.tui.approval import KEY_OF_OFFER, detail_of
from codewhale.tui.chat import Block, Chat
from codewhale.tui.drawing import Painter
from codewhale.tui.editor import edit_in_editor
from codewhale.tui.leaving import Departure, Exits, Hosting
from codewhale.tui.lines import LineRunner
from codewhale.tui.screen import MainScreen
from codewhale.tui.screen_commands import ScreenCommands
from codewhale.tui.themes import ThemedApp
from codewhale.tui.transcript_view import TranscriptView

WARM_UP_SECONDS = 0.3
QUIT_SECONDS = 3  # between the two presses of Ctrl+C
_NEXT_MODE = {"plan": "ask", "ask": "edit"}  # `full` is left out, since agents would act on it in passing.


class WhaleApp(ThemedApp[Departure]):
    @classmethod
    async def create(
        cls, client: Client, draft: str = "", prompt: str | None = None, hosting: Hosting = "owned"
    ) -> Self:
        """`draft` waits in the composer, and `prompt` is sent at once."""
        events = client.events()
        if not (first := await anext(events, None)):
            raise OwnerGoneError("The session was closed just now.", was_begun=False)
        view = SessionView(first)
        root_chat = Chat(client, view, view.tree.root.lineage)
        await root_chat.load()
        return cls(client, events, view, root_chat, draft, (prompt or "").strip(), hosting)

    def __init__(
        self,
        client: Client,
        events: AsyncIterator[ClientEvent],
        view: SessionView,
        root_chat: Chat,
        draft: str,
        prompt: str,
        hosting: Hosting,
    ) -> None:
        super().__init__()
        self.view, self._client, self._events = view, client, events
        self._draft, self._prompt, self._quit_by = draft, prompt, 0.0
        theme = view.facts.theme.lower()
        if theme not in self.palettes:
            self.theme_problems.append(f"There is no theme {theme!r}.{nearest(theme, self.palettes)}")
        self.use_theme(theme if theme in self.palettes else "dark")
        painter = Painter(self.palettes[self.theme_name])
        self.main = MainScreen(client, view, root_chat, painter, list(self.palettes), self.submit)
        self._hosting, self._exits = hosting, Exits(self, view, hosting)
        self._commands = ScreenCommands(self, self.main, view, self._exits)
        self._lines = LineRunner(self, self.main, client, self._commands.by_name, self._commands.reopen)

    def get_default_screen(self) -> Screen[Any]:
        return self.main

    def on_mount(self) -> None:
        main = self.main
        if self._draft:
            main.composer.set_text(self._draft)
        if cut_off := self.view.tree.cut_off():
            main.show_note(Block("info", describe_cut_off(cut_off)))
        elif not main.chat.blocks and not self._prompt and not self._draft:
            welcome = (
                f"codewhale, in {self.view.facts.folder}\nAsk for a change. /help lists commands and keys."
            )
            main.show_note(Block("quiet", welcome))
        for problem in self.theme_problems:
            main.show_note(Block("info", problem))
        self.run_worker(self._follow_events)  # type: ignore[arg-type]
        self.run_worker(main.keep_up_to_date)  # type: ignore[arg-type]
        self.set_timer(WARM_UP_SECONDS, partial(self._do, warm_up))
        if self._prompt:
            self.submit(self._prompt)

    def submit(self, text: str) -> None:
        """The line goes with the agent and the request that are on the screen at this instant."""
        approval = self.main.approval_box.answerable
        request = requests.RunLine(text, self.main.chat.record.id, approval.id if approval else None)
        self.main.transcript.action_follow()
        self._do(partial(self._lines.run, request), draft=text)

    def on_transcript_view_copied(self, event: TranscriptView.Copied) -> None:
        self.main.transcript.picked = None
        self._do(partial(self._commands.copy, event.text))

    def action_escape(self) -> None:
        record = self.main.chat.record
        if call_id := self._lines.newest_command():
            self._do(partial(self._client.request, requests.StopCommand(call_id)))
        elif not self.main.composer.close_popup() and record.live:
            self._do(partial(self._client.request, requests.RunLine("/interrupt", record.id)))

    def action_copy_or_quit(self) -> None:
        transcript, composer = self.main.transcript, self.main.composer
        if transcript.picked:
            transcript.action_copy()
        elif composer.selected_text:
            self._do(partial(self._commands.copy, composer.selected_text))
        elif composer.text:
            composer.set_text("")
        elif time.monotonic() < self._quit_by:
            self._do(self._exits.leave)
        else:
            self._quit_by = time.monotonic() + QUIT_SECONDS
            self.notify("Press Ctrl+C again to quit.", timeout=QUIT_SECONDS)

    async def action_quit(self) -> None:
        self._do(self._exits.leave)

    def action_cycle_mode(self) -> None:
        mode = _NEXT_MODE.get(self.view.facts.mode, "plan")
        self._do(partial(self._lines.run, requests.RunLine(f"/mode {mode}")))

    def action_on_selected(self, command: str) -> None:
        self._do(partial(self._lines.run, requests.RunLine(f"/{command} {self.main.chat.record.id}")))

    def action_answer(self, key: str) -> None:
        """The answer names the request that is on the screen now, whatever waits by the time that it arrives."""
        if not (approval := self.main.approval_box.answerable):
            return
        ways = {"^Y": "once", **{KEY_OF_OFFER[offer.name]: offer.name for offer in approval.offers}}
        if key == "^N":
            self._do(partial(self._client.request, requests.Deny(approval.id)))
        elif key in ways:
            self._do(partial(self._allow, approval.id, ways[key]))

    def action_inspect(self) -> None:
        from codewhale.tui.dialogs import Viewer

        async def inspect() -> None:
            if not approval:
                raise UsageError("No request waits for an answer.")
            viewer = Viewer(approval.title, detail_of(approval), self.main.transcript.painter, "allow once")
            if await viewer.ask(self):
                await self._allow(approval.id, "once")

        approval = self.main.approval_box.approval
        self._do(inspect)

    def action_edit_draft(self) -> None:
        async def edit() -> None:
            self.main.composer.set_text(await edit_in_editor(self, self.main.composer.whole_text))

        self._do(edit)

    def bell(self) -> None:
        if not self._batch_count:  # Otherwise the editor has the terminal.
            super().bell()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for command in self.view.facts.commands.values():
            needs_more = command.usage and not command.usage.startswith("[")
            act = partial(self.main.composer.set_text if needs_more else self.submit, f"/{command.name} ")
            yield SystemCommand(
                escape(one_line(f"/{command.name}")), escape(one_line(command.summary, 120)), act
            )

    async def _follow_events(self) -> None:
        async for event in self._events:
            self.view.apply(event)
            if isinstance(event, AgentEvent) and isinstance(event.event, ToolOutput):
                self._lines.note_output(event.event)
            self.main.note(event)
        if self._hosting == "attached":
            self._note_that_owner_is_gone()
        else:  # It was stopped from outside.
            self.exit(Departure("stop"))

    def _note_that_owner_is_gone(self) -> None:
        """What was live has stopped with it. Any request now fails with the reason, and offers to take over."""
        for record in self.view.live:
            record.end(CRASH)
            self.main.note(AgentUpdated(record, self.view.usage, None))
        self.view.approvals = []
        self._do(partial(self._client.request, requests.ListQueued("root")))

    async def _allow(self, approval_id: str, how: str) -> None:
        await self._lines.show(await self._client.request(requests.Allow(approval_id, how)))

    def _do(self, work: Callable[[], Awaitable[object]], draft: str = "") -> None:
        """Run it beside the keys. A refusal is shown, and `draft` then goes back into the composer."""

        async def run() -> None:
            try:
                await work()
            except (CodewhaleError, OSError) as error:
                self.main.show_note(Block("error", str(error)))
                if draft and not self.main.composer.text:
                    self.main.composer.set_text(draft)
                if isinstance(error, OwnerGoneError):
                    await self._commands.offer_to_take_over(str(error))
            self.main.update_soon()

        self.run_worker(run)  # type: ignore[arg-type]
