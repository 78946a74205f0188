"""The app: a session on the screen, and what commands can do with both."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import anyio
from textual.app import SuspendNotSupported, SystemCommand
from textual.markup import escape
from textual.screen import Screen

from codewhale.core.errors import CodewhaleError, UsageError
from codewhale.core.messages import ToolCall, ToolResult
from codewhale.core.text import count, nearest, one_line, to_json
from codewhale.safety.approvals import Approval
from codewhale.session import chores
from codewhale.session.describe import describe_cut_off
from codewhale.session.session import Session
from codewhale.store.ownership import Ownership
from codewhale.store.sessions import SessionFolder
from codewhale.tui import outside
from codewhale.tui.chat import Block
from codewhale.tui.commands import all_commands, run_command
from codewhale.tui.drawing import Painter
from codewhale.tui.screen import MainScreen
from codewhale.tui.themes import ThemedApp

WARM_UP_SECONDS = 0.3


class WhaleApp(ThemedApp[None]):
    def __init__(self, session: Session, draft: str = "", prompt: str | None = None) -> None:
        super().__init__()
        self.session, self._draft, self._prompt = session, draft, prompt
        self.next_session: list[SessionFolder | None] = []  # where the user asked to go; None is a new one
        self.own_commands: set[anyio.CancelScope] = set()  # the user's `!` commands that are running
        name = session.team.config.settings.theme.lower()
        if name not in self.palettes:
            self.theme_problems.append(f"There is no theme {name!r}.{nearest(name, self.palettes)}")
        self.use_theme(name if name in self.palettes else "dark")
        self.main = MainScreen(self, Painter(self.palettes[self.theme_name]))

    def get_default_screen(self) -> Screen[Any]:
        return self.main

    def on_mount(self) -> None:
        session, chat = self.session, self.main.chat
        session.team.tell_once(*self.theme_problems)
        if self._draft:
            self.main.composer.set_text(self._draft)
        elif cut_off := session.manager.cut_off():
            session.team.tell(describe_cut_off(cut_off))
        elif not chat.blocks and not self._prompt:
            folder = session.team.config.folder
            chat.add(
                Block("quiet", f"codewhale, in {folder}\nAsk for a change. /help lists commands and keys.")
            )
        self.main.update()
        self.do(self._begin)

    async def _begin(self) -> None:
        await self.session.begin()
        self.set_timer(WARM_UP_SECONDS, partial(self.do, _warm_up))
        if self._prompt and self._prompt.strip():
            self.submit(self._prompt.strip())

    def do(self, work: Callable[[], Awaitable[str | None]], draft: str = "") -> None:
        """In the session's tasks: Textual cancels its own at quit, even in the middle of a save."""

        async def run() -> None:
            try:
                if said := await work():
                    self.main.chat.add(Block("info", said))
            except (CodewhaleError, OSError) as error:
                self.main.chat.add(Block("error", str(error)))
                if draft and not self.main.composer.text:  # nothing typed is lost
                    self.main.composer.set_text(draft)
            except Exception as error:  # in the task group it would take the agents down unsaved
                self._handle_exception(error)
            self.main.update_soon()

        self.session.tasks.start_soon(run)

    def submit(self, text: str) -> None:
        self.main.transcript.action_follow()
        is_command = text.startswith("/") and "/" not in text.split()[0][1:]  # else it begins with a path
        if text.startswith("!"):
            self.do(partial(self._run_for_user, text[1:].strip()), text)
        else:
            self.do(partial(run_command, self, text) if is_command else partial(self.send, text), text)

    async def send(self, text: str) -> None:
        await self.session.manager.followup(self.main.chat.record.id, text)

    async def pick(self, title: str, choices: Mapping[str, str], *more: Any) -> str | None:
        from codewhale.tui.dialogs import Picker

        return await Picker(title, choices, *more).ask(self)

    async def view(self, title: str, block: Block, confirm: str = "") -> bool:
        from codewhale.tui.dialogs import Viewer

        return bool(await Viewer(title, block, self.main.transcript.painter, confirm).ask(self))

    def question(self) -> Approval:
        if not (approval := self.main.approval_box.approval):
            raise UsageError("No request waits for an answer.")
        if not self.main.approval_box.answerable:
            raise UsageError("That request has only just appeared, so nothing was answered. Read it first.")
        return approval

    async def copy(self, text: str) -> str:
        self.copy_to_clipboard(text)
        amount = count(len(text), "character")
        if program := await anyio.to_thread.run_sync(outside.copy_natively, text):
            return f"Copied {amount} with {program}."
        return f"Offered {amount} to the terminal's clipboard. If nothing arrives, use /export."

    def preview_theme(self, name: str) -> None:
        self.use_theme(name)
        self.main.paint_with(Painter(self.palettes[name]))

    async def leave_for(self, folder: SessionFolder | None) -> None:
        if folder and folder.id != self.session.id and (owner := Ownership(folder.path).owner()):
            raise UsageError(f"That session is open in process {owner}.")
        live = len(self.session.manager.workers)
        warning = (
            f"This interrupts {count(live, 'live agent')}. /followup --all resumes them when you are back."
        )
        if not live or await self.view("Leave this session?", Block("plain", warning), "leave"):
            self.next_session.append(folder)
            self.exit()

    async def edit_draft(self) -> None:
        composer, failure = self.main.composer, None
        try:
            # The editor is awaited in a thread, so that agents go on. Painting meanwhile would block for ever.
            with self.batch_update(), self.suspend():
                try:
                    text = await anyio.to_thread.run_sync(
                        outside.edit_text, composer.whole_text, abandon_on_cancel=True
                    )
                except UsageError as error:  # raised in here, it would leave the screen suspended
                    failure = error
        except SuspendNotSupported as error:
            failure = UsageError(str(error))
        if failure:
            raise failure
        composer.set_text(text)

    def bell(self) -> None:
        if not self._batch_count:  # else the editor has the terminal
            super().bell()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for each in all_commands(self).values():
            needs_more = each.usage and not each.usage.startswith("[")
            act = partial(self.main.composer.set_text if needs_more else self.submit, f"/{each.name} ")
            yield SystemCommand(escape(one_line(f"/{each.name}")), escape(one_line(each.summary, 120)), act)

    async def _run_for_user(self, line: str) -> None:
        if not line:
            raise UsageError("Give a command after the !, as in !git status.")
        call = ToolCall(id="user", name="shell", arguments=to_json({"command": line}))
        block = self.main.chat.add(Block("tool", call=call, state="running; Esc stops it"))
        self.main.update_soon()

        def on_output(text: str) -> None:
            block.text = text
            self.main.update_soon()

        with anyio.CancelScope() as scope:
            self.own_commands.add(scope)
            try:
                text, failed = await chores.run_for_user(self.session, self.main.chat.record, line, on_output)
                block.result, block.expanded = (
                    ToolResult(call_id=call.id, content=text, is_error=failed),
                    True,
                )
            finally:
                self.own_commands.discard(scope)
                block.state = "" if block.result else "stopped"


async def _warm_up() -> None:
    """What the first request needs is loaded after the first paint, while the user thinks."""
    for module in ("codewhale.providers.transport", "httpcore._backends.anyio"):
        await anyio.to_thread.run_sync(import_module, module)
