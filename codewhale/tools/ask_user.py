"""`ask_user`: a question, which waits in the same queue as approvals."""

import os

from pydantic import Field

from codewhale.core.approvals import Approval
from codewhale.core.messages import Str, ToolResult
from codewhale.runner.tool import Arguments, Call
from codewhale.tools.context import AgentBoundTool


class AskUserArguments(Arguments):
    """Ask the user one question, and wait. Only for a choice that is theirs and that you cannot look up."""

    question: Str = Field(min_length=1, max_length=10_000)
    options: list[Str] = Field([], max_length=9, description="They may also answer in their own words")


class AskUser(AgentBoundTool[AskUserArguments]):
    # It is repeatable, so a question that a crash cut off is asked again.
    name, arguments, repeatable = "ask_user", AskUserArguments, True

    async def run(self, call: Call, arguments: AskUserArguments) -> ToolResult:
        numbered = [f"{number}. {option}" for number, option in enumerate(arguments.options, 1)]
        question = Approval(
            os.urandom(3).hex(),
            self.gate.agent_id,
            call.mark.call_id,
            "hear your answer",
            "\n".join([arguments.question, *numbered]),
            options=tuple(arguments.options),
        )
        return call.result(f"The user answered: {await self.gate.approvals.ask_question(question)}")
