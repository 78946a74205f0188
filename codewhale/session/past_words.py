"""What was said to and by the roots of a folder's sessions. Their journals are the only record of it."""

from contextlib import closing, suppress
from pathlib import Path

from codewhale.core.errors import StoreError
from codewhale.session.saved import load_tree
from codewhale.store.journal import Journal
from codewhale.store.sessions import SessionFolder, sessions_of

MAX_PROMPTS = 1000
MAX_SESSIONS = 200
MAX_MESSAGES = 2000  # of one session
MAX_SEARCHED_CHARACTERS = 300_000  # of one session


def earlier_prompts(workspace: Path, except_session: str) -> list[str]:
    """It blocks. The oldest comes first."""
    prompts: list[str] = []
    for folder in sessions_of(workspace)[:MAX_SESSIONS]:
        if folder.id != except_session and len(prompts) < MAX_PROMPTS:
            prompts[:0] = [text for role, text in _said_in(folder) if role == "user"]
    return prompts[-MAX_PROMPTS:]


def conversations(workspace: Path) -> dict[str, str]:
    """It blocks. By session id, the prompts and replies as one text."""
    return {
        folder.id: "\n".join(text for _, text in _said_in(folder))[-MAX_SEARCHED_CHARACTERS:]
        for folder in sessions_of(workspace)[:MAX_SESSIONS]
    }


def _said_in(folder: SessionFolder) -> list[tuple[str, str]]:
    with suppress(StoreError), closing(Journal(folder.database, read_only=True)) as journal:
        return journal.said(load_tree(journal).root.id, MAX_MESSAGES)
    return []
