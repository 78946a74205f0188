"""Every agent's conversation as Markdown."""

from functools import partial

from codewhale.core.text import fenced
from codewhale.core.tree import Tree
from codewhale.protocol.describe import describe_call, describe_tree
from codewhale.protocol.transcript import Item, Transcript
from codewhale.store.journal import Journal

_SPEAKERS = {"user": "User", "text": "Assistant", "notice": "Notice"}


async def as_markdown(session_id: str, tree: Tree, store: Journal) -> str:
    sections = [f"# codewhale session {session_id}", fenced("\n".join(["root", *describe_tree(tree)]))]
    for record in (tree.root, *tree.descendants(tree.root)):
        sections += [
            f"## {record.label}",
            *await store.read_in_thread(partial(_conversation, record.id, tree)),
        ]
    return "\n\n".join(sections) + "\n"


def _conversation(agent_id: str, tree: Tree, reader: Journal) -> list[str]:
    items = Transcript(tree).add(reader.history(agent_id), agent_id)
    return [_section(item) for item in items if item.kind != "reasoning"]


def _section(item: Item) -> str:
    if item.call:
        body = item.result.shown_text if item.result else "(no result)"
        return fenced(f"{describe_call(item.call, 2000)}\n{body}")
    return f"**{_SPEAKERS[item.kind]}:** {item.text}" if item.kind in _SPEAKERS else item.text
