"""What the composer offers for the word that is being typed."""

import time
from collections.abc import Callable
from contextlib import suppress

import anyio

from codewhale.core.errors import CodewhaleError
from codewhale.core.records import AgentRecord
from codewhale.protocol.client import Client
from codewhale.protocol.requests import ListFiles
from codewhale.protocol.view import SessionView
from codewhale.tui.completion import MAX_SHOWN, Completion, best_matches

FILE_LIST_SECONDS = 20


class Suggestions:
    def __init__(
        self, client: Client, view: SessionView, themes: list[str], agent_in_view: Callable[[], AgentRecord]
    ) -> None:
        self._client, self._view, self._themes, self._agent_in_view = client, view, themes, agent_in_view
        self._files: list[str] = []
        self._files_workspace, self._files_expire = "", 0.0

    async def __call__(self, before: str) -> list[Completion]:
        *earlier, word = before.replace("\n", " ").split(" ")
        if word.startswith("@"):
            found = await anyio.to_thread.run_sync(
                best_matches, word[1:], await self._list_files(), abandon_on_cancel=True
            )
            return [Completion(f"@{name}") for name in found]
        commands = self._view.facts.commands
        if not earlier:
            names = best_matches(word[1:], commands) if word[1:] else list(commands)[:MAX_SHOWN]
            return [
                Completion(f"/{name}", f"{commands[name].usage}  {commands[name].summary}".strip())
                for name in names
            ]
        if len(earlier) > 1 or not (command := commands.get(earlier[0][1:])):
            return []
        hints = dict.fromkeys(self._themes if command.name == "theme" else command.choices, "")
        if "AGENT" in command.usage:
            children = self._view.tree.descendants(self._view.tree.root)
            hints = {child.name: f"{child.short_id}  {child.status}" for child in children} | hints
        return [Completion(name, hint) for name, hint in hints.items() if name.startswith(word)][:MAX_SHOWN]

    async def _list_files(self) -> list[str]:
        record = self._agent_in_view()
        if self._files_workspace != record.spec.workspace or time.monotonic() > self._files_expire:
            with suppress(CodewhaleError):
                self._files = await self._client.request(ListFiles(record.id))
                self._files_workspace = record.spec.workspace
                self._files_expire = time.monotonic() + FILE_LIST_SECONDS
        return self._files
