"""From what a parent asks for to what a child is started with."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

import anyio

from codewhale.agents.roles import find_role
from codewhale.agents.team import Team
from codewhale.agents.worktrees import Worktrees
from codewhale.config.paths import private_folder
from codewhale.config.settings import TOOLS, tool_name
from codewhale.core.errors import UsageError
from codewhale.core.records import AgentRecord, Brief
from codewhale.core.text import nearest, printable


@dataclass(frozen=True)
class Order:
    prompt: str
    name: str = ""
    role: str = "worker"
    model: str | None = None
    cwd: str | None = None
    worktree: bool = False
    write_roots: tuple[str, ...] = ()
    allowed_tools: tuple[str, ...] | None = None


def new_id(team: Team, key: str | None = None) -> str:
    """From the call's key, so that a start which is run again finds the worktree that it made."""
    digits = key or os.urandom(8).hex()
    while True:
        digits = hashlib.sha256(digits.encode()).hexdigest()
        if (agent_id := f"agent_{digits[:8]}") not in team.tree.records:
            return agent_id


def tidy_name(name: str) -> str:
    """One word, so that a command can address it."""
    return re.sub(r"\s+", "-", printable(name.strip()))[:40].lstrip("-")


def checkout_of(team: Team, brief: Brief) -> Path:
    return Path(brief.worktree.path) if brief.worktree else team.config.root


def check_depth(team: Team, depth: int) -> None:
    if depth > (ceiling := team.config.settings.agents.max_depth):
        raise UsageError(f"An agent at depth {depth} is past the ceiling (agents.max_depth = {ceiling}).")


def check_room(team: Team, depth: int) -> None:
    """For one more lineage."""
    check_depth(team, depth)
    if (most := team.config.settings.budget.max_children) is not None and len(team.tree.members) > most:
        raise UsageError(
            f"This session has started all the children that it may (budget.max_children = {most})."
        )


async def brief_child(team: Team, parent: AgentRecord, order: Order, agent_id: str) -> tuple[Brief, str]:
    """The brief, and anything that the parent should know about it."""
    above, role_name = parent.brief, order.role.strip().lower() or "worker"
    role = find_role(role_name, team.extensions.roles)
    if not order.prompt.strip():
        raise UsageError("A child needs a prompt.")
    check_room(team, above.depth + 1)
    model = order.model or team.config.settings.role_models.get(role_name) or role.model or above.model
    team.providers.model(model)
    tools = _allowed_tools(order.allowed_tools, role.tools)
    if role_name == "custom" and tools is None:
        raise UsageError("The custom role needs allowed_tools.")

    checkout = checkout_of(team, above)
    workspace = _inside(checkout, Path(above.workspace), order.cwd or ".")
    if not workspace.is_dir():
        raise UsageError(f"cwd: there is no folder {workspace}.")
    inherited = [Path(path) for path in above.claim]
    claim = [_inside(checkout, checkout, path) for path in order.write_roots]
    if inherited and (outside := [path for path in claim if not any(map(path.is_relative_to, inherited))]):
        raise UsageError(f"write_roots: {outside[0]} is outside your own claim.")
    holder = agent_id if claim or order.worktree else above.claim_holder
    claim = claim or inherited

    worktree, note = above.worktree, ""
    if order.worktree:
        if above.posture.under(team.policy.mode).read_only:
            raise UsageError("A child that can only read needs no worktree.")
        path = private_folder(team.folder.worktrees) / agent_id.removeprefix("agent_")
        maker = Worktrees(team.shop.keys.environment())
        worktree, dirty = await anyio.to_thread.run_sync(
            maker.create, checkout, path, order.name or role_name
        )
        workspace = path / workspace.relative_to(checkout)
        workspace.mkdir(parents=True, exist_ok=True)
        claim = [path / each.relative_to(checkout) for each in claim] or [path]
        note = f" It works in the worktree {path}, branched from {worktree.base[:8]}; action merge brings that in."
        note += " Uncommitted changes in your checkout are not in it." * dirty
    brief = Brief(
        role=role_name,
        assignment=team.shop.keys.redact(order.prompt),
        model=model,
        effort=above.effort,
        allowed_tools=tools,
        posture=role.posture.meet(above.posture).under(team.policy.mode),
        workspace=str(workspace),
        claim=tuple(map(str, claim)),
        claim_holder=holder,
        worktree=worktree,
        depth=above.depth + 1,
    )
    return brief, note


async def brief_again(team: Team, old: AgentRecord, model: str | None = None) -> Brief:
    """The old brief, for a successor or a fork. Only the model may differ, and the posture narrow."""
    brief = old.brief
    check_depth(team, brief.depth)
    team.providers.model(model or brief.model)
    if brief.worktree and not Path(brief.worktree.path).exists():
        await anyio.to_thread.run_sync(Worktrees(team.shop.keys.environment()).restore, brief.worktree)
        team.tell(f"The worktree of {old.name} was gone, and was made again from its branch.")
    if not Path(brief.workspace).is_dir():
        raise UsageError(f"The workspace of {old.label} is gone: make {brief.workspace} again first.")
    return brief.model_copy(
        update={"model": model or brief.model, "posture": brief.posture.under(team.policy.mode)}
    )


def _inside(checkout: Path, base: Path, name: str) -> Path:
    path = Path(os.path.realpath(base / re.sub(r"(/|^)\*\*?$", "", name)))
    if not path.is_relative_to(checkout):
        raise UsageError(f"{name} is outside the repository {checkout}.")
    return path


def _allowed_tools(asked: tuple[str, ...] | None, of_role: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if not asked:
        return of_role
    names = tuple(map(tool_name, asked))
    for name in names:
        if name not in TOOLS and not name.startswith("mcp__"):
            raise UsageError(f"allowed_tools: there is no tool {name!r}.{nearest(name, TOOLS)}")
    return names if of_role is None else tuple(name for name in names if name in of_role)
