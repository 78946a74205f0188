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
MAX_CLOSED = 500  # bubblewrap reads the whole table of mounts for each one that it adds


@dataclass
class Confinement:
    writable: list[Path]
    network: bool = False
    read_only: list[Path] = field(default_factory=list)  # inside the writable ones
    hidden: list[Path] = field(default_factory=list)

    @property
    def overflows(self) -> bool:
        return len(self.read_only) + len(self.hidden) > MAX_CLOSED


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
    hidden = _outermost(confinement.hidden)
    if available() == "landlock":
        launcher = str(Path(__file__).with_name("landlock.py"))
        limits = json.dumps([writable, list(map(str, hidden)), confinement.network])
        return [sys.executable, "-E", "-P", launcher, limits, *argv]
    options = [*_BUBBLEWRAP, "--cap-drop", "ALL", *([] if confinement.network else ["--unshare-net"])]
    for path in writable:
        options += ["--bind", path, path]
    for path in map(str, _outermost(confinement.read_only)):
        options += ["--ro-bind", path, path]
    for closed in _outermost([*hidden, *map(Path, [*_SERVICES, f"/tmp/tmux-{os.getuid()}"])]):
        if closed.is_dir():  # read-only, or else what is written there would vanish without a word
            options += ["--tmpfs", str(closed), "--remount-ro", str(closed)]
        else:
            options += ["--ro-bind", "/dev/null", str(closed)]
    return [shutil.which("bwrap") or "bwrap", *options, "--", *argv]


def _outermost(paths: list[Path]) -> list[Path]:
    """The real paths of those that exist and lie in none of the others."""
    real = {path.resolve() for path in paths if os.path.exists(path)}
    return sorted(path for path in real if real.isdisjoint(path.parents))
