"""The order in which the panel lists a team: who needs the user, who is live, who has stopped, who has finished."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from enum import IntEnum

from codewhale.core.records import AgentRecord
from codewhale.core.tree import Tree

MAX_UNFOLDED = 5  # More finished children of one parent become a single row.


class Urgency(IntEnum):
    BLOCKED = 0
    LIVE = 1
    STOPPED = 2
    FINISHED = 3


@dataclass(frozen=True, slots=True)
class Listed:
    record: AgentRecord  # the newest of its lineage
    stem: str  # the lines that go before its row
    under: str  # and those before any row that belongs to it


@dataclass(frozen=True, slots=True)
class Fold:
    stem: str
    first: AgentRecord
    size: int
    is_open: bool


def urgency_of(record: AgentRecord, asking: Container[str]) -> Urgency:
    """`asking` has the ids of the agents that wait for the user."""
    if record.id in asking:
        return Urgency.BLOCKED
    if record.live:
        return Urgency.LIVE
    return Urgency.STOPPED if record.status in ("interrupted", "failed") else Urgency.FINISHED


class Roster:
    def __init__(self, tree: Tree, asking: Container[str]) -> None:
        self._tree, self._asking = tree, asking
        self._urgency: dict[str, Urgency] = {}  # by lineage: the most urgent of it and all below it
        self._children: dict[str, list[AgentRecord]] = {}
        self._sort_below(tree.root)

    def in_order(self, top: AgentRecord | None = None) -> Iterator[AgentRecord]:
        """Every lineage's newest member, folded or not."""
        yield (top := top or self._tree.root)
        for child in self._children[top.lineage]:
            yield from self.in_order(child)

    def lines(self, selected: str) -> list[Listed | Fold]:
        """A fold is open while the selected lineage is in it."""
        root = self._tree.root
        return [Listed(root, "", ""), *self._lines_below(root, "", self._tree.ancestry(selected))]

    def _sort_below(self, record: AgentRecord) -> Urgency:
        children = self._tree.children(record)
        below = [self._sort_below(child) for child in children]
        self._urgency[record.lineage] = min([urgency_of(record, self._asking), *below])
        self._children[record.lineage] = sorted(children, key=lambda child: self._urgency[child.lineage])
        return self._urgency[record.lineage]

    def _lines_below(self, parent: AgentRecord, stem: str, opened: set[str]) -> Iterator[Listed | Fold]:
        children = self._children[parent.lineage]
        finished = [child for child in children if self._urgency[child.lineage] == Urgency.FINISHED]
        is_open = any(child.lineage in opened for child in finished)
        for child in children:
            if len(finished) > MAX_UNFOLDED and child is finished[0]:
                yield Fold(stem + ("├ " if is_open else "└ "), child, len(finished), is_open)
                if not is_open:
                    return
            branch, under = ("└ ", "  ") if child is children[-1] else ("├ ", "│ ")
            yield Listed(child, stem + branch, stem + under)
            yield from self._lines_below(child, stem + under, opened)
