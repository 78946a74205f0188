"""Asking the editor for a file's text as the user sees it."""

from contextlib import suppress
from pathlib import Path

import acp
import anyio

from codewhale.core.data import mutable

ANSWER_SECONDS = 5


@mutable
class BufferReader:
    editor: acp.Client
    folder: Path  # as the editor spells it, which may be through a link
    session_id: str = ""  # A new session has none until it is open.

    async def read(self, path: Path) -> str | None:
        """An editor refuses a file that is missing or outside its project. The disk then counts."""
        # Our paths are real ones, but an editor finds a buffer by the name under which it opened the file.
        if path.is_relative_to(real_folder := self.folder.resolve()):
            path = self.folder / path.relative_to(real_folder)
        with anyio.move_on_after(ANSWER_SECONDS), suppress(acp.RequestError, ConnectionError, ValueError):
            return (await self.editor.read_text_file(session_id=self.session_id, path=str(path))).content
        return None
