"""The commands that we run in a worktree on the user's behalf: its setup, and a race's check."""

import os

import anyio

from codewhale.agents.announcer import Announcer
from codewhale.agents.journal_hook import JournalHook
from codewhale.agents.workplace import Workplace
from codewhale.core.data import mutable
from codewhale.core.errors import ToolError
from codewhale.core.messages import Json, ToolResult
from codewhale.core.records import AgentRecord, Mail
from codewhale.core.run import ToolStarted
from codewhale.core.text import diff_counts, one_line
from codewhale.runner.tool import Call
from codewhale.store import journal
from codewhale.store.database import Statement
from codewhale.store.journal import Journal
from codewhale.tools.shell import ShellArguments
from codewhale.workspace.diffs import diff_of_swaps
from codewhale.workspace.launching import run_to_end
from codewhale.workspace.worktree_work import WorktreeWork

TIMEOUT_SECONDS = 1800
MAX_OUTPUT_BYTES = 4000


def setup_key(worktree_path: str) -> str:
    return f"setup of {worktree_path}"


def race_result_key(record: AgentRecord) -> str:
    return f"race result of {record.id}"


@mutable
class WorktreeCommands:
    record: AgentRecord
    store: Journal
    journal_hook: JournalHook
    workplace: Workplace
    announcer: Announcer

    async def set_up(self, command: str) -> None:
        """Once for each worktree and each copy of it, under the rights of its agent, who hears how it went."""
        worktree = self.record.spec.worktree
        if not worktree or not worktree.files:
            return
        key = setup_key(worktree.path + self.workplace.copy_id)
        if (state := self.store.meta(key)) == "done":
            return
        if state == "started":
            said = "was cut off, and may be half done"
        elif (result := await self._run_as_agent(command, journal.set_meta(key, "started"))).is_error:
            said = f"failed:\n{result.content}"
            last_line = result.content.strip().rpartition("\n")[2]
            self.announcer.tell(f"worktrees.setup failed for {self.record.name}: {one_line(last_line, 300)}")
        else:
            said = "has run"
        text = self.workplace.context.session_tools.keys.redact(
            f"[Your worktree's setup, `{command}`, {said}]"
        )
        mail = Mail(lineage=self.record.lineage, source="system", text=text, wakes=False)
        await self.journal_hook.commit(journal.set_meta(key, "done"), journal.post(mail))

    async def judge_race(self, files: WorktreeWork) -> None:
        """Measure this entrant's diff and run the race's check. After a crash, both are simply done again."""
        race, worktree = self.record.spec.race, self.record.spec.worktree
        if not race or not worktree:
            return
        swaps, folder = await files.changes(worktree), self.workplace.context.gate.rights.root
        diff = await anyio.to_thread.run_sync(
            diff_of_swaps, swaps, files.keeper.contents.get, folder, lambda _: False
        )
        result: Json = {"files": len(swaps), "lines": diff_counts(diff), "passed": None}
        if race.check:
            before = await files.current_files(worktree)
            result["passed"], output = await self._check(race.check)
            result["last_lines"] = one_line(" ".join(output.strip().splitlines()[-2:]), 200)
            await files.restore(worktree, before)  # What the check wrote is not the entrant's work.
        await self.journal_hook.commit(journal.set_meta(race_result_key(self.record), result))

    async def _check(self, check: str) -> tuple[bool, str]:
        """Whether it passed, and its output."""
        rights = self.workplace.context.gate.rights
        # It runs what the agent wrote, so it gets no more rights than the agent, and runs where the agent does.
        if rights.is_sandboxed or self.record.spec.machine:
            result = await self._run_as_agent(check)
            return not result.is_error, result.content
        command = await self.workplace.context.session_tools.start_users_command(check, rights.workspace)
        code = await run_to_end(command, TIMEOUT_SECONDS)
        return (
            code == 0,
            f"{command.output.text().rstrip()}\n[{'timed out' if code is None else f'exit code {code}'}]",
        )

    async def _run_as_agent(self, command: str, *before: Statement) -> ToolResult:
        """As a call of `shell` that is in no conversation. `before` is committed once it has been approved."""
        mark = ToolStarted(call_id="worktree", name="shell", key=os.urandom(8).hex())
        call = Call(
            mark, False, MAX_OUTPUT_BYTES, lambda _: None, lambda _: self.journal_hook.commit(*before)
        )
        try:
            return await self.workplace.tools()["shell"].run(
                call, ShellArguments.model_validate({"command": command, "timeout": TIMEOUT_SECONDS})
            )
        except ToolError as error:
            return call.result(str(error), is_error=True)
