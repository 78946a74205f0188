"""From rows back to a run, stepping over any that are damaged."""

from collections.abc import Iterable, Iterator

from codewhale.core.errors import ProtocolError
from codewhale.core.messages import AssistantMessage, ToolResult, UserMessage
from codewhale.core.run import AgentRun, Entry, ToolStarted
from codewhale.store.journal import Row

_LOST_RESULT = "interrupted: the record of this call is damaged. It may have taken effect."
_LOST_STEP = "[A step of this history was damaged on disk and is missing. Check the files before you go on.]"


def replay(rows: Iterable[Row]) -> AgentRun:
    run = AgentRun()
    for row in rows:
        if row.entry is None:
            for entry in _stand_ins(run):
                run.apply(entry)
            continue
        try:
            run.apply(row.entry)
        except ProtocolError:  # it follows a damaged row; a result whose call is lost goes with it
            if isinstance(row.entry, UserMessage | AssistantMessage):
                for call in run.pending_calls:
                    run.apply(ToolResult(call_id=call.id, content=_LOST_RESULT, is_error=True))
                run.apply(row.entry)
    pending = {call.id for call in run.pending_calls}
    run.started = {call_id: mark for call_id, mark in run.started.items() if call_id in pending}
    return run


def _stand_ins(run: AgentRun) -> Iterator[Entry]:
    if not run.pending_calls:
        yield UserMessage(text=_LOST_STEP, source="system")
    for call in run.pending_calls:
        if call.id not in run.started:  # the lost row may have been its mark, so it must not run again
            yield ToolStarted(call_id=call.id, name=call.name)
