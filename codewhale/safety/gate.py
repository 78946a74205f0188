"""The one place that decides whether an agent may do something, must ask, or is refused."""

import glob
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import anyio

from codewhale.config import paths
from codewhale.config.settings import SandboxSettings
from codewhale.core.errors import ToolError
from codewhale.core.records import Mode, Posture
from codewhale.runner.tool import Call
from codewhale.safety import sandbox
from codewhale.safety.approvals import Approval, Approvals
from codewhale.safety.commands import Parsed, disguises, parse
from codewhale.safety.read_only import is_read_only, sweeps_the_tree
from codewhale.safety.rules import READERS, WRITERS, Rules, rule_for_path, rule_for_words
from codewhale.safety.sandbox import Confinement

_GUARDED = (".git", ".codewhale", paths.PROJECT_FILE, paths.MCP_FILE)


@dataclass
class Policy:
    """What holds for every agent of a session."""

    mode: Mode
    rules: Rules
    approvals: Approvals
    sandbox: SandboxSettings
    readable: list[Path] = field(default_factory=list)  # outside the repository, yet free to read


@dataclass
class Gate:
    policy: Policy
    workspace: Path
    root: Path  # of its repository or worktree
    area: Path  # `edit` mode's freedom ends here, wherever the workspace is
    agent_id: str = ""
    own_posture: Posture = field(default_factory=Posture)
    allowed_tools: tuple[str, ...] | None = None
    claim: tuple[Path, ...] = ()
    others_claims: Callable[[], dict[Path, str]] = dict  # with their holders
    has_company: Callable[[], bool] = bool  # other live agents share its checkout

    @property
    def posture(self) -> Posture:
        return self.own_posture.under(self.policy.mode)

    def refusal(self, tool: str) -> str | None:
        """Why no call of this tool may run."""
        if rule := self.policy.rules.deny.for_tool(tool):
            return f"denied by the rule {rule}."
        if not may_use(tool, self.own_posture, self.allowed_tools):
            return f"this agent's role does not allow {tool}."
        return None if may_use(tool, self.posture, None) else f"plan mode does not allow {tool}."

    def hidden(self, path: Path | str) -> str | None:
        """Why this file may not be read."""
        if str(path).endswith("keys.toml") and Path(path) == paths.keys_file().resolve():
            return "it holds the provider keys"
        rule = self.policy.rules.deny.for_path(READERS, path, self.root)
        return rule and f"the rule {rule} covers it"

    def resolve(self, name: str, writing: bool = False) -> Path:
        """The real path, if nothing forbids it outright."""
        spelled = Path(os.path.normpath(self.workspace / os.path.expanduser(name)))
        path = Path(os.path.realpath(self.workspace / os.path.expanduser(name)))
        for each in (spelled, path):
            if why := self.hidden(each):
                raise ToolError(f"denied: {name} is closed, since {why}.")
            if writing and (rule := self.policy.rules.deny.for_path(WRITERS, each, self.root)):
                raise ToolError(f"denied: the rule {rule} covers {name}.")
        if writing:
            self.check_claims(path)
        return path

    def check_claims(self, path: Path) -> None:
        if self.posture.read_only:
            raise ToolError("denied: this agent is read-only.")
        if self.claim and not _under(path, self.claim):
            raise ToolError(
                f"denied: {self.show(path)} is outside your claim ({', '.join(map(str, self.claim))})."
            )
        for claimed, holder in self.others_claims().items():
            if path.is_relative_to(claimed):
                raise ToolError(
                    f"denied: {holder} has claimed {self.show(claimed)}. Wait for it to end, or tell it."
                )

    def show(self, path: Path) -> str:
        return str(path.relative_to(self.workspace) if path.is_relative_to(self.workspace) else path)

    async def reading(self, call: Call, name: str) -> Path:
        path = self.resolve(name)
        if not self._free_to_read(path):
            await self.ask(call, f"read {path}", rules=[rule_for_path("read", path, self.root)])
        return path

    def asks_to_write(self, path: Path) -> bool:
        return not self._free_to_write(path)

    async def writing(self, call: Call, changed: list[Path], title: str, diff: str) -> None:
        """`changed` have come through `resolve`."""
        if asking := list(filter(self.asks_to_write, changed)):
            rules = [rule_for_path("edit", path, self.root) for path in asking]
            await self.ask(call, title, diff, "diff", rules)

    async def fetching(self, call: Call, url: str, host: str, approved: bool) -> None:
        rules = self.policy.rules
        if rule := rules.deny.for_url(url, host):
            raise ToolError(f"denied: the rule {rule} covers {url}.")
        if not (approved or self._free_to_use("fetch") or rules.allow.for_url(url, host)):
            await self.ask(call, f"fetch from {host}", url, rules=[f"fetch({glob.escape(host)})"], again=True)

    async def calling(self, call: Call, tool: str, arguments: str) -> None:
        """For a tool whose effects we cannot know."""
        if not self._free_to_use(tool):
            await self.ask(call, f"call {tool}", arguments, rules=[tool])

    async def running(self, call: Call, command: str, unsandboxed: bool) -> Confinement | None:
        """The sandbox that the command has to run in, if any."""
        mode, rules, limited = self.policy.mode, self.policy.rules, self.posture.shell != "full"
        if mode == "full" and not limited and not rules.deny.patterns("shell"):
            return None
        parsed = parse(command)
        self._check_command(parsed, limited)
        if mode == "full" and not limited:
            return None
        kind = await anyio.to_thread.run_sync(sandbox.available)
        uncovered = [words for words in parsed.parts if not rules.allow.for_words(words)]
        only_reads = parsed.plain and all(map(is_read_only, parsed.parts))
        reads_freely = all(map(self._free_to_read, self._named_paths(parsed)))
        sweeps = self.has_company() and any(map(sweeps_the_tree, disguises(parsed)))
        if mode == "edit" and not (limited or unsandboxed or sweeps) and self._sandbox_suffices(kind):
            return Confinement(self._writable(), self.policy.sandbox.network, self._guarded())
        covered = parsed.plain and (not uncovered or (reads_freely and all(map(is_read_only, uncovered))))
        if sweeps or not (covered or rules.allow.for_tool("shell")):
            why = (
                ""
                if mode != "edit" or limited
                else " outside the sandbox"
                if kind
                else " (there is no sandbox here)"
            )
            why = " that can wipe other agents' work" if sweeps else why
            needed = [words for words in uncovered if not (reads_freely and is_read_only(words))]
            saved = list(map(rule_for_words, needed)) if parsed.plain and not sweeps else []
            await self.ask(call, f"run a command{why}", command, "bash", saved)
            if self.posture.shell != "full" and not only_reads:
                raise ToolError("denied: the mode has changed to plan.")
        # Should we have misjudged a command as one that only reads, the sandbox still stops it.
        return Confinement([]) if kind and only_reads and (limited or not unsandboxed) else None

    async def ask(
        self,
        call: Call,
        title: str,
        detail: str = "",
        syntax: Literal["diff", "bash", "text"] = "text",
        rules: Iterable[str] = (),
        again: bool = False,
    ) -> None:
        if again or not call.begun:  # a call that had begun was approved before the crash
            await self.policy.approvals.ask(
                Approval(self.agent_id, call.mark.call_id, title, detail, syntax, [*rules])
            )

    def _check_command(self, parsed: Parsed, limited: bool) -> None:
        if rule := self.policy.rules.denies_command(parsed):
            raise ToolError(f"denied by the rule {rule}.")
        if parsed.opaque and self.policy.rules.deny.patterns("shell"):
            raise ToolError(
                "denied: this command cannot be checked against the deny rules. Write it more plainly."
            )
        if limited and not (parsed.plain and all(map(is_read_only, parsed.parts))):
            who = "plan mode allows" if self.own_posture.shell == "full" else "this agent may run"
            raise ToolError(f"denied: {who} only plain read-only commands, such as ls, rg, cat and git log.")

    def _named_paths(self, parsed: Parsed) -> Iterator[Path]:
        """The files that a plain command's arguments could name."""
        folders = [self.workspace]
        for name, *arguments in filter(None, parsed.parts) if parsed.plain else ():
            if name == "cd" and arguments in ([], ["-"]):
                arguments = ["~"]
            for word, folder in itertools.product(arguments, folders[-8:]):
                value = word.partition("=")[2] or word[2:] if word.startswith("-") else word
                pattern = os.path.expanduser(value)
                for match in (pattern, *itertools.islice(glob.iglob(pattern, root_dir=folder), 1000)):
                    if os.path.exists(folder / match) and match != os.devnull:
                        yield (path := Path(os.path.realpath(folder / match)))
                        folders += [path] if name == "cd" else []

    def _free_to_use(self, tool: str) -> bool:
        return self.policy.mode == "full" or bool(self.policy.rules.allow.for_tool(tool))

    def _free_to_read(self, path: Path) -> bool:
        allowed = self._free_to_use("read") or self.policy.rules.allow.for_path(READERS, path, self.root)
        return not self.hidden(path) and bool(allowed or _under(path, [self.root, *self.policy.readable]))

    def _free_to_write(self, path: Path) -> bool:
        allow = self.policy.rules.allow
        if self.policy.mode == "full":
            return True
        if any(part.lower() in _GUARDED for part in path.parts) or path.is_relative_to(
            paths.config_folder().resolve()
        ):
            return rule_for_path("edit", path, self.root) in dict(allow.patterns("edit"))
        if any(map(allow.for_tool, WRITERS)) and _under(path, [self.root]):
            return True
        in_workspace = self.policy.mode == "edit" and _under(path, self._own_places())
        return in_workspace or bool(allow.for_path(WRITERS, path, self.root))

    def _own_places(self) -> list[Path]:
        places = [
            self.area if self.area.is_relative_to(each) else each for each in self.claim or [self.workspace]
        ]
        return [place for place in places if place.is_relative_to(self.area)]

    def _writable(self) -> list[Path]:
        extra = [(self.root / os.path.expanduser(each)).resolve() for each in self.policy.sandbox.writable]
        return [*self._own_places(), *extra]

    def _guarded(self) -> list[Path]:
        ours = [place / name for place in self._own_places() for name in _GUARDED]
        data = [] if self.area.is_relative_to(paths.data_folder()) else [paths.data_folder()]
        return [*ours, *self.others_claims(), paths.config_folder().resolve(), *data]

    def _sandbox_suffices(self, kind: sandbox.Kind | None) -> bool:
        """Landlock cannot close a part of a folder that it opens."""
        carved = self.policy.rules.deny.patterns(*READERS, *WRITERS) or any(
            _under(claimed, self._own_places()) for claimed in self.others_claims()
        )
        return kind == "bubblewrap" or (kind == "landlock" and not carved)


def may_use(tool: str, posture: Posture, allowed: tuple[str, ...] | None) -> bool:
    def named(patterns: Iterable[str]) -> bool:
        kin = "shell" if tool == "job" else tool
        return any(
            fnmatchcase(tool, each) or each == kin or tool.startswith(f"{each}__") for each in patterns
        )

    if named(posture.denied_tools) or (allowed is not None and not named(allowed)):
        return False
    return not (posture.read_only and tool in WRITERS) and not (
        posture.shell == "none" and tool in ("shell", "job")
    )


def _under(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))
