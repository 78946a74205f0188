"""Conversation memory: what earlier runs said, for the next one to start from."""

import json
import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol, TypeVar

import anyio

from codewhale.core.messages import Message
from codewhale.core.run import AgentRun
from codewhale.core.text import to_json
from codewhale.store.database import failure, open_database

T = TypeVar("T")

_MIGRATIONS = [
    [
        "CREATE TABLE messages (seq INTEGER PRIMARY KEY, conversation TEXT NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX messages_by_conversation ON messages (conversation)",
    ]
]


class Memory(Protocol):
    async def load(self, conversation: str) -> list[Message]: ...

    async def append(self, conversation: str, messages: Sequence[Message]) -> None: ...


class InMemory:
    def __init__(self) -> None:
        self._conversations: dict[str, list[Message]] = {}

    async def load(self, conversation: str) -> list[Message]:
        return list(self._conversations.get(conversation, ()))

    async def append(self, conversation: str, messages: Sequence[Message]) -> None:
        self._conversations.setdefault(conversation, []).extend(messages)


class SqliteMemory:
    """Conversations in one file, which several processes may share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)

    async def load(self, conversation: str) -> list[Message]:
        sql = "SELECT body FROM messages WHERE conversation = ? ORDER BY seq"
        rows = await self._transact(lambda connection: connection.execute(sql, (conversation,)).fetchall())
        return AgentRun.model_validate({"messages": [json.loads(body) for (body,) in rows]}).messages

    async def append(self, conversation: str, messages: Sequence[Message]) -> None:
        rows = [(conversation, to_json(message.model_dump(exclude_none=True))) for message in messages]
        await self._transact(
            lambda connection: connection.execute("BEGIN IMMEDIATE").executemany(
                "INSERT INTO messages VALUES (NULL, ?, ?)", rows
            )
        )

    async def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            try:
                with closing(open_database(self._path, _MIGRATIONS)) as connection, connection:
                    return work(connection)
            except sqlite3.Error as error:
                raise failure(self._path, error) from error

        return await anyio.to_thread.run_sync(run)
