"""Giving the shell its prompt back while the same process goes on, so that no command or request is cut.

A shell waits for the process that it started. So a command that may detach forks at its very start, while it is
still small. The child does all the work, and the parent only waits until the child has ended or has left.
"""

import os
import select
import signal
import socket
import sys
import termios
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from codewhale.cli.descriptors import point_at_null

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# These switch off the mouse, pastes, focus reports and the keyboard protocol, and bring back the shell's screen.
_RESET_SCREEN = (
    b"\x1b[?1000l\x1b[?1003l\x1b[?1015l\x1b[?1006l\x1b[?2004l\x1b[?1004l\x1b[?2048l\x1b[<u"
    b"\x1b[?7h\x1b[?1049l\x1b[?25h"
)


def fork_for_detaching(has_screen: bool) -> Callable[[int], None]:
    """Only the child returns. It calls the result to leave the terminal, with the exit code for the shell."""
    parents_end, childs_end = socket.socketpair()
    modes = termios.tcgetattr(0) if has_screen else None
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)  # The parent cannot pass them on yet.
    if child := os.fork():
        childs_end.close()
        _wait_for(child, parents_end, modes)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    parents_end.close()
    has_left = threading.Event()

    def hang_up_when_parent_dies() -> None:
        """The shell then takes its terminal back, so for us it is as good as closed."""
        with suppress(OSError):
            childs_end.recv(1)
        if not has_left.is_set():
            os.kill(os.getpid(), signal.SIGHUP)

    def leave_terminal(exit_code: int) -> None:
        has_left.set()
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            with suppress(OSError):
                stream.flush()
            point_at_null(descriptor)
        point_at_null(0)
        os.setsid()
        with suppress(OSError):
            childs_end.send(bytes([exit_code]))

    threading.Thread(target=hang_up_when_parent_dies, name="parent", daemon=True).start()
    return leave_terminal


def _wait_for(child: int, link: socket.socket, terminal_modes: list[object] | None) -> NoReturn:
    for number in _PASSED_ON:
        signal.signal(number, lambda received, _: os.kill(child, received))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    if terminal_modes and _terminal_closes_first(link):
        os.kill(child, signal.SIGHUP)  # Not every terminal or shell sends it.
    if exit_code := link.recv(1):
        os._exit(exit_code[0])
    # Once the child is collected its id is free, and a signal that we passed on could hit another process.
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code < 0 and terminal_modes:  # It was killed, and had no time to do this.
        with suppress(OSError, termios.error):
            termios.tcsetattr(0, termios.TCSAFLUSH, terminal_modes)  # type: ignore[arg-type]
            os.write(2, _RESET_SCREEN + b"codewhale was killed. `codewhale --continue` goes on from there.\n")
    os._exit(128 - code if code < 0 else code)


def _terminal_closes_first(link: socket.socket) -> bool:
    """Otherwise it returns when the child has ended or left, or at once where a terminal cannot be watched."""
    watched = select.poll()
    watched.register(link, select.POLLIN)
    watched.register(0, select.POLLHUP)
    return all(descriptor == 0 and events & select.POLLHUP for descriptor, events in watched.poll())
