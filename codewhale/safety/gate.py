"""The one place that decides whether an agent may do something, must ask, or is refused."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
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
from codewhale.safety.closed import covered_paths
from codewhale.safety.commands import Parsed, Wildcard, disguises, parse
from codewhale.safety.read_only import is_read_only, sweeps_the_tree
from codewhale.safety.rules import READERS, WRITERS, Rules, rule_for_path, rule_for_words
from codewhale.safety.sandbox import Confinement

_GUARDED = (".git", ".codewhale", paths.PROJECT_FILE, paths.MCP_FILE)
_MAX_FOLDERS = 16  # that one command's `cd`s could lead to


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
        if str(path) == self._keys_file:
            return "it holds the provider keys"
        rule = self._denied(READERS, path)
        return rule and f"the rule {rule} covers it"

    def visible(self, files: Iterable[str], folder: Path) -> Iterator[str]:
        """Those of a folder's real files that are not hidden, at less cost than asking for each."""
        if not folder.is_relative_to(self.root):
            return (file for file in files if not self.hidden(file))
        covers = self.policy.rules.deny.path_test(READERS, self.root)
        return (file for file in files if file != self._keys_file and not covers(file))

    def resolve(self, name: str, writing: bool = False) -> Path:
        """The real path, if nothing forbids it outright."""
        spelled = Path(os.path.normpath(self.workspace / os.path.expanduser(name)))
        path = Path(os.path.realpath(self.workspace / os.path.expanduser(name)))
        for each in (spelled, path):
            if why := self.hidden(each):
                raise ToolError(f"denied: {name} is closed, since {why}.")
            if writing and (rule := self._denied(WRITERS, each)):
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
            await self.ask(call, f"read {path}", rules=[rule_for_path("read", path, self.root)], again=True)
        return path

    def asks_to_write(self, path: Path) -> bool:
        return not self._free_to_write(path)

    async def writing(self, call: Call, changed: list[Path], title: str, diff: str) -> None:
        """`changed` have come through `resolve`."""
        if asking := list(filter(self.asks_to_write, changed)):
            rules = [rule_for_path("edit", path, self.root) for path in asking]
            await self.ask(call, title, diff, "diff", rules)

    async def fetching(self, call: Call, url: str, host: str, approved: bool) -> bool:
        """Whether the user has approved this host, before or now. A rule may cover less than a host."""
        rules = self.policy.rules
        if rule := rules.deny.for_url(url, host):
            raise ToolError(f"denied: the rule {rule} covers {url}.")
        if approved or self._free_to_use("fetch") or rules.allow.for_url(url, host):
            return approved
        await self.ask(call, f"fetch from {host}", url, rules=[f"fetch({glob.escape(host)})"], again=True)
        return True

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
        possible = disguises(parsed)
        self._check_deny_rules(possible)
        if mode == "full" and not limited:
            return None
        kind = await anyio.to_thread.run_sync(sandbox.available)
        plain, reads_freely = await anyio.to_thread.run_sync(self._judge_paths, parsed)
        only_reads = plain and all(map(is_read_only, parsed.parts))
        if limited and not only_reads:
            who = "plan mode allows" if self.own_posture.shell == "full" else "this agent may run"
            raise ToolError(f"denied: {who} only plain read-only commands, such as ls, rg, cat and git log.")
        sweeps = self.has_company() and any(map(sweeps_the_tree, possible.parts))
        writes = mode == "edit" and not (limited or unsandboxed or sweeps) and self._sandbox_suffices(kind)
        # Should we have misjudged a command as one that only reads, the sandbox still stops it.
        confined = writes or (kind and only_reads and (limited or not unsandboxed))
        confinement = await anyio.to_thread.run_sync(self._confinement, writes) if confined else None
        overflows = confinement is not None and confinement.overflows
        if writes and not overflows:
            return confinement

        # A reader that is to go without the sandbox's cover could reach denied files through their folder.
        exposed = overflows or (kind and not confined and rules.deny.patterns(*READERS))
        needed = [
            words
            for words in parsed.parts
            if not rules.allow.for_words(words) and (exposed or not (reads_freely and is_read_only(words)))
        ]
        if sweeps or not ((plain and not needed) or rules.allow.for_tool("shell")):
            why = ""
            if sweeps:
                why = " that can wipe other agents' work"
            elif overflows:
                why = f" although deny rules cover more than the {sandbox.MAX_CLOSED} files that a sandbox can close"
            elif mode == "edit" and not limited:
                why = " outside the sandbox" if kind else " (there is no sandbox here)"
            saved = list(dict.fromkeys(map(rule_for_words, needed))) if plain and not sweeps else []
            await self.ask(call, f"run a command{why}", command, "bash", saved)
            if self.posture.shell != "full" and not only_reads:
                raise ToolError("denied: the mode has changed to plan.")
        if overflows:
            return Confinement([], hidden=[paths.keys_file()]) if only_reads else None
        return confinement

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

    @cached_property
    def _keys_file(self) -> str:
        return os.path.realpath(paths.keys_file())

    def _denied(self, tools: tuple[str, ...], path: Path | str) -> str | None:
        """A rule holds in every checkout, so that a worktree's copy of a file is as closed as the file."""
        deny, root = self.policy.rules.deny, self.root
        if not deny.patterns(*tools):
            return None
        if not Path(path).is_relative_to(root):
            checkouts = (each for each in Path(path).parents if os.path.exists(each / ".git"))
            root = next(checkouts, root)
        return deny.for_path(tools, path, root)

    def _check_deny_rules(self, possible: Parsed) -> None:
        deny = self.policy.rules.deny
        if not deny.patterns("shell"):
            return
        if rule := next(filter(None, map(deny.for_words, possible.parts)), None):
            raise ToolError(f"denied by the rule {rule}.")
        if possible.opaque:
            raise ToolError(
                "denied: this command cannot be checked against the deny rules. Write it more plainly."
            )

    def _judge_paths(self, parsed: Parsed) -> tuple[bool, bool]:
        """Whether it is still plain once its wildcards are expanded, and whether it may read all that it names."""
        if not parsed.plain:
            return False, False
        folders, free = [self.workspace], True
        for name, *arguments in parsed.parts:
            if name == "cd" and all(each.startswith("-") for each in arguments):
                arguments = ["~"]
            for word, folder in itertools.product(arguments, list(folders)):
                for match in _spellings(word, folder):
                    if (
                        isinstance(word, Wildcard)
                        and match.startswith("-")
                        and os.path.lexists(folder / match)
                    ):
                        return False, False  # a file's name would become an option
                    if os.path.exists(folder / match) and match != os.devnull:
                        path = Path(os.path.realpath(folder / match))
                        free = free and self._free_to_read(path)
                        folders += [path] if name == "cd" and path not in folders else []
            if len(folders) > _MAX_FOLDERS:
                return False, False
        return True, free

    def _confinement(self, writes: bool) -> Confinement:
        def covered(tools: tuple[str, ...]) -> list[Path]:
            found = covered_paths(self.policy.rules.deny, tools, self.root)
            return list(itertools.islice(found, sandbox.MAX_CLOSED + 1))

        hidden = [paths.keys_file(), *covered(READERS)]
        if not writes:
            return Confinement([], hidden=hidden)
        read_only = [*self._guarded(), *covered(WRITERS)]
        return Confinement(self._writable(), self.policy.sandbox.network, read_only, hidden)

    def _free_to_use(self, tool: str) -> bool:
        return self.policy.mode == "full" or bool(self.policy.rules.allow.for_tool(tool))

    def _free_to_read(self, path: Path) -> bool:
        allowed = self._free_to_use("read") or self.policy.rules.allow.for_path(READERS, path, self.root)
        return not self.hidden(path) and bool(allowed or _under(path, [self.root, *self.policy.readable]))

    def _free_to_write(self, path: Path) -> bool:
        allow = self.policy.rules.allow
        if self.policy.mode == "full":
            return True
        if any(part.lower() in _GUARDED for part in path.parts) or _under(path, self._our_folders()):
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
        return [*ours, *self.others_claims(), *self._our_folders()]

    def _our_folders(self) -> list[Path]:
        """Whoever writes there can grant rights. A worktree lies in the data folder, but is not ours."""
        data = [] if self.area.is_relative_to(paths.data_folder()) else [paths.data_folder()]
        return [paths.config_folder().resolve(), *data]

    def _sandbox_suffices(self, kind: sandbox.Kind | None) -> bool:
        """Landlock cannot close a part of a folder that it opens."""
        if kind != "landlock":
            return kind is not None
        closed, writable = [*self.others_claims(), *self._our_folders()], self._writable()
        carved = any(_under(each, writable) for each in closed)
        return not (carved or self.policy.rules.deny.patterns(*READERS, *WRITERS))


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


def _spellings(word: str, folder: Path) -> list[str]:
    """The paths that an argument could stand for, such as the end of `-f/etc/x` or of `--file=x`."""
    names = [os.path.expanduser(word), os.path.expanduser(word.partition("=")[2] or word)]
    if options := re.match(r"-\w{1,20}", word):
        names += [word[at:] for at in range(2, options.end() + 1)]
    matches = glob.glob(names[0], root_dir=folder) if isinstance(word, Wildcard) else []
    return [name for name in dict.fromkeys([*names, *matches]) if name]


def _under(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))
