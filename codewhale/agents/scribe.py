"""The journal, as a hook on an agent's run."""

from codewhale.agents.team import Team
from codewhale.core.changes import Change
from codewhale.core.events import Event
from codewhale.core.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from codewhale.core.records import AgentRecord
from codewhale.core.run import AgentRun, Entry, Rewritten, ToolStarted
from codewhale.runner.hooks import InnerHook
from codewhale.store import journal
from codewhale.store.database import Statement


class Scribe(InnerHook):
    """Commits every entry before the loop goes on."""

    def __init__(self, team: Team, record: AgentRecord, words: list[UserMessage]) -> None:
        self._team, self._record, self.words = team, record, words
        self.riders: list[Statement] = []  # go in one transaction with the next entry

    def note_change(self, change: Change) -> None:
        team, record = self._team, self._record
        if not team.shop.holds_key(change):
            self.riders.append(journal.add_change(record.lineage, record.turn, change))

    async def after_tool(self, run: AgentRun, call: ToolCall, result: ToolResult) -> ToolResult:
        keys = self._team.shop.keys
        return result.model_copy(
            update={"content": keys.redact(result.content), "details": keys.redact_all(result.details)}
        )

    async def on_entry(self, entry: Entry) -> None:
        team, record = self._team, self._record
        statements, self.riders = [*self.riders, journal.append(record.id, entry)], []
        if counts := isinstance(entry, AssistantMessage | Rewritten):
            record.steps += isinstance(entry, AssistantMessage)
            record.usage += entry.usage
            record.context_tokens = entry.usage.tokens if isinstance(entry, AssistantMessage) else 0
            team.usage += entry.usage
            statements.append(journal.save_state(record))
        elif isinstance(entry, UserMessage) and entry.is_words:
            self.words.append(entry)
        await team.journal.commit(*statements, keep=not isinstance(entry, ToolStarted | UserMessage))
        team.emit(record.id, entry)
        if counts:
            team.changed(record)

    def on_event(self, event: Event) -> None:
        self._team.emit(self._record.id, event)
