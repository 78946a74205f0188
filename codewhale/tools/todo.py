"""`todo`: an agent's own plan, which the user sees and compaction keeps."""

from typing import Literal

from pydantic import Field

from codewhale.core.messages import Str, ToolResult
from codewhale.runner.tool import Arguments, Call
from codewhale.tools.context import AgentBoundTool


class TodoItem(Arguments):
    text: Str = Field(max_length=300)
    status: Literal["pending", "doing", "done"] = "pending"


class TodoArguments(Arguments):
    """Replace your todo list, which the user sees. For work of several steps."""

    items: list[TodoItem] = Field(max_length=100)


class Todo(AgentBoundTool[TodoArguments]):
    name, arguments, repeatable, begins_itself = "todo", TodoArguments, True, True

    async def run(self, call: Call, arguments: TodoArguments) -> ToolResult:
        await self.gate.check_call(call, self.name, arguments.model_dump_json(), harmless=True)
        await call.begin()
        todos = self.context.todos = [item.model_dump() for item in arguments.items]
        done = sum(item["status"] == "done" for item in todos)
        return call.result(f"{done} of {len(todos)} done.", details={"todos": todos})
