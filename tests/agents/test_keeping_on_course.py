"""The brake, calls that arrive as text, and the ends of jobs."""

import re

import pytest

from tests.support.calls import edit, gated, read, sh, write
from tests.support.home import ask, eventually, idle

MISSING = [edit("a.txt", "no such text", "x")]


@pytest.mark.parametrize("steps", [[MISSING], [MISSING, [sh("echo took 0.$RANDOM s; false")]]])
def test_a_root_that_repeats_itself_is_nudged_and_parked_and_can_go_on(home, model, steps):
    home.put("a.txt", "a")
    model.plan("root", then=lambda asked: steps[asked.step % len(steps)])
    assert "the same failing call" in home.cli("exec", "--mode", "full", "go", code=3).stderr
    assert len(model.asked) == 9 + len(steps) and model.last().told.count("in the same way") == 2
    model.plan("root")
    assert home.cli("exec", "--continue", "try otherwise").stdout == "root is done.\n"


@pytest.mark.parametrize(
    "step",
    [
        lambda number: [sh("sleep 0; false")],
        lambda number: [sh("echo x >> log; wc -l log; false")],
        lambda number: [write("a", str(number))] if number % 2 else [sh("false")],
        lambda number: [read(".")],
    ],
)
async def test_polling_and_trying_new_things_are_left_alone(home, model, step):
    model.plan("root", *map(step, range(22)))
    assert (await home.work()).root.status == "completed" and "in the same way" not in model.last().told


@pytest.mark.parametrize(
    ("text", "is_call"),
    [
        (
            'Sure.\n<tool_call>\n{"name": "write", "arguments": {"path": "made", "content": ""}}\n</tool_call>',
            True,
        ),
        ("<function=shell>\n<parameter=command>touch made</parameter>", True),
        ('I will:\n```json\n{\n  "name": "Bash", "arguments": {"command": "touch made"}\n}\n```', True),
        ("*** Begin Patch\n*** Add File: made\n+x\n*** End Patch", True),
        ("Qwen wraps them in `<tool_call>`:\n```\n<tool_call>\n```\nas above.", False),
        ('{"name": "Ada", "arguments": 3}', False),
    ],
)
async def test_a_call_as_text_is_no_answer_and_is_never_run(home, model, text, is_call):
    model.plan("root", text)
    assert (await home.work()).root.result == ("root is done." if is_call else text) and not home.has("made")


def test_the_user_is_told_when_calls_keep_coming_as_text(home, model):
    model.plan("root", then="<tool_call>{}</tool_call>")
    assert "tool calls as text 3 times" in home.cli("exec", "go", code=3).stderr and len(model.asked) == 3


async def test_a_jobs_end_wakes_the_idle_root_once(home, model):
    model.plan("root", [sh(gated()[1]["command"] + "; seq 100; exit 3", background=True)])
    async with home.session(interactive=True) as session:
        await ask(session)
        home.put("go", "")
        await eventually(lambda: len(model.asked) == 3)
        await idle(session)
        await ask(session, "more")
    (notice,) = [text for text in model.last().texts("user") if "exit code 3" in text]
    assert notice.endswith("99\n100\n[these are its last lines; job read has more]") and len(model.asked) == 4


@pytest.mark.parametrize(
    ("action", "command"), [("read", "until [ -e go ]; do sleep 0.02; done"), ("stop", "sleep 60")]
)
async def test_an_end_that_the_agent_has_seen_is_not_told(home, model, action, command):
    def look(asked):
        return [
            write("go"),
            (
                "job",
                {"action": action, "job_id": re.search(r"job (\w+)", asked.results[0])[1], "timeout": 30},
            ),
        ]

    model.plan("root", [sh(command, background=True)], look)
    await home.work()
    assert "ended with" in model.last().results[-1] and "Job" not in model.last().told
