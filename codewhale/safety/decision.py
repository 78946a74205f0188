"""Where a command runs, and whether it asks first. The kernel does the enforcing, so this only has to choose."""

from dataclasses import replace
from enum import Enum

from codewhale.core.data import frozen
from codewhale.core.records import Mode
from codewhale.safety.git_commands import GitUse


class Place(Enum):
    NOWHERE = "it is refused"
    READ_ONLY = "a sandbox that can change nothing"
    WORKSPACE = "a sandbox that can write the workspace"
    WORKSPACE_AND_GIT = "a sandbox that can write the workspace and .git, but not git's hooks or config"
    OUTSIDE = "no sandbox"


@frozen
class Facts:
    mode: Mode
    read_only_agent: bool = False  # by its role, or by plan mode
    # What the sandbox of this machine can enforce for this command.
    holds_known_readers: bool = True
    holds_any_reader: bool = True
    holds_writers: bool = True
    # What the command's text says.
    wants_outside: bool = False
    known_reader: bool = False  # every part is a program that only reads, with harmless arguments
    reads_outside: bool = False  # it names something that the agent may not read unasked
    git: frozenset[GitUse] = frozenset()  # what its git commands need
    sweeps: bool = False  # it can wipe the work of other live agents
    allowed: bool = False  # every part has an allow rule, or needs none even outside the sandbox
    allowed_inside: bool = False  # every part has an allow rule, or needs none in the sandbox


@frozen
class Verdict:
    place: Place
    asks: bool = False
    rule_would_spare: bool = False  # under allow rules it would run in the same place without asking


def decide(facts: Facts) -> Verdict:
    """An ask rule makes any verdict ask, and a deny rule has refused the command before this."""
    verdict = _choose(facts)
    if verdict.asks and _choose(replace(facts, allowed=True, allowed_inside=True)) == Verdict(verdict.place):
        return replace(verdict, rule_would_spare=True)
    return verdict


def _choose(facts: Facts) -> Verdict:
    if facts.mode == "full" and not facts.read_only_agent:
        return Verdict(Place.OUTSIDE)
    as_reader = Verdict(Place.READ_ONLY, asks=facts.reads_outside and not facts.allowed)
    outside = Verdict(Place.OUTSIDE, asks=facts.sweeps or not facts.allowed)
    if facts.read_only_agent:
        if facts.holds_any_reader or (facts.known_reader and facts.holds_known_readers):
            return as_reader
        return outside if facts.known_reader else Verdict(Place.NOWHERE)
    if facts.mode == "edit" and facts.holds_writers:
        return _in_edit_mode(facts, outside)
    if facts.known_reader and facts.holds_known_readers and not facts.wants_outside:
        return as_reader
    return outside


def _in_edit_mode(facts: Facts, outside: Verdict) -> Verdict:
    if GitUse.SETTINGS in facts.git:
        return Verdict(Place.OUTSIDE, asks=True)  # inside, it would stop halfway
    if facts.wants_outside:
        # A rule for `git commit` must not become a way to run the workspace's hooks with all the user's rights.
        return Verdict(Place.OUTSIDE, asks=True) if GitUse.WRITES in facts.git else outside
    if not facts.git:
        return Verdict(Place.WORKSPACE, asks=facts.sweeps)
    if GitUse.REMOTE in facts.git and not facts.allowed_inside:
        # Inside, it would ask for .git, then for the host, and then fail for want of a login.
        return Verdict(Place.OUTSIDE, asks=True)
    return Verdict(Place.WORKSPACE_AND_GIT, asks=facts.sweeps or not facts.allowed_inside)
