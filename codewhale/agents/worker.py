"""One live agent: its run, its tools and its slot, put together for the runner."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from codewhale.agents import messages
from codewhale.agents.briefing import checkout_of
from codewhale.agents.budgets import Budgets
from codewhale.agents.claims import others_claims
from codewhale.agents.command_hooks import CommandHooks
from codewhale.agents.mailbox import Mailbox
from codewhale.agents.prompt import system_prompt
from codewhale.agents.scribe import Scribe
from codewhale.agents.team import Team
from codewhale.core.messages import ToolCall
from codewhale.core.records import AgentRecord, Ending, Setup, Status
from codewhale.core.run import AgentRun
from codewhale.providers.model import Request
from codewhale.runner.agent import Agent, AgentRunner
from codewhale.runner.compaction import Compaction
from codewhale.runner.hooks import Hook, InnerHook, Skip
from codewhale.runner.leg import Leg
from codewhale.runner.tool import Tool
from codewhale.safety.gate import Gate
from codewhale.safety.rights import Rights, may_use
from codewhale.store import journal
from codewhale.store.replay import replay
from codewhale.tools.todo import describe_todos
from codewhale.tools.toolbox import built_in_tools
from codewhale.tools.workbench import Workbench


class Worker(InnerHook):
    def __init__(
        self,
        team: Team,
        record: AgentRecord,
        slots: anyio.Semaphore,
        agent_tool: "Callable[[Worker], Tool[Any]]",
        previous: "Worker | None" = None,
    ) -> None:
        """`previous` is the root's last turn, whose run and jobs carry over."""
        self.team, self.record = team, record
        # Only `stop` ends it, so that it always ends with a reason.
        self.scope = anyio.CancelScope(shield=True)
        self.stopped_as: Ending | None = None
        self.ended = anyio.Event()
        self.wants_compaction = False
        self.run: AgentRun | None = previous.run if previous else None
        self.bench: Workbench = previous.bench if previous else Workbench(team.shop, self._gate())
        self.command_hooks = CommandHooks(team, record)
        self._scribe: Scribe = Scribe(team, record, previous._scribe.words if previous else [])
        self.bench.on_change = self._scribe.note_change
        self._slots, self._has_slot = slots, False
        self._agent_tool = agent_tool
        self._poked = anyio.Event()
        self._hooks: list[Hook] = []

    def stop(self, ending: Ending) -> None:
        self.stopped_as = self.stopped_as or ending
        self.scope.cancel()

    def poke(self) -> None:
        """There may be mail, or a child may have ended."""
        self._poked.set()

    async def prepare(self) -> None:
        await self._take_slot()
        team, record = self.team, self.record
        rows = []
        if self.run is None:
            await team.journal.commit()
            rows = team.journal.history(record.id)
            self.run = replay(rows)
            self._scribe.words.clear()
            for entry in filter(None, (row.entry for row in rows)):
                if entry.role == "user" and entry.is_words:
                    self._scribe.words.append(entry)
                elif entry.role == "tool" and entry.details:
                    self.bench.recall(entry)
            team.tell_once(*team.journal.damage)
        self.run.invalid_turns = 0
        self._compaction = Compaction(self._scribe.words, self._state)
        mailbox = Mailbox(team, record, self.bench.gate.rights, self._scribe, rows, self._wait_for_children)
        self._hooks = [
            self._scribe,
            mailbox,
            self,
            self.command_hooks,
            Budgets(team, record),
            self._compaction,
        ]

    async def work(self) -> str:
        """Drive the run to its answer."""
        assert self.run
        while True:
            with suppress(_Rebound):
                has_words = any(mail.has_words for mail in self.team.journal.inbox(self.record.lineage))
                runner = AgentRunner(await self._agent(), self.run, skip_unstarted=has_words)
                return str((await runner.run()).output)

    async def compact_only(self) -> None:
        """For an agent that is not to go on: no call is run, and no mail is read."""
        assert self.run
        async with (await self._agent())._leg(self.run, self._hooks) as leg:
            await self._compact(leg)

    async def between_steps(self, leg: Leg) -> None:
        self.team.windows[self._bound.model] = leg.limits.window
        if self._bound is not self.record.brief:
            raise _Rebound
        if self.wants_compaction:
            await self._compact(leg)

    async def before_tool(self, run: AgentRun, call: ToolCall) -> Skip | None:
        refusal = self.bench.gate.rights.refusal(call.name)
        return Skip(refusal) if refusal else None

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """Without a slot, so that a parent never starves the children that it waits for."""
        self.free_slot()
        await self._become("waiting")
        yield
        await self._take_slot()

    async def until(self, condition: Callable[[], object]) -> None:
        while True:
            self._poked = anyio.Event()
            if condition():
                return
            await self._poked.wait()

    def has_live_children(self) -> bool:
        return any(child.live for child in reversed(self.team.tree.children(self.record)))

    def free_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._slots.release()

    async def stop_jobs(self) -> None:
        async with anyio.create_task_group() as group:
            for job in self.bench.jobs.values():
                group.start_soon(job.command.stop)

    async def _take_slot(self) -> None:
        if not self.record.is_root:
            await self._slots.acquire()
            self._has_slot = True
        await self._become("running")

    async def _become(self, status: Status) -> None:
        self.record.status = status
        await self.team.journal.commit(journal.save_state(self.record))
        self.team.changed(self.record)

    async def _wait_for_children(self) -> None:
        def may_go_on() -> bool:
            return bool(self.team.journal.inbox(self.record.lineage)) or not self.has_live_children()

        if not may_go_on():
            async with self.waiting():
                await self.until(may_go_on)

    async def _compact(self, leg: Leg) -> None:
        self.wants_compaction = False
        if not await self._compaction.compact(leg):
            self.team.tell(f"There is too little in the history of {self.record.name} to compact.")

    async def _agent(self) -> Agent:
        team, record = self.team, self.record
        tools = {tool.name: tool for tool in (*built_in_tools(self.bench), self._agent_tool(self))}
        setup = team.journal.setup(record.brief.setup) or await self._set_up(list(tools.values()))
        brief = self._bound = record.brief
        model = team.providers.model(brief.model)
        team.tell_once(team.providers.preset(brief.model.partition("/")[0]).warning)
        head = Request(
            setup.system, (), setup.tools, effort=brief.effort, cache_key=f"{team.folder.id}-{record.lineage}"
        )
        return Agent._stored(
            model, head, lambda name: tools.get(name) or team.mcp.tool(name, self.bench), self._hooks
        )

    async def _set_up(self, tools: list[Tool[Any]]) -> Setup:
        team, record = self.team, self.record
        if late := await team.mcp.settled():
            team.tell_once(f"Still connecting: {', '.join(late)}. /reload offers the root their tools later.")
        brief, deny = record.brief, team.policy.permissions.deny
        specs = [
            spec
            for spec in (*(tool.spec for tool in tools), *team.mcp.specs(brief.posture.read_only))
            if may_use(spec.name, brief.posture, brief.allowed_tools)
            and not deny.for_tool(spec.name)
            and (spec.name != "agent" or brief.depth < team.config.settings.agents.max_depth)
        ]
        system = system_prompt(
            record, team.extensions, self.bench.gate.rights, any(spec.name == "agent" for spec in specs)
        )
        digest, statement = journal.add_setup(
            setup := Setup(system=team.shop.keys.redact(system), tools=tuple(specs))
        )
        record.brief = record.brief.model_copy(update={"setup": digest})
        await team.journal.commit(statement, journal.save_brief(record), keep=True)
        return setup

    def _state(self, room: int) -> str:
        todos, children = describe_todos(self.bench.todos), self.team.tree.children(self.record)
        sections = ["\n".join(["[Your todo list]", *todos])] * bool(todos)
        return "\n\n".join(
            sections + [f"[Your children]\n{messages.roster(children, room)}"] * bool(children)
        )

    def _gate(self) -> Gate:
        team, record, brief = self.team, self.record, self.record.brief

        def has_company() -> bool:
            others = (each for each in team.tree.records.values() if each.live and each is not record)
            return any(each.brief.worktree == brief.worktree for each in others)

        rights = Rights(
            team.policy,
            workspace=Path(brief.workspace),
            root=checkout_of(team, brief),
            area=Path(brief.worktree.path) if brief.worktree else team.config.folder,
            own_posture=brief.posture,
            allowed_tools=brief.allowed_tools,
            claim=tuple(map(Path, brief.claim)),
            others_claims=partial(others_claims, team, record.lineage),
            has_company=has_company,
        )
        return Gate(rights, team.approvals, record.id)


class _Rebound(Exception):
    """The root's model, effort or tools were changed while it ran."""
