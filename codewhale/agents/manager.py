"""`SubAgentManager`: every start, resume and ending of an agent, one at a time and committed first."""

import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

import anyio
from anyio.abc import TaskGroup

from codewhale.agents import briefing, messages
from codewhale.agents.agent_tool import AgentTool
from codewhale.agents.briefing import Order
from codewhale.agents.calls import Caller, Outcome
from codewhale.agents.claims import check_claim
from codewhale.agents.command_hooks import CommandHooks
from codewhale.agents.team import Team
from codewhale.agents.timeline import fork_point
from codewhale.agents.worker import Worker
from codewhale.core.errors import CodewhaleError, StoreError, UsageError
from codewhale.core.events import InboxChanged
from codewhale.core.messages import UserMessage
from codewhale.core.records import CRASH, CUT_OFF, AgentRecord, Ending, Mail
from codewhale.core.run import Suspended
from codewhale.store import journal
from codewhale.store.database import Statement

MAX_TEXT_BYTES = 4_000_000


class SubAgentManager:
    def __init__(
        self, team: Team, tasks: TaskGroup, owner: str | None = None, runs_root: bool = True
    ) -> None:
        """`owner` is the other process that owns the session, if one does. Then nothing runs here."""
        self.team, self.tree, self.owner = team, team.tree, owner
        self.workers: dict[str, Worker] = {}  # by lineage
        self.ran: set[str] = set()  # the lineages that ran in this process
        self._tasks, self._runs_root = tasks, runs_root
        self._lock = anyio.Lock(fast_acquire=True)
        self._slots = anyio.Semaphore(team.config.settings.agents.max_running, fast_acquire=True)
        self._root_worker: Worker | None = None
        self._idle = anyio.Event()
        self._closing = False

    async def start(self, order: Order, caller: Caller) -> Outcome:
        team, parent = self.team, caller.record
        agent_id = briefing.new_id(team, caller.key)
        brief, note = await briefing.brief_child(team, parent, order, agent_id)
        async with self._lock:
            briefing.check_room(team, brief.depth)
            name = self.tree.free_name(briefing.tidy_name(order.name) or brief.role)
            record = AgentRecord(
                id=agent_id, name=name, lineage=agent_id, parent_id=parent.id, brief=brief, turn=parent.turn
            )
            outcome = Outcome(
                "started", record, f"Started {record.label}. Its result will come as a notice.{note}"
            )
            prompt = journal.append(agent_id, UserMessage(text=brief.assignment, source="parent"))
            await self._admit(record, [prompt, *_answer(caller, outcome)])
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
        async with self._lock:
            record = self.tree.newest(mail.lineage)
            if self.owner or (record.is_root and not self._runs_root):
                return await self._queue(record, mail.model_copy(update={"tail": tail, "model": model}))
            statements = self._posting(mail, caller)
            if record.is_root:
                return await self._prompt_root(statements)
            if not record.live:
                if caller and record.cause == "user" and self.team.turn < (record.ended_at or 0) * 1000:
                    raise UsageError(f"The user stopped {record.label}. It stays so until they ask for it.")
                return await self._resume(record, statements, caller, tail, model)
            said = "The text is in its inbox." if mail.text else "Nothing new was started."
            unchanged = " Its model and history stay as they are." * bool(tail or model)
            return await self._deliver(
                Outcome("delivered", record, f"{record.label} is {record.status}. {said}{unchanged}"),
                statements,
                caller,
            )

    async def resume_from_checkpoint(
        self, reference: str, text: str = "", *, allow_completed: bool = False
    ) -> Outcome:
        mail = await self._letter(self.tree.resolve(reference), text, None)
        async with self._lock:
            record = self.tree.newest(mail.lineage)
            if record.is_root or (
                record.status != "interrupted" and not (allow_completed and record.status == "completed")
            ):
                raise UsageError(f"{record.label} is not an interrupted child: it is {record.status}.")
            return await self._resume(record, self._posting(mail, None))

    async def message(self, reference: str, text: str, caller: Caller) -> Outcome:
        mail = await self._letter(self.target(reference, caller), text, caller)
        async with self._lock:
            record = self.tree.newest(mail.lineage)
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
        async with self._lock:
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
                parent_id=old.parent_id or old.id, forked_from=old.id, tail=old.tail, turn=self.team.turn,
                first_step=step, steps=step,
            )  # fmt: skip
            await self._admit(record, statements, seq)
        return Outcome(
            "started",
            record,
            f"Forked {record.label} from {old.id} at step {step}. Files are not rolled back.",
        )

    async def interrupt(self, reference: str, caller: Caller | None = None, *, discard: bool = False) -> str:
        """Returns once the ending is committed. The root's children go on; a child's descendants stop too."""
        record = self.target(reference, caller)
        if discard and record.is_root:
            raise UsageError("The root can be interrupted, but not cancelled.")
        if not (worker := self.workers.get(record.lineage)):
            return f"{record.label} is not running: it is {'idle' if record.is_root else record.status}."
        below = [] if record.is_root else [each.name for each in self.tree.descendants(record) if each.live]
        who = f"its ancestor {caller.record.name}" if caller else "the user"
        ending = Ending(
            "cancelled" if discard else "interrupted", "agent" if caller else "user", f"stopped by {who}"
        )
        await self._stop([worker], ending)
        return f"{record.label} is {record.status}." + f" So are {', '.join(below)}." * bool(below)

    def target(self, reference: str, caller: Caller | None) -> AgentRecord:
        record = self.tree.resolve(reference)
        if caller and caller.record.lineage not in self.tree.ancestry(record.lineage) - {record.lineage}:
            raise UsageError(f"{record.label} is not one of your descendants.")
        return record

    async def compact(self, reference: str) -> None:
        async with self._lock:
            record = self.tree.resolve(reference)
            if worker := self.workers.get(record.lineage):
                worker.wants_compaction = True
            elif record.is_root:
                self._launch(
                    record, rests_as=Ending(record.status, record.cause, record.reason, record.result)
                )
            else:
                raise UsageError(f"{record.label} has ended, and its record never changes. Resume it first.")

    async def recover(self) -> None:
        """On becoming the owner: what the last owner left live was cut off."""
        async with self._lock:
            for record in [each for each in self.tree.records.values() if each.live]:
                await self._commit_ending(record, CRASH)

    def cut_off(self) -> list[AgentRecord]:
        newest = (members[-1] for members in self.tree.members.values())
        return [each for each in newest if each.cause in CUT_OFF and each.continuable]

    async def carry_on(self) -> list[AgentRecord]:
        """Resume all that a crash or a signal cut off: the deepest first, so that parents find them live."""
        resumed, root = [], self.tree.root
        async with self._lock:
            for record in sorted(self.cut_off(), key=lambda each: -each.brief.depth):
                try:
                    resumed += [] if record.is_root else [(await self._resume(record, [])).record]
                except UsageError as error:
                    self.team.tell(f"{record.label} stays interrupted: {error}")
            if not root.live and (root.status != "completed" or self._has_waking_mail(root)):
                resumed.append((await self._prompt_root([])).record)
        return resumed

    async def act_on_queued(self) -> None:
        """The followups that other processes have posted."""
        if not self.team.journal.queued_followups():
            return
        async with self._lock:
            while not self._closing and (queued := self.team.journal.queued_followups()):
                mail, acted = queued[0], [journal.acted_on(queued[0])]
                try:
                    record = self.tree.resolve(mail.lineage)
                    if record.is_root and self._runs_root:
                        await self._prompt_root([*acted, self._new_turn()])
                    elif record.is_root or record.live:
                        await self._deliver(Outcome("delivered", record, ""), acted, None)
                    else:
                        outcome = await self._resume(
                            record, [*acted, self._new_turn()], None, mail.tail, mail.model
                        )
                        self.team.tell(f"A followup from another process: {outcome.text}")
                except UsageError as error:
                    await self.team.journal.commit(*acted)
                    self.team.tell(f"A queued followup waits in its inbox: {error}")

    async def wait_idle(self) -> None:
        while self.workers:
            self._idle = anyio.Event() if self._idle.is_set() else self._idle
            await self._idle.wait()

    async def shut_down(self, reason: str) -> None:
        self._closing = True
        while self.workers:
            await self._stop(list(self.workers.values()), Ending("interrupted", "shutdown", reason))
        if self._root_worker:
            await self._root_worker.stop_jobs()

    async def _letter(self, record: AgentRecord, text: str, caller: Caller | None) -> Mail:
        if len(text) > MAX_TEXT_BYTES:
            raise UsageError(
                f"The text is longer than the limit of {MAX_TEXT_BYTES:,} characters. Put it in a file."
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
        if caller:
            return [journal.post(mail)] if mail.text else []
        self.team.folder.mark_used()
        title = [journal.set_meta("title", mail.text[:200])] if not self.team.turn else []
        return [*[journal.post(mail)] * bool(mail.text), *title, self._new_turn()]

    def _new_turn(self) -> Statement:
        return journal.set_meta("turn", self.team.next_turn())

    async def _queue(self, record: AgentRecord, mail: Mail) -> Outcome:
        _check_continuable(record)
        if mail.model:
            self.team.providers.model(mail.model)
        await self.team.journal.commit(journal.post(mail.model_copy(update={"resumes": bool(self.owner)})))
        who = (
            f"Process {self.owner} owns this session and acts on it"
            if self.owner
            else "It reads it when it next runs"
        )
        return Outcome("queued", record, f"Only queued for {record.label}; nothing was run here. {who}.")

    async def _deliver(self, outcome: Outcome, statements: list[Statement], caller: Caller | None) -> Outcome:
        await self.team.journal.commit(*statements, *_answer(caller, outcome))
        if outcome.record.live and not caller:
            outcome.record.turn = self.team.turn
        self._poke(outcome.record)
        return outcome

    async def _prompt_root(self, statements: list[Statement]) -> Outcome:
        root = self.tree.root
        self.team.providers.model(root.brief.model)
        outcome = await self._deliver(Outcome("delivered", root, ""), statements, None)
        if not root.live and (root.status != "completed" or self._has_waking_mail(root)):
            root.turn = self.team.turn
            self._launch(root)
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
        record = AgentRecord(
            id=briefing.new_id(self.team), resumed_from=old.id, brief=await briefing.brief_again(self.team, old, model),
            tail=tail or old.tail, turn=caller.record.turn if caller else self.team.turn, first_step=old.steps,
            **old.model_dump(include={"name", "lineage", "parent_id", "steps", "omitted_messages", "context_tokens"}),
        )  # fmt: skip
        outcome = Outcome(
            "resumed", record, f"Resumed {old.name} from {old.id} at step {old.steps}, as {record.id}."
        )
        quiet = [journal.quieten_notice(old.id)] if old.status == "interrupted" else []
        await self._admit(record, [*statements, *quiet, *_answer(caller, outcome)])
        return outcome

    async def _admit(
        self, record: AgentRecord, statements: Sequence[Statement], base_seq: int | None = None
    ) -> None:
        check_claim(self.team, record)
        record.created_at = time.time()
        await self.team.journal.commit(journal.add_agent(record, base_seq), *statements)
        self.tree.add(record)
        self._launch(record)

    def _launch(self, record: AgentRecord, rests_as: Ending | None = None) -> None:
        previous = self._root_worker if record.is_root else None
        worker = self.workers[record.lineage] = Worker(
            self.team, record, self._slots, partial(AgentTool, self), previous
        )
        if record.is_root:
            self._root_worker = worker
            record.end(Ending("running"))
        self.ran.add(record.lineage)
        self.team.changed(record)
        self._tasks.start_soon(self._drive, worker, rests_as)

    async def _drive(self, worker: Worker, rests_as: Ending | None) -> None:
        """With `rests_as`, only compact the history and then be as before."""
        ending = None
        try:
            with worker.scope:
                await worker.prepare()
                if rests_as:
                    await worker.compact_only()
                while not await self._complete(
                    worker, rests_as or Ending("completed", result=await worker.work())
                ):
                    rests_as = None
        except Exception as error:
            ending = _ending_for(error)
            worker.run = None if ending.cause == "storage" or ending.status == "failed" else worker.run
        worker.free_slot()
        with anyio.CancelScope(shield=True):
            if not worker.record.is_root:
                await worker.stop_jobs()
            if self.workers.get(worker.record.lineage) is worker:
                await self._end_early(worker, worker.stopped_as or ending or CRASH)
        worker.ended.set()

    async def _complete(self, worker: Worker, ending: Ending) -> bool:
        """Unless something has come in that the agent has to read, or to wait for."""
        record = worker.record
        async with self._lock:
            await self.team.journal.commit()
            mail = self.team.journal.inbox(record.lineage)
            if not record.is_root:
                more = bool(mail) or worker.has_live_children()
            else:
                more = any(each.wakes if ending.status == "completed" else each.has_words for each in mail)
            if not more:
                await self._commit_ending(record, ending)
            return not more

    async def _end_early(self, worker: Worker, ending: Ending) -> None:
        record = worker.record
        if not record.is_root:
            while below := self._live_below(record):
                await self._stop(below, _passed_down(ending, record))
        async with self._lock:
            await self._commit_ending(
                record, replace(ending, result=messages.last_words(worker.run.messages if worker.run else ()))
            )
        if ending.cause not in CUT_OFF:
            with suppress(CodewhaleError, OSError):
                await worker.command_hooks.fire(
                    "agent_end", {"status": ending.status, "reason": ending.reason}
                )

    async def _commit_ending(self, record: AgentRecord, ending: Ending) -> None:
        """The ending and the parent's notice are one transaction."""
        team, root = self.team, self.tree.root
        record.end(replace(ending, reason=ending.reason and team.shop.keys.redact(ending.reason)))
        record.ended_at = None if ending is CRASH else time.time()
        parent = None if record.is_root else self.tree.parent(record)
        notice = [journal.post(messages.notice_of(record, parent))] if parent else []
        try:
            await team.journal.commit(journal.save_state(record), *notice, keep=True)
        except StoreError as error:
            team.tell_once(str(error))
        worker = self.workers.pop(record.lineage, None)
        team.changed(record)
        if parent:
            for lineage in self.tree.ancestry(parent.lineage):
                self._poke(self.tree.newest(lineage))
            wakes = worker and parent is root and self._runs_root and not self._closing
            if wakes and root.status == "completed" and self._has_waking_mail(root):
                self._launch(root)
        if not self.workers:
            self._idle.set()

    async def _stop(self, workers: list[Worker], ending: Ending) -> None:
        for worker in workers:
            worker.stop(ending)
        for worker in workers:
            for below in () if worker.record.is_root else self._live_below(worker.record):
                below.stop(_passed_down(ending, worker.record))
        for worker in workers:
            await worker.ended.wait()

    def _live_below(self, record: AgentRecord) -> list[Worker]:
        return [
            self.workers[each.lineage]
            for each in self.tree.descendants(record)
            if each.lineage in self.workers
        ]

    def _poke(self, record: AgentRecord) -> None:
        self.team.emit(record.id, InboxChanged())
        if worker := self.workers.get(record.lineage):
            worker.poke()

    def _has_waking_mail(self, record: AgentRecord) -> bool:
        return any(mail.wakes for mail in self.team.journal.inbox(record.lineage))


def _answer(caller: Caller | None, outcome: Outcome) -> list[Statement]:
    return [journal.save_answer(caller.key, outcome.text)] if caller and caller.key else []


def _check_continuable(record: AgentRecord) -> None:
    if record.status in ("cancelled", "failed") and not record.is_root:
        raise UsageError(
            f"{record.label} is {record.status}, so it cannot be resumed. /fork starts again from its history."
        )
    if not record.has_checkpoint:
        raise UsageError(f"{record.label} has no continuable checkpoint, so it cannot be resumed.")


def _passed_down(ending: Ending, ancestor: AgentRecord) -> Ending:
    if ending.cause in CUT_OFF:
        return ending
    status: Literal["cancelled", "interrupted"] = (
        "cancelled" if ending.status == "cancelled" else "interrupted"
    )
    return Ending(status, "ancestor", f"its ancestor {ancestor.name} was {ending.status}")


def _ending_for(error: Exception) -> Ending:
    if isinstance(error, CodewhaleError):
        cause: Literal["storage", "budget", "provider"]
        cause = (
            "storage"
            if isinstance(error, StoreError)
            else "budget"
            if isinstance(error, Suspended)
            else "provider"
        )
        return Ending("interrupted", cause, str(error))
    place = traceback.extract_tb(error.__traceback__)[-1]
    return Ending("failed", None, f"a fault in codewhale: {error!r} at {place.filename}:{place.lineno}")
