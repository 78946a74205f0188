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
from codewhale.session.session import Session
from codewhale.tools.todo import describe_todos


class Bar(Static):
    ALLOW_SELECT = False
    _shown: Content | None = None

    def show(self, content: Content, layout: bool = False) -> None:
        """Hidden while it is empty."""
        if self._shown is None or not self._shown.is_same(content):
            self._shown, self.display = content, bool(content)
            self.update(content, layout=layout)


def buttons(keys: Iterable[tuple[str, str, str]], gap: str = "   ") -> Content:
    """Each is a key, what it does, and the screen's action for a click."""
    row = Content()
    for key, label, action in keys:
        row += (
            Content.assemble((key, "bold $primary"), f" {label}").stylize(
                Style.from_meta({"@click": f"screen.{action}"})
            )
            + gap
        )
    return row


def status_line(session: Session, record: AgentRecord, branch: str, panel_hidden: bool) -> Content:
    team, mode = session.team, session.mode
    window = team.windows.get(record.brief.model)
    facts = [
        record.brief.effort,
        f"context {record.context_tokens / window:.0%}" if window and record.context_tokens else "",
        f"{team_summary(session) or 'agents'} ^T" if panel_hidden and len(session.tree.members) > 1 else "",
        team.usage.describe() if team.usage.tokens else "",
        branch,
    ]
    return Content.assemble(
        one_line(record.brief.model, 60),
        (" · ", "$muted"),
        (mode, {"plan": "$primary", "ask": "$muted", "edit": "$success", "full": "bold $warning"}[mode]),
        ("".join(f" · {one_line(fact)}" for fact in facts if fact), "$muted"),
    )


def panel_heading(session: Session) -> Content:
    usage = session.team.usage
    facts = " · ".join(filter(None, [team_summary(session), usage.short_cost()]))
    return Content.assemble(("Agents ", "bold"), ("^T  ", "$primary"), (facts, "$muted"))


def viewing_line(record: AgentRecord) -> Content:
    return Content(
        ""
        if record.is_root
        else one_line(f"{record.name} · {record.brief.role} · Alt+Up leads to the root", 200)
    )


def todo_lines(todos: list[Json]) -> Content:
    """From the last one that is done; and nothing once all are."""
    first_open = next((at for at, each in enumerate(todos) if each["status"] != "done"), None)
    shown = [] if first_open is None else describe_todos(todos)[max(0, first_open - 1) :][:5]
    return Content("\n".join(one_line(each, 200) for each in shown))


def team_summary(session: Session) -> str:
    children = [members[-1].status for members in list(session.tree.members.values())[1:]]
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
