"""What the composer offers for the word that is being typed."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from codewhale.tools.walk import list_files
from codewhale.tui.commands import all_commands
from codewhale.tui.completion import Completion, best_matches

if TYPE_CHECKING:
    from codewhale.tui.app import WhaleApp

FILE_LIST_SECONDS = 20


class Suggestions:
    def __init__(self, app: "WhaleApp") -> None:
        self._app = app
        self._files: tuple[str, float, list[str]] = ("", 0, [])

    async def __call__(self, before: str) -> list[Completion]:
        *earlier, word = before.replace("\n", " ").split(" ")
        if word.startswith("@"):
            workspace = self._app.main.chat.record.brief.workspace
            found = await anyio.to_thread.run_sync(
                self._find_files, workspace, word[1:], abandon_on_cancel=True
            )
            return [Completion(f"@{name}") for name in found]
        commands = all_commands(self._app)
        if not earlier:
            names = best_matches(word[1:], commands) if word[1:] else list(commands)[:8]
            return [
                Completion(f"/{name}", f"{commands[name].usage}  {commands[name].summary}".strip())
                for name in names
            ]
        if len(earlier) > 1 or not (command := commands.get(earlier[0][1:])):
            return []
        hints = dict.fromkeys(self._app.palettes if command.name == "theme" else command.choices, "")
        if "AGENT" in command.usage:
            tree = self._app.session.tree
            hints = {
                each.name: f"{each.short_id}  {each.status}" for each in tree.descendants(tree.root)
            } | hints
        return [Completion(name, hint) for name, hint in hints.items() if name.startswith(word)][:8]

    def _find_files(self, workspace: str, typed: str) -> list[str]:
        if self._files[0] != workspace or time.monotonic() > self._files[1]:
            with suppress(OSError, subprocess.SubprocessError):
                names = [path[len(workspace) :].lstrip("/") for path in list_files(Path(workspace))]
                self._files = (workspace, time.monotonic() + FILE_LIST_SECONDS, names)
        return best_matches(typed, self._files[2])
