"""The real program on a pseudo-terminal."""

import os
import pty
import termios
import threading
from contextlib import suppress

from tests.support.home import until


class Terminal:
    def __init__(self, home, *arguments):
        self.master, self.slave = pty.openpty()
        termios.tcsetwinsize(self.slave, (40, 140))
        self.modes, self.output = termios.tcgetattr(self.slave), b""
        self.process = home.start(*arguments, stdin=self.slave, stdout=self.slave, stderr=self.slave)
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        with suppress(OSError):
            while data := os.read(self.master, 65536):
                self.output += data

    def sees(self, text):
        until(lambda: text.encode() in self.output)

    def type(self, keys):
        os.write(self.master, keys.encode())
