"""One session's rows. The plain functions build statements, which `commit` makes one transaction."""

import hashlib
import json
import os
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter

from codewhale.core.changes import Change
from codewhale.core.messages import Usage
from codewhale.core.records import AgentRecord, Ending, Mail, Setup
from codewhale.core.run import Entry
from codewhale.core.text import to_json
from codewhale.store.database import Database, Statement
from codewhale.store.schema import MIGRATIONS

LOSS_KEY = "loss"  # The row of `meta` that says what a salvage could not save.

_HISTORY = """
WITH RECURSIVE chain (id, upto) AS (
    SELECT ?, 1e18 UNION
    SELECT base_id, min(base_seq, upto) FROM agents JOIN chain USING (id) WHERE base_id IS NOT NULL)
SELECT seq, agent_id, at_ms, body FROM chain JOIN journal ON agent_id = id AND seq > ? AND seq <= upto
ORDER BY seq
"""


class Row(NamedTuple):
    seq: int
    agent_id: str
    at_ms: int
    entry: Entry | None  # None if the row is damaged


@dataclass(frozen=True)
class SavedChange:
    seq: int
    lineage: str
    turn: int
    undone: int | None  # the number of the undo that took it back
    change: Change


@cache
def _entries() -> TypeAdapter[Entry]:
    return TypeAdapter(Annotated[Entry, Field(discriminator="role")])


class Journal(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(path, MIGRATIONS)
        self.damage: dict[str, None] = {}  # what could not be read, each said once

    def meta(self, key: str, default: Any = None) -> Any:
        for (value,) in self.query("SELECT value FROM meta WHERE key = ?", key):
            try:
                return json.loads(value)
            except ValueError:
                self._report(f"The session's {key}")
        return default

    def records(self) -> list[AgentRecord]:
        records: dict[str, AgentRecord] = {}
        sql = "SELECT id, resumed_from, brief, state FROM agents ORDER BY rowid"
        for agent_id, resumed_from, brief, state in self.query(sql):
            try:
                records[agent_id] = AgentRecord.model_validate(
                    {**json.loads(state), "brief": json.loads(brief)}
                )
            except (ValueError, TypeError):
                self._report(f"The record of {agent_id}")
                if old := records.get(
                    resumed_from
                ):  # a stand-in keeps the lineage whole, with the least rights
                    stand_in = old.model_copy(
                        update={"id": agent_id, "resumed_from": old.id, "usage": Usage()}
                    )
                    stand_in.brief = old.brief.model_copy(update={"posture": old.brief.posture.under("plan")})
                    stand_in.end(
                        Ending("interrupted", reason="its record is damaged, so it may now only read")
                    )
                    records[agent_id] = stand_in
        return list(records.values())

    def history(self, agent_id: str, after: int = 0) -> list[Row]:
        """An agent's rows, after those that it shares with its predecessors."""
        rows, validator = [], _entries().validator
        for seq, owner, at_ms, body in self.query(_HISTORY, agent_id, after):
            try:
                # pydantic's own parser is faster, but refuses the escape of a file name's undecodable byte.
                entry = (
                    validator.validate_python(json.loads(body))
                    if "\\ud" in body
                    else validator.validate_json(body)
                )
            except (ValueError, TypeError):
                entry = None
                self._report(f"Row {seq}, in the history of {owner},")
            rows.append(Row(seq, owner, at_ms, entry))
        return rows

    def setup(self, digest: str | None) -> Setup | None:
        for (body,) in self.query("SELECT body FROM setups WHERE digest = ?", digest):
            try:
                return Setup.model_validate_json(body)
            except ValueError:
                self._report("A stored system prompt")
        return None

    def inbox(self, lineage: str) -> list[Mail]:
        return self._mail("lineage = ?", lineage)

    def queued_followups(self) -> list[Mail]:
        return self._mail("resumes")

    def answer(self, key: str | None) -> str | None:
        return next((row[0] for row in self.query("SELECT answer FROM effects WHERE key = ?", key)), None)

    def changes(self) -> list[SavedChange]:
        columns = "seq, lineage, turn, undone, path, before, after, start, removed, added"
        return [
            SavedChange(seq, lineage, turn, undone, Change(os.fsdecode(path), *rest))
            for seq, lineage, turn, undone, path, *rest in self.query(f"SELECT {columns} FROM changes")
        ]

    def _mail(self, condition: str, *values: Any) -> list[Mail]:
        found = []
        sql = f"SELECT id, wakes, resumes, body FROM inbox WHERE {condition} ORDER BY id"
        for number, wakes, resumes, body in self.query(sql, *values):
            try:
                found.append(Mail(id=number, wakes=wakes, resumes=resumes, **json.loads(body)))
            except (ValueError, TypeError):
                self._report(f"Message {number} of an inbox")
        return found

    def _report(self, what: str) -> None:
        self.damage[f"{what} is damaged and was left out ({self.path})."] = None


def _dump(model: BaseModel, *exclude: str) -> str:
    return to_json(model.model_dump(exclude_none=True, exclude=set(exclude)))


def set_meta(key: str, value: Any) -> Statement:
    return "INSERT OR REPLACE INTO meta VALUES (?, ?)", (key, to_json(value))


def add_setup(setup: Setup) -> tuple[str, Statement]:
    body = setup.model_dump_json()
    digest = hashlib.sha256(body.encode()).hexdigest()[:16]
    return digest, ("INSERT OR REPLACE INTO setups VALUES (?, ?)", (digest, body))


def add_agent(record: AgentRecord, base_seq: int | None = None) -> Statement:
    """A successor shares all of its predecessor's rows, and a fork those up to `base_seq`."""
    base_id = record.resumed_from or record.forked_from
    return (
        "INSERT INTO agents VALUES (?, ?, ?, coalesce(?, (SELECT max(seq) FROM journal), 0), ?, ?)",
        (record.id, record.resumed_from, base_id, base_seq, _dump(record.brief), _dump(record, "brief")),
    )


def save_state(record: AgentRecord) -> Statement:
    return "UPDATE agents SET state = ? WHERE id = ?", (_dump(record, "brief"), record.id)


def save_brief(record: AgentRecord) -> Statement:
    return "UPDATE agents SET brief = ? WHERE id = ?", (_dump(record.brief), record.id)


def append(agent_id: str, entry: Entry, at_ms: int | None = None) -> Statement:
    values = (agent_id, at_ms or time.time_ns() // 1_000_000, _dump(entry))
    return "INSERT INTO journal (agent_id, at_ms, body) VALUES (?, ?, ?)", values


def post(mail: Mail) -> Statement:
    values = (mail.lineage, mail.about, mail.wakes, mail.resumes, _dump(mail, "id", "wakes", "resumes"))
    return "INSERT INTO inbox (lineage, about, wakes, resumes, body) VALUES (?, ?, ?, ?, ?)", values


def take(mail: Mail) -> Statement:
    return "DELETE FROM inbox WHERE id = ?", (mail.id,)


def acted_on(mail: Mail) -> Statement:
    return "UPDATE inbox SET resumes = 0 WHERE id = ?", (mail.id,)


def quieten_notice(about: str) -> Statement:
    return "UPDATE inbox SET wakes = 0 WHERE about = ?", (about,)


def save_answer(key: str, answer: str) -> Statement:
    return "INSERT INTO effects VALUES (?, ?)", (key, answer)


def add_change(lineage: str, turn: int, change: Change) -> Statement:
    swap = (change.before, change.after, change.start, change.removed, change.added)
    return (
        "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
        (lineage, turn, os.fsencode(change.path), *swap),
    )


def set_undone(seq: int, undone: int | None) -> Statement:
    return "UPDATE changes SET undone = ? WHERE seq = ?", (undone, seq)
