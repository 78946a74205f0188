"""Turning what happens in a session into events for its clients. No client can slow an agent down."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable

from codewhale.agents.team import Team
from codewhale.core.events import AgentChanged, Announcement, ApprovalsChanged, Event, TextDelta, ToolOutput
from codewhale.core.text import one_line
from codewhale.protocol.activity import Activity
from codewhale.protocol.events import (
    AgentEvent,
    AgentUpdated,
    ApprovalsUpdated,
    ClientEvent,
    FactsUpdated,
    SessionFacts,
    WholeView,
)
from codewhale.protocol.slash_commands import BUILT_IN, SlashCommand

MAX_QUEUED_EVENTS = 20_000
MAX_MISSED_ANNOUNCEMENTS = 20


class Subscription:
    """One client's queue."""

    def __init__(self, whole_view: Callable[[], WholeView], live_text: bool) -> None:
        self._whole_view, self._live_text = whole_view, live_text
        self._queue: deque[ClientEvent] = deque([whole_view()])
        # While the reader is behind, only these are kept: no view holds them.
        self._missed: deque[Announcement] | None = None
        self._arrived, self._all_read = asyncio.Event(), asyncio.Event()
        self._has_reader = self._closed = False

    def put(self, event: ClientEvent) -> None:
        if (
            not self._live_text
            and isinstance(event, AgentEvent)
            and isinstance(event.event, TextDelta | ToolOutput)
        ):
            return
        if len(self._queue) >= MAX_QUEUED_EVENTS:
            announcements = (queued for queued in self._queue if isinstance(queued, Announcement))
            self._missed = deque(announcements, MAX_MISSED_ANNOUNCEMENTS)
            self._queue.clear()
        if self._missed is None:
            self._queue.append(event)
        elif isinstance(event, Announcement):
            self._missed.append(event)
        self._all_read.clear()
        self._arrived.set()

    def close(self) -> None:
        self._closed = True
        self._arrived.set()

    async def read(self) -> AsyncIterator[ClientEvent]:
        self._has_reader = True
        try:
            while True:
                if self._missed is not None:
                    self._queue.extend([self._whole_view(), *self._missed])
                    self._missed = None
                if self._queue:
                    yield self._queue.popleft()
                elif self._closed:
                    return
                else:
                    self._arrived.clear()
                    self._all_read.set()
                    await self._arrived.wait()
        finally:
            self._has_reader = False
            self._all_read.set()

    async def wait_until_read(self) -> None:
        if self._has_reader:
            await self._all_read.wait()


class Broadcast:
    def __init__(self, team: Team, other_owner: str | None) -> None:
        self._team, self._other_owner = team, other_owner
        self._subscriptions: list[Subscription] = []
        self._activities: defaultdict[str, Activity] = defaultdict(Activity)  # for a client that comes late
        team.announcer.listeners.append(self._on_event)

    def subscribe(self, live_text: bool) -> Subscription:
        """Without `live_text` there are no events for a reply or an output that is still coming."""
        self._subscriptions.append(Subscription(self._whole_view, live_text))
        return self._subscriptions[-1]

    def facts(self) -> SessionFacts:
        team, commands = self._team, dict(BUILT_IN)
        for name, definition in team.extensions.commands.items():
            summary = definition.description or one_line(definition.body)
            commands.setdefault(name, SlashCommand(name, "[ARGUMENTS]", summary, needs_owner=False))
        config = team.config
        return SessionFacts(
            team.folder.id, config.folder, config.root, team.policy.mode, commands, config.settings.theme,
            config.settings.bell, self._other_owner,
        )  # fmt: skip

    def announce_facts(self) -> None:
        self._publish(FactsUpdated(self.facts()))

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()

    def _whole_view(self) -> WholeView:
        team = self._team
        records = [record.model_copy() for record in team.tree.records.values()]
        activities = {agent_id: activity.copy() for agent_id, activity in self._activities.items()}
        return WholeView(
            self.facts(), records, activities, team.approvals.pending, team.spending.usage, dict(team.windows)
        )

    def _on_event(self, agent_id: str, event: Event) -> None:
        team = self._team
        if isinstance(event, AgentChanged):
            record = event.record
            if not record.live:
                self._activities.pop(agent_id, None)
            self._publish(
                AgentUpdated(record.model_copy(), team.spending.usage, team.windows.get(record.spec.model))
            )
        elif isinstance(event, ApprovalsChanged):
            self._publish(ApprovalsUpdated(team.approvals.pending))
        elif isinstance(event, Announcement):
            self._publish(event)
        else:
            self._activities[agent_id].note(event)
            self._publish(AgentEvent(agent_id, event))

    def _publish(self, event: ClientEvent) -> None:
        for subscription in self._subscriptions:
            subscription.put(event)
