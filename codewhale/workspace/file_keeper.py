"""Keeping files as safe as the journal: a change set is recorded before it is carried out, and settled after a crash."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import anyio

from codewhale.core.errors import StoreError, ToolError
from codewhale.core.text import count
from codewhale.store import file_history
from codewhale.store.database import Statement
from codewhale.store.journal import Journal
from codewhale.workspace.change_set import HalfDoneError, Swap, carry_out, roll_back
from codewhale.workspace.contents import Contents
from codewhale.workspace.file_states import FileState


class FileKeeper:
    def __init__(self, store: Journal, contents: Contents) -> None:
        self.store, self.contents = store, contents
        self.on_swaps: Callable[[Sequence[Swap]], None] = lambda _: None
        self._half_done: str | None = None

    async def apply(
        self, swaps: Sequence[Swap], new_contents: Mapping[str, bytes], then: Sequence[Statement]
    ) -> None:
        """Hold the paths' locks. `then` is committed if and only if every file has been changed.

        `new_contents` has, by their hashes, those of the versions on either side that may not be stored yet.
        """
        if self._half_done:
            raise StoreError(self._half_done)
        set_id = os.urandom(4).hex()
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._keep_versions, swaps, new_contents)
            rows = [(os.fsdecode(swap.path), swap.before, swap.after) for swap in swaps]
            await self.store.commit(file_history.begin_set(set_id, rows))
            self.on_swaps(swaps)
            try:
                await anyio.to_thread.run_sync(carry_out, swaps, self.contents.get, set_id)
            except HalfDoneError as error:
                self._half_done = str(error)
                raise
            except Exception:
                self.on_swaps([swap.reversed() for swap in swaps])
                await self.store.commit(file_history.end_set(set_id), keep=True)
                raise
            await self.store.commit(file_history.end_set(set_id), *then, keep=True)

    async def recover(self) -> list[str]:
        """Roll back the sets that the last owner did not finish. What the user should know comes back."""
        said = []
        for set_id, rows in file_history.unfinished_sets(self.store):
            swaps = [Swap(Path(path), _state(before), _state(after)) for path, before, after in rows]
            try:
                changed_since = await anyio.to_thread.run_sync(roll_back, swaps, self.contents.get, set_id)
            except (OSError, ToolError) as error:
                raise StoreError(
                    f"A change to files was cut off, and cannot be rolled back yet: {error}"
                ) from error
            await self.store.commit(file_history.end_set(set_id))
            if len(swaps) > 1:
                said.append(f"A change to {count(len(swaps), 'file')} was cut off, and has been rolled back.")
            if changed_since:
                said.append(
                    f"These had been changed since, and were left alone: {', '.join(map(str, changed_since[:20]))}"
                )
        return said

    def _keep_versions(self, swaps: Sequence[Swap], new_contents: Mapping[str, bytes]) -> None:
        for name, content in new_contents.items():
            self.contents.put(content, name)
        self.contents.keep([state.hash for swap in swaps for state in (swap.before, swap.after) if state])


def _state(saved: list[int | str] | None) -> FileState | None:
    return FileState(int(saved[0]), str(saved[1])) if saved else None
