"""Taking back a text that an agent has not read yet."""

from contextlib import nullcontext
from itertools import takewhile

from codewhale.agents.supervisor import Supervisor
from codewhale.store import journal
from codewhale.store.journal import Journal


async def take_back(supervisor: Supervisor, store: Journal, lineage: str) -> str:
    """The user's newest text, which leaves the inbox with its attachments. It is empty if none waits."""
    async with supervisor.locked_record(lineage) as record:
        worker = supervisor.workers.get(lineage)
        async with worker.inbox_access.lock if worker else nullcontext():
            if worker and record.is_root and not worker.inbox_access.was_read:
                return ""  # The root has been started for this very text, and would have nothing to do.
            inbox = store.inbox(lineage)
            places = [at for at, mail in enumerate(inbox) if mail.source == "user" and mail.text]
            if not places:
                return ""
            newest, later = inbox[places[-1]], inbox[places[-1] + 1 :]
            await store.commit(*map(journal.take, [newest, *takewhile(lambda mail: mail.attachment, later)]))
        supervisor.wake(record)
    return newest.text
