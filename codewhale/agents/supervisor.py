"""The live agents: running each in a task of its own, and committing how it ends."""

import logging
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import anyio
from anyio.abc import TaskGroup

from codewhale.agents import briefing, messages
from codewhale.agents.team import Team
from codewhale.agents.worker import Worker
from codewhale.core.errors import CodewhaleError, StoreError
from codewhale.core.events import InboxChanged
from codewhale.core.records import CRASH, CUT_OFF, AgentRecord, Ending
from codewhale.core.run import Suspended
from codewhale.runner.tool import Tool
from codewhale.store import journal
from codewhale.store.database import Statement

_log = logging.getLogger("codewhale")
_log.addHandler(logging.NullHandler())  # With no handler at all, Python would write over the screen.


class Supervisor:
    def __init__(
        self, team: Team, tasks: TaskGroup, agent_tool: Callable[[Worker], Tool[Any]], runs_root: bool
    ) -> None:
        self.team, self.tree, self.runs_root = team, team.tree, runs_root
        self.lock = anyio.Lock(fast_acquire=True)  # held for every start, resume and ending
        self.workers: dict[str, Worker] = {}  # by lineage
        self.ran: set[str] = set()  # the lineages that this process ran, or was asked to
        self.closing: Ending | None = None
        self._tasks, self._agent_tool = tasks, agent_tool
        self._slots = anyio.Semaphore(team.config.settings.agents.max_running, fast_acquire=True)
        self._root_worker: Worker | None = None
        self._idle = anyio.Event()
        self._saved_with_ending: dict[Worker, Sequence[Statement]] = {}

    @asynccontextmanager
    async def steady(self, lineage: str) -> AsyncIterator[AgentRecord]:
        """The lineage's newest record, under the lock, and not in the middle of stopping."""
        while True:
            async with self.lock:
                if not (worker := self.stopping(lineage)):
                    yield self.tree.newest(lineage)
                    return
            await worker.ended.wait()

    def stopping(self, lineage: str) -> Worker | None:
        worker = self.workers.get(lineage)
        return worker if worker and worker.stopped_as else None

    def launch(self, record: AgentRecord, rests_as: Ending | None = None) -> None:
        """With `rests_as`, only compact the history, and then be as before."""
        previous = self._root_worker if record.is_root else None
        worker = self.workers[record.lineage] = Worker(
            self.team, record, self._slots, self._agent_tool, previous
        )
        if record.is_root:
            self._root_worker = worker
            record.end(Ending("running"))
        if self.closing:
            worker.stop(self.closing)
        self.ran.add(record.lineage)
        self.team.changed(record)
        self._tasks.start_soon(self._drive, worker, rests_as)

    def poke(self, record: AgentRecord) -> None:
        self.team.emit(record.id, InboxChanged())
        if worker := self.workers.get(record.lineage):
            worker.poke()

    def root_has_work(self) -> bool:
        root = self.tree.root
        waking = any(mail.wakes for mail in self.team.journal.inbox(root.lineage))
        return not root.live and (waking or root.status != "completed")

    def live_below(self, record: AgentRecord) -> list[Worker]:
        """Those that stop with it. The root's children go on."""
        below = () if record.is_root else self.tree.descendants(record)
        return [self.workers[each.lineage] for each in below if each.lineage in self.workers]

    async def stop(self, workers: Iterable[Worker], ending: Ending) -> None:
        """Returns once their endings are committed."""
        workers = list(workers)
        self._signal_stop(workers, ending)
        for worker in workers:
            await worker.ended.wait()

    def _begin_stop(self, worker: Worker, ending: Ending, statements: Sequence[Statement]) -> None:
        """Call this inside `steady`. The statements are committed with the worker's ending."""
        self._saved_with_ending[worker] = statements
        self._signal_stop([worker], ending)

    def _signal_stop(self, workers: list[Worker], ending: Ending) -> None:
        for worker in workers:
            worker.stop(ending)
        for worker in workers:
            for below in self.live_below(worker.record):
                below.stop(_passed_down(ending, worker.record))

    async def wait_idle(self) -> None:
        while self.workers:
            self._idle = anyio.Event() if self._idle.is_set() else self._idle
            await self._idle.wait()

    async def shut_down(self, reason: str) -> None:
        self.closing = Ending("interrupted", "shutdown", reason)
        await self.stop(self.workers.values(), self.closing)
        await self.wait_idle()
        if self._root_worker:
            await self._root_worker.stop_jobs()

    async def recover(self) -> None:
        """On becoming the owner: what the last owner left live was cut off."""
        async with self.lock:
            for record in [each for each in self.tree.records.values() if each.live]:
                await self._commit_ending(record, CRASH)

    async def _drive(self, worker: Worker, rests_as: Ending | None) -> None:
        record = worker.record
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
            worker.stop(ending := _ending_for(error))
            if ending.by_fault:
                _log.exception("A fault in codewhale interrupted %s.", record.label)
            if ending.cause == "storage" or ending.by_fault:
                worker.run = None  # it may be ahead of the journal
            if rests_as:  # The agent goes back to how it was, so its record will not show the reason.
                self.team.tell(
                    self.team.shop.keys.redact(
                        f"The history of {record.name} was not compacted: {ending.reason}"
                    )
                )
        worker.free_slot()
        with anyio.CancelScope(shield=True):
            if not record.is_root:
                await worker.stop_jobs()
            if worker.stopped_as and self.workers.get(record.lineage) is worker:
                said = messages.last_words(worker.run.messages if worker.run else ())
                await self._end_early(worker, rests_as or replace(worker.stopped_as, result=said))
        if not record.is_root:
            worker.run = None  # now, and not in one long pause of the collector
        worker.ended.set()

    async def _complete(self, worker: Worker, ending: Ending) -> bool:
        """Unless something has come in that the agent has to read, or to wait for."""
        record = worker.record
        async with self.lock:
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
        while True:
            async with self.lock:  # Without it, a followup could resume a descendant just after the check.
                if not (below := self.live_below(worker.record)):
                    await self._commit_ending(worker.record, ending, self._saved_with_ending.pop(worker, ()))
                    break
            await self.stop(below, _passed_down(ending, worker.record))
        if ending.status != "completed" and ending.cause not in CUT_OFF:
            with suppress(CodewhaleError, OSError):
                await worker.command_hooks.fire(
                    "agent_end", {"status": ending.status, "reason": ending.reason}
                )

    async def _commit_ending(
        self, record: AgentRecord, ending: Ending, statements: Sequence[Statement] = ()
    ) -> None:
        """One transaction holds the ending, the parent's notice, all that a cancel discards, and `statements`."""
        team, root = self.team, self.tree.root
        record.end(replace(ending, reason=ending.reason and team.shop.keys.redact(ending.reason)))
        record.ended_at = None if ending is CRASH else time.time()
        parent = None if record.is_root else self.tree.parent(record)
        notice = [journal.post(messages.notice_of(record, parent))] if parent else []
        discarded, discarding = (
            self._plan_discard(record, ending) if ending.status == "cancelled" else ([], [])
        )
        try:
            await team.journal.commit(
                journal.save_state(record), *notice, *discarding, *statements, keep=True
            )
        except StoreError as error:
            team.tell_once(str(error))
        ran_here = self.workers.pop(record.lineage, None)
        self._add_discarded(discarded)
        team.changed(record)
        for lineage in self.tree.ancestry(parent.lineage) if parent else ():
            self.poke(self.tree.newest(lineage))
        may_wake = ran_here and parent is root and self.runs_root and not self.closing
        if may_wake and root.status == "completed" and self.root_has_work():
            self.launch(root)
        if not self.workers:
            self._idle.set()

    def _plan_discard(self, top: AgentRecord, ending: Ending) -> tuple[list[AgentRecord], list[Statement]]:
        """A cancelled successor for each interrupted agent from `top` down, and the statements that save them.

        An ended record never changes, so only a successor can keep it from coming back.
        """
        records, statements = [], []
        for old in (top, *self.tree.descendants(top)):
            if old.status == "interrupted":
                record = self._successor(old, brief=old.brief, tail=old.tail)
                record.end(replace(ending, result=None))
                notice = messages.notice_of(record, self.tree.parent(record))
                records.append(record)
                statements += [journal.add_agent(record), journal.post(notice)]
        return records, statements

    def _add_discarded(self, records: list[AgentRecord]) -> None:
        for record in records:
            self.tree.add(record)
            self.team.changed(record)

    def _successor(self, old: AgentRecord, **fields: Any) -> AgentRecord:
        kept = old.model_dump(
            include={"name", "lineage", "parent_id", "steps", "omitted_messages", "context_tokens"}
        )
        return AgentRecord(
            id=briefing.new_id(self.team), resumed_from=old.id, first_step=old.steps, **kept, **fields
        )


def _passed_down(ending: Ending, ancestor: AgentRecord) -> Ending:
    if ending.cause in CUT_OFF:
        return ending
    reason = f"its ancestor {ancestor.name} was {ending.status}"
    return Ending("cancelled" if ending.status == "cancelled" else "interrupted", "ancestor", reason)


def _ending_for(error: Exception) -> Ending:
    if isinstance(error, StoreError):
        return Ending("interrupted", "storage", str(error))
    if isinstance(error, CodewhaleError):
        return Ending("interrupted", "budget" if isinstance(error, Suspended) else "provider", str(error))
    place = traceback.extract_tb(error.__traceback__)[-1]
    reason = f"a fault in codewhale: {error!r} at {place.filename}:{place.lineno}"
    return Ending("interrupted", reason=reason, by_fault=True)
