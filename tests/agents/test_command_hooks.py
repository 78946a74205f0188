import json

import pytest

from codewhale.core.errors import UsageError
from tests.support.calls import control, sh, spawn, write
from tests.support.server import HANG


def hook(event, command, **more):
    return "[[hooks]]\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in dict(event=event, command=command, **more).items()
    )


async def test_a_hook_gets_json_and_can_block_a_childs_call(home, model):
    home.settings(hook("before_tool", "cat > seen; echo not that one >&2; exit 2", tools=["Write"]))
    model.plan("kid", [write("$(touch pwned)"), sh("echo fine")])
    await home.results(spawn("kid"))
    assert model.last("kid").results == ["not run: blocked by a hook: not that one", "fine"]
    seen = json.loads(home.text("seen"))
    assert (seen["agent_name"], seen["tool"], seen["arguments"]["path"]) == ("kid", "write", "$(touch pwned)")
    assert [each.name for each in home.repo.iterdir()] == ["seen"]


async def test_a_guard_that_misses_its_deadline_blocks_and_one_that_breaks_is_reported(home):
    home.settings(
        hook("before_tool", "sleep 600", tools=["write"], timeout=0.1) + hook("before_tool", "exit 1")
    )
    assert await home.results(write("a"), sh("echo ran")) == [
        "not run: blocked by a hook: `sleep 600` did not answer in 0.1 s",
        "ran",
    ]
    assert home.notices == ["The before_tool hook `exit 1` failed."]


async def test_a_hook_after_a_tool_adds_its_objection(home):
    home.settings(hook("after_tool", "grep -q Created && echo lint failed && exit 2"))
    assert (await home.results(write("a")))[0].endswith("[A hook objects: lint failed]") and home.has("a")


async def test_a_blocked_prompt_is_never_sent(home, model):
    home.settings(hook("prompt", "! grep -q password || { echo no secrets; exit 2; }"))
    with pytest.raises(UsageError, match="blocked the prompt: no secrets"):
        await home.work("my password is")
    await home.work("harmless")
    assert [each.told for each in model.asked] == ["harmless"]


async def test_a_hook_can_send_an_agent_back_to_work_but_not_for_ever(home, model):
    home.settings(hook("agent_end", "echo run the tests; exit 2"))
    assert (await home.work()).root.status == "completed" and model.last().told.count("run the tests") == 3


async def test_an_interrupted_agent_is_reported_to_the_hook(home, model):
    home.settings(hook("agent_end", "{ cat; echo; } >> endings"))
    model.plan("kid", HANG)
    await home.results(spawn("kid"), control("interrupt", "kid"))
    endings = [json.loads(line) for line in home.text("endings").splitlines()]
    assert {(each["agent_name"], each["status"]) for each in endings} == {
        ("kid", "interrupted"),
        ("root", "completed"),
    }
