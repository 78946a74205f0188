"""The saved sessions a page at a time, for an editor's list. Only those on the page are opened."""

from contextlib import closing, suppress
from pathlib import Path

from codewhale.core.data import frozen
from codewhale.core.errors import StoreError, UsageError
from codewhale.core.text import one_line
from codewhale.store.sessions import all_sessions, sessions_of

PAGE_SIZE = 50


@frozen
class ListedSession:
    id: str
    workspace: str
    title: str
    used_at: float


def page_of_sessions(workspace: Path | None, cursor: str | None) -> tuple[list[ListedSession], str | None]:
    """The latest first, of one folder or of all, and the cursor of the next page if there is one. It blocks."""
    folders = {}
    for folder in sessions_of(workspace) if workspace else all_sessions():
        with suppress(FileNotFoundError):  # Another process may be deleting it.
            folders[folder.used_at, folder.id] = folder
    places = sorted(folders, reverse=True)
    if cursor:
        last_listed = _place_of(cursor)
        places = [place for place in places if place < last_listed]
    page = []
    for used_at, session_id in places[:PAGE_SIZE]:
        # A session that cannot be read could not be opened either.
        with suppress(StoreError), closing(folders[used_at, session_id].open()) as journal:
            where = str(workspace or journal.meta("folder", ""))
            page.append(ListedSession(session_id, where, one_line(journal.meta("title", "")), used_at))
    if len(places) <= PAGE_SIZE:
        return page, None
    used_at, session_id = places[PAGE_SIZE - 1]
    return page, f"{used_at!r}/{session_id}"


def _place_of(cursor: str) -> tuple[float, str]:
    try:
        used_at, session_id = cursor.split("/")
        return float(used_at), session_id
    except ValueError:
        raise UsageError(f"{cursor!r} is not a cursor that a list of sessions gave.") from None
