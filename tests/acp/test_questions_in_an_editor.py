"""`ask_user`, when the user sits in an editor."""

import asyncio

from acp import schema

from tests.acp.test_editor import Editor, begin, connected, say
from tests.support.calls import control, spawn
from tests.support.home import eventually

QUESTION = ("ask_user", {"question": "Which store?", "options": ["sqlite", "postgres"]})
IN_THE_CHAT = "The user did not answer. End your turn with the question, and they will reply."


class Chooser(Editor):
    """It picks each option by its name, once `may_choose` is set."""

    def __init__(self, *names):
        super().__init__(*names)
        self.may_choose, self.chosen = asyncio.Event(), 0
        self.may_choose.set()

    async def request_permission(self, tool_call, options, **_):
        self.questions.append(tool_call)
        wanted = next(self._answers)
        (choice,) = [each.option_id for each in options if each.name == wanted]
        await self.may_choose.wait()
        self.chosen += 1
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=choice)
        )


async def test_an_option_is_picked_and_words_wait_for_the_next_turn(home, model):
    model.plan(
        "root",
        [QUESTION],
        [QUESTION],
        [("ask_user", {"question": "Why?"})],
        [spawn("kid")],
        [control("wait", "kid")],
    )
    model.plan("kid", [QUESTION])
    async with connected(editor := Chooser("postgres", "Answer in the chat", "sqlite")) as agent:
        assert await say(agent, await begin(agent, home), "go") == "end_turn"
    assert model.last().results[:3] == ["The user answered: postgres", IN_THE_CHAT, IN_THE_CHAT]
    assert model.last("kid").results == ["The user answered: sqlite"]
    assert "Which store?" in editor.questions[0].title


async def test_a_hook_sees_the_option_and_its_refusal_does_not_hang_the_turn(home, model):
    home.settings('[[hooks]]\nevent = "prompt"\ncommand = "! grep -q postgres || exit 2"')
    model.plan("root", [QUESTION])
    async with connected(editor := Chooser("postgres")) as agent:
        await asyncio.wait_for(say(agent, await begin(agent, home), "go"), 30)
        await eventually(lambda: "A hook blocked the answer" in editor.text())
    assert model.last().results == [IN_THE_CHAT]


async def test_a_choice_for_a_question_that_has_gone_is_no_prompt(home, model):
    model.plan("root", [QUESTION])
    editor = Chooser("postgres")
    editor.may_choose.clear()
    async with connected(editor) as agent:
        session_id = await begin(agent, home)
        turn = asyncio.create_task(say(agent, session_id, "go"))
        await eventually(lambda: editor.questions)
        await agent.cancel(session_id=session_id)
        assert await turn == "cancelled"
        editor.may_choose.set()
        await eventually(lambda: editor.chosen)
        await say(agent, session_id, "/cost")
        await say(agent, session_id, "never mind")
    assert "2" not in model.last().told.splitlines()
