"""The `shell` tool, and `job` for what runs on in the background."""

import re
from contextlib import nullcontext
from typing import Literal

import anyio
from pydantic import Field

from codewhale.core.errors import ToolError
from codewhale.core.events import ToolOutput
from codewhale.core.messages import ToolResult
from codewhale.core.text import clip, one_line
from codewhale.runner.tool import INTERRUPTED, Arguments, Call
from codewhale.safety.command_gate import Cleared, check_command
from codewhale.safety.command_notes import notes_on
from codewhale.safety.host_gate import HostGate
from codewhale.safety.sandbox.enclosure import Enclosure
from codewhale.tools.agent_command import AgentCommand
from codewhale.tools.context import AgentBoundTool
from codewhale.workspace.launching import MAX_TIMEOUT, bounded, run_to_end, start_command
from codewhale.workspace.processes import saved_output

DEFAULT_TIMEOUT = 120
_ROOM_FOR_NOTES = 1000  # bytes of a result
_ENDS_IN_BACKGROUND = re.compile(r"(?<![&>|])&(?![&>])")


class ShellArguments(Arguments):
    """Run a bash command in the workspace. No stdin; `cd` and variables do not carry over."""

    command: str = Field(min_length=1)
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0, description=f"Seconds, default {DEFAULT_TIMEOUT}")
    background: bool = Field(False, description="Return at once with a job id")
    unsandboxed: bool = Field(False, description="Ask the user to run it outside the sandbox")


class Shell(AgentBoundTool[ShellArguments]):
    name, arguments, begins_itself = "shell", ShellArguments, True

    async def run(self, call: Call, arguments: ShellArguments) -> ToolResult:
        cleared = await check_command(self.gate, call, arguments.command, arguments.unsandboxed)
        is_read_only = cleared.confinement and cleared.confinement.read_only
        async with (
            nullcontext() if is_read_only or arguments.background else self.context.between_snapshots()
        ):
            return await self._run_cleared(call, arguments, cleared)

    async def _run_cleared(self, call: Call, arguments: ShellArguments, cleared: Cleared) -> ToolResult:
        hosts = HostGate(self.gate, call, arguments.command)
        started = await self._start(call, cleared, hosts)
        command = started.command
        if arguments.background:
            command.watch()
            started.become_job()
            self.context.jobs[started.id] = started
            return call.result(f"Started job {started.id}. Its output goes to {command.output.file}.")
        command.on_output = lambda text: call.emit(ToolOutput(call.mark.call_id, text))
        code = await run_to_end(command, min(arguments.timeout, MAX_TIMEOUT), hosts.seconds_waited)
        text, notes = bounded(command.output, call.limit - _ROOM_FOR_NOTES), started.take_notes()
        has_jobs = any(job.is_job for job in self.context.jobs.values())
        notes += notes_on(self.rights, cleared, text, code, has_jobs, explained=bool(notes))
        if command.alive:
            started.leave_foreground()
            self.context.jobs[started.id] = started
            if _ENDS_IN_BACKGROUND.search(command.line):
                started.become_job()
                notes.append(f"what it started runs on as job {started.id}")
        if code is None:
            notes.append(f"timed out after {arguments.timeout:g} s, and was ended")
        elif code:
            notes.append(f"exit code {code}")
        return call.result(_with_notes(text, notes) or "(no output)", is_error=code != 0)

    async def settle(self, call: Call) -> ToolResult:
        output = saved_output(self.context.session_tools.output / call.mark.key)
        so_far = f"Its output so far:\n{clip(output, call.limit - 400)}" if output else "No output was saved."
        return call.result(f"{INTERRUPTED} {so_far}", is_error=True)

    async def _start(self, call: Call, cleared: Cleared, hosts: HostGate) -> AgentCommand:
        session_tools, policy, key = self.context.session_tools, self.rights.policy, call.mark.key
        enclosure, wrapper, environment = None, [], session_tools.keys.environment()
        if confinement := cleared.confinement:
            loopback = None if confinement.read_only else await policy.sandbox.loopback(confinement.checkout)
            enclosure = Enclosure(
                policy.sandbox, confinement, loopback, policy.permissions.hosts, hosts.check
            )
            wrapper, environment = enclosure.command_line(), enclosure.environment(environment)

        def clean_up() -> None:
            if enclosure:
                for host in hosts.close():
                    enclosure.notes.setdefault(f"it ended before the user said whether it may reach {host}")
                enclosure.close()

        try:
            await call.begin()
            command = await start_command(
                session_tools.reaper,
                cleared.line,
                self.rights.workspace,
                environment,
                session_tools.new_output(key),
                wrapper,
            )
        except BaseException:
            clean_up()
            raise
        command.on_gone = clean_up
        return AgentCommand(key[:6], command, enclosure, cleared)


class JobArguments(Arguments):
    """List your background commands, read one's new output, or stop one."""

    action: Literal["list", "read", "stop"]
    job_id: str = ""
    timeout: float = Field(0, ge=0, description="Seconds that read waits for it to end")


class Job(AgentBoundTool[JobArguments]):
    name, arguments, repeatable, begins_itself = "job", JobArguments, True, True

    async def run(self, call: Call, arguments: JobArguments) -> ToolResult:
        await self.gate.check_call(call, self.name, arguments.model_dump_json(), harmless=True)
        await call.begin()
        jobs = self.context.jobs
        if arguments.action == "list":
            listed = [job for job in jobs.values() if job.is_job or job.command.alive]
            lines = [f"{job.id} {await job.describe_state()}: {one_line(job.command.line)}" for job in listed]
            return call.result("\n".join(lines) or "No jobs.")
        if not (job := jobs.get(arguments.job_id)):
            raise ToolError(
                f"There is no job {arguments.job_id!r}. Jobs end when their agent or the session does."
            )
        if arguments.action == "stop":
            await job.command.stop()
        elif arguments.timeout:
            with anyio.move_on_after(arguments.timeout):
                await job.command.wait_for_group()
        state, output = await job.describe_state(), job.command.output
        text, job.read_up_to = bounded(output, call.limit - _ROOM_FOR_NOTES, job.read_up_to), output.total
        notes, code = job.take_notes(), job.command.exit_code
        if arguments.action == "read" and text and not job.command.alive:
            notes += notes_on(self.rights, job.cleared, text, code, has_jobs=True, explained=bool(notes))
        return call.result(_with_notes(text or "(no new output)", [*notes, state]))


def _with_notes(text: str, notes: list[str]) -> str:
    return "\n".join([text, *(f"[{note}]" for note in notes)]).lstrip("\n")
