"""The real program on a pseudo-terminal."""

import fcntl
import os
import pty
import re
import select
import termios
import threading
from contextlib import suppress

from tests.support.home import PATIENCE, until


class Terminal:
    def __init__(self, home, *arguments, controlling=False):
        """A `controlling` terminal sends SIGHUP when it is closed, as a terminal window does."""
        self.master, self.slave = pty.openpty()
        termios.tcsetwinsize(self.slave, (40, 140))
        self.modes, self.output = termios.tcgetattr(self.slave), b""
        streams = {"stdin": self.slave, "stdout": self.slave, "stderr": self.slave}
        if controlling:
            streams |= {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
        self.process = home.start(*arguments, **streams)
        self.thaw()

    def thaw(self):
        self._is_frozen = False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def freeze(self):
        """Nothing more is read, as when a link stalls."""
        self._is_frozen = True
        self._reader.join()

    def close(self):
        self.freeze()
        os.close(self.master)

    def sees(self, text):
        try:
            until(lambda: text.encode() in self.output)
        except AssertionError:
            shown = re.sub(rb"\x1b\[[\d;?]*[a-zA-Z]| (?= )|\xe2\x94\x80", b"", self.output)
            raise AssertionError(f"wanted {text!r} after {shown[-1500:]}") from None

    def type(self, keys):
        os.write(self.master, keys.encode())

    def exit_code(self):
        return self.process.wait(PATIENCE)

    def _read(self):
        with suppress(OSError):
            while not self._is_frozen:
                if select.select([self.master], [], [], 0.05)[0]:
                    self.output += os.read(self.master, 65536)
