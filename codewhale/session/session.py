"""A session, wired up: the one door for every front end. Commands go in, and events come out."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import anyio
from anyio.abc import TaskGroup

from codewhale.agents.manager import SubAgentManager
from codewhale.agents.team import Team
from codewhale.config.extensions import load_extensions
from codewhale.config.loading import Config, load_config
from codewhale.config.paths import config_file
from codewhale.config.settings import McpServer
from codewhale.core.errors import StoreError, UsageError
from codewhale.core.events import ApprovalsChanged, Listener
from codewhale.core.records import MODES, Effort, Mode
from codewhale.core.text import first_word, nearest
from codewhale.providers.model import Model
from codewhale.providers.registry import Providers
from codewhale.safety.approvals import Approvals
from codewhale.safety.permissions import Permissions
from codewhale.safety.rights import Policy
from codewhale.safety.sandbox.sandbox import Sandbox
from codewhale.session import granting
from codewhale.session.saved import load_tree, new_root
from codewhale.store import journal
from codewhale.store.journal import Journal
from codewhale.store.ownership import Ownership
from codewhale.store.sessions import SessionFolder
from codewhale.tools.mcp import McpServers, Server
from codewhale.tools.workbench import Workshop

POLL_SECONDS = 0.5
MCP_PATIENCE = 8  # seconds, where somebody is watching


@dataclass(frozen=True)
class Options:
    workspace: Path
    resume: SessionFolder | None = None
    model: str | None = None
    mode: Mode | None = None
    effort: Effort | None = None
    interactive: bool = False  # somebody can answer approvals
    children_only: bool = False  # never run the root; and if another process owns the session, only queue
    config: Config | None = None  # in place of the user's and the project's
    models: Mapping[str, Model] = field(default_factory=dict)
    mcp: Mapping[str, McpServer] = field(default_factory=dict)  # besides those of the settings


class NoModelError(UsageError):
    def __init__(self) -> None:
        super().__init__(
            "No model is chosen. Pass --model PROVIDER/NAME with that provider's key in the environment "
            f'(such as ANTHROPIC_API_KEY), put model = "PROVIDER/NAME" in {config_file()}, or run `codewhale` to set one up.'
        )


class Session:
    def __init__(self, team: Team, manager: SubAgentManager, tasks: TaskGroup, ownership: Ownership) -> None:
        self.team, self.manager, self.tree, self.id = team, manager, team.tree, team.folder.id
        self.tasks = tasks  # they end with the session
        self.approvals = team.approvals
        self.stop_reason = "its process was closed"
        self._ownership = ownership

    @classmethod
    @asynccontextmanager
    async def open(cls, options: Options) -> AsyncIterator[Self]:
        """Add listeners, then call `begin`. On leaving, whatever is live is interrupted and saved."""
        with ExitStack() as stack:
            team, ownership, owner = await _wire(options, stack)
            failure = None
            async with anyio.create_task_group() as tasks:
                manager = SubAgentManager(team, tasks, owner, runs_root=not options.children_only)
                session = cls(team, manager, tasks, ownership)
                try:
                    if not owner:
                        await manager.recover()
                    yield session
                except Exception as error:  # raised outside the group, which would wrap it
                    failure = error
                finally:
                    with anyio.CancelScope(shield=True):
                        await manager.shut_down(session.stop_reason)
                        with suppress(StoreError):
                            await team.journal.commit()
                    tasks.cancel_scope.cancel()
            if failure:
                raise failure

    async def begin(self) -> None:
        team = self.team
        team.tell_once(team.config.trust_notice, *team.extensions.problems, *team.journal.damage)
        if not self.manager.owner:
            team.mcp.start(self.tasks)
            await self.manager.act_on_queued()
            self.tasks.start_soon(self._poll)

    async def finish(self) -> None:
        """Run until nothing is live. Then let go of the session, unless a followup has just been queued."""
        while True:
            await self.manager.wait_idle()
            if self._ownership.release(unless=self.team.journal.queued_followups):
                return
            await self.manager.act_on_queued()

    async def followup_line(self, given: str) -> str:
        """What follows `/followup`, on any front end."""
        manager = self.manager
        if given == "--all":
            return f"Resumed {', '.join(each.name for each in await manager.carry_on()) or 'nothing: no agent was cut off'}."
        reference, tail, model = "", False, None
        while given and (not reference or first_word(given)[0] in ("--tail", "--model")):
            word, given = first_word(given)
            if word == "--model":
                model, given = first_word(given)
            elif word == "--tail":
                tail = True
            else:
                reference = word
        if not reference:
            raise UsageError("Name the agent: /followup AGENT [TEXT].")
        return (await manager.followup(reference, given, tail=tail, model=model)).text

    @property
    def mode(self) -> Mode:
        return self.team.policy.mode

    async def set_mode(self, name: str) -> None:
        if not (mode := next((each for each in MODES if each == name.strip().lower()), None)):
            raise UsageError(
                f"{name!r} is not a mode.{nearest(name, MODES)} The modes are {', '.join(MODES)}."
            )
        self.team.policy.mode = mode
        self.team.changed(self.tree.root)
        await self.team.journal.commit(journal.set_meta("mode", mode), keep=True)

    async def allow(self, approval_id: str, how: str = "once") -> str | None:
        return await granting.allow(
            self.approvals, self.team.policy.permissions, self.team.journal, approval_id, how
        )

    async def rebrief_root(self, **changes: Any) -> None:
        """Its model, its effort, or with `setup=None` today's instructions and tools. From its next request."""
        root = self.tree.root
        self.team.providers.model(changes.get("model", root.brief.model))
        if "setup" in changes:
            self.team.extensions = load_extensions(self.team.config.root, self.team.config.folder)
            self.team.policy.readable += _skill_folders(self.team)
            self.team.tell_once(*self.team.extensions.problems)
        root.brief = root.brief.model_copy(update=changes)
        self.team.changed(root)
        await self.team.journal.commit(journal.save_brief(root), keep=True)

    async def _poll(self) -> None:
        while True:
            await anyio.sleep(POLL_SECONDS)
            if not self._ownership.held:
                return
            try:
                await self.team.journal.commit()  # what a full disk refused, once it is mended
                await self.manager.act_on_queued()
            except StoreError as error:
                self.team.tell_once(str(error))


async def _wire(options: Options, stack: ExitStack) -> tuple[Team, Ownership, str | None]:
    if options.resume:
        store = stack.enter_context(closing(options.resume.open()))
        workspace = Path(store.meta("folder", options.workspace))
        if not workspace.is_dir():
            raise UsageError(f"The folder of that session, {workspace}, is gone.")
        options = replace(options, workspace=workspace)
    config = options.config or load_config(options.workspace)
    settings, providers = config.settings, Providers(config.settings, options.models)
    model = options.model or settings.model
    if not options.resume and not model:
        raise NoModelError
    if model and (options.model or not options.resume):
        providers.model(model)
    folder = options.resume or SessionFolder.create(options.workspace)
    if not options.resume:
        stack.callback(lambda: None if folder.used else folder.delete())
        store = stack.enter_context(closing(folder.open()))

    ownership, owner = Ownership(folder.path), None
    stack.callback(ownership.close)
    while not ownership.acquire() and not (owner := ownership.owner()):
        pass  # its owner let go between the two
    if owner and not options.children_only:
        raise UsageError(
            f"The session {folder.id} is open in process {owner}. `codewhale followup` reaches it from here."
        )

    if not options.resume:
        root = new_root(f"agent_{os.urandom(4).hex()}", options.workspace, model or "")
        root.brief = root.brief.model_copy(update={"effort": settings.effort})
        await store.commit(journal.add_agent(root), journal.set_meta("mode", settings.mode))
    team = _team(options, config, providers, folder, store)
    stack.callback(team.policy.sandbox.close)
    stack.callback(team.shop.reaper.close)
    if not owner and not options.children_only:
        root = team.tree.root
        chosen = {"model": options.model, "effort": options.effort}
        root.brief = root.brief.model_copy(update={key: value for key, value in chosen.items() if value})
        await store.commit(journal.save_brief(root), journal.set_meta("mode", team.policy.mode))
    return team, ownership, owner


def _team(
    options: Options, config: Config, providers: Providers, folder: SessionFolder, store: Journal
) -> Team:
    settings, listeners = config.settings, list[Listener]()
    approvals = Approvals(
        options.interactive, lambda approval: team.emit(approval.agent_id, ApprovalsChanged())
    )
    saved_mode = store.meta("mode")
    mode = options.mode or (saved_mode if saved_mode in MODES else settings.mode)
    sandbox = Sandbox(settings.sandbox, config.root, folder.tmp, lambda text: team.tell(text))
    policy = Policy(
        mode, Permissions(config, store.meta("grants", [])), sandbox, [folder.output, folder.worktrees]
    )
    shop, tree = Workshop(providers.keys, folder.output), load_tree(store, settings.model or "")
    servers = [
        Server(name, server, shop, config.root, lambda text: team.tell(text))
        for name, server in {**settings.mcp, **options.mcp}.items()
    ]
    team: Team = Team(
        config,
        providers,
        load_extensions(config.root, config.folder),
        policy,
        approvals,
        shop,
        McpServers(servers, MCP_PATIENCE if options.interactive else None),
        folder,
        store,
        tree,
        listeners,
        usage=tree.usage(tree.root, with_descendants=True),
        turn=store.meta("turn", 0),
    )
    policy.readable += _skill_folders(team)
    return team


def _skill_folders(team: Team) -> list[Path]:
    return [skill.path.parent.resolve() for skill in team.extensions.skills.values()]
