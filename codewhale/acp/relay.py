"""One session's events, as updates and permission requests for the editor."""

import asyncio
from contextlib import suppress
from typing import Any, Literal

import acp
from acp import schema

from codewhale.core.errors import CodewhaleError
from codewhale.core.events import AgentChanged, ApprovalsChanged, Event, Notice, Retrying, TextDelta
from codewhale.core.messages import AssistantMessage, ToolResult, UserMessage
from codewhale.core.records import AgentRecord
from codewhale.core.run import ToolStarted
from codewhale.core.text import fenced
from codewhale.safety.approvals import Approval
from codewhale.session.describe import describe_call, describe_cut_off
from codewhale.session.session import Session

_KINDS: dict[str, Any] = {
    "read": "read", "write": "edit", "edit": "edit", "shell": "execute", "grep": "search", "glob": "search",
    "fetch": "fetch", "todo": "think",
}  # fmt: skip
_PLAN: dict[str, Any] = {"pending": "pending", "doing": "in_progress", "done": "completed"}


class Relay:
    def __init__(self, session: Session, client: acp.Client) -> None:
        self.session, self._client = session, client
        self.cancelled = False  # the present turn
        self._updates: asyncio.Queue[Any] = asyncio.Queue()
        self._asked: set[Approval] = set()
        self._statuses: dict[str, str] = {}
        self._steps: dict[str, int] = {}  # by lineage: a provider's call ids need not differ between turns
        session.team.listeners.append(self._on_event)

    async def run(self) -> None:
        while True:
            update = await self._updates.get()
            with suppress(ConnectionError):
                await self._client.session_update(session_id=self.session.id, update=update)
            self._updates.task_done()

    async def flush(self) -> None:
        await self._updates.join()

    def say(self, text: str) -> None:
        self._send(schema.AgentMessageChunk(content=_block(f"\n\n{text}\n\n")))

    def offer(self, commands: dict[str, tuple[str, str]]) -> None:
        offered = [
            schema.AvailableCommand.model_validate(
                {"name": name, "description": text, "input": {"hint": hint} if hint else None}
            )
            for name, (text, hint) in commands.items()
        ]
        self._send(schema.AvailableCommandsUpdate(available_commands=offered))

    async def replay(self) -> None:
        root = self.session.tree.root
        for entry in (row.entry for row in self.session.team.journal.history(root.id)):
            if isinstance(entry, UserMessage) and entry.is_words:
                self._send(schema.UserMessageChunk(content=_block(entry.text)))
            elif isinstance(entry, AssistantMessage) and entry.text:
                self._on_event(root.id, TextDelta(entry.text))
            if entry:
                self._on_event(root.id, entry)
        if cut_off := self.session.manager.cut_off():
            self.say(describe_cut_off(cut_off))
        await self.flush()

    def _send(self, update: Any) -> None:
        self._updates.put_nowait(update)

    def _call_id(self, record: AgentRecord, call_id: str) -> str:
        return f"{record.lineage}/{self._steps.get(record.lineage, 0)}/{call_id}"

    def _on_event(self, agent_id: str, event: Event) -> None:
        record = self.session.tree.records[agent_id]
        match event:
            case TextDelta(text, reasoning) if record.is_root:
                self._send(
                    (schema.AgentThoughtChunk if reasoning else schema.AgentMessageChunk)(
                        content=_block(text)
                    )
                )
            case AssistantMessage():
                self._steps[record.lineage] = self._steps.get(record.lineage, 0) + 1
                for call in event.tool_calls:
                    title = describe_call(call) if record.is_root else f"{record.name}: {describe_call(call)}"
                    kind, call_id = _KINDS.get(call.name, "other"), self._call_id(record, call.id)
                    self._send(
                        schema.ToolCallStart(
                            tool_call_id=call_id,
                            title=title,
                            kind=kind,
                            status="pending",
                            raw_input=call.parsed(),
                        )
                    )
            case ToolStarted():
                self._send(
                    schema.ToolCallProgress(
                        tool_call_id=self._call_id(record, event.call_id), status="in_progress"
                    )
                )
            case ToolResult():
                self._on_result(record, event)
            case AgentChanged() if self._statuses.get(agent_id) != record.status:
                self._statuses[agent_id] = record.status
                if not record.live and (not record.is_root or record.cause not in (None, "user")):
                    self.say(
                        f"{record.label} is {record.status}{f': {record.reason}' if record.reason else ''}."
                    )
            case Retrying(reason) if record.is_root:
                self.say(f"Trying again: {reason}")
            case Notice(text):
                self.say(text)
            case ApprovalsChanged():
                for approval in (each for each in self.session.approvals.pending if each not in self._asked):
                    self._asked.add(approval)
                    self.session.tasks.start_soon(self._ask, approval)

    def _on_result(self, record: AgentRecord, result: ToolResult) -> None:
        details = result.details or {}
        status: Literal["failed", "completed"] = "failed" if result.is_error else "completed"
        content = _fenced(details.get("diff") or result.content, "diff" if "diff" in details else "")
        self._send(
            schema.ToolCallProgress(
                tool_call_id=self._call_id(record, result.call_id), status=status, content=content
            )
        )
        if "todos" in details and record.is_root:
            entries = [
                schema.PlanEntry(content=each["text"], priority="medium", status=_PLAN[each["status"]])
                for each in details["todos"]
            ]
            self._send(schema.AgentPlanUpdate(entries=entries))

    async def _ask(self, approval: Approval) -> None:
        record, approvals = self.session.tree.records[approval.agent_id], self.session.approvals
        options = [
            schema.PermissionOption(option_id="allow_once", name="Allow once", kind="allow_once"),
            schema.PermissionOption(option_id="reject_once", name="Deny", kind="reject_once"),
        ]
        for offer in approval.offers:
            name = f"Allow {offer.label}"
            options.append(
                schema.PermissionOption(option_id=f"allow_{offer.name}", name=name, kind="allow_always")
            )
        call = schema.ToolCallUpdate(
            tool_call_id=self._call_id(record, approval.call_id),
            title=f"{record.name} asks to {approval.title}",
            content=_fenced(approval.detail, approval.syntax),
        )
        await self.flush()
        with suppress(acp.RequestError, ConnectionError, CodewhaleError, ValueError):
            answer = await self._client.request_permission(
                session_id=self.session.id, tool_call=call, options=options
            )
            if (choice := getattr(answer.outcome, "option_id", "")).startswith("allow_"):
                await self.session.allow(approval.id, choice.removeprefix("allow_"))
        if approval in approvals.pending:
            approvals.deny(approval.id)
        self._asked.discard(approval)


def _block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text)


def _fenced(text: str, syntax: str) -> list[Any]:
    return [schema.ContentToolCallContent(content=_block(fenced(text, syntax)))]
