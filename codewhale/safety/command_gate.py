"""Checking a command: gather the facts, let `decide` choose, ask if it says so, and build the confinement."""

import glob
from dataclasses import dataclass
from pathlib import Path

import anyio

from codewhale.core.approvals import Offer
from codewhale.core.errors import ToolError
from codewhale.runner.tool import Call
from codewhale.safety import confining
from codewhale.safety.commands import Parsed, disguises, parse, spelled
from codewhale.safety.confining import RuledPaths
from codewhale.safety.decision import Facts, Place, decide
from codewhale.safety.gate import Gate
from codewhale.safety.git_commands import GitUse, git_use, sweeps_the_tree
from codewhale.safety.git_folders import git_folder
from codewhale.safety.heredocs import inline_messages, without_message_input
from codewhale.safety.named_paths import named_paths
from codewhale.safety.prefixes import prefix_of
from codewhale.safety.read_only import is_read_only, reads_only_what_it_names
from codewhale.safety.rights import Rights, is_under
from codewhale.safety.rules import READERS, WRITERS, rule_for_words
from codewhale.safety.sandbox import places
from codewhale.safety.sandbox.bubblewrap import MAX_CLOSED
from codewhale.safety.sandbox.confinement import Confinement

_OWN_IN_A_SANDBOX = (Path("/dev"), Path("/proc"))


@dataclass(frozen=True)
class Cleared:
    line: str  # what is to run
    confinement: Confinement | None


async def check_command(gate: Gate, call: Call, command: str, unsandboxed: bool) -> Cleared:
    rights, permissions = gate.rights, gate.rights.policy.permissions
    has_rules = any(
        rules.patterns("shell", *READERS, *WRITERS) for rules in (permissions.deny, permissions.ask)
    )
    unlimited = rights.policy.mode == "full" and rights.posture.shell == "full"
    if unlimited and not has_rules and not permissions.ask.for_tool("shell"):
        return Cleared(command, None)  # there is nothing to check, so it is not even parsed
    line = inline_messages(command)
    review = _Review(rights, parse(without_message_input(line)), unsandboxed)
    review.check_deny_rules()
    await anyio.to_thread.run_sync(review.look_at_files)
    facts = review.facts()
    verdict = decide(facts)
    if verdict.place == Place.NOWHERE:
        who = "plan mode allows" if rights.own_posture.shell == "full" else "this agent may run"
        raise ToolError(f"denied: {who} only plain read-only commands here, such as ls, rg, cat and git log.")
    if verdict.asks or review.ask_rule:
        title, offers = review.title(facts, verdict.place), review.offers(facts, verdict.place)
        await gate.ask(call, title, command, "bash", offers, review.ask_rule)
        if rights.posture.shell != "full" and not facts.read_only_agent and not facts.known_reader:
            raise ToolError("denied: the mode has changed to plan.")
        await anyio.to_thread.run_sync(review.look_at_files)  # much may have changed while the user thought
    return Cleared(line, review.confinement(verdict.place))


class _Review:
    def __init__(self, rights: Rights, parsed: Parsed, unsandboxed: bool) -> None:
        self._rights, self._permissions = rights, rights.policy.permissions
        self._parsed, self._possible, self._unsandboxed = parsed, disguises(parsed), unsandboxed

    def check_deny_rules(self) -> None:
        deny = self._permissions.deny
        if rule := next(filter(None, map(deny.for_words, self._possible.parts)), None):
            raise ToolError(f"denied by the rule {rule}.")
        if self._possible.opaque and deny.patterns("shell"):
            raise ToolError(
                "denied: this command cannot be checked against the deny rules. Write it more plainly."
            )

    def look_at_files(self) -> None:
        """This can walk the whole checkout, so it runs in a thread."""
        rights, named = self._rights, named_paths(self._parsed, self._rights)
        self._plain, self._named = named is not None, named or []
        self._known_reader = self._plain and all(map(is_read_only, self._parsed.parts))
        self.ask_rule = self._find_ask_rule()
        self._ruled = RuledPaths([], [])
        if (rights.policy.mode != "full" or rights.posture.shell != "full") and rights.policy.sandbox.kind:
            self._ruled = RuledPaths.find(rights, approved=self._named if self.ask_rule else ())

    def facts(self) -> Facts:
        rights, parts = self._rights, self._possible.parts
        if rights.policy.mode == "full" and rights.posture.shell == "full":
            return Facts("full")
        backend = None if self._ruled.too_many else rights.policy.sandbox.backend
        git = max(map(git_use, parts), default=GitUse.NONE)
        return Facts(
            rights.policy.mode,
            read_only_agent=rights.posture.shell != "full",
            holds_known_readers=backend is not None,
            holds_any_reader=backend is not None and backend.holds_any_reader,
            holds_writers=self._holds_writers(),
            wants_outside=self._unsandboxed,
            known_reader=self._known_reader,
            reads_outside=self._known_reader and self._reads_outside(),
            git=git if git and git_folder(rights.root) else GitUse.NONE,
            sweeps=rights.has_company() and any(map(sweeps_the_tree, parts)),
            allowed=bool(self._permissions.allow.for_tool("shell"))
            or (self._plain and not self._needing_rules()),
        )

    def confinement(self, place: Place) -> Confinement | None:
        if place == Place.OUTSIDE:
            return None
        if place == Place.READ_ONLY:
            # Only a known reader has been judged by what it names, and has asked if that was needed.
            named = [
                path for path in self._named if self._known_reader and not is_under(path, _OWN_IN_A_SANDBOX)
            ]
            return confining.for_reader(self._rights, self._ruled, named)
        return confining.for_writer(self._rights, self._ruled, writes_git=place == Place.WORKSPACE_AND_GIT)

    def title(self, facts: Facts, place: Place) -> str:
        if facts.sweeps:
            where = " outside the sandbox," if place == Place.OUTSIDE and facts.mode == "edit" else ""
            return f"run a command{where} that can wipe other agents' work"
        if place == Place.WORKSPACE_AND_GIT:
            return "run a command that writes to .git"
        if place == Place.READ_ONLY and facts.reads_outside:
            return "run a command that reads outside the repository"
        if self._ruled.too_many:
            return f"run a command although rules cover more than the {MAX_CLOSED} files that a sandbox can close"
        if place == Place.OUTSIDE and facts.mode == "edit":
            has_sandbox = self._rights.policy.sandbox.kind
            return (
                "run a command outside the sandbox"
                if has_sandbox
                else "run a command (there is no sandbox here)"
            )
        return "run a command"

    def offers(self, facts: Facts, place: Place) -> list[Offer]:
        """None where a rule would not have spared the user this request."""
        leaves_with_git = facts.mode == "edit" and facts.holds_writers and facts.git == GitUse.WRITES
        if not self._plain or facts.sweeps or (leaves_with_git and place == Place.OUTSIDE):
            return []
        exact, wider = [], []
        for words in self._needing_rules():
            exact.append(rule_for_words(words))
            prefix = prefix_of(words)
            wider.append(f"shell({glob.escape(spelled(prefix))} *)" if prefix else exact[-1])
        offers = [Offer("always", tuple(dict.fromkeys(exact)))] if exact else []
        if wider != exact:
            offers.append(Offer("prefix", tuple(dict.fromkeys(wider))))
        return offers

    def _needing_rules(self) -> list[list[str]]:
        """The parts that have no allow rule, and are not harmless even without a sandbox."""
        parts = [words for words in self._parsed.parts if not self._permissions.allow.for_words(words)]
        readers = [words for words in parts if is_read_only(words) and reads_only_what_it_names(words)]
        stays_inside = self._rights.policy.mode == "edit" and not self._unsandboxed and self._holds_writers()
        # Without the sandbox's cover a reader could reach a denied file through its folder.
        exposes_denied = self._ruled.unreadable and not stays_inside
        if not readers or exposes_denied or not all(map(self._rights.free_to_read, self._named)):
            return parts
        return [words for words in parts if words not in readers]

    def _holds_writers(self) -> bool:
        kind = self._rights.policy.sandbox.kind
        if not kind or self._ruled.too_many:
            return False
        return kind != "landlock" or confining.landlock_suffices(self._rights)

    def _reads_outside(self) -> bool:
        """Whether it names something that a read-only sandbox would have to open for it."""
        rights = self._rights
        named = [path for path in self._named if not rights.free_to_read(path)]
        if named and rights.policy.sandbox.kind:
            public = [*_OWN_IN_A_SANDBOX, *(Path(name).resolve() for name in places.system_and_toolchains())]
            private = [*map(Path, places.credentials()), *self._ruled.unreadable]
            return any(
                rights.hidden(path) or is_under(path, private) or not is_under(path, public) for path in named
            )
        return bool(named)

    def _find_ask_rule(self) -> str | None:
        ask = self._permissions.ask
        found = [ask.for_tool("shell"), *map(ask.for_words, self._possible.parts)]
        if self._possible.opaque:  # it could turn out to be any command
            found += [rule for rule, _ in ask.patterns("shell")]
        tools = READERS if self._known_reader else (*READERS, *WRITERS)
        found += [self._rights.rule_over(ask, tools, path) for path in self._named]
        return next(filter(None, found), None)
