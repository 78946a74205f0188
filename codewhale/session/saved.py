"""Looking at a session without opening it: it may be running in another process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from codewhale.core import checkpoint
from codewhale.core.errors import StoreError
from codewhale.core.messages import Json
from codewhale.core.records import CRASH, AgentRecord, Brief
from codewhale.core.text import one_line
from codewhale.core.tree import Tree
from codewhale.store.journal import Journal
from codewhale.store.ownership import Ownership
from codewhale.store.replay import replay
from codewhale.store.sessions import SessionFolder, sessions_of


@dataclass(frozen=True)
class SavedSession:
    journal: Journal
    tree: Tree
    owner: str | None

    def checkpoint(self, reference: str) -> Json:
        record = self.tree.find(reference)
        rows = self.journal.history(record.id)
        return checkpoint.export(
            record, replay(rows).messages, rows[-1].at_ms if rows else int(record.created_at * 1000)
        )


@dataclass(frozen=True)
class Summary:
    folder: SessionFolder
    title: str
    owner: str | None = None
    children: int = 0
    resumable: int = 0  # interrupted children
    readable: bool = True


def new_root(agent_id: str, workspace: Path | str, model: str) -> AgentRecord:
    brief = Brief(role="root", model=model, workspace=str(workspace))
    return AgentRecord(id=agent_id, name="root", lineage=agent_id, brief=brief, status="completed")


def load_tree(journal: Journal, model: str = "") -> Tree:
    """A root whose record is damaged is made anew, over its own history."""
    records = journal.records()
    root = next((each for each in records if each.is_root), None)
    if root is None:
        (first,) = journal.query("SELECT id FROM agents ORDER BY rowid LIMIT 1") or [("agent_00000000",)]
        root = new_root(first[0], journal.meta("folder", Path.cwd()), model)
    return Tree(root, [each for each in records if not each.is_root])


@contextmanager
def look_at(folder: SessionFolder) -> Iterator[SavedSession]:
    with closing(folder.open()) as journal:
        ownership = Ownership(folder.path)
        owner, tree = ownership.owner(), load_tree(journal)
        if not (owner := owner or ownership.owner()):  # nobody owned it before or after the read
            for record in tree.records.values():
                if record.live:
                    record.end(CRASH)
        yield SavedSession(journal, tree, owner)


def summaries(workspace: Path) -> list[Summary]:
    found = []
    for folder in sessions_of(workspace):
        try:
            with look_at(folder) as saved:
                children = list(saved.tree.descendants(saved.tree.root))
                resumable = sum(each.status == "interrupted" and each.continuable for each in children)
                title = one_line(saved.journal.meta("title", "")) or "(untitled)"
                found.append(Summary(folder, title, saved.owner, len(children), resumable))
        except StoreError as error:
            found.append(Summary(folder, str(error), readable=False))
    return found
