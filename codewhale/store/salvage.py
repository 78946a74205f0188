"""Rebuilding a damaged journal from the rows that can still be read.

A row that vanished without trace could make a finished call look new, and so run it again. The indexes still
know which rows there were. Each lost entry or record is therefore put back as an empty row, which the journal
reports as damaged and steps over.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from codewhale.store.database import connect
from codewhale.store.journal import LOSS_KEY, set_meta
from codewhale.store.schema import MIGRATIONS

_ALL_ROWS = 2**62
_LOST_ANSWER = "interrupted: the record of this call is damaged. It may have taken effect; check first."

# For each table, the column that orders it, and what a user would call its rows.
_TABLES = {
    "meta": ("key", "the session's title and mode"),
    "setups": ("rowid", "system prompts"),
    "agents": ("rowid", "records of agents"),
    "journal": ("rowid", "steps"),
    "inbox": ("rowid", "unread messages and results"),
    "effects": ("key", "answers of the agent tool"),
    "changes": ("rowid", "edits to undo"),
    "change_sets": ("rowid", "unfinished changes to files"),
    "open_calls": ("rowid", "snapshots of commands that were cut off"),
}


def salvage(path: Path) -> sqlite3.Connection:
    """A sound temporary database with all that can be read.

    Raises `sqlite3.DatabaseError` if it is no longer possible to tell what was lost.
    """
    target = sqlite3.connect("", isolation_level=None)
    try:
        with closing(connect(path)) as source:
            _rebuild(source, target)
    except BaseException:
        target.close()
        raise
    return target


def _rebuild(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    (version,) = source.execute("PRAGMA user_version").fetchone()
    if not 0 < version <= len(MIGRATIONS):
        raise sqlite3.DatabaseError(f"its schema version is {version}")
    target.execute("BEGIN")
    for migration in MIGRATIONS[:version]:
        for statement in migration:
            target.execute(statement)
    target.execute(f"PRAGMA user_version = {version}")
    in_this_version = {name for (name,) in target.execute("SELECT name FROM sqlite_master")}
    damaged = [
        table for table in _TABLES if table in in_this_version and not _copy_table(source, target, table)
    ]
    if "journal" in damaged:
        _stand_in_for_entries(source, target)
    if "agents" in damaged:
        _stand_in_for_records(source, target)
    if "effects" in damaged:
        _stand_in_for_answers(target)
    if "meta" in damaged:  # The lost mode may have been the strictest.
        target.execute("""INSERT OR IGNORE INTO meta VALUES ('mode', '"plan"')""")
    if damaged:
        lost = ", ".join(_TABLES[table][1] for table in damaged)
        target.execute(*set_meta(LOSS_KEY, f"Damage to this session's database lost some of these: {lost}."))
    target.execute("COMMIT")


def _copy_table(source: sqlite3.Connection, target: sqlite3.Connection, table: str) -> bool:
    """Whether it was whole. If not, the rows before its first bad page and after its last are copied."""
    key = _TABLES[table][0]
    for direction, beyond in (("ASC", ">"), ("DESC", "<")):
        # One row for each query, because a cursor reads ahead and would lose the row before a bad page.
        order = f"ORDER BY {key} {direction} LIMIT 1"
        try:
            row = _copy_row(source, target, table, order)
            while row:
                row = _copy_row(source, target, table, f"WHERE {key} {beyond} ? {order}", row[0])
        except _BadPage:
            continue
        return direction == "ASC"
    return False


def _copy_row(
    source: sqlite3.Connection, target: sqlite3.Connection, table: str, clause: str, *values: Any
) -> tuple[Any, ...] | None:
    """The row that the clause selects, if there is one, with its key first."""
    key = _TABLES[table][0]
    try:
        cursor = source.execute(f"SELECT {key}, * FROM {table} {clause}", values)
        row: tuple[Any, ...] | None = cursor.fetchone()
    except sqlite3.DatabaseError as error:
        if type(error) is sqlite3.DatabaseError:
            raise _BadPage from error
        raise
    if row:
        columns = ", ".join([key, *(column[0] for column in cursor.description[1:])])
        target.execute(f"INSERT OR IGNORE INTO {table} ({columns}) VALUES ({', '.join('?' * len(row))})", row)
    return row


def _copy_by_rowid(source: sqlite3.Connection, target: sqlite3.Connection, table: str, rowid: int) -> None:
    """This reaches a row that lies between two bad pages."""
    with suppress(_BadPage):
        _copy_row(source, target, table, "WHERE rowid = ?", rowid)


def _stand_in_for_entries(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    for seq, agent_id in source.execute(
        "SELECT seq, agent_id FROM journal INDEXED BY journal_by_agent ORDER BY agent_id"
    ):
        _copy_by_rowid(source, target, "journal", seq)
        target.execute("INSERT OR IGNORE INTO journal VALUES (?, ?, 0, '')", (seq, agent_id))


def _stand_in_for_records(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    # Each of these two queries reads only the index of a unique column.
    predecessors = dict(source.execute("SELECT rowid, resumed_from FROM agents ORDER BY resumed_from"))
    for rowid, agent_id in source.execute("SELECT rowid, id FROM agents ORDER BY id"):
        _copy_by_rowid(source, target, "agents", rowid)
        target.execute(
            "INSERT OR IGNORE INTO agents (rowid, id, resumed_from, base_id, base_seq, brief, state) "
            "VALUES (?, ?, ?, ?, ?, '', '')",
            (rowid, agent_id, predecessors.get(rowid), predecessors.get(rowid), _ALL_ROWS),
        )


def _stand_in_for_answers(target: sqlite3.Connection) -> None:
    """A call of the `agent` tool is run again unless it has an answer."""
    target.execute(
        """INSERT OR IGNORE INTO effects SELECT json_extract(body, '$.key'), ? FROM journal
        WHERE CASE WHEN json_valid(body) THEN json_extract(body, '$.name') = 'agent' END""",
        (_LOST_ANSWER,),
    )


class _BadPage(Exception):
    """A query met a page that SQLite cannot read."""
