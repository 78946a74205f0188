"""An entry as the journal gives it back."""

from typing import NamedTuple

from codewhale.core.run import Entry


class Row(NamedTuple):
    seq: int  # its place in the session's journal
    agent_id: str
    at_ms: int
    entry: Entry | None  # None if the row is damaged
