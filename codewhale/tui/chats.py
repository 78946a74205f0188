"""The chat in view, the root's, and the notes of every lineage. A child's chat is made anew for each look."""

import time
from collections import defaultdict

from codewhale.core.errors import CodewhaleError
from codewhale.protocol.client import Client
from codewhale.protocol.requests import TakeBack
from codewhale.protocol.view import SessionView
from codewhale.tui.chat import Block, Chat, paragraphs

CUT_OFF = "[Cut off here. The model will not see this unfinished reply.]"


class Chats:
    def __init__(self, client: Client, view: SessionView) -> None:
        self._client, self._view = client, view
        self._notes: defaultdict[str, list[Block]] = defaultdict(list)
        root = view.tree.root.lineage
        self.in_view = self._root = Chat(client, view, root, self._notes[root])

    def look_at(self, lineage: str) -> None:
        if lineage == self._view.tree.root.lineage:
            self.in_view = self._root
        elif lineage != self.in_view.record.lineage:
            self.in_view = Chat(self._client, self._view, lineage, self._notes[lineage])

    def add_note(self, block: Block, lineage: str | None = None) -> Block:
        """Add a block that only the user sees. It goes after all that has happened so far."""
        block.at_ms = time.time_ns() // 1_000_000
        self._notes[lineage or self.in_view.record.lineage].append(block)
        return block

    def note_change(self) -> None:
        """There may be new rows or mail, and a reply may have been cut off."""
        self.in_view.is_stale = self._root.is_stale = True
        while self._view.cut_texts:
            agent_id, text = self._view.cut_texts.popitem()
            for block in [*(Block("text", piece) for piece in paragraphs(text)), Block("quiet", CUT_OFF)]:
                self.add_note(block, self._view.tree.records[agent_id].lineage)

    async def take_back(self) -> str:
        """The newest text that is queued for the agent in view, if it has not been read by now."""
        if not self.in_view.queued:
            return ""
        try:
            return await self._client.request(TakeBack(self.in_view.record.id))
        except CodewhaleError as error:
            self.add_note(Block("error", str(error)))
            return ""
