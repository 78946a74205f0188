"""The `shell` tool, and `job` for what runs on in the background."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import anyio
from pydantic import Field

from codewhale.core.errors import ToolError
from codewhale.core.events import ToolOutput
from codewhale.core.messages import ToolResult
from codewhale.core.text import clip, one_line, size
from codewhale.runner.tool import INTERRUPTED, Arguments, Call
from codewhale.safety.sandbox import Confinement, confine
from codewhale.tools.processes import Command, Output, saved_output
from codewhale.tools.workbench import BenchTool, Workshop

DEFAULT_TIMEOUT = 120
MAX_TIMEOUT = 24 * 3600

_UNATTENDED = {
    "PAGER": "cat", "GIT_PAGER": "cat", "EDITOR": "true", "VISUAL": "true", "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0", "TERM": "dumb", "NO_COLOR": "1",
}  # fmt: skip
_SANDBOX_SIGNS = re.compile(
    r"read-only file system|permission denied|not permitted|network is unreachable|resolve host|name resolution"
    r"|connection refused|getaddrinfo|resource busy",
    re.IGNORECASE,
)


@cache
def _shell() -> str:
    return shutil.which("bash") or "/bin/sh"


async def start_command(
    shop: Workshop,
    line: str,
    folder: Path,
    key: str = "",
    confinement: Confinement | None = None,
    stdin: int = subprocess.DEVNULL,
) -> Command:
    if not folder.is_dir():
        raise ToolError(f"The working folder {folder} is gone.")
    argv, environment = [_shell(), "-c", line], shop.keys.environment() | _UNATTENDED
    if confinement:
        confinement = replace(confinement, writable=[*confinement.writable, shop.scratch])
        argv, environment["TMPDIR"] = confine(argv, confinement), str(shop.scratch)
    command = Command(
        shop.reaper, line, Output(shop.output / (key or os.urandom(8).hex()), shop.keys.secrets)
    )
    await command.start(argv, folder, environment, stdin)
    return command


async def run_to_end(command: Command, seconds: float) -> int | None:
    """Its exit code, or None if it ran out of time. On a timeout or a cancellation its group is ended."""
    code = None
    try:
        with anyio.move_on_after(seconds):
            code = await command.wait()
    finally:
        if code is None:
            await command.stop()
            command.output.flush()
        command.finish()
    command.watch()
    return code


def bounded(output: Output, limit: int, since: int = 0) -> str:
    text = output.text(since).rstrip()
    if output.total - since <= limit and size(text) <= limit:
        return text
    output.flush()
    return clip(text, min(limit, size(text) - 1), f"{output.total:,} bytes in all; read {output.file}")


class ShellArguments(Arguments):
    """Run a bash command in the workspace. No stdin; `cd` and variables do not carry over.
    In a sandbox, write temporary files under $TMPDIR."""

    command: str = Field(min_length=1)
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0, description=f"Seconds, default {DEFAULT_TIMEOUT}")
    background: bool = Field(False, description="Return at once with a job id")
    unsandboxed: bool = Field(False, description="Ask the user to run it outside the sandbox")


class Shell(BenchTool[ShellArguments]):
    name, arguments, begins_itself = "shell", ShellArguments, True

    async def run(self, call: Call, arguments: ShellArguments) -> ToolResult:
        confinement = await self.gate.running(call, arguments.command, arguments.unsandboxed)
        await call.begin()
        shop, key = self.bench.shop, call.mark.key
        command = await start_command(shop, arguments.command, self.gate.workspace, key, confinement)
        if arguments.background:
            command.watch()
            command.listed = True
            return call.result(
                f"Started job {self._keep(command, key)}. Its output goes to {command.output.file}."
            )
        command.on_output = lambda text: call.emit(ToolOutput(call.mark.call_id, text))
        code = await run_to_end(command, min(arguments.timeout, MAX_TIMEOUT))
        text = bounded(command.output, call.limit - 400)
        notes = [f"timed out after {arguments.timeout:g} s, and was ended"] if code is None else []
        notes += [f"exit code {code}"] if code else []
        if code and confinement and confinement.writable and _SANDBOX_SIGNS.search(text):
            notes.append("the sandbox may have stopped it; if so, run what remains with unsandboxed=true")
        if command.alive:
            self._keep(command, key)
            if re.search(r"(?<![&>|])&(?![&>])", command.line):
                command.listed = True
                notes.append(f"what it started runs on as job {key[:6]}")
        content = "\n".join([text, *(f"[{note}]" for note in notes)]).lstrip("\n")
        return call.result(content or "(no output)", is_error=code != 0)

    async def settle(self, call: Call) -> ToolResult:
        output = saved_output(self.bench.shop.output / call.mark.key)
        so_far = f"Its output so far:\n{clip(output, call.limit - 400)}" if output else "No output was saved."
        return call.result(f"{INTERRUPTED} {so_far}", is_error=True)

    def _keep(self, command: Command, key: str) -> str:
        self.bench.jobs[key[:6]] = command
        return key[:6]


class JobArguments(Arguments):
    """List your background commands, read one's new output, or stop one."""

    action: Literal["list", "read", "stop"]
    job_id: str = ""
    timeout: float = Field(0, ge=0, description="Seconds that read waits for it to end")


class Job(BenchTool[JobArguments]):
    name, arguments, repeatable = "job", JobArguments, True

    async def run(self, call: Call, arguments: JobArguments) -> ToolResult:
        jobs = self.bench.jobs
        if arguments.action == "list":
            lines = [
                f"{name} {_state(job)}: {one_line(job.line)}"
                for name, job in jobs.items()
                if job.listed or job.alive
            ]
            return call.result("\n".join(lines) or "No jobs.")
        if not (job := jobs.get(arguments.job_id)):
            raise ToolError(
                f"There is no job {arguments.job_id!r}. Jobs end when their agent or the session does."
            )
        if arguments.action == "stop":
            await job.stop()
        elif arguments.timeout:
            with anyio.move_on_after(arguments.timeout):
                await job.wait_for_group()
        text, job.read_up_to = bounded(job.output, call.limit - 400, job.read_up_to), job.output.total
        return call.result(f"{text or '(no new output)'}\n[{_state(job)}]")


def _state(job: Command) -> str:
    return "running" if job.alive else f"ended with exit code {job.exit_code}"
