"""A real Ray cluster in namespaces of its own: a head with no CPUs, and the nodes `a` and `b`.

Even with usage statistics off, a head asks cloud metadata addresses and posts a report. So the network here has only
loopback, and each node has an empty ray_bootstrap_config.yaml, which stops the asking. The cluster ends with its
namespace, since `ray stop` would kill every Ray on the machine.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from codewhale.config.paths import remove_tree
from tests.support.home import PROGRAM, alive, until
from tests.support.server import ModelServer

ADDRESS = "127.0.0.2:6379"  # Ray swaps 127.0.0.1 for an address that has a route out.
NAMESPACES = [
    "bwrap", "--dev-bind", "/", "/", "--proc", "/proc",
    "--unshare-user", "--unshare-net", "--unshare-pid", "--die-with-parent",
]  # fmt: skip
RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "CANARY-ray-token",
}
_HAND_OVER_A_SOCKET = """
import socket
listener = socket.create_server(("127.0.0.1", 0))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""


def why_no_cluster():
    if not find_spec("ray"):
        return "Ray is not installed: run `uv sync --extra ray`"
    if not (shutil.which("bwrap") and shutil.which("nsenter")):
        return "bubblewrap or nsenter is not installed, and Ray is started only where it has no route out"
    if subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode:
        return "bubblewrap cannot make namespaces here, and Ray is started only where it has no route out"
    return None


class Cluster:
    def __init__(self, cpus_of_each=1):
        self.folder = Path(tempfile.mkdtemp(prefix="ray", dir="/var/tmp"))  # short, for Ray's sockets
        self._cpus = {"head": 0, "a": cpus_of_each, "b": cpus_of_each}
        self._path = os.environ["PATH"]
        # bubblewrap covers parts of /proc, and a node's sandbox may mount its own only if a whole one is in sight.
        whole_proc = ["--bind", "/proc", str(self.folder / "proc")]
        reading, writing = os.pipe()
        self._bwrap = subprocess.Popen(
            [*NAMESPACES, *whole_proc, "--info-fd", str(writing), "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[writing],
        )
        os.close(writing)
        with open(reading) as info:
            self._first_pid = json.load(info)["child-pid"]
        assert self._bwrap.stdout.readline() == b"ready\n"
        self._namespace = os.readlink(f"/proc/{self._first_pid}/ns/pid")
        assert self._namespace != os.readlink("/proc/self/ns/pid")

    def inside(self, folder):
        """What to put before a command so that it runs in the cluster's namespaces, in this folder."""
        enter = ["nsenter", f"--target={self._first_pid}", "--user", "--preserve-credentials"]
        return [*enter, "--net", "--pid", "--mount", "env", "-C", str(folder)]

    def program(self, folder):
        """codewhale, on the head's machine."""
        settings = [f"{name}={value}" for name, value in RAY_SETTINGS.items()]
        return [*self.inside(folder), *settings, f"RAY_TMPDIR={self.folder}", *PROGRAM]

    def model_server(self):
        """It runs in this process, and listens on the cluster's loopback."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            subprocess.run(
                [*self.inside("/"), sys.executable, "-c", _HAND_OVER_A_SOCKET], stdin=theirs, check=True
            )
            listener = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

        class Inside(ModelServer):
            def server_bind(self):
                self.socket.close()
                self.socket, self.server_port = listener, listener.getsockname()[1]

        return Inside()

    def start_missing_nodes(self):
        if not self.processes("gcs_server"):
            self.kill(self.processes(node="head") + self.processes(node="a") + self.processes(node="b"))
        for name in self._cpus:
            if not self.processes("raylet/raylet", name):
                self._start_node(name)

    def processes(self, words="", node=None):
        """Those in the cluster's namespace whose command line has these words."""
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == self._namespace:
                    line = " ".join(process.cmdline())
                    # A raylet's arguments name most of Ray's other programs.
                    line = line.partition(" --raylet_socket_name")[0]
                    if words in line and node in (None, process.environ().get("NODE")):
                        found.append(process)
        return alive(found)

    def kill(self, processes):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        until(lambda: not alive(processes))

    def close(self):
        everything = self.processes()
        self._bwrap.kill()
        self._bwrap.communicate()
        until(lambda: not alive(everything))
        remove_tree(self.folder)

    def _start_node(self, name):
        home = self.folder / name
        (home / "python").mkdir(parents=True, exist_ok=True)  # What a test puts here is imported first.
        (home / "ray_bootstrap_config.yaml").touch()
        first_port = 20_000 + 1000 * list(self._cpus).index(name)
        options = [
            *(
                ["--head", "--port=6379", "--include-dashboard=false"]
                if name == "head"
                else [f"--address={ADDRESS}"]
            ),
            f"--num-cpus={self._cpus[name]}",
            "--object-store-memory=100000000",
            f"--min-worker-port={first_port}",
            f"--max-worker-port={first_port + 999}",
            "--node-ip-address=127.0.0.2",
            "--disable-usage-stats",
        ]
        environment = RAY_SETTINGS | {
            "PATH": self._path, "HOME": str(home), "NODE": name, "LANG": "C.UTF-8",
            "RAY_TMPDIR": str(self.folder), "PYTHONPATH": str(home / "python"),
        }  # fmt: skip
        with open(home / "log", "w") as log:
            command = [*self.inside(home), sys.executable, "-m", "ray.scripts.scripts", "start", *options]
            started = subprocess.run(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        assert started.returncode == 0, (home / "log").read_text()
