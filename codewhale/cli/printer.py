"""Headless output: JSON events on stdout, or progress on stderr and only the answer on stdout."""

import json

from codewhale.cli.output import Output
from codewhale.core.events import AgentChanged, Event, Notice, Retrying
from codewhale.core.messages import AssistantMessage, Json, ToolResult, Usage
from codewhale.core.records import SIGNS, AgentRecord
from codewhale.core.run import Rewritten
from codewhale.core.text import one_line, printable
from codewhale.session.describe import describe_call
from codewhale.session.session import Session


class Printer:
    def __init__(self, output: Output, as_json: bool) -> None:
        self._stdout, self._stderr = output.stdout, output.stderr
        self._as_json = as_json
        self._usage = Usage()
        self._statuses: dict[str, str] = {}

    def attach(self, session: Session) -> None:
        self._session = session
        session.team.listeners.append(self._on_event)

    def result(self, record: AgentRecord, queued: str | None) -> None:
        session, done = self._session, record.status == "completed"
        text = queued or (record.result if done else None) or ""
        if self._as_json:
            status = "queued" if queued else record.status
            outcome = {"session_id": session.id, "status": status, "text": text, "reason": record.reason}
            self._json(record.id, {"type": "result", **outcome, "usage": self._usage.model_dump()})
            return
        if text:
            self._stdout.write_line(printable(text) if self._stdout.is_terminal else text)
        for each in map(session.tree.newest, sorted(session.manager.ran)):
            if each.status == "interrupted":
                how = "exec --continue" if each.is_root else f"followup {each.id}"
                self._say(f"{each.name} is interrupted. To resume it: codewhale {how}")
        if self._usage.tokens:
            self._say(f"{self._usage.describe()} · session {session.id}")

    def _on_event(self, agent_id: str, event: Event) -> None:
        if isinstance(event, AssistantMessage | Rewritten):
            self._usage += event.usage
        if isinstance(event, AgentChanged):
            if self._statuses.get(agent_id) == event.record.status:
                return
            self._statuses[agent_id] = event.record.status
        if not self._as_json:
            self._progress(self._session.tree.records[agent_id], event)
        elif fields := self._fields(event):
            self._json(agent_id, fields)

    def _fields(self, event: Event) -> Json | None:
        """docs/headless.md lists these. Released ones stay."""
        match event:
            case AssistantMessage():
                whole = [
                    (call, arguments) for call in event.tool_calls if (arguments := call.parsed()) is not None
                ]
                calls = [
                    {"id": call.id, "name": call.name, "arguments": arguments} for call, arguments in whole
                ]
                said = {"text": event.text, "refusal": event.refusal, "stop": event.stop, "tool_calls": calls}
                return {"type": "model_turn", **said, "usage": event.usage.model_dump()}
            case ToolResult():
                return {"type": "tool_result", **event.model_dump(include={"call_id", "content", "is_error"})}
            case AgentChanged(record):
                return {"type": "agent", **self._session.tree.describe(record)}
            case Retrying(reason, delay):
                return {"type": "retry", "reason": reason, "delay": delay}
            case Rewritten(why="compaction"):
                return {"type": "compaction", "usage": event.usage.model_dump()}
            case Notice(text):
                self._say(text)
                return {"type": "notice", "text": text}
        return None

    def _progress(self, record: AgentRecord, event: Event) -> None:
        who = "" if record.is_root else f"[{record.name}] "
        match event:
            case AssistantMessage() if event.tool_calls:
                for line in filter(
                    None, [one_line(event.text, 200), *(f"▸ {describe_call(c)}" for c in event.tool_calls)]
                ):
                    self._say(who + line)
            case ToolResult(is_error=True):
                self._say(f"{who}  ✗ {one_line(event.content.strip().rpartition(chr(10))[2], 300)}")
            case AgentChanged() if record.reason or not (
                record.is_root or record.status in ("queued", "waiting")
            ):
                self._say(
                    f"{SIGNS[record.status]} {record.label} {record.status}{': ' * bool(record.reason)}{record.reason or ''}"
                )
            case Retrying(reason, delay):
                self._say(f"{who}trying again in {delay:.1f} s: {reason}")
            case Rewritten(why="compaction"):
                self._say(f"{who}compacted the history")
            case Notice(text):
                self._say(text)

    def _json(self, agent_id: str, fields: Json) -> None:
        self._stdout.write_line(json.dumps({"type": fields["type"], "agent_id": agent_id, **fields}))

    def _say(self, text: str) -> None:
        self._stderr.write_line(printable(text))
