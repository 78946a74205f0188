"""Which sandbox works here. One is used only after it has allowed one write and refused another."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from codewhale.config.paths import find_program
from codewhale.core.data import frozen
from codewhale.safety.sandbox import bubblewrap, seatbelt
from codewhale.safety.sandbox.confinement import Access, Confinement, Kind, Layout

_PROBE_SECONDS = 10


@frozen
class Backend:
    kind: Kind
    program: str = ""

    @property
    def holds_any_reader(self) -> bool:
        """Whether a command of any kind is unable to change things, when it is confined as read-only."""
        if self.kind == "landlock":
            from codewhale.safety.sandbox import landlock

            return landlock.has_seccomp()
        return True

    def command_line(self, confinement: Confinement, ports: list[int] | None) -> list[str]:
        """Without the namespaces of a checkout. `ports` may be connected to, and None opens the network."""
        if self.kind == "bubblewrap":
            return bubblewrap.command_line(self.program, confinement, new_network=ports is not None)
        if self.kind == "sandbox-exec":
            return seatbelt.command_line(self.program, confinement, ports)
        from codewhale.safety.sandbox import landlock

        return landlock.command_line(confinement, ports)


@cache
def working_backend(checkout: Path) -> Backend | None:
    if (program := find_program("bwrap", checkout)) and _works(backend := Backend("bubblewrap", program)):
        return backend
    if sys.platform == "linux":
        from codewhale.safety.sandbox import landlock

        if landlock.is_supported() and _works(backend := Backend("landlock")):
            return backend
    program = find_program("sandbox-exec", checkout)
    if program and _works(backend := Backend("sandbox-exec", program)):
        return backend
    return None


def _works(backend: Backend) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "open").mkdir()
        layout = Layout(Access.READ)
        layout.open(folder / "open", Access.WRITE)
        argv = backend.command_line(Confinement(layout, folder, folder), ports=[])
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                [*argv, "/bin/sh", "-c", "echo > open/allowed; echo > refused"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
                timeout=_PROBE_SECONDS,
            )
        return (folder / "open/allowed").exists() and not (folder / "refused").exists()
