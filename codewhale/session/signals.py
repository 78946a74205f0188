"""SIGINT, SIGTERM and SIGHUP interrupt every agent, and then we exit."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import anyio

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Signals:
    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self.arrived = anyio.Event()
        self._scope = anyio.CancelScope()

    def __enter__(self) -> Self:
        for number in _ENDING:
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN
            if not under_nohup:
                asyncio.get_running_loop().add_signal_handler(number, self._receive, number)
        return self

    def __exit__(self, *_: object) -> None:
        for number in _ENDING:
            asyncio.get_running_loop().remove_signal_handler(number)

    @property
    def exit_code(self) -> int:
        return 128 + self.received if self.received else 0

    def describe(self) -> str | None:
        """As the reason that an interrupted agent gives."""
        return f"its process got {self.received.name}" if self.received else None

    @contextmanager
    def until_one_arrives(self) -> Iterator[None]:
        """A signal ends this block."""
        with anyio.CancelScope() as self._scope:
            if self.received:
                self._scope.cancel()
            yield

    def _receive(self, number: signal.Signals) -> None:
        self.received = self.received or number
        self.arrived.set()
        self._scope.cancel()
