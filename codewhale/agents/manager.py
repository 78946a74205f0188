"""`SubAgentManager`: all that a user or an agent can ask of the team. Each is committed before it shows."""

import time
from collections.abc import Sequence
from functools import partial

from anyio.abc import TaskGroup

from codewhale.agents import briefing, messages
from codewhale.agents.agent_tool import AgentTool
from codewhale.agents.briefing import Order
from codewhale.agents.calls import Caller, Outcome
from codewhale.agents.claims import check_claim
from codewhale.agents.command_hooks import CommandHooks
from codewhale.agents.supervisor import Supervisor
from codewhale.agents.team import Team
from codewhale.agents.timeline import fork_point
from codewhale.core.errors import UsageError
from codewhale.core.messages import UserMessage
from codewhale.core.records import CUT_OFF, MODES, AgentRecord, Ending, Mail
from codewhale.store import journal
from codewhale.store.database import Statement

MAX_TEXT = 4_000_000  # characters


class SubAgentManager(Supervisor):
    def __init__(
        self, team: Team, tasks: TaskGroup, owner: str | None = None, runs_root: bool = True
    ) -> None:
        """`owner` is the other process that owns the session, if one does. Then nothing runs here."""
        super().__init__(team, tasks, partial(AgentTool, self), runs_root)
        self.owner = owner

    async def start(self, order: Order, caller: Caller) -> Outcome:
        team, parent = self.team, caller.record
        agent_id = briefing.new_id(team, caller.key)
        brief, note = await briefing.brief_child(team, parent, order, agent_id)
        async with self.lock:
            briefing.check_room(team, brief.depth)
            name = self.tree.free_name(briefing.tidy_name(order.name) or brief.role)
            record = AgentRecord(
                id=agent_id, name=name, lineage=agent_id, parent_id=parent.id, brief=brief, turn=parent.turn
            )
            outcome = Outcome(
                "started", record, f"Started {record.label}. Its result will come as a notice.{note}"
            )
            prompt = journal.append(agent_id, UserMessage(text=brief.assignment, source="parent"))
            await self._admit(record, [prompt, *_answer(caller, outcome.text)])
        return outcome

    async def followup(
        self,
        reference: str,
        text: str = "",
        caller: Caller | None = None,
        *,
        tail: bool = False,
        model: str | None = None,
    ) -> Outcome:
        """The one path for the composer, the slash command, the CLI and the `agent` tool."""
        mail = await self._letter(self.target(reference, caller), text, caller)
        async with self.steady(mail.lineage) as record:
            if self.owner or (record.is_root and not self.runs_root):
                return await self._queue(record, mail.model_copy(update={"tail": tail, "model": model}))
            return await self._follow(record, self._posting(mail, caller), caller, tail, model)

    async def resume_from_checkpoint(
        self, reference: str, text: str = "", *, allow_completed: bool = False
    ) -> Outcome:
        """A followup that has to start a successor."""
        record = self.tree.resolve(reference)
        if record.is_root or record.status not in ("interrupted", "completed" * allow_completed):
            raise UsageError(f"{record.label} is not an interrupted child: it is {record.status}.")
        return await self.followup(record.id, text)

    async def message(self, reference: str, text: str, caller: Caller) -> Outcome:
        mail = await self._letter(self.target(reference, caller), text, caller)
        async with self.steady(mail.lineage) as record:
            _check_continuable(record)
            when = "before its next step" if record.live else f"after a followup, since it is {record.status}"
            outcome = Outcome("queued", record, f"Queued. {record.label} reads it {when}.")
            return await self._deliver(outcome, self._posting(mail, caller), caller)

    async def inform(self, record: AgentRecord, text: str) -> None:
        """Something that an agent should know when it next runs. It wakes nobody."""
        mail = Mail(
            lineage=record.lineage, source="system", text=self.team.shop.keys.redact(text), wakes=False
        )
        await self.team.journal.commit(journal.post(mail))

    async def fork(self, reference: str, text: str, step: int | None = None) -> Outcome:
        team, old = self.team, self.tree.find(reference)
        if not text.strip():
            raise UsageError("A fork needs a text that says what to do differently.")
        mail = await self._letter(old, text, None)
        async with self.lock:
            step, seq = fork_point(team.journal.history(old.id), old, step)
            brief, agent_id = await briefing.brief_again(team, old), briefing.new_id(team)
            if old.is_root:
                brief = brief.model_copy(update={"role": "worker", "depth": 1})
            elif brief.claim_holder == old.lineage:
                brief = brief.model_copy(update={"claim_holder": agent_id})
            briefing.check_room(team, brief.depth)
            statements = self._posting(mail.model_copy(update={"lineage": agent_id}), None)
            record = AgentRecord(
                id=agent_id, name=self.tree.free_name(f"{old.name}-fork"), lineage=agent_id, brief=brief,
                parent_id=old.parent_id or old.id, forked_from=old.id, tail=old.tail, turn=team.turn,
                first_step=step, steps=step,
            )  # fmt: skip
            await self._admit(record, statements, seq)
        return Outcome(
            "started",
            record,
            f"Forked {record.label} from {old.id} at step {step}. Files are not rolled back.",
        )

    async def interrupt(self, reference: str, caller: Caller | None = None, *, discard: bool = False) -> str:
        """Returns once the ending is committed, and with it the answer to a caller's call.

        The root's children go on; a child's descendants stop too.
        """
        record = self.target(reference, caller)
        if discard and record.is_root:
            raise UsageError("The root can be interrupted, but not cancelled.")
        who = f"its ancestor {caller.record.name}" if caller else "the user"
        ending = Ending(
            "cancelled" if discard else "interrupted", "agent" if caller else "user", f"stopped by {who}"
        )
        stopped_below: list[AgentRecord] = []
        while True:
            async with self.steady(record.lineage) as record:
                # An earlier try of this very call may have been stopping the agent until just now.
                if caller and (answer := self.team.journal.answer(caller.key)):
                    return answer
                below = self.live_below(record)
                stopped_below += [descendant.record for descendant in below]
                if worker := self.workers.get(record.lineage):
                    answer = messages.stop_report(record, ending.status, stopped_below)
                    self._begin_stop(worker, ending, _answer(caller, answer))
                    break
                if not discard or record.status != "interrupted":
                    answer = (
                        f"{record.label} is not running: it is {'idle' if record.is_root else record.status}."
                    )
                    await self.team.journal.commit(*_answer(caller, answer))
                    return answer
                if not below:
                    discarded, statements = self._plan_discard(record, ending)
                    answer = messages.stop_report(discarded[0], ending.status, stopped_below)
                    await self.team.journal.commit(*statements, *_answer(caller, answer))
                    self._add_discarded(discarded)
                    return answer
            # Their endings need the lock. A followup may come meanwhile, so the loop looks again.
            await self.stop(below, ending)
        await worker.ended.wait()
        return messages.stop_report(record, record.status, stopped_below)

    def target(self, reference: str, caller: Caller | None) -> AgentRecord:
        record = self.tree.resolve(reference)
        if caller and caller.record.lineage not in self.tree.ancestry(record.lineage) - {record.lineage}:
            raise UsageError(f"{record.label} is not one of your descendants.")
        return record

    async def compact(self, reference: str) -> None:
        async with self.steady(self.tree.resolve(reference).lineage) as record:
            if worker := self.workers.get(record.lineage):
                worker.wants_compaction = True
            elif record.is_root:
                self.launch(record, record.ending)
            else:
                raise UsageError(f"{record.label} has ended, and its record never changes. Resume it first.")

    def cut_off(self) -> list[AgentRecord]:
        newest = (members[-1] for members in self.tree.members.values())
        return [each for each in newest if each.cause in CUT_OFF and each.continuable]

    async def carry_on(self) -> list[AgentRecord]:
        """Resume all that a crash or a signal cut off: the deepest first, so that parents find them live."""
        resumed = []
        async with self.lock:
            for record in sorted(self.cut_off(), key=lambda each: -each.brief.depth):
                self.ran.add(record.lineage)
                try:
                    resumed += [] if record.is_root else [(await self._resume(record, [])).record]
                except UsageError as error:
                    self.team.tell(f"{record.label} stays interrupted: {error}")
            if self.root_has_work():
                resumed.append((await self._follow(self.tree.root, [])).record)
        return resumed

    async def act_on_queued(self) -> None:
        """The followups that other processes have posted."""
        store = self.team.journal
        if not store.queued_followups():
            return
        async with self.lock:
            # Asked again each time: an agent that has just been resumed may have read the rest.
            while mail := next(
                (each for each in store.queued_followups() if not self.stopping(each.lineage)), None
            ):
                if self.closing:
                    return
                try:
                    statements = [journal.acted_on(mail), self._new_turn()]
                    record = self.tree.resolve(mail.lineage)
                    outcome = await self._follow(record, statements, None, mail.tail, mail.model)
                    if outcome.kind == "resumed":
                        self.team.tell(f"A followup from another process: {outcome.text}")
                except UsageError as error:
                    await store.commit(journal.acted_on(mail))
                    self.team.tell(f"A queued followup waits in its inbox: {error}")

    async def _letter(self, record: AgentRecord, text: str, caller: Caller | None) -> Mail:
        if len(text) > MAX_TEXT:
            raise UsageError(
                f"The text is longer than the limit of {MAX_TEXT:,} characters. Put it in a file."
            )
        text = self.team.shop.keys.redact(text.strip())
        if (
            text
            and not caller
            and (reason := await CommandHooks(self.team, record).fire("prompt", {"prompt": text}))
        ):
            raise UsageError(f"A hook blocked the prompt: {reason}")
        return Mail(lineage=record.lineage, source="parent" if caller else "user", text=text)

    def _posting(self, mail: Mail, caller: Caller | None) -> list[Statement]:
        statements = [journal.post(mail)] if mail.text else []
        if caller:
            return statements
        self.team.folder.mark_used()
        title = [] if self.team.turn else [journal.set_meta("title", mail.text[:200])]
        return [*statements, *title, self._new_turn()]

    def _new_turn(self) -> Statement:
        return journal.set_meta("turn", self.team.next_turn())

    async def _queue(self, record: AgentRecord, mail: Mail) -> Outcome:
        team = self.team
        _check_continuable(record)
        if mail.model:
            team.providers.model(mail.model)
        if self.owner and (theirs := team.journal.meta("mode")) in MODES[MODES.index(team.policy.mode) + 1 :]:
            raise UsageError(
                f"Process {self.owner} would run this in its own mode, {theirs}, which allows more than "
                f"{team.policy.mode}. Nothing was queued: leave out --mode, or change the mode there."
            )
        await team.journal.commit(journal.post(mail.model_copy(update={"resumes": bool(self.owner)})))
        who = (
            f"Process {self.owner} owns this session and acts on it"
            if self.owner
            else "It reads it when it next runs"
        )
        return Outcome("queued", record, f"Only queued for {record.label}; nothing was run here. {who}.")

    async def _follow(
        self,
        record: AgentRecord,
        statements: list[Statement],
        caller: Caller | None = None,
        tail: bool = False,
        model: str | None = None,
    ) -> Outcome:
        """`statements` post the text, and are committed with whatever comes of it."""
        if not record.live and not record.is_root:
            between = (
                self.tree.ancestry(record.lineage) - self.tree.ancestry(caller.record.lineage)
                if caller
                else ()
            )
            for each in map(self.tree.newest, between):
                if each.cause == "user" and self.team.turn < (each.ended_at or 0) * 1000:
                    raise UsageError(f"The user stopped {each.label}. It stays so until they ask for it.")
            return await self._resume(record, statements, caller, tail, model)
        self.team.providers.model(record.brief.model)
        unchanged = " Its model and history stay as they are." * bool(tail or model)
        said = f"{record.label} reads any text before its next step; no new agent was started.{unchanged}"
        outcome = await self._deliver(Outcome("delivered", record, said), statements, caller)
        if not caller:
            record.turn = self.team.turn
        if record.is_root and self.runs_root and self.root_has_work():
            self.launch(record)
        return outcome

    async def _deliver(self, outcome: Outcome, statements: list[Statement], caller: Caller | None) -> Outcome:
        await self.team.journal.commit(*statements, *_answer(caller, outcome.text))
        self.poke(outcome.record)
        return outcome

    async def _resume(
        self,
        old: AgentRecord,
        statements: list[Statement],
        caller: Caller | None = None,
        tail: bool = False,
        model: str | None = None,
    ) -> Outcome:
        _check_continuable(old)
        brief, turn = (
            await briefing.brief_again(self.team, old, model),
            caller.record.turn if caller else self.team.turn,
        )
        record = self._successor(old, brief=brief, tail=tail or old.tail, turn=turn)
        outcome = Outcome(
            "resumed", record, f"Resumed {old.name} from {old.id} at step {old.steps}, as {record.id}."
        )
        quiet = [journal.quieten_notice(old.id)] if old.status == "interrupted" else []
        await self._admit(record, [*statements, *quiet, *_answer(caller, outcome.text)])
        return outcome

    async def _admit(
        self, record: AgentRecord, statements: Sequence[Statement], base_seq: int | None = None
    ) -> None:
        check_claim(self.team, record)
        record.created_at = time.time()
        await self.team.journal.commit(journal.add_agent(record, base_seq), *statements)
        self.tree.add(record)
        self.launch(record)


def _answer(caller: Caller | None, text: str) -> list[Statement]:
    return [journal.save_answer(caller.key, text)] if caller and caller.key else []


def _check_continuable(record: AgentRecord) -> None:
    if record.status in ("cancelled", "failed") and not record.is_root:
        raise UsageError(
            f"{record.label} is {record.status}, so it cannot be resumed. /fork starts again from its history."
        )
    if not record.has_checkpoint:
        raise UsageError(f"{record.label} has no continuable checkpoint, so it cannot be resumed.")
