"""Why a turn has ended, as the editor is told."""

import asyncio
import os

import acp
import pytest

from tests.acp.test_editor import Editor, begin, connected, say
from tests.support.calls import read
from tests.support.home import eventually
from tests.support.server import HANG, Say, failure

CUT_OFF = Say("It begins", finish="length")


async def test_each_ending_has_its_reason_and_none_outlasts_its_turn(home, model):
    async with connected(Editor()) as agent:
        session_id = await begin(agent, home)
        model.first = [Say("No.", finish="content_filter")]
        assert await say(agent, session_id, "go") == "refusal"
        assert await say(agent, session_id, "/cost") == "end_turn"
        assert await say(agent, session_id, "/compact") == "end_turn"
        model.first = [CUT_OFF] * 5
        assert await say(agent, session_id, "go") == "max_tokens"
        model.first = [CUT_OFF, "Shorter."]
        assert await say(agent, session_id, "go") == "end_turn"


async def test_a_request_that_fails_is_an_error_whatever_came_before_it(home, model):
    async with connected(Editor()) as agent:
        session_id = await begin(agent, home)
        for status, code in [(401, -32000), (402, -32603)]:
            model.first = [CUT_OFF, failure(status, "the model refused: the budget is spent")]
            with pytest.raises(acp.RequestError, match="the model refused") as raised:
                await say(agent, session_id, "go")
            assert raised.value.code == code
        assert await say(agent, session_id, "again") == "end_turn"


async def test_a_spent_budget(home, model):
    home.settings("[budget]\nmax_tokens = 10")
    model.plan("root", [read(".")])
    async with connected(editor := Editor()) as agent:
        assert await say(agent, await begin(agent, home), "go") == "max_turn_requests"
        await eventually(lambda: "budget.max_tokens" in editor.text())


@pytest.mark.parametrize("how", ["cancel", "close_session"])
async def test_a_prompt_that_is_stopped_in_its_hook_never_runs(home, model, how):
    hook = "grep -q slow || exit 0; echo $$ > pid.new; mv pid.new pid; sleep 600"
    home.settings(f'[[hooks]]\nevent = "prompt"\ncommand = "{hook}"\ntimeout = 600')
    async with connected(Editor()) as agent:
        session_id = await begin(agent, home)
        turn = asyncio.create_task(say(agent, session_id, "slow"))
        await eventually(lambda: home.has("pid"))
        await getattr(agent, how)(session_id=session_id)
        assert await asyncio.wait_for(turn, 10) == "cancelled"
        with pytest.raises(ProcessLookupError):
            os.kill(int(home.text("pid")), 0)
        if how == "cancel":
            assert await say(agent, session_id, "quick") == "end_turn"
    assert not any("slow" in asked.told for asked in model.asked)


async def test_a_cancel_right_behind_its_prompt_is_not_lost(home, model):
    model.plan("root", then=HANG)
    async with connected(Editor()) as agent:
        session_id = await begin(agent, home)
        both = asyncio.gather(say(agent, session_id, "go"), agent.cancel(session_id=session_id))
        assert await asyncio.wait_for(both, 10) == ["cancelled", None]
