"""The slash commands that the screen does by itself, because they are about it and not about the session."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import anyio

from codewhale.config.files import set_toml
from codewhale.config.paths import config_file
from codewhale.core.errors import UsageError
from codewhale.core.text import count, one_line
from codewhale.protocol.slash_commands import help_rows
from codewhale.protocol.view import SessionView
from codewhale.session import saved
from codewhale.tui import clipboard
from codewhale.tui.chat import Block
from codewhale.tui.drawing import Painter
from codewhale.tui.keys import KEYS
from codewhale.tui.lines import ScreenCommand
from codewhale.tui.screen import MainScreen
from codewhale.tui.themes import ThemedApp


@dataclass(frozen=True)
class NextSession:
    """What the app exits with when the user leaves for another session."""

    id: str | None  # None is a new one.


class ScreenCommands:
    def __init__(self, app: ThemedApp[NextSession], main: MainScreen, view: SessionView) -> None:
        self._app, self._main, self._view = app, main, view
        self.by_name: Mapping[str, ScreenCommand] = {
            "copy": self._copy_answer,
            "help": self._help,
            "new": self._new,
            "quit": self._quit,
            "sessions": self._sessions,
            "theme": self._theme,
        }

    async def copy(self, text: str) -> None:
        self._app.copy_to_clipboard(text)
        amount = count(len(text), "character")
        if program := await anyio.to_thread.run_sync(clipboard.copy_natively, text):
            said = f"Copied {amount} with {program}."
        else:
            said = f"Offered {amount} to the terminal's clipboard. If nothing arrives, use /export."
        self._main.show_note(Block("info", said))

    async def reopen(self) -> None:
        facts = self._view.facts
        await self._leave_for(facts.id if saved.is_saved(facts.folder, facts.id) else None)

    async def _copy_answer(self, given: str) -> None:
        if not (answer := self._main.chat.record.result):
            raise UsageError("This agent has no answer yet. Click a block and press Ctrl+C to copy that.")
        await self.copy(answer)

    async def _help(self, given: str) -> None:
        from codewhale.tui.dialogs import Viewer

        rows = [*help_rows(self._view.facts.commands, on_screen=True), "\t"]
        rows += [f"{key}\t{does}" for key, does in KEYS.items()]
        table = Block("table", "\n".join(rows))
        await Viewer("Commands and keys", table, self._main.transcript.painter).ask(self._app)

    async def _new(self, given: str) -> None:
        await self._leave_for(None)

    async def _quit(self, given: str) -> None:
        self._app.exit()

    async def _sessions(self, given: str) -> None:
        facts = self._view.facts
        if not (wanted := given or await self._pick_session()):
            return
        session_id, owner = saved.id_and_owner(facts.folder, wanted)
        if session_id == facts.id:
            return
        if owner:
            raise UsageError(f"That session is open in process {owner}.")
        await self._leave_for(session_id)

    async def _pick_session(self) -> str | None:
        from codewhale.tui.dialogs import Picker

        labels = {}
        for summary in await anyio.to_thread.run_sync(saved.summaries, self._view.facts.folder):
            when = time.strftime("%b %d %H:%M", time.localtime(summary.used_at))
            labels[summary.id] = f"{when}  {summary.id[:6]}  {one_line(summary.title, 60)}"
            if summary.id == self._view.facts.id:
                labels[summary.id] += "  (this one)"
            elif summary.owner:
                labels[summary.id] += "  (open elsewhere)"
        if not labels:
            self._main.show_note(Block("info", "There is no saved session in this folder yet."))
            return None
        return await Picker("Sessions", labels).ask(self._app)

    async def _theme(self, given: str) -> None:
        from codewhale.tui.dialogs import Picker

        before, names = self._app.theme_name, {name: name for name in self._app.palettes}
        chosen = given.lower() or await Picker("Theme", names, before, self._show_theme).ask(self._app)
        self._show_theme(chosen or before)
        if chosen:
            set_toml(config_file(), ["theme"], chosen)

    def _show_theme(self, name: str) -> None:
        self._app.use_theme(name)
        self._main.paint_with(Painter(self._app.palettes[name]))

    async def _leave_for(self, session_id: str | None) -> None:
        from codewhale.tui.dialogs import Viewer

        if live := len(self._view.live):
            warning = f"This interrupts {count(live, 'live agent')}. /followup --all resumes them when you are back."
            viewer = Viewer(
                "Leave this session?", Block("plain", warning), self._main.transcript.painter, "leave"
            )
            if not await viewer.ask(self._app):
                return
        self._app.exit(NextSession(session_id))
