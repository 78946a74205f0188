"""`exec`, `followup` and `send`: a session with nobody watching."""

import asyncio
import os
import select
import stat
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

import anyio

from codewhale.cli.output import Output
from codewhale.cli.printer import Printer
from codewhale.core.errors import UsageError
from codewhale.core.records import UNCHOSEN
from codewhale.protocol import requests
from codewhale.protocol.client import Client
from codewhale.protocol.replies import Accepted, CommandRan, Preview, Reply, as_text
from codewhale.session.local_client import open_client
from codewhale.session.options import Options
from codewhale.session.signals import Signals

MAX_STDIN_BYTES = 4_000_000
STDIN_SECONDS = 3

Act = Callable[[Client, Printer], Awaitable[Reply]]


def execute(options: Options, prompt: str | None, as_json: bool) -> int:
    prompt = None if prompt == "-" else prompt
    piped = _read_piped_input(needed=not prompt and options.resume is None)
    text = "\n\n".join(filter(None, [(prompt or "").strip(), piped]))
    if not text and options.resume is None:
        raise UsageError("Give a prompt, as an argument or on stdin. To carry on a session, add --continue.")

    async def act(client: Client, printer: Printer) -> Reply:
        if text:
            return Accepted((await client.request(requests.Followup("root", text))).agent_id)
        printer.answers_for_cut_off = True
        await client.request(requests.CarryOn())
        return Accepted("root")

    return anyio.run(_run, options, as_json, act)


def followup(options: Options, request: requests.Followup, as_json: bool) -> int:
    async def act(client: Client, printer: Printer) -> Reply:
        return await client.request(request)

    return anyio.run(_run, options, as_json, act)


def send(options: Options, line: str, as_json: bool) -> int:
    async def act(client: Client, printer: Printer) -> Reply:
        reply = await client.request(requests.RunLine(line))
        if isinstance(reply, Preview):  # Nobody is there to ask, so it is only shown.
            printer.tell(f"{reply.document.title}\n{reply.document.text}")
            reply = await client.request(requests.Confirm(reply.id))
        return reply

    # Only what the line starts is run. The time is taken once, so that a second look acts on this line too.
    return anyio.run(_run, replace(options, acts_on_queued_since=time.time()), as_json, act)


async def _run(options: Options, as_json: bool, act: Act) -> int:
    output = Output()
    printer = Printer(output, as_json)
    with Signals() as signals:
        try:
            reply = await _in_session(options, printer, signals, act)
            if printer.view.facts.other_owner and not signals.exit_code and isinstance(reply, Accepted):
                # Should the owner have let go just before we posted, nobody would act on it. So look again.
                await _in_session(replace(options, resume=printer.view.facts.id), printer, signals, None)
            _print_result(printer, reply, signals)
        finally:  # The session is closed by now, so a slow reader keeps nobody else out of it.
            await output.drain(hurry=signals.arrived)
    failed = output.failed or _is_failed_command(reply)
    return signals.exit_code or _exit_code(printer) or int(failed)


async def _in_session(options: Options, printer: Printer, signals: Signals, act: Act | None) -> Reply | None:
    """Open the session, act, and run until nothing is live. There is no reply if a signal came before it."""
    reply: Reply | None = None
    following = None
    try:
        async with open_client(options, live_text=False, why_closed=signals.describe) as client:
            events = client.events()
            printer.begin(await anext(events))
            following = asyncio.create_task(printer.follow(events))
            with signals.until_one_arrives():
                if act:
                    reply = await act(client, printer)
                if isinstance(reply, Accepted) and act and reply.text and not reply.only_queued:
                    printer.tell(reply.text)
                await client.request(requests.WaitUntilIdle(then_let_go=True))
                if isinstance(reply, Accepted) and reply.answered_by:
                    reply = await client.request(requests.RunLine(reply.answered_by))
    finally:
        if following:  # The endings that closing the session causes are events too.
            await following
    return reply


def _print_result(printer: Printer, reply: Reply | None, signals: Signals) -> None:
    tree = printer.view.tree
    if not (isinstance(reply, Accepted) and tree.resolve(reply.agent_id).is_root):
        printer.tell_roots_answer()  # A child's ending wakes the root, whose answer is not the result.
    if reply is None:
        printer.result(tree.root, "interrupted", None, signals.describe())
    elif isinstance(reply, Accepted):
        record = tree.resolve(reply.agent_id)
        if reply.only_queued and record not in printer.agents_that_ran():
            printer.result(record, "queued", reply.text, record.reason)
        else:
            answer = record.result if record.status == "completed" else None
            printer.result(record, record.status, answer, record.reason)
    else:
        printer.result(tree.root, "failed" if _is_failed_command(reply) else "completed", as_text(reply))


def _is_failed_command(reply: Reply | None) -> bool:
    return isinstance(reply, CommandRan) and reply.failed


def _exit_code(printer: Printer) -> int:
    ran = printer.agents_that_ran()
    if any(record.by_fault for record in ran):
        return 1
    return 3 if any(record.cause in UNCHOSEN for record in ran) else 0


def _read_piped_input(needed: bool) -> str:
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
