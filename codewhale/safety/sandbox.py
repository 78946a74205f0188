"""Running a command so that the operating system holds it to its limits."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

Kind = Literal["bubblewrap", "landlock"]

_BUBBLEWRAP = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--unshare-ipc"]
# A read-only mount does not close a socket, and these would do anything on a command's behalf.
_SERVICES = ("/run/user", "/run/dbus", "/run/docker.sock", "/run/podman", "/run/systemd/private")
_LANDLOCK_WITH_NETWORK = 4


@dataclass
class Confinement:
    writable: list[Path]
    network: bool = False
    read_only: list[Path] = field(default_factory=list)  # inside the writable ones
    hidden: list[Path] = field(default_factory=list)


@cache
def available() -> Kind | None:
    if program := shutil.which("bwrap"):
        trial = subprocess.run([program, *_BUBBLEWRAP, "--unshare-net", "true"], capture_output=True)
        if trial.returncode == 0:
            return "bubblewrap"
    if sys.platform == "linux":
        import py_landlock

        try:
            return "landlock" if py_landlock.get_abi_version() >= _LANDLOCK_WITH_NETWORK else None
        except (py_landlock.LandlockError, OSError):
            pass
    return None


def confine(argv: list[str], confinement: Confinement) -> list[str]:
    writable = [str(path) for path in confinement.writable if path.exists()]
    if available() == "landlock":
        launcher = str(Path(__file__).with_name("landlock.py"))
        return [sys.executable, "-I", launcher, json.dumps([writable, confinement.network]), *argv]
    options = [*_BUBBLEWRAP, "--cap-drop", "ALL", *([] if confinement.network else ["--unshare-net"])]
    for path in writable:
        options += ["--bind", path, path]
    for path in map(str, confinement.read_only):
        options += ["--ro-bind-try", path, path]
    services = [*_SERVICES, f"/tmp/tmux-{os.getuid()}"]
    for hidden in dict.fromkeys(Path(each).resolve() for each in [*map(str, confinement.hidden), *services]):
        if os.path.isdir(hidden):
            options += ["--tmpfs", str(hidden)]
        elif os.path.exists(hidden):
            options += ["--ro-bind", "/dev/null", str(hidden)]
    return [shutil.which("bwrap") or "bwrap", *options, "--", *argv]
