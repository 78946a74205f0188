"""What a slash command's handler is given, and what several of them need."""

from dataclasses import dataclass

from codewhale.agents.calls import Outcome
from codewhale.core.errors import UsageError
from codewhale.core.records import AgentRecord
from codewhale.protocol.replies import Accepted
from codewhale.session.session import Session


@dataclass(frozen=True)
class SlashCall:
    session: Session
    given: str  # what follows the command's name
    agent_in_view: str
    approval_in_view: str | None

    @property
    def agent(self) -> AgentRecord:
        """The one that is named, or else the one in view."""
        return self.session.tree.resolve(self.given or self.agent_in_view)


def accepted(outcome: Outcome, quietly: bool = False) -> Accepted:
    """`quietly` is for a prompt, whose effect shows by itself unless it was only queued."""
    only_queued = outcome.kind == "queued"
    return Accepted(outcome.record.id, "" if quietly and not only_queued else outcome.text, only_queued)


def check_owner(session: Session, what: str) -> None:
    if owner := session.manager.other_owner:
        raise UsageError(f"The session {session.id} is open in process {owner}, so give {what} there.")
