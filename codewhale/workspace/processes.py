"""Commands in process groups that die with us, and their output in bounded memory."""

import asyncio
import os
import signal
import subprocess
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import anyio

from codewhale.config.keys import REDACTED
from codewhale.config.paths import private_folder
from codewhale.core.data import frozen
from codewhale.core.terminal_text import as_shown

KEPT_BYTES = 64_000  # of the start, and as much of the end
MAX_SPILL_BYTES = 20_000_000
MAX_RELEASED_BYTES = 7
FLUSH_SECONDS = 0.25
GRACE_SECONDS = 1
SESSION_VARIABLE = "CODEWHALE_SESSION"

# It reads the ids of process groups until the pipe closes, which even kill -9 does, and then ends them.
# Each line makes it forget the groups that are gone, so that it never signals a reused id.
# In case it is killed too, it lists the groups in a file, with what tells each leader from a later one of that id.
# Last it notes the time in the file $1, so that the next owner knows what can still have been a command's doing.
_REAPER = """
trap '' INT TERM HUP
umask 077
list=/dev/null
[ -z "$1" ] || { rm -f -- "$1"; list=$1.not-yet.$$; }
read -r boot < /proc/sys/kernel/random/boot_id
while read -r new; do
  if [ -n "$new" ]; then
    stat=
    read -r stat < "/proc/$new/stat"
    printf '%s %s %s\\n' "$new" "$boot" "$stat" >> "$list"
  fi
  live=
  for group in $groups $new; do kill -s 0 -- "-$group" && live="$live $group"; done
  groups=$live
  [ -n "$groups" ] || true > "$list"
done
for group in $groups; do kill -s TERM -- "-$group"; done
[ -z "$groups" ] || sleep 0.3
for group in $groups; do kill -s KILL -- "-$group"; done
[ -z "$1" ] || { true > "$1"; rm -f -- "$list"; }
"""


@frozen
class ReaperFiles:
    """What a session's reapers leave for its next owner."""

    session_id: str
    ended: Path

    def lists_of_groups(self) -> list[Path]:
        return list(self.ended.parent.glob(f"{self.ended.name}.not-yet.*"))


class Reaper:
    def __init__(self, files: ReaperFiles | None = None) -> None:
        self.files = files
        self.mark = {SESSION_VARIABLE: files.session_id} if files else {}  # for each command's environment
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pipe(self) -> IO[bytes]:
        """Give it as stderr to a command that `enrolled` has wrapped."""
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _REAPER, "sh", str(self.files.ended) if self.files else ""],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                env={"PATH": os.defpath},
                start_new_session=True,
            )
            self._closer = weakref.finalize(self, self._process.communicate)
        assert self._process.stdin
        return self._process.stdin

    def forget_ended(self) -> None:
        if self._process and self._process.poll() is None:
            with suppress(OSError, ValueError):
                self.pipe.write(b"\n")

    def close(self) -> None:
        if self._process:
            self._closer()


def enrolled(argv: Sequence[str], errors: Path | None = None) -> list[str]:
    """The command reports its own group before it does anything, so no instant is left uncovered."""
    redirect = '2>>"$0"' if errors else "2>&1"
    return ["/bin/sh", "-c", f'echo $$ >&2 && exec "$@" {redirect}', str(errors or "sh"), *argv]


class Output:
    """The start and the end in memory. A file, written on `flush`, has more, up to a cap."""

    def __init__(self, file: Path, secrets: Sequence[str]) -> None:
        self.file, self.total = file, 0
        self._secrets = [secret.encode() for secret in secrets]
        self._start, self._end, self._unsaved, self._held = b"", b"", bytearray(), b""
        self._saved = 0

    def add(self, data: bytes) -> None:
        """Empty data ends the stream. Until then, what could be the start of a key is held back."""
        data, ended = self._held + data, not data
        for secret in self._secrets:
            data = data.replace(secret, REDACTED.encode())
        partial = (n for secret in self._secrets for n in range(1, len(secret)) if data.endswith(secret[:n]))
        cut = len(data) - (0 if ended else max(partial, default=0))
        data, self._held = data[:cut], data[cut:]
        self._unsaved += data[: max(0, MAX_SPILL_BYTES - self.total)]
        self._start += data[: KEPT_BYTES - len(self._start)]
        self._end = (self._end + data)[-KEPT_BYTES:]
        self.total += len(data)
        if len(self._unsaved) > 16 * KEPT_BYTES:
            self.flush()

    def release_short_ending(self) -> None:
        """The command has exited, but its pipe can stay open a while. A few letters give no key away."""
        if len(self._held) <= MAX_RELEASED_BYTES:
            self.add(b"")

    def flush(self) -> None:
        unsaved, self._unsaved = self._unsaved, bytearray()
        over = self.total - MAX_SPILL_BYTES
        end = b"\n[... past the cap, only the end is kept ...]\n" + self._end[-over:] if over > 0 else b""
        with suppress(OSError):  # On a full disk the journal stops the agent, with a clear message.
            private_folder(self.file.parent)
            with open(os.open(self.file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(self._saved)
                file.write(unsaved + end)
            self._saved += len(unsaved)

    def text(self, since: int = 0) -> str:
        """All from byte `since`, or as much of its start and end as is in memory."""
        return decode(self.kept(since))

    def kept(self, since: int) -> bytes:
        wanted = self.total - since
        if wanted <= len(self._end):
            return self._end[len(self._end) - wanted :]
        start = self._start[since:]
        return start + self._end[max(0, len(start) + len(self._end) - wanted) :]


def decode(output: bytes) -> str:
    return as_shown(output.decode(errors="replace"))


def saved_output(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            start = stream.read(KEPT_BYTES)
            stream.seek(max(len(start), file.stat().st_size - KEPT_BYTES))
            return decode(start + stream.read())
    except OSError:
        return ""


def group_is_running(group: int) -> bool:
    """A dead orphan stays in its group until init collects it, which a container's init may never do."""
    if not os.path.exists("/proc/self/stat"):
        return True
    for pid in filter(str.isdigit, reversed(os.listdir("/proc"))):
        with suppress(OSError):
            if os.getpgid(int(pid)) == group and b") Z " not in Path("/proc", pid, "stat").read_bytes():
                return True
    return False


class Command:
    def __init__(self, reaper: Reaper, line: str, output: Output) -> None:
        self.line, self.output = line, output
        self.on_output: Callable[[str], None] = lambda _: None
        self.on_gone: Callable[[], None] = lambda: None  # It is called once the whole group has ended.
        self._reaper, self._loop = reaper, asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._gone = False

    async def start(
        self,
        argv: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        stdin: int = subprocess.DEVNULL,
    ) -> None:
        pipe, their_end = os.pipe()
        try:
            with anyio.CancelScope(shield=True):
                self._process = await asyncio.create_subprocess_exec(
                    *enrolled(argv),
                    stdin=stdin,
                    stdout=their_end,
                    stderr=self._reaper.pipe,
                    cwd=folder,
                    env={**environment, **self._reaper.mark},
                    start_new_session=True,
                )
        except BaseException:
            os.close(pipe)
            raise
        finally:
            os.close(their_end)
        self._pipe: int | None = pipe
        os.set_blocking(pipe, False)
        self._loop.add_reader(pipe, self._read)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    @property
    def alive(self) -> bool:
        """Whether any process of its group is alive. The group can outlast the command itself."""
        if not self._gone and not (
            self._signal(0) and (self.exit_code is None or group_is_running(self._process.pid))
        ):
            self._gone = True
            self._reaper.forget_ended()
            self.on_gone()
        return not self._gone

    async def wait(self) -> int:
        """Wait until the command exits, not until its pipe closes: something that it started may hold that."""
        code = await self._process.wait()
        self._drain()
        return code

    async def wait_for_group(self) -> None:
        """Wait until all that it started has ended too. This polls, since the system does not tell us."""
        await self.wait()
        while self.alive:
            await anyio.sleep(0.05)
        self._drain()

    def watch(self) -> None:
        """Notice when a group that nobody waits for ends, before its id can be reused."""

        async def keep_looking() -> None:
            await self._process.wait()
            while self.alive:
                await anyio.sleep(2)

        # It is a task, and no timer, so that `on_gone` may start others.
        self._watcher = self._watcher or self._loop.create_task(keep_looking())

    async def stop(self) -> None:
        with anyio.CancelScope(shield=True):
            if self.alive:
                self._signal(signal.SIGTERM)
                with anyio.move_on_after(GRACE_SECONDS):
                    await self.wait_for_group()
                self._signal(signal.SIGKILL)
                self._gone = True
            with anyio.move_on_after(GRACE_SECONDS):  # A process that is stuck on a dead disk never ends.
                await self.wait()
            self._close()
            self._reaper.forget_ended()
            self.on_gone()

    def _signal(self, number: int) -> bool:
        try:
            os.killpg(self._process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def _drain(self) -> None:
        for _ in range(32):  # So many reads take more than a pipe can hold.
            if not self._read():
                return

    def _read(self) -> bool:
        if self._pipe is None:
            return False
        try:
            data = os.read(self._pipe, 1 << 18)
        except BlockingIOError:
            return False
        if data:
            self.output.add(data)
            self._timer = self._timer or self._loop.call_later(FLUSH_SECONDS, self._flush)
        else:
            self._close()
        return bool(data)

    def _flush(self) -> None:
        self._timer = None
        self.output.flush()
        self.on_output(self.output.text(max(0, self.output.total - 4000)))

    def finish(self) -> None:
        """Its result is in hand, so a short command never touches the disk."""
        self.on_output = lambda _: None
        self.output.release_short_ending()
        if self._timer and self._pipe is None:
            self._timer.cancel()

    def _close(self) -> None:
        if self._pipe is not None:
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None
            self.output.add(b"")
