"""`exec`, `followup` and `import`: a session with nobody watching."""

import os
import select
import stat
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from codewhale.cli.output import Output
from codewhale.cli.printer import Printer
from codewhale.core.errors import UsageError
from codewhale.core.records import UNCHOSEN, AgentRecord
from codewhale.core.text import count
from codewhale.session.session import Options, Session
from codewhale.session.signals import Signals

MAX_STDIN_BYTES = 4_000_000
STDIN_SECONDS = 3

# It gives the agent whose result is wanted, and what to say instead if the work was only queued.
Act = Callable[[Session], Awaitable[tuple[AgentRecord, str | None]]]


def execute(options: Options, prompt: str | None, as_json: bool) -> int:
    prompt = None if prompt == "-" else prompt
    text = "\n\n".join(
        filter(None, [(prompt or "").strip(), _piped(needed=not prompt and not options.resume)])
    )
    if not text and not options.resume:
        raise UsageError("Give a prompt, as an argument or on stdin. To carry on a session, add --continue.")

    async def act(session: Session) -> tuple[AgentRecord, str | None]:
        if text:
            await session.manager.followup(session.tree.root.id, text)
        else:
            session.team.folder.mark_used()
            await session.manager.carry_on()
        return session.tree.root, None

    return anyio.run(_run, options, as_json, act)


def followup(
    options: Options, reference: str, text: str, tail: bool, model: str | None, as_json: bool
) -> int:
    async def act(session: Session) -> tuple[AgentRecord, str | None]:
        outcome = await session.manager.followup(reference, text, tail=tail, model=model)
        if outcome.kind == "queued":
            return outcome.record, outcome.text
        session.team.tell(outcome.text)
        return outcome.record, None

    return anyio.run(_run, options, as_json, act)


def import_(options: Options, file: Path) -> None:
    from codewhale.session.importing import import_file

    async def run() -> str:
        output = Output()
        try:
            async with Session.open(options) as session:
                Printer(output, as_json=False).attach(session)
                records = await import_file(session.team, file)
        finally:
            await output.drain()
        return (
            f"Imported {count(len(records), 'agent')} into the session {session.id}. See `codewhale agents`."
        )

    print(anyio.run(run))


async def _run(options: Options, as_json: bool, act: Act) -> int:
    output = Output()
    with Signals() as signals:
        try:
            exit_code = await _work(options, Printer(output, as_json), act, signals)
        finally:  # The session is closed by now, so a slow reader keeps nobody else out of it.
            await output.drain(hurry=signals.arrived)
    return signals.exit_code or exit_code or (1 if output.failed else 0)


async def _work(options: Options, printer: Printer, act: Act, signals: Signals) -> int:
    record, queued = None, None
    for _ in range(2):
        async with Session.open(options) as session:
            printer.attach(session)
            with signals.stopping(session):
                await session.begin()
                if record is None:
                    record, queued = await act(session)
                await session.finish()
        # Should the owner have let go just before we posted, nobody would act on it. So look again.
        if not session.manager.owner or signals.exit_code:
            break
    record = session.tree.newest(record.lineage) if record else session.tree.root
    printer.result(record, None if record.lineage in session.manager.ran else queued)
    ran = [session.tree.newest(lineage) for lineage in session.manager.ran]
    if any(agent.by_fault for agent in ran):
        return 1
    return 3 if any(agent.cause in UNCHOSEN for agent in ran) else 0


def _piped(needed: bool) -> str:
    """A pipe that stays silent is not waited for, unless it has to give the prompt: CI often leaves one open."""
    if stat.S_ISCHR(os.fstat(0).st_mode):
        return ""
    if not needed and not select.select([0], [], [], STDIN_SECONDS)[0]:
        print(f"Nothing came on stdin in {STDIN_SECONDS} s, so it is not read.", file=sys.stderr)
        return ""
    data = sys.stdin.buffer.read(MAX_STDIN_BYTES + 1)
    if len(data) > MAX_STDIN_BYTES:
        raise UsageError(
            f"stdin holds more than the limit of {MAX_STDIN_BYTES:,} bytes. Name a file in the prompt instead."
        )
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
