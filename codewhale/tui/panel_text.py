"""What the panel says about one lineage: in its row, and under the row while it is selected."""

import textwrap
import time

from codewhale.core.approvals import Approval
from codewhale.core.records import SIGNS, AgentRecord
from codewhale.core.text import count, one_line, short_number
from codewhale.protocol.activity import Activity, duration
from codewhale.protocol.describe import describe_fork
from codewhale.protocol.view import SessionView

MAX_CHAIN = 6
_WAITS = {"queued": "waits for a free slot", "waiting": "waits for its children"}


def doing_now(record: AgentRecord, view: SessionView, request: Approval | None) -> str:
    if request and request.is_question:
        return request.detail
    if request:
        return f"$ {request.detail}" if request.title.startswith("run a command") else request.title
    if record.status == "running":
        return view.activities.get(record.id, Activity()).describe()
    if record.status == "queued" and record.spec.machine:
        return f"waits for {record.spec.machine}"
    if record.live:
        return _WAITS[record.status]
    if record.status == "completed":
        return "idle" if record.is_root else (record.result or "").lstrip("#*` \n")
    return record.reason or record.status


def details(record: AgentRecord, view: SessionView, width: int) -> list[str]:
    """Its figures, then the chain of its ids, with where and why each has stopped."""
    lines = [" · ".join(_figures(record, view))]
    members = view.tree.members[record.lineage]
    if members[0].forked_from:
        lines.append(describe_fork(members[0]))
    if len(members) > MAX_CHAIN:
        lines.append(f"{len(members) - MAX_CHAIN} earlier ids: see /agents")
    for member in members[-MAX_CHAIN:]:
        arrow = "↳ " if member.resumed_from else ""
        where = member.status if member.live else f"{member.status} at step {member.steps}"
        where += f" on {member.spec.machine}" if member.spec.machine else ""
        lines.append(f"{arrow}{SIGNS[member.status]} {member.short_id} {where}")
        if member.reason:
            lines += textwrap.wrap(
                one_line(member.reason, 300), max(12, width), initial_indent="  ", subsequent_indent="  ",
                max_lines=3, placeholder="…",
            )  # fmt: skip
    return lines


def time_live(record: AgentRecord) -> str:
    """It moves once a minute. A column of seconds would have the whole panel painted anew all the time."""
    minutes = int(time.time() - record.created_at) // 60
    return f"{minutes}m" if minutes > 0 and record.live and not record.is_root else ""


def _figures(record: AgentRecord, view: SessionView) -> list[str]:
    """A parent's figures count all that is below it too."""
    usage = view.tree.usage(record, with_descendants=True)
    figures = [one_line(record.spec.role, 14), count(record.steps, "step")]
    if record.ended_at and not record.live:
        figures.append(duration(record.ended_at - record.created_at))
    if usage.tokens:
        sum_sign = "Σ" if view.tree.children(record) else ""
        figures += [sum_sign + short_number(usage.tokens), usage.short_cost()]
    return list(filter(None, figures))
