"""A session as a client knows it: the fold of its events."""

from collections import defaultdict

from codewhale.core.approvals import Approval
from codewhale.core.records import AgentRecord
from codewhale.core.tree import Tree
from codewhale.protocol.activity import Activity
from codewhale.protocol.events import (
    AgentEvent,
    AgentUpdated,
    ApprovalsUpdated,
    ClientEvent,
    FactsUpdated,
    WholeView,
)


class SessionView:
    """Its tree, records and tables change in place, so a widget may keep hold of them."""

    def __init__(self, first: ClientEvent) -> None:
        assert isinstance(first, WholeView), "a client's events begin with the whole view"
        self.tree = Tree(first.records[0])
        self.activities: defaultdict[str, Activity] = defaultdict(Activity)  # by agent id
        self.approvals: list[Approval] = []
        self.windows: dict[str, int] = {}  # by model
        self.cut_texts: dict[str, str] = {}  # by agent id: the reply that was streaming when it was stopped
        self._replace(first)

    @property
    def live(self) -> list[AgentRecord]:
        return [record for record in self.tree.records.values() if record.live]

    def apply(self, event: ClientEvent) -> None:
        match event:
            case AgentEvent(agent_id, happened):
                self.activities[agent_id].note(happened)
            case AgentUpdated(record, usage, window):
                self._put(record)
                self.usage = usage
                if window:
                    self.windows[record.spec.model] = window
                if not record.live and (text := self.activities.pop(record.id, Activity()).text):
                    self.cut_texts[record.id] = "".join(text)
            case ApprovalsUpdated(approvals):
                self.approvals = approvals
            case FactsUpdated(facts):
                self.facts = facts
            case WholeView():
                self._replace(event)

    def _replace(self, whole: WholeView) -> None:
        self.facts, self.usage = whole.facts, whole.usage
        self.approvals, self.windows = whole.approvals, whole.windows
        self.activities.clear()
        self.activities.update(whole.activities)
        for record in whole.records:
            self._put(record)

    def _put(self, record: AgentRecord) -> None:
        if known := self.tree.records.get(record.id):
            vars(known).update(vars(record))
        else:
            self.tree.add(record)
