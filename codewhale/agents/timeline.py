"""An agent's checkpoints: one after its prompt, and one after each step."""

from codewhale.core.data import mutable
from codewhale.core.errors import UsageError
from codewhale.core.history import Row
from codewhale.core.messages import AssistantMessage, ToolResult
from codewhale.core.records import AgentRecord
from codewhale.core.run import ToolStarted


@mutable
class Step:
    number: int
    seq: int  # of its last row
    at_ms: int
    reply: AssistantMessage | None


def timeline(rows: list[Row], record: AgentRecord) -> list[Step]:
    # An imported history may lack its first steps.
    first = max(0, record.steps - sum(isinstance(row.entry, AssistantMessage) for row in rows))
    steps: list[Step] = []
    for row in rows:
        if not steps:
            steps.append(Step(first, row.seq, row.at_ms, None))
        if isinstance(row.entry, AssistantMessage):
            steps.append(Step(steps[-1].number + 1, row.seq, row.at_ms, row.entry))
        elif isinstance(row.entry, ToolStarted | ToolResult):
            steps[-1].seq = row.seq
    return steps


def fork_point(rows: list[Row], record: AgentRecord, number: int | None) -> tuple[int, int]:
    """The step, by default the newest, and its last row."""
    steps = timeline(rows, record)
    if not steps and record.is_root and not number:
        return 0, 0
    if not steps:
        raise UsageError(f"{record.label} has no checkpoint to fork from.")
    for step in reversed(steps):
        if number in (None, step.number):
            return step.number, step.seq
    raise UsageError(
        f"{record.label} has steps {steps[0].number} to {steps[-1].number}, and no step {number}."
    )
