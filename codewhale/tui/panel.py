"""The agent panel. A child hangs from its parent by a branch, and a successor from its predecessor by an arrow."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.strip import Strip

from codewhale.core.records import SIGNS, AgentRecord
from codewhale.core.text import count, one_line, short_number
from codewhale.core.tree import Tree
from codewhale.protocol.activity import Activity, duration
from codewhale.protocol.describe import describe_fork
from codewhale.tui.drawing import Painter
from codewhale.tui.rows import Rows

# Each key, and the command that it gives for the selected agent.
ACTIONS = {"i": "interrupt", "f": "followup", "b": "fork", "x": "cancel", "d": "diff", "m": "merge"}


@dataclass(frozen=True, slots=True)
class _Row:
    record: AgentRecord
    stem: str
    part: Literal["name", "figures", "detail", "fork"]


_Parts = tuple[tuple[str, str], ...]


class AgentPanel(Rows[tuple[_Parts, bool]], can_focus=True):
    BINDINGS = [
        Binding("up,k", "step(-1)", priority=True),
        Binding("down,j", "step(1)", priority=True),
        Binding("home", "step(-1000000)", priority=True),
        Binding("end", "step(1000000)", priority=True),
        Binding("enter", "screen.to_composer", priority=True),
        *(Binding(key, f"app.on_selected('{name}')", priority=True) for key, name in ACTIONS.items()),
    ]

    def __init__(
        self,
        painter: Painter,
        agents: Tree,
        activities: Mapping[str, Activity],
        look_at: Callable[[str], None],
    ) -> None:
        super().__init__(painter)
        self._look_at = look_at
        self._agents, self._activities, self._top = agents, activities, 0
        self.selected = agents.root.lineage
        self.asking: set[str] = set()  # the agents that wait for approval
        self._rows: list[_Row] = []

    def rebuild(self) -> None:
        root, self._rows = self._agents.root, []
        outline = list(self._agents.outline())
        for record, stem, under in ((root, "", ""), *outline):
            last = record is self._agents.newest(record.lineage)
            goes_on = (not last and not record.is_root) or bool(self._agents.children(record))
            indent = under + ("│ " if goes_on else "  ")
            if record.resumed_from:
                indent += "  "
            self._rows += [_Row(record, stem, "name"), _Row(record, indent, "figures")]
            if record.forked_from:
                self._rows.append(_Row(record, indent, "fork"))
            if record.reason or record.status == "running":
                self._rows.append(_Row(record, indent, "detail"))

    def select(self, lineage: str) -> None:
        self.selected = lineage
        if rows := [at for at, row in enumerate(self._rows) if row.record.lineage == lineage]:
            self._top = max(min(self._top, rows[0]), rows[-1] + 2 - max(self.size.height, 2))
        self.redraw()

    def action_step(self, step: int) -> None:
        root = self._agents.root
        order = [root.lineage, *(child.lineage for child in self._agents.descendants(root))]
        self._look_at(order[min(max(order.index(self.selected) + step, 0), len(order) - 1)])

    def on_click(self, event: events.Click) -> None:
        if (at := event.y + self._top) < len(self._rows):
            self._look_at(self._rows[at].record.lineage)

    def on_resize(self) -> None:
        self.select(self.selected)

    def on_mouse_scroll_up(self) -> None:
        self._top -= 3
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self._top += 3
        self.redraw()

    def rows_in_view(self) -> list[tuple[_Parts, bool]]:
        palette, (width, height), rows = self.painter.palette, self.size, []
        self._top = max(0, min(self._top, len(self._rows) - height))
        for row in self._rows[self._top : self._top + height]:
            selected = row.record.lineage == self.selected
            parts = (
                ("▌" if selected else " ", palette.primary),
                (row.stem, palette.muted),
                *self._parts(row, width),
            )
            rows.append((parts, selected and self.has_focus))
        if rows and (below := sum(row.part == "name" for row in self._rows[self._top + height - 1 :])) > 1:
            rows[-1] = (((f" ↓ {below} more", palette.primary),), False)
        return rows

    def paint(self, row: tuple[_Parts, bool]) -> Strip:
        parts, lit = row
        line = self.painter.line(*parts).adjust_cell_length(self.size.width)
        return line.apply_style(Style(bgcolor=self.painter.palette.surface)) if lit else line

    def _parts(self, row: _Row, width: int) -> list[tuple[str, str]]:
        record, palette = row.record, self.painter.palette
        asking, room = record.id in self.asking, width - len(row.stem) - 2
        colours = {
            "running": palette.primary,
            "completed": palette.success,
            "interrupted": palette.warning,
            "failed": palette.error,
        }
        colour = palette.warning if asking else colours.get(record.status, palette.muted)
        if row.part == "name":
            sign = (f"{'?' if asking else SIGNS[record.status]} ", colour)
            if record.is_root or record.resumed_from:
                return [sign, (record.name if record.is_root else record.short_id, "bold")]
            role = one_line(record.spec.role, 12)
            name = one_line(record.name, max(6, room - len(role) - 14))
            return [sign, (name, "bold"), (f"  {role}  {record.short_id}", palette.muted)]
        if row.part == "figures":
            word: str = record.status
            if asking:
                word = "needs approval"
            elif record.is_root and record.status == "completed":
                word = "idle"
            figures = ["", *_figures(record, self._agents)]
            gap = " · " if len(word + " · ".join(figures)) <= room else " "
            return [(word, colour), (gap.join(figures), palette.muted)]
        if row.part == "fork":
            return [(describe_fork(record), palette.primary)]
        doing = self._activities.get(record.id, Activity()).describe()
        return [(one_line(record.reason or doing, max(6, room)), palette.muted)]


def _figures(record: AgentRecord, agents: Tree) -> list[str]:
    """A parent's newest row counts all that is below it too."""
    rolled_up = record is agents.newest(record.lineage) and not record.is_root and agents.children(record)
    usage = agents.usage(record, with_descendants=True) if rolled_up else record.usage
    end = time.time() if record.live else record.ended_at
    figures = [count(record.steps, "step")]
    if end and not record.is_root:
        figures.append(duration(end - record.created_at))
    if usage.tokens:
        tokens = short_number(usage.tokens)
        figures += [f"Σ{tokens}" if rolled_up else tokens, usage.short_cost()]
    return list(filter(None, figures))
