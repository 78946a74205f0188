"""What all the agents of a session share."""

import time
from dataclasses import dataclass, field

from codewhale.config.extensions import Extensions
from codewhale.config.loading import Config
from codewhale.core.events import AgentChanged, Event, Listener, Notice
from codewhale.core.messages import Usage
from codewhale.core.records import AgentRecord
from codewhale.core.tree import Tree
from codewhale.providers.registry import Providers
from codewhale.safety.approvals import Approvals
from codewhale.safety.rights import Policy
from codewhale.store.journal import Journal
from codewhale.store.sessions import SessionFolder
from codewhale.tools.mcp import McpServers
from codewhale.tools.workbench import Workshop


@dataclass
class Team:
    config: Config
    providers: Providers
    extensions: Extensions
    policy: Policy
    approvals: Approvals
    shop: Workshop
    mcp: McpServers
    folder: SessionFolder
    journal: Journal
    tree: Tree
    listeners: list[Listener]
    usage: Usage  # of the whole session
    turn: int  # when the user last spoke, in milliseconds
    claimants: dict[str, AgentRecord] = field(default_factory=dict)  # the live agents that have a claim
    windows: dict[str, int] = field(default_factory=dict)  # by model, once an agent has run on it
    _told: set[str] = field(default_factory=set)

    def emit(self, agent_id: str, event: Event) -> None:
        for listener in self.listeners:
            listener(agent_id, event)

    def changed(self, record: AgentRecord) -> None:
        if record.live and record.brief.claim:
            self.claimants[record.id] = record
        else:
            self.claimants.pop(record.id, None)
        self.emit(record.id, AgentChanged(record))

    def next_turn(self) -> int:
        self.turn = max(self.turn, time.time_ns() // 1_000_000) + 1
        return self.turn

    def tell(self, text: str) -> None:
        self.emit(self.tree.root.id, Notice(text))

    def tell_once(self, *texts: str | None) -> None:
        for text in texts:
            if text and text not in self._told:
                self._told.add(text)
                self.tell(text)
