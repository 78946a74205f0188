"""From rows back to a run, stepping over any that are damaged."""

from collections.abc import Iterable

import anyio

from codewhale.core.errors import ProtocolError
from codewhale.core.history import Row
from codewhale.core.messages import ToolResult, UserMessage
from codewhale.core.run import AgentRun
from codewhale.store.journal import SHORT_HISTORY, Journal

_LOST_RESULT = "interrupted: the record of this call is damaged. It may have taken effect, and later steps may be missing."
_LOST_STEP = UserMessage(
    text="[A step of this history was damaged on disk and is missing. Check the files before you go on.]",
    source="system",
)


async def load_run(store: Journal, agent_id: str) -> tuple[list[Row], AgentRun]:
    """An agent's rows and the run that they fold into, without holding up the event loop."""
    rows = await store.load_history(agent_id)
    if len(rows) > SHORT_HISTORY:
        return rows, await anyio.to_thread.run_sync(replay, rows)
    return rows, replay(rows)


def replay(rows: Iterable[Row]) -> AgentRun:
    run = AgentRun()
    turn_is_damaged = False
    for row in rows:
        if row.entry is None:
            turn_is_damaged = True
            if not run.pending_calls and run.messages[-1:] != [_LOST_STEP]:
                run.apply(_LOST_STEP)
            continue
        begins_turn = row.entry.role in ("user", "assistant")
        if begins_turn:
            turn_is_damaged = False
        if row.entry.role == "rewound":
            continue
        try:
            run.apply(row.entry)
        except ProtocolError:  # It follows a damaged row. A result whose call is lost goes with that call.
            if begins_turn:
                _answer_as_lost(run)
                run.apply(row.entry)
    if turn_is_damaged:  # The lost rows may have been marks or results, so no tool may run these calls again.
        _answer_as_lost(run)
    pending = {call.id for call in run.pending_calls}
    run.started = {call_id: mark for call_id, mark in run.started.items() if call_id in pending}
    return run


def _answer_as_lost(run: AgentRun) -> None:
    for call in run.pending_calls:
        run.apply(ToolResult(call_id=call.id, content=_LOST_RESULT, is_error=True))
