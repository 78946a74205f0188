"""The programs that the screen leans on: the user's editor and the clipboard."""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from codewhale.config.files import read_text
from codewhale.core.errors import UsageError

_CLIPBOARDS = (
    ("PATH", ["pbcopy"]),
    ("WAYLAND_DISPLAY", ["wl-copy"]),
    ("DISPLAY", ["xclip", "-selection", "clipboard"]),
    ("TMUX", ["tmux", "load-buffer", "-w", "-"]),
)


def edit_text(text: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "prompt.md")
        file.write_text(text, errors="replace")
        if code := subprocess.call(f"{editor} {shlex.quote(str(file))}", shell=True):
            raise UsageError(f"The editor ({editor}) ended with exit code {code}, so the draft is unchanged.")
        return read_text(file).rstrip("\n")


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
