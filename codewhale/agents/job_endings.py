"""Telling an agent, once, that one of its background jobs has ended."""

from codewhale.core.messages import UserMessage
from codewhale.core.text import one_line
from codewhale.runner.context import InnerHook, RunContext
from codewhale.tools.agent_command import with_notes
from codewhale.tools.context import ToolContext

LAST_LINES = 15
LAST_CHARACTERS = 1500


class JobEndings(InnerHook):
    def __init__(self, tools: ToolContext, preface: str) -> None:
        """`preface` tells the model that this is not from the user."""
        self._tools, self._preface = tools, preface

    async def between_steps(self, context: RunContext) -> None:
        for job in self._tools.untold_jobs():
            code, output = await job.command.wait(), job.command.output
            unread = output.text(job.read_up_to).rstrip()
            last = "\n".join(unread[-LAST_CHARACTERS:].split("\n")[-LAST_LINES:])
            text = f"Job {job.id} ended with exit code {code}: {one_line(job.command.line)}\n{last}".rstrip()
            notes = job.take_notes()
            if last != unread:
                notes.append("these are its last lines; job read has more")
            text = self._tools.session_tools.keys.redact(self._preface + with_notes(text, notes))
            await context.record(UserMessage(text=text, source="system", preface_length=len(self._preface)))
            job.end_is_known = True
