"""A real sshd on the loopback of namespaces of its own, where the only user has the far machine's folder for a home."""

import json
import os
import shlex
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.support.home import PROGRAM, until

PATH = f"{os.environ['PATH']}:/usr/sbin"
NAMESPACES = shlex.split(
    "bwrap --dev-bind / / --unshare-user --uid 1000 --gid 1000 --unshare-net --die-with-parent"
)


def skip_unless_possible():
    for program in ("sshd", "ssh", "ssh-keygen", "bwrap", "nsenter"):
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is not installed")
    if subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode:
        pytest.skip("sshd needs namespaces of its own, which bubblewrap cannot make here")


class Sshd:
    def __init__(self, home, far):
        self._home, self._far, self.folder = home, far, home.folder / "ssh"
        self.folder.mkdir()
        for key in ("host", "user", "stranger"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key], check=True
            )
        self.know("host")
        self._write_configuration()
        sshd = [shutil.which("sshd", path=PATH), "-D", "-f", "sshd_config", "-E", self.folder / "log"]
        # If sshd knew of the group `tty`, it would fail to give a terminal to it.
        no_groups = ["--ro-bind", self.folder / "group", "/etc/group"]
        self._process = subprocess.Popen(
            [*NAMESPACES, "--ro-bind", self.folder / "passwd", "/etc/passwd", *no_groups, *sshd],
            cwd=self.folder,
        )
        until(lambda: "Server listening" in self.log() or self._process.poll() is not None)
        assert self._process.poll() is None, self.log()
        (self._server,) = psutil.Process(self._process.pid).children()
        self.settings()

    def _write_configuration(self):
        folder = self.folder
        for name in ("log", "banner", "group"):
            (folder / name).touch()
        (folder / "passwd").write_text(f"builder:*:1000:1000::{self._far.folder}:{shutil.which('bash')}\n")
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:2222\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            f"Banner {folder}/banner\nPidFile none\nStrictModes no\nSetEnv PLACE=far PATH={os.environ['PATH']}\n"
        )
        (folder / "ssh_config").write_text(
            f"Host box\nHostName 127.0.0.1\nPort 2222\nIdentityFile {folder}/user\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile none\n"
        )

    def know(self, key):
        """Take this key for the host's, or with None know of none."""
        line = key and f"[127.0.0.1]:2222 {(self.folder / f'{key}.pub').read_text()}"
        (self.folder / "known_hosts").write_text(line or "")

    def settings(self, *options, program=PROGRAM):
        enter = [
            "nsenter",
            f"--target={self._server.pid}",
            "--user",
            "--net",
            "--mount",
            "--preserve-credentials",
        ]
        line = f'echo $$ >> "$HOME/pids"; exec {shlex.join(program)} worker'
        command = [*enter, "ssh", "-F", str(self.folder / "ssh_config"), *options, "box", line]
        self._home.settings(f"[machines.far]\ncommand = {json.dumps(command)}")

    def log(self):
        return (self.folder / "log").read_text()

    def clients(self):
        """The ssh processes that this test has caused."""
        ours = psutil.Process().children(recursive=True)
        return [each for each in ours if str(self.folder / "ssh_config") in _arguments(each)]

    def stop(self):
        for process in [*self.clients(), *self._server.children(recursive=True), self._server]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()


def _arguments(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []
