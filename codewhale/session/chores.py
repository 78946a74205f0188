"""What a user does in a session besides talking to agents."""

from collections.abc import Callable
from pathlib import Path

from codewhale.agents import undo
from codewhale.core.messages import AssistantMessage, ToolResult, UserMessage
from codewhale.core.records import AgentRecord
from codewhale.core.text import count, fenced
from codewhale.session.describe import describe_call, describe_tree
from codewhale.session.session import Session
from codewhale.tools.launching import MAX_TIMEOUT, bounded, run_to_end, start_command

INIT_PROMPT = (
    "Study this repository and write AGENTS.md at its root, or improve the one that is there. In at most 60 lines, "
    "say what a new engineer could not guess: how to build, test and lint it (check the commands), how it is laid "
    "out, and its conventions. Take in any CLAUDE.md or other agents' rules."
)
USER_OUTPUT_BYTES = 8000


async def run_for_user(
    session: Session, record: AgentRecord, line: str, on_output: Callable[[str], None]
) -> tuple[str, bool]:
    """The user's own command needs no approval. The agent reads of it when it next runs."""
    shop = session.team.shop
    command = await start_command(
        shop.reaper, line, Path(record.brief.workspace), shop.keys.environment(), shop.new_output()
    )
    command.on_output = on_output
    code = await run_to_end(command, MAX_TIMEOUT)
    text = "\n".join(
        filter(None, [bounded(command.output, USER_OUTPUT_BYTES), f"[exit code {code}]" * (code != 0)])
    )
    await session.manager.inform(record, f"[The user ran: {line}]\n{text}")
    return text, code != 0


async def take_back(session: Session, plan: undo.Plan) -> str:
    team = session.team
    done = await undo.carry_out(team, plan)
    names = ", ".join(str(file.path) for file in done.files)
    if done.files:
        await session.manager.inform(
            team.tree.root, f"[The user {'undid' if plan.undone else 'redid'} changes to: {names}]"
        )
    skipped = f" Skipped, as changed since: {', '.join(path.name for path in done.skipped)}." * bool(
        done.skipped
    )
    return f"{'Undid' if plan.undone else 'Redid'} the changes to {count(len(done.files), 'file')}.{skipped}"


def as_markdown(session: Session) -> str:
    """Every agent's conversation."""
    tree, journal = session.tree, session.team.journal
    sections = [f"# codewhale session {session.id}", fenced("\n".join(["root", *describe_tree(tree)]))]
    for record in (tree.root, *tree.descendants(tree.root)):
        sections.append(f"## {record.label}")
        calls = {}
        for entry in (row.entry for row in journal.history(record.id)):
            if isinstance(entry, UserMessage):
                sections.append(f"**{entry.source.capitalize()}:** {entry.text}")
            elif isinstance(entry, AssistantMessage):
                calls = {call.id: call for call in entry.tool_calls}
                sections += [f"**Assistant:** {entry.text}"] * bool(entry.text)
            elif isinstance(entry, ToolResult) and entry.call_id in calls:
                body = (entry.details or {}).get("diff") or entry.content
                sections.append(fenced(f"{describe_call(calls[entry.call_id], 2000)}\n{body}"))
    return session.team.shop.keys.redact("\n\n".join(sections)) + "\n"
