"""An agent's inbox, as a hook on its run."""

from collections.abc import Awaitable, Callable

from codewhale.agents import messages
from codewhale.agents.prompt import NEWS, news
from codewhale.agents.scribe import Scribe
from codewhale.agents.team import Team
from codewhale.core.events import InboxChanged
from codewhale.core.messages import UserMessage
from codewhale.core.records import AgentRecord, Mail
from codewhale.core.run import Entry, Rewritten
from codewhale.runner.hooks import InnerHook
from codewhale.runner.leg import Leg
from codewhale.safety.rights import Rights
from codewhale.store import journal
from codewhale.store.journal import Row

MIN_NOTICE_BYTES = 600
MAX_TAIL_BYTES = 100_000


class Mailbox(InnerHook):
    """Reads the inbox into the run. Taking a message and recording it are one transaction."""

    def __init__(
        self,
        team: Team,
        record: AgentRecord,
        rights: Rights,
        scribe: Scribe,
        rows: list[Row],
        wait: Callable[[], Awaitable[None]],
    ) -> None:
        """`wait` returns when there is mail, or no child is live."""
        self._team, self._record, self._scribe, self._wait = team, record, scribe, wait
        self._rights = rights
        resumed = (record.resumed_from or record.forked_from) in team.tree.records
        self._header = messages.resume_header(team.tree, record, rows) if resumed else None
        self._news: str | None = None

    async def on_entry(self, entry: Entry) -> None:
        if isinstance(entry, Rewritten):
            self._news = None

    async def between_steps(self, leg: Leg) -> None:
        record = self._record
        # An answer that has been reported is not given again.
        members = self._team.tree.members[record.lineage]
        must_speak = self._header and any(
            each.status == "completed" and each.steps == record.steps for each in members
        )
        if leg.run.answered and not must_speak and not record.is_root:
            await self._wait()
        mail = self._team.journal.inbox(record.lineage)
        if leg.run.answered and not must_speak and not any(each.wakes or not record.is_root for each in mail):
            return
        await self._tell_news(leg)
        if self._header:
            await self._resume(
                leg, self._header, [each for each in mail if each.source in ("user", "parent")]
            )
            self._header, mail = None, [each for each in mail if each.source not in ("user", "parent")]
        room = min(2 * leg.result_limit, leg.share(1 / 7))
        notices = [each for each in mail if each.about][
            : max(1, room // MIN_NOTICE_BYTES)
        ]  # the rest come next step
        for each in sorted([*notices, *(each for each in mail if not each.about)], key=lambda each: each.id):
            if not each.text:
                await self._team.journal.commit(journal.take(each))
                continue
            text = (
                self._notice(each, min(leg.result_limit, room // len(notices))) if each.about else each.text
            )
            self._scribe.riders.append(journal.take(each))
            await leg.record(UserMessage(text=text, source=each.source))
        self._team.emit(record.id, InboxChanged())

    async def _resume(self, leg: Leg, header: str, mail: list[Mail]) -> None:
        record, texts = self._record, [each.text for each in mail if each.text]
        as_tail = record.tail or leg.run.context_tokens > leg.limits.window
        rows = self._team.journal.history(record.id) if as_tail else []
        self._scribe.riders += map(journal.take, mail)
        await leg.record(messages.resume_message(header, texts))
        if as_tail:
            tail = messages.tail_message(record, rows, header, texts, min(MAX_TAIL_BYTES, leg.share(1 / 3)))
            record.tail = False  # a later successor extends this one
            await leg.record(Rewritten(why="tail", messages=(tail,)))

    async def _tell_news(self, leg: Leg) -> None:
        if self._news is None:
            told = (
                each.text
                for each in reversed(leg.run.messages)
                if isinstance(each, UserMessage) and each.source == "system"
            )
            self._news = next(
                (text for text in told if text.startswith(NEWS)), leg.head.system.rpartition("\n")[2]
            )
        if (now := news(self._rights)) != self._news:
            self._news = now
            await leg.record(UserMessage(text=now, source="system"))

    def _notice(self, mail: Mail, limit: int) -> str:
        heading, gap, result = mail.text.partition("\n\n")
        tree = self._team.tree
        if (about := tree.records.get(mail.about or "")) and tree.successor(about):
            heading += f" It has since been resumed, as {tree.newest(about.lineage).id}."
        return (
            heading
            + gap
            + self._team.shop.bounded(result, max(300, limit - len(heading)), f"{mail.about}.md")
        )
