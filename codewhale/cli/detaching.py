"""Giving the shell its prompt back while the same process goes on, so that no command or request is cut.

A shell waits for the process that it started. So a command that may detach forks at its very start.
The child does all the work, and the parent becomes `waiting_parent.py`.
"""

import marshal
import os
import signal
import socket
import sys
import termios
import threading
from collections.abc import Callable
from contextlib import suppress

from codewhale.cli import waiting_parent
from codewhale.cli.descriptors import inherited_descriptors, point_at_null


def fork_for_detaching(has_screen: bool) -> Callable[[int], None]:
    """Only the child returns. It calls the result to leave the terminal, with the exit code for the shell."""
    inherited = inherited_descriptors()
    parents_end, childs_end = socket.socketpair()
    modes = termios.tcgetattr(0) if has_screen else None
    signal.pthread_sigmask(signal.SIG_BLOCK, waiting_parent.PASSED_ON)  # The parent cannot pass them on yet.
    if child := os.fork():
        parents_end.set_inheritable(True)
        facts = marshal.dumps((child, parents_end.fileno(), modes)).hex()
        os.execv(sys.executable, [sys.executable, "-I", "-S", waiting_parent.__file__, facts])
    signal.pthread_sigmask(signal.SIG_UNBLOCK, waiting_parent.PASSED_ON)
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
        for descriptor in (0, *inherited):  # The caller may be waiting for a pipe or a lock to be let go of.
            point_at_null(descriptor)
        os.setsid()
        with suppress(OSError):
            childs_end.send(bytes([exit_code]))

    threading.Thread(target=hang_up_when_parent_dies, name="parent", daemon=True).start()
    return leave_terminal
