"""Calls as other harnesses spell them are understood, and any other argument is refused by name."""

import json

import pytest

from codewhale import Agent
from tests.support.calls import sh
from tests.support.home import ask, eventually, until

NOTES = "one\nNEEDLE\nthree\n"
FOUND = "pkg/notes.txt:2:NEEDLE"


async def test_other_harnesses_calls_do_what_they_do_there(home):
    home.put("pkg/notes.txt", NOTES)
    todos = [
        {"content": "a", "status": "completed", "activeForm": "A"},
        {"content": "b", "status": "in_progress"},
    ]
    cases = [
        (("Read", {"file_path": "pkg/notes.txt", "offset": 3}), "3\tthree"),
        (("read", {"filePath": "pkg/notes.txt", "offset": 3}), "3\tthree"),
        (("LS", {}), "pkg/"),
        (("Bash", {"command": "ls", "workdir": "pkg", "description": "List"}), "notes.txt"),
        (("exec_command", {"cmd": "echo hi", "yield_time_ms": 5, "tty": False}), "hi"),
        (("shell", {"command": ["bash", "-lc", "echo $((1+1))"]}), "2"),
        (("shell", {"command": ["echo", "$HOME; a  b"]}), "$HOME; a  b"),
        (("shell", {"command": '["echo", "listed"]'}), "listed"),
        (("shell", {"command": "[ -d pkg ] && echo yes"}), "yes"),
        (("Bash", {"command": "sleep 9", "timeout": 1000}), "[timed out after 1 s, and was ended]"),
        (("shell", {"command": "sleep 9", "timeout_ms": 50}), "[timed out after 0.05 s, and was ended]"),
        (
            ("Grep", {"pattern": "needle", "-i": True, "-A": 1, "-B": 0, "-n": True}),
            f"1-one\n{FOUND}\n3-three",
        ),
        (("Grep", {"pattern": "e", "output_mode": "files_with_matches"}), "pkg/notes.txt"),
        (("grep", {"pattern": "NEE", "include": "*.txt"}), FOUND),
        (("TodoWrite", {"todos": todos}), "1 of 2 done."),
        (("update_plan", {"plan": json.dumps([{"step": "a", "status": "pending"}])}), "0 of 1 done."),
        (("glob", json.dumps(json.dumps({"pattern": "*.txt"}))), "pkg/notes.txt"),
    ]
    assert await home.results(*(call for call, _ in cases)) == [result for _, result in cases]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (sh("touch made", dry_run=True), "dry_run=true"),
        (sh("touch made", cwd=".", workdir="elsewhere"), "workdir"),
        (sh("touch made", cwd="missing"), "no folder missing"),
        (("exec_command", {"cmd": "touch made", "tty": True}), "tty=true"),
        (("write", {"path": "made", "content": "", "append": True}), "append"),
        (("Grep", {"pattern": "a", "output_mode": "count"}), 'output_mode="count"'),
        (("edit", {"path": "made", "edits": [{"old_string": "a", "new_string": "b", "regex": 1}]}), "regex"),
    ],
)
async def test_what_is_not_understood_is_named_and_nothing_runs(home, call, named):
    (said,) = await home.results(call)
    assert named in said and not home.has("made")


async def test_rules_roles_and_hooks_see_our_names_and_the_history_keeps_theirs(home, model):
    hook = '[[hooks]]\nevent = "before_tool"\ntools = ["write"]\ncommand = "cat > seen.json"\n'
    home.settings(hook + '[permissions]\ndeny = ["shell(touch *)"]')
    task = ("Task", {"prompt": "JOB kid", "subagent_type": "Explore", "description": "Look"})
    model.plan("kid", [("Write", {"file_path": "kid.txt", "content": "x"})])
    model.plan(
        "root", [("Bash", {"command": ["touch", "a"]}), ("Write", {"file_path": "b", "content": "x"}), task]
    )
    tree = await home.work()
    assert "denied by the rule" in model.last().results[0] and not home.has("a") and not home.has("kid.txt")
    seen = json.loads(home.text("seen.json"))
    assert (seen["tool"], seen["arguments"]) == ("write", {"path": "b", "content": "x"})
    assert tree.resolve("scout").spec.posture.read_only
    assert '"name": "Bash"' in json.dumps(model.last().messages) and "file_path" not in json.dumps(
        model.last().body["tools"]
    )


async def test_the_user_sees_the_folder_in_which_a_command_will_run(home, model):
    home.put("out/keep", "")
    home.put("my pkg/out/gone", "")
    model.plan("root", [sh("rm -r out", cwd="my pkg")], [sh("rm -r out", cwd="my pkg")])
    async with home.session("ask", interactive=True) as session:
        await session.manager.followup("root", "go")
        (request,) = await eventually(lambda: session.approvals.pending)
        assert request.detail == "cd './my pkg'; rm -r out"
        await session.allow(request.id)
        (request,) = await eventually(lambda: session.approvals.pending)
        (home.repo / "my pkg").rmdir()
        await session.allow(request.id)
        await ask(session, "")
    assert home.has("out/keep") and "exit code 1" in model.last().results[1]


async def test_a_programs_own_tool_keeps_its_names_and_reads_json_texts(home, model):
    def bash(cmd: str, flags: list[str]) -> str:
        return f"{cmd} {flags}"

    model.plan(
        "root", [("bash", {"cmd": "[1]", "flags": '["-a"]'}), ("bash", {"cmd": "", "flags": [], "dry": 1})]
    )
    await Agent("local/big", tools=[bash]).runner("go").run()
    assert model.last().results == ["[1] ['-a']", "Not run: bash does not take dry=1. It takes cmd, flags."]


def test_the_first_request_stays_under_nine_kilobytes(home, model):
    home.cli("exec", "--detach", "--mode", "edit", "go")
    assert until(lambda: model.asked)[0].tools[-2:] == ["ask_user", "agent"]
    assert int(model.asked[0].headers["content-length"]) < 9000


async def test_options_that_only_name_what_happens_anyway_pass(home, model):
    home.put("a.py", "needle\n")
    ran, read, found, _ = await home.results(
        ("exec_command", {"cmd": "echo hi", "shell": "bash"}),
        ("Read", {"file_path": "a.py", "pages": ""}),
        ("Grep", {"pattern": "needle", "type": "python"}),
        ("Task", {"prompt": "JOB kid", "subagent_type": "Explore", "model": "haiku"}),
    )
    assert (ran, read, found) == ("hi", "1\tneedle", "a.py:1:needle") and model.last("kid").body[
        "model"
    ] == "big"
