"""Checking a command: gather the facts, let `decide` choose, ask if it says so, and build the confinement."""

import glob
from dataclasses import field, replace

import anyio

from codewhale.core.approvals import Offer
from codewhale.core.data import frozen
from codewhale.core.errors import ToolError
from codewhale.runner.tool import Call
from codewhale.safety import confining
from codewhale.safety.command_review import (
    OWN_IN_A_SANDBOX,
    Review,
    gather_facts,
    is_unlimited,
    review_command,
)
from codewhale.safety.commands import Parsed, disguises, parse, spelled
from codewhale.safety.decision import Facts, Place, Verdict, decide
from codewhale.safety.gate import Gate
from codewhale.safety.heredocs import inline_messages, without_message_input
from codewhale.safety.prefixes import prefix_of
from codewhale.safety.rights import Rights, is_under
from codewhale.safety.rules import READERS, WRITERS, rule_for_words
from codewhale.safety.sandbox.bubblewrap import MAX_CLOSED, vanished_path
from codewhale.safety.sandbox.confinement import Confinement


@frozen
class Cleared:
    line: str  # what is to run
    confinement: Confinement | None
    parts: list[list[str]] = field(default_factory=list)  # the words of all that it might run

    def copy(self) -> "Cleared":
        """For one start of the command, which adds to its layout."""
        if not self.confinement:
            return self
        return replace(self, confinement=replace(self.confinement, layout=self.confinement.layout.copy()))

    def without_vanished_path(self, output: str) -> "Cleared | None":
        """If the command never began, because another program's socket went while the sandbox was being built."""
        if not self.confinement:
            return None
        if not (path := vanished_path(self.confinement.layout, output)):
            return None
        again = self.copy()
        assert again.confinement
        del again.confinement.layout.entries[path]
        return again


async def check_command(gate: Gate, call: Call, command: str, unsandboxed: bool) -> Cleared:
    if "\0" in command:
        raise ToolError("Not run: the command holds a NUL character. To print one, use printf '\\0'.")
    rights = gate.rights
    has_rules = any(rules.patterns("shell", *READERS, *WRITERS) for rules in (rights.deny, rights.ask))
    if is_unlimited(rights) and not has_rules and not rights.ask.for_tool("shell"):
        return Cleared(command, None)  # there is nothing to check, so it is not even parsed
    line = inline_messages(command)
    parsed = parse(without_message_input(line))
    possible = replace(disguises(parsed), line=line)
    _check_deny_rules(rights, possible)
    review = await anyio.to_thread.run_sync(review_command, rights, parsed, possible)
    facts = gather_facts(rights, review, unsandboxed)
    verdict = decide(facts)
    if verdict.place == Place.NOWHERE:
        who = "plan mode allows" if rights.own_posture.shell == "full" else "this agent may run"
        raise ToolError(f"denied: {who} only plain read-only commands here, such as ls, rg, cat and git log.")
    if verdict.asks or review.ask_rule:
        title, offers = _title(rights, review, facts, verdict.place), _offers(review, verdict)

        def is_covered() -> bool:
            return not decide(gather_facts(rights, review, unsandboxed)).asks

        if not await gate.ask(
            call, title, is_covered, command, "bash", offers, review.ask_rule, review.unchecked
        ):
            # Nobody has approved the place that was chosen, so it runs where the new mode puts it.
            return await check_command(gate, call, command, unsandboxed)
        if rights.posture.shell != "full" and not facts.read_only_agent and not facts.known_reader:
            raise ToolError("denied: the mode has changed to plan.")
        # Much may have changed while the user thought.
        review = await anyio.to_thread.run_sync(review_command, rights, parsed, possible)
    confinement = _confinement(rights, review, verdict.place)
    if confinement and confinement.writes_git:
        await anyio.to_thread.run_sync(confining.keep_masks_from_git, rights, review.ruled, confinement)
    return Cleared(line, confinement, possible.parts)


def _check_deny_rules(rights: Rights, possible: Parsed) -> None:
    deny = rights.deny
    if rule := next(filter(None, map(deny.for_words, possible.parts)), None) or deny.for_line(possible.line):
        raise ToolError(f"denied by the rule {rule}.")
    if possible.opaque and deny.patterns("shell"):
        raise ToolError(
            "denied: this command cannot be checked against the deny rules. Write it more plainly."
        )


def _confinement(rights: Rights, review: Review, place: Place) -> Confinement | None:
    if place == Place.OUTSIDE:
        return None
    if place == Place.READ_ONLY:
        named = []
        # Only a known reader has been judged by what it names, and has asked if that was needed.
        if review.known_reader:
            named = [path for path in review.named if not is_under(path, OWN_IN_A_SANDBOX)]
        return confining.for_reader(rights, review.ruled, named)
    return confining.for_writer(rights, review.ruled, writes_git=place == Place.WORKSPACE_AND_GIT)


def _title(rights: Rights, review: Review, facts: Facts, place: Place) -> str:
    if facts.sweeps:
        where = " outside the sandbox," if place == Place.OUTSIDE and facts.mode == "edit" else ""
        return f"run a command{where} that can wipe other agents' work"
    if place == Place.WORKSPACE_AND_GIT:
        return "run a command that writes to .git"
    if place == Place.READ_ONLY and facts.reads_outside:
        return "run a command that reads outside the repository"
    if review.ruled.too_many:
        return f"run a command although rules cover more than the {MAX_CLOSED} files that a sandbox can close"
    if place == Place.OUTSIDE and facts.mode == "edit":
        if rights.policy.sandbox.kind:
            return "run a command outside the sandbox"
        return "run a command (there is no sandbox here)"
    return "run a command"


def _offers(review: Review, verdict: Verdict) -> list[Offer]:
    if not verdict.rule_would_spare or not review.plain:
        return []
    if verdict.place == Place.OUTSIDE:
        parts = review.needing_rules_outside
    else:
        parts = review.needing_rules_inside
        # A rule for any other program would also let it leave the sandbox, which nobody is being asked about.
        if any(words[0] != "git" for words in parts):
            return []
    exact, wider = [], []
    for words in parts:
        exact.append(rule_for_words(words))
        prefix = prefix_of(words)
        wider.append(f"shell({glob.escape(spelled(prefix))} *)" if prefix else exact[-1])
    offers = [Offer("always", tuple(dict.fromkeys(exact)))] if exact else []
    if wider != exact:
        offers.append(Offer("prefix", tuple(dict.fromkeys(wider))))
    return offers
