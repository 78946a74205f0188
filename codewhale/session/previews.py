"""Commands that want a yes. What is confirmed is worked out anew, and has to read as its preview did."""

import os
from collections.abc import Awaitable, Callable

from codewhale.core.data import frozen
from codewhale.core.errors import UsageError
from codewhale.protocol.replies import Document, Preview, Reply

MAX_WAITING = 20


@frozen
class Proposal:
    document: Document
    verb: str
    carry_out: Callable[[], Awaitable[Reply]]


Propose = Callable[[], Awaitable[Reply | Proposal]]  # It gives a reply if there is nothing to confirm.


class Previews:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Propose, Document]] = {}

    async def offer(self, propose: Propose) -> Reply:
        if not isinstance(proposal := await propose(), Proposal):
            return proposal
        if len(self._waiting) >= MAX_WAITING:
            del self._waiting[next(iter(self._waiting))]
        preview_id = os.urandom(4).hex()
        self._waiting[preview_id] = (propose, proposal.document)
        return Preview(preview_id, proposal.document, proposal.verb)

    async def confirm(self, preview_id: str) -> Reply:
        if preview_id not in self._waiting:
            raise UsageError("That preview has been used, or is too old. Give the command again.")
        propose, shown = self._waiting.pop(preview_id)
        proposal = await propose()
        if not isinstance(proposal, Proposal) or proposal.document != shown:
            raise UsageError(
                "Things have changed since the preview, so nothing was done. Give the command again."
            )
        return await proposal.carry_out()
