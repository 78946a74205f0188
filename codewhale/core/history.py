"""An entry as the journal gives it back."""

from typing import Literal, NamedTuple

from codewhale.core.messages import Frozen
from codewhale.core.run import Entry


class Rewound(Frozen):
    """From here on, the history is as it was at the row `to_seq`. The rows between stay in the journal."""

    role: Literal["rewound"] = "rewound"
    to_seq: int
    from_seq: int  # the newest row before it, which is where a redo leads
    is_redo: bool = False


class Row(NamedTuple):
    seq: int  # its place in the session's journal
    agent_id: str
    at_ms: int
    entry: Entry | Rewound | None  # None if the row is damaged


def without_rewound(rows: list[Row]) -> list[Row]:
    """The rows that still stand. A rewind's own row stays, to show where it happened."""
    standing, newest_seq = [], rows[-1].seq if rows else 0
    for row in reversed(rows):
        if row.seq <= newest_seq:
            standing.append(row)
            if row.entry and row.entry.role == "rewound":
                newest_seq = row.entry.to_seq
    return standing[::-1]
