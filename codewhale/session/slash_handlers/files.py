"""The slash commands that show or change files."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import anyio

from codewhale.core.text import count
from codewhale.protocol.replies import Document, Reply, Said
from codewhale.session.exporting import as_markdown
from codewhale.session.previews import Proposal
from codewhale.session.session import Session
from codewhale.session.slash_handlers.call import SlashCall
from codewhale.workspace.undo import Plan, carry_out, diff_of, plan_redo, plan_undo


async def diff(call: SlashCall) -> Reply:
    record = call.agent
    if text := await call.session.work.diff(record):
        return Document(f"The changes of {record.label}", text, "diff")
    return Said(f"{record.name} has changed no file{'' if record.spec.worktree else ' with write or edit'}.")


async def merge(call: SlashCall) -> Reply:
    session = call.session
    said = await session.work.merge_for_user(call.agent, session.team.next_prompt_time)
    await session.manager.inform(session.tree.root, f"[The user ran /merge. {said}]")
    return Said(said)


async def undo(call: SlashCall) -> Reply:
    session = call.session
    lineages = session.tree.family(call.agent) if call.given else None
    return await session.previews.offer(
        partial(_propose, session, "undo", partial(plan_undo, session.team.journal, lineages))
    )


async def redo(call: SlashCall) -> Reply:
    session = call.session
    return await session.previews.offer(
        partial(_propose, session, "redo", partial(plan_redo, session.team.journal))
    )


async def export(call: SlashCall) -> Reply:
    team = call.session.team
    text = team.keys.redact(await as_markdown(team.folder.id, team.tree, team.journal))
    path = team.config.folder / Path(call.given or time.strftime("codewhale-%Y%m%d-%H%M%S.md")).expanduser()
    with path.open("x", encoding="utf-8", errors="replace") as file:
        file.write(text)
    return Said(f"Saved {path}")


async def _propose(session: Session, verb: str, make_plan: Callable[[], Awaitable[Plan]]) -> Reply | Proposal:
    plan = await make_plan()
    preview = await anyio.to_thread.run_sync(diff_of, plan, session.team.config.folder)
    covers = "This covers write, edit and merges, not what commands did."
    if not plan.files:
        return Said(f"Nothing to {verb}. {covers}\n{preview}".strip())
    title = f"{verb.capitalize()} in {count(len(plan.files), 'file')}? {covers}"
    return Proposal(Document(title, preview, "diff"), verb, partial(_take_back, session, plan))


async def _take_back(session: Session, plan: Plan) -> Reply:
    done = await carry_out(plan, session.team.journal, session.team.tools.locks)
    did = "undid" if plan.undone else "redid"
    if done.files:
        names = ", ".join(str(file.path) for file in done.files)
        await session.manager.inform(session.tree.root, f"[The user {did} changes to: {names}]")
    said = f"{did.capitalize()} the changes to {count(len(done.files), 'file')}."
    if done.skipped:
        said += f" Skipped, as changed since: {', '.join(path.name for path in done.skipped)}."
    return Said(said)
