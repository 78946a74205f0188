"""Copying through the system's own clipboard programs."""

import os
import shutil
import subprocess
from contextlib import suppress

_CLIPBOARDS = (
    ("PATH", ["pbcopy"]),
    ("WAYLAND_DISPLAY", ["wl-copy"]),
    ("DISPLAY", ["xclip", "-selection", "clipboard"]),
    ("TMUX", ["tmux", "load-buffer", "-w", "-"]),
)


def copy_natively(text: str) -> str | None:
    """The program that took it, if one did."""
    for variable, command in _CLIPBOARDS:
        if os.environ.get(variable) and shutil.which(command[0]):
            with suppress(subprocess.SubprocessError, OSError):
                quiet = subprocess.DEVNULL
                subprocess.run(
                    command,
                    input=text.encode(errors="replace"),
                    stdout=quiet,
                    stderr=quiet,
                    timeout=3,
                    check=True,
                )
                return command[0]
    return None
