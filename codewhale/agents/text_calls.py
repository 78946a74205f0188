"""Noticing a tool call that has arrived as text, as from a server with the wrong template. It is never run."""

import re

from codewhale.core.messages import AssistantMessage, UserMessage, read_json_text
from codewhale.core.run import AgentRun, RunError
from codewhale.core.spellings import TOOLS, tool_name
from codewhale.runner.context import InnerHook, RunContext

MAX_IN_A_ROW = 3

_CORRECTION = (
    "[Your reply has a tool call written as text, so nothing was run. Make it a real tool call. "
    "If you only meant to show it, put it in a code block and say so after that.]"
)
_MARKUP = re.compile(
    r"<tool_call>|<function=\w|<(?:\w+:)?invoke name=|\[TOOL_CALLS]|<\|tool_call|<\|python_tag\|>|<\uff5ctool\u2581call"
    r"|\bto=functions\.\w|^\*\*\* Begin Patch$",
    re.MULTILINE,
)
_CODE = re.compile(r"^ {0,3}```.*?^ {0,3}```|`[^`\n]+`", re.MULTILINE | re.DOTALL)
_JSON_START = re.compile(r"^[\[{]", re.MULTILINE)


class TextCalls(InnerHook):
    def __init__(self) -> None:
        self._in_a_row = 0

    async def after_model(self, run: AgentRun, reply: AssistantMessage) -> None:
        if reply.tool_calls:
            self._in_a_row = 0

    async def between_steps(self, context: RunContext) -> None:
        run = context.run
        if (
            not context.head.tools
            or not run.answered
            or not isinstance(reply := run.messages[-1], AssistantMessage)
        ):
            return
        if not has_call_as_text(reply.text):
            return
        self._in_a_row += 1
        await context.record(UserMessage(text=_CORRECTION, source="system"))
        if self._in_a_row >= MAX_IN_A_ROW:
            raise RunError(
                f"the model wrote its tool calls as text {self._in_a_row} times in a row, and none was run. Its server "
                "may need tool calling switched on (llama.cpp: --jinja; vLLM: --tool-call-parser), or choose another model",
                run,
            )


def has_call_as_text(text: str) -> bool:
    """Markup counts outside code, and a call in JSON only if the reply ends with it."""
    if _MARKUP.search(_CODE.sub("", text)):
        return True
    text = text.strip().removesuffix("```")
    starts = [match.start() for match in _JSON_START.finditer(text)]
    for start in {*starts[:1], *starts[-1:]}:
        match read_json_text(text[start:]):
            case [dict(call), *_] | dict(call):
                name = tool_name(str(call.get("name")))
                if call.keys() & {"arguments", "parameters"} and (name in TOOLS or name.startswith("mcp__")):
                    return True
    return False
