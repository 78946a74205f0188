"""SIGINT, SIGTERM and SIGHUP interrupt every agent, and then we exit."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import anyio

from codewhale.session.session import Session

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

    @contextmanager
    def stopping(self, session: Session) -> Iterator[None]:
        """A signal ends this block, and is then the reason that the session's agents give."""
        with anyio.CancelScope() as self._scope:
            if self.received:
                self._scope.cancel()
            yield
        if self.received:
            session.stop_reason = f"its process got {self.received.name}"

    def _receive(self, number: signal.Signals) -> None:
        self.received = self.received or number
        self.arrived.set()
        self._scope.cancel()
