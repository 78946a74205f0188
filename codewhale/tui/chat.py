"""A lineage's transcript as blocks: its rows from the journal, then what is happening now."""

import re
import time
from dataclasses import dataclass, field
from typing import Literal

from textual.strip import Strip

from codewhale.agents.messages import NOTICE, RESUMED
from codewhale.agents.prompt import NEWS
from codewhale.core.messages import AssistantMessage, Json, ToolCall, ToolResult, UserMessage
from codewhale.core.records import SIGNS, AgentRecord
from codewhale.core.run import Rewritten, ToolStarted
from codewhale.session.describe import describe_fork
from codewhale.session.session import Session
from codewhale.store.journal import Row
from codewhale.tui.activity import Activity, duration

Kind = Literal[
    "user",
    "queued",
    "text",
    "reasoning",
    "tool",
    "notice",
    "marker",
    "quiet",
    "info",
    "error",
    "diff",
    "table",
    "plain",
]

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_REWRITES = {
    "compaction": "compacted: the model now sees a summary of the above",
    "tail": "the model now sees only the newest part of the above",
    "reasoning": "the provider refused the stored reasoning, so it was dropped",
    "images": "the provider refused the images, so they were dropped",
}


@dataclass(eq=False, slots=True)
class Block:
    kind: Kind
    text: str = ""  # of a tool block: its output so far
    call: ToolCall | None = None
    result: ToolResult | None = None
    state: str = ""  # of a call that has no result
    expanded: bool = False
    drawn: tuple[object, list[Strip]] | None = field(default=None, repr=False)

    @property
    def source(self) -> str:
        """What copying it gives: the text as it was written, and code without its fence."""
        if self.call:
            result, arguments = self.result, self.call.parsed() or {}
            body = ((result.details or {}).get("diff") or result.content) if result else self.text
            return f"{arguments.get('command') or f'{self.call.name} {self.call.arguments}'}\n{body}".strip()
        if self.kind == "text" and (fence := _FENCE.match(self.text)):
            return self.text.partition("\n")[2].rstrip().removesuffix(fence[1]).rstrip("\n")
        return self.text.rstrip("\n")


def paragraphs(text: str) -> list[str]:
    """Markdown in pieces that render alone. Only the last changes as more text streams in."""
    pieces: list[list[str]] = [[]]
    fence, parted = "", False
    for line in text.splitlines(keepends=True):
        marks = _FENCE.match(line)
        if not fence and line.strip() and not line[0].isspace() and (parted or marks):
            pieces.append([])
        pieces[-1].append(line)
        closes = bool(fence and marks and marks[1].startswith(fence) and not line[marks.end() :].strip())
        fence = "" if closes else fence or (marks[1] if marks and "`" not in line[marks.end() :] else "")
        parted = closes or not line.strip()
    return [piece for piece in map("".join, pieces) if piece.strip()]


class Chat:
    def __init__(self, session: Session, lineage: str) -> None:
        self.blocks: list[Block] = []
        self.todos: list[Json] = []
        self._session, self._lineage = session, lineage
        self._settled = 0  # the blocks after these are made anew on each update
        self._seq, self._speaker = 0, ""
        self._open: dict[str, Block] = {}  # the calls without a result
        self._resumed: Block | None = None  # the marker that waits to say how the cache did
        self._stream: list[Block] = []
        self._streamed: tuple[list[str], int] = ([], 0)

    @property
    def record(self) -> AgentRecord:
        return self._session.tree.newest(self._lineage)

    def add(self, block: Block) -> Block:
        """For the user's eyes only."""
        self._read_rows()
        self.blocks.append(block)
        self._settled += 1
        return block

    def update(self, activity: Activity, asking: set[str]) -> None:
        """`asking` are the calls that wait for approval."""
        self._read_rows()
        record, blocks = self.record, self.blocks
        for call_id, block in self._open.items():
            if call_id in asking:
                block.state = "needs approval"
            elif call_id in activity.started:
                block.state = f"running {duration(time.monotonic() - activity.started[call_id])}"
                block.text = activity.output.get(call_id, "")
            elif not record.live:
                block.state = (
                    "interrupted" if block.state.startswith(("running", "interrupted")) else "not run yet"
                )
        if activity.reasoning:
            blocks.append(Block("reasoning", "".join(activity.reasoning)))
        blocks += self._streaming(activity.text)
        if record.status == "running" and (
            activity.retry or not (self._open or activity.text or activity.reasoning)
        ):
            blocks.append(Block("error" if activity.retry else "quiet", f"{activity.describe()}…"))
        elif record.status not in ("running", "completed"):
            blocks.append(_ending(record))
        blocks += [
            Block("queued", mail.text)
            for mail in self._session.team.journal.inbox(self._lineage)
            if mail.has_words
        ]

    def _streaming(self, deltas: list[str]) -> list[Block]:
        known, count = self._streamed
        if deltas is not known:
            self._stream, count = [], 0
        if len(deltas) > count:
            last = self._stream.pop().text if self._stream else ""
            self._stream += [Block("text", piece) for piece in paragraphs(last + "".join(deltas[count:]))]
        self._streamed = (deltas, len(deltas))
        return self._stream

    def _read_rows(self) -> None:
        del self.blocks[self._settled :]
        for row in self._session.team.journal.history(self.record.id, self._seq):
            self._take(row)
        self._turn_to(self.record.id)
        self._settled = len(self.blocks)

    def _turn_to(self, agent_id: str) -> None:
        """Mark where one member of the lineage ends and the next begins."""
        records, before, self._speaker = self._session.tree.records, self._speaker, agent_id
        if not before or before == agent_id or not (record := records.get(agent_id)):
            return
        if old := records.get(record.resumed_from or ""):
            self.blocks += [_ending(old)] * (old.status != "completed")
            self._resumed = Block(
                "marker", f"↻ resumed from {old.short_id} at step {record.first_step}, as {record.short_id}"
            )
        else:
            self._resumed = Block("marker", f"{describe_fork(record)}; files were not rolled back")
        self.blocks.append(self._resumed)

    def _take(self, row: Row) -> None:
        self._seq = row.seq
        self._turn_to(row.agent_id)
        match entry := row.entry:
            case ToolResult():
                self.todos = (entry.details or {}).get("todos", self.todos)
                if block := self._open.pop(entry.call_id, None):
                    block.result, block.state, block.text = entry, "", ""
            case ToolStarted():
                if block := self._open.get(entry.call_id):
                    block.state = "running"
            case AssistantMessage():
                self._take_reply(entry)
            case UserMessage():
                self.blocks += _message_blocks(entry)
            case Rewritten():
                self.blocks.append(Block("marker", f"≡ {_REWRITES[entry.why]}"))
            case None:
                self.blocks.append(Block("error", "A damaged row is missing here."))

    def _take_reply(self, reply: AssistantMessage) -> None:
        if self._resumed and reply.usage.tokens:
            self._resumed.text += f"\n  {reply.usage.describe_tokens()}"
        self._resumed = None
        if reasoning := reply.reasoning:
            self.blocks.append(Block("reasoning", reasoning))
        self.blocks += [Block("text", piece) for piece in paragraphs(reply.text or reply.refusal or "")]
        self._open = {call.id: Block("tool", call=call) for call in reply.tool_calls}
        self.blocks += self._open.values()


def _message_blocks(message: UserMessage) -> list[Block]:
    if message.source == "resume":
        return [Block("user", message.text.partition("\n\n")[2])]
    if message.is_words:
        return [Block("user", message.text)]
    if message.text.startswith((RESUMED, NEWS)):
        return []
    return [Block("notice", message.text.removeprefix(NOTICE))]


def _ending(record: AgentRecord) -> Block:
    waits = {"waiting": ": for its children", "queued": ": for a free slot"}.get(record.status, "")
    text = f"{SIGNS[record.status]} {record.status}{f': {record.reason}' if record.reason else waits}"
    return Block("quiet" if record.live else "marker" if record.cause in ("user", "agent") else "error", text)
