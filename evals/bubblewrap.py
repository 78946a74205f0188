"""A stand-in for Docker, for `evals/check` only.

It builds no image: commands see this machine's /usr and /etc, read-only, in an otherwise empty root. They share
its network and its processes, so it is no place for a real model.
"""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

SYSTEM_FOLDERS = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/run/systemd/resolve"]
# Installing codewhale's dependencies needs these on a machine that is behind a proxy or uses a mirror.
NETWORK_VARIABLES = ["SSL_CERT_FILE", "SSL_CERT_DIR", "HTTPS_PROXY", "NO_PROXY", "UV_DEFAULT_INDEX"]


class Bubblewrap(BaseEnvironment):
    @staticmethod
    def type() -> str:
        return "bubblewrap"

    def _validate_definition(self) -> None:
        """There is no image, and so no definition to validate."""

    async def start(self, force_build: bool) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="codewhale-check-"))
        self._processes: list[asyncio.subprocess.Process] = []
        for folder in ["/app", "/root", "/tmp", "/logs/agent", "/logs/verifier", "/logs/artifacts"]:
            self._on_host(folder).mkdir(parents=True)

    async def stop(self, delete: bool) -> None:
        for process in self._processes:
            if process.returncode is None:
                process.kill()
                await process.wait()
        shutil.rmtree(self._root)

    def _on_host(self, path: str) -> Path:
        return self._root / str(path).lstrip("/")

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        shutil.copy(source_path, self._on_host(target_path))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        shutil.copytree(source_dir, self._on_host(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        shutil.copy(self._on_host(source_path), target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        shutil.copytree(self._on_host(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        options = ["--die-with-parent", "--bind", str(self._root), "/", "--dev", "/dev"]
        for folder in ["/proc", *SYSTEM_FOLDERS]:
            options += ["--ro-bind-try", folder, folder]
        variables = {name: os.environ[name] for name in NETWORK_VARIABLES if name in os.environ}
        variables |= {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/root", **(self._merge_env(env) or {})}
        process = await asyncio.create_subprocess_exec(
            *["bwrap", *options, "--chdir", cwd or "/app", "bash", "-c", command],
            env=variables,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        # As in Docker, a command that is no longer waited for runs on until the environment stops.
        self._processes.append(process)
        stdout, stderr = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(
            stdout=stdout.decode(errors="replace"),
            stderr=stderr.decode(errors="replace"),
            return_code=process.returncode,
        )
