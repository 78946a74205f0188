import itertools
from dataclasses import fields

import pytest

from codewhale.core.records import MODES
from codewhale.safety.commands import disguises, parse
from codewhale.safety.decision import Facts, Place, Verdict, decide
from codewhale.safety.git_commands import GitUse, git_uses
from codewhale.safety.prefixes import prefix_of

NO_SANDBOX = {"holds_known_readers": False, "holds_any_reader": False, "holds_writers": False}
SCOUT = {"read_only_agent": True}
READER = {"known_reader": True}
ALLOWED = {"allowed": True, "allowed_inside": True}
OUTSIDE = {"wants_outside": True}
COMMIT, PUSH, RENAME = {"git": {GitUse.WRITES}}, {"git": {GitUse.REMOTE}}, {"git": {GitUse.SETTINGS}}
COMMIT_AND_PUSH = {"git": {GitUse.WRITES, GitUse.REMOTE}}
# Whether it asks, and whether a rule would spare that request.
RUNS, ASKS, ASKS_EACH_TIME = (False, False), (True, True), (True, False)


@pytest.mark.parametrize(
    ("mode", "facts", "place", "asks"),
    [
        ("full", {}, Place.OUTSIDE, RUNS),
        ("full", COMMIT | {"sweeps": True}, Place.OUTSIDE, RUNS),
        ("full", SCOUT, Place.READ_ONLY, RUNS),
        ("plan", SCOUT, Place.READ_ONLY, RUNS),
        ("plan", SCOUT | OUTSIDE | ALLOWED, Place.READ_ONLY, RUNS),
        ("plan", SCOUT | COMMIT, Place.READ_ONLY, RUNS),
        ("plan", SCOUT | READER | {"reads_outside": True}, Place.READ_ONLY, ASKS),
        ("plan", SCOUT | {"holds_any_reader": False}, Place.NOWHERE, RUNS),
        ("plan", SCOUT | READER | {"holds_any_reader": False}, Place.READ_ONLY, RUNS),
        ("plan", SCOUT | NO_SANDBOX | ALLOWED, Place.NOWHERE, RUNS),
        ("plan", SCOUT | NO_SANDBOX | READER | ALLOWED, Place.OUTSIDE, RUNS),
        ("plan", SCOUT | NO_SANDBOX | READER, Place.OUTSIDE, ASKS),
        ("ask", {}, Place.OUTSIDE, ASKS),
        ("ask", ALLOWED, Place.OUTSIDE, RUNS),
        ("ask", ALLOWED | COMMIT | {"sweeps": True}, Place.OUTSIDE, ASKS_EACH_TIME),
        ("ask", READER, Place.READ_ONLY, RUNS),
        ("ask", READER | {"reads_outside": True}, Place.READ_ONLY, ASKS),
        ("ask", READER | ALLOWED | {"reads_outside": True}, Place.READ_ONLY, RUNS),
        ("ask", READER | OUTSIDE, Place.OUTSIDE, ASKS),
        ("edit", {}, Place.WORKSPACE, RUNS),
        ("edit", ALLOWED, Place.WORKSPACE, RUNS),
        ("edit", {"sweeps": True}, Place.WORKSPACE, ASKS_EACH_TIME),
        ("edit", OUTSIDE, Place.OUTSIDE, ASKS),
        ("edit", OUTSIDE | ALLOWED, Place.OUTSIDE, RUNS),
        ("edit", COMMIT, Place.WORKSPACE_AND_GIT, ASKS),
        ("edit", COMMIT | ALLOWED, Place.WORKSPACE_AND_GIT, RUNS),
        ("edit", COMMIT | ALLOWED | {"sweeps": True}, Place.WORKSPACE_AND_GIT, ASKS_EACH_TIME),
        ("edit", COMMIT | ALLOWED | OUTSIDE, Place.OUTSIDE, ASKS_EACH_TIME),
        ("edit", COMMIT | {"allowed_inside": True}, Place.WORKSPACE_AND_GIT, RUNS),
        ("edit", COMMIT_AND_PUSH | ALLOWED | OUTSIDE, Place.OUTSIDE, ASKS_EACH_TIME),
        ("edit", RENAME, Place.OUTSIDE, ASKS_EACH_TIME),
        ("edit", RENAME | ALLOWED, Place.OUTSIDE, ASKS_EACH_TIME),
        ("edit", PUSH, Place.OUTSIDE, ASKS_EACH_TIME),
        ("edit", PUSH | OUTSIDE, Place.OUTSIDE, ASKS),
        ("edit", PUSH | ALLOWED, Place.WORKSPACE_AND_GIT, RUNS),
        ("edit", PUSH | ALLOWED | OUTSIDE, Place.OUTSIDE, RUNS),
        ("edit", NO_SANDBOX, Place.OUTSIDE, ASKS),
        ("edit", NO_SANDBOX | ALLOWED | COMMIT, Place.OUTSIDE, RUNS),
        ("edit", READER | {"holds_writers": False}, Place.READ_ONLY, RUNS),
    ],
)
def test_the_table_of_cases(mode, facts, place, asks):
    assert decide(Facts(mode, **facts)) == Verdict(place, *asks)


def test_no_facts_at_all_give_rights_that_nobody_granted():
    switches = [field.name for field in fields(Facts) if field.type is bool]
    uses = [set(), set(GitUse), *({use} for use in GitUse)]
    for mode, git, *values in itertools.product(MODES, uses, *[(False, True)] * len(switches)):
        facts = Facts(mode, git=git, **dict(zip(switches, values, strict=True)))
        verdict = decide(facts)
        if facts.read_only_agent and not facts.known_reader:
            assert verdict.place in (Place.READ_ONLY, Place.NOWHERE), facts
        if verdict.place == Place.OUTSIDE and mode != "full":
            assert verdict.asks or facts.allowed, facts
        if verdict.place == Place.WORKSPACE_AND_GIT:
            assert verdict.asks or facts.allowed_inside, facts


@pytest.mark.parametrize(
    ("use", "commands"),
    [
        (
            set(),
            ["git status", "git -C a log", "git branch --list 'a*'", "git apply p", "echo git add"],
        ),
        (
            {GitUse.WRITES},
            ["git add .", "make && git -C a commit", "git branch new", "sh -c 'git stash'", "git ci"],
        ),
        ({GitUse.REMOTE}, ["git push", "git fetch && git pull --rebase"]),
        ({GitUse.WRITES, GitUse.REMOTE}, ["git add . && git pull --rebase"]),
        (
            {GitUse.SETTINGS},
            ["git branch -M a", "git branch --set-upstream-to=o/a", "git submodule -q update"],
        ),
    ],
)
def test_what_a_git_command_needs(use, commands):
    assert {line: git_uses(disguises(parse(line)).parts) for line in commands} == dict.fromkeys(commands, use)


@pytest.mark.parametrize(
    ("command", "prefix"),
    [
        ("pytest -q tests/a.py", "pytest"),
        (".venv/bin/pytest -x", ".venv/bin/pytest"),
        ("npm run test -- --watch", "npm run test"),
        ("git commit -m done", "git commit"),
        ("uv run pytest -q", "uv run pytest"),
        ("python3.12 -m pip install six", "python3.12 -m pip install"),
        ("make test V=1", "make test"),
        *(
            (line, None)
            for line in ("python a.py", "python -c 1", "python -m timeit x", "sh a.sh", "npx jest")
        ),
        *((line, None) for line in ("uv run python a.py", "uv run --with x pytest", "npm exec x", "npm run")),
        *(
            (line, None)
            for line in ("git config a b", "git -c a=b commit", "make -f x", "sudo pytest", "lua a")
        ),
    ],
)
def test_a_prefix_is_offered_only_for_a_program_with_one_job(command, prefix):
    assert prefix_of(command.split()) == (prefix and prefix.split())
