"""The single lines of the screen: the status, the panel's heading, and rows of keys."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from textual.content import Content
from textual.style import Style
from textual.widgets import Static

from codewhale.core.messages import Json
from codewhale.core.records import AgentRecord
from codewhale.core.text import one_line
from codewhale.core.todos import describe_todos
from codewhale.protocol.view import SessionView


class Bar(Static):
    ALLOW_SELECT = False
    _shown: Content | None = None

    def show(self, content: Content, layout: bool = False) -> None:
        """Show this content. The bar is hidden while it is empty."""
        if self._shown is None or not self._shown.is_same(content):
            self._shown, self.display = content, bool(content)
            self.update(content, layout=layout)


def buttons(keys: Iterable[tuple[str, str, str]], gap: str = "   ") -> Content:
    """Each is a key, what it does, and the action for a click."""
    row = Content()
    for key, label, action in keys:
        button = Content.assemble((key, "bold $primary"), f" {label}")
        row += button.stylize(Style.from_meta({"@click": action})) + gap
    return row


def status_line(view: SessionView, record: AgentRecord, branch: str, panel_hidden: bool) -> Content:
    facts, mode, window = [], view.facts.mode, view.windows.get(record.spec.model)
    if record.spec.effort:
        facts.append(str(record.spec.effort))
    if window and record.context_tokens:
        facts.append(f"context {record.context_tokens / window:.0%}")
    if panel_hidden and len(view.tree.members) > 1:
        facts.append(f"{team_summary(view) or 'agents'} ^T")
    if view.usage.tokens:
        facts.append(view.usage.describe())
    if branch:
        facts.append(branch)
    return Content.assemble(
        one_line(record.spec.model, 60),
        (" · ", "$muted"),
        (mode, {"plan": "$primary", "ask": "$muted", "edit": "$success", "full": "bold $warning"}[mode]),
        ("".join(f" · {one_line(fact)}" for fact in facts), "$muted"),
    )


def panel_heading(view: SessionView) -> Content:
    facts = " · ".join(filter(None, [team_summary(view), view.usage.short_cost()]))
    return Content.assemble(("Agents ", "bold"), ("^T  ", "$primary"), (facts, "$muted"))


def viewing_line(record: AgentRecord) -> Content:
    if record.is_root:
        return Content()
    return Content(one_line(f"{record.name} · {record.spec.role} · Alt+Up leads to the root", 200))


def placeholder(record: AgentRecord) -> Content:
    """What a text would do to this agent."""
    verb = "Message" if record.is_root else "Follow up with"
    if record.live:
        verb = "Steer"
    return Content(f"{verb} {one_line(record.name)}…")


def todo_lines(todos: list[Json]) -> Content:
    """Five todos, from the one before the first that is open. Nothing is shown once all are done."""
    first_open = next((at for at, todo in enumerate(todos) if todo["status"] != "done"), None)
    shown = [] if first_open is None else describe_todos(todos)[max(0, first_open - 1) :][:5]
    return Content("\n".join(one_line(line, 200) for line in shown))


def team_summary(view: SessionView) -> str:
    children = [members[-1].status for members in list(view.tree.members.values())[1:]]
    counts = [(children.count(status), status) for status in ("running", "waiting", "queued", "interrupted")]
    return " · ".join([f"{number} {status}" for number, status in counts if number][:2])


def git_branch(root: Path) -> str:
    """Read from git's own file, which is far quicker than asking git."""
    with suppress(OSError, ValueError):
        folder = root / ".git"
        if folder.is_file():
            folder = root / folder.read_text().removeprefix("gitdir:").strip()
        head = (folder / "HEAD").read_text().strip()
        return head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:8]
    return ""
