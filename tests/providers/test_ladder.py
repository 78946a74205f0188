"""Whatever a server refuses, and in whatever words, the agent goes on or is told what to change."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codewhale import Agent, AgentRun, ProviderError
from codewhale.core.events import Announcement
from codewhale.core.messages import AssistantMessage, Image, Origin, Reasoning, ToolCall, UserMessage
from codewhale.runner.compaction import Compaction
from codewhale.runner.context import InnerHook
from tests.providers.streams import HELLO, WIRES, answered, calling, look, turn
from tests.support.calls import read, sh
from tests.support.home import ask, enter
from tests.support.server import Raw, Say, failure, sse


def mcp_tools(number):
    def tool(name):
        def function() -> str:
            """Do nothing."""
            return ""

        function.__name__ = f"mcp__kit__{name}"
        return function

    return [tool(f"t{each}") for each in range(number)]


def past(images=6):
    """A history with reasoning, images, bulk, and two of the user's messages in a row."""
    messages = [HELLO]
    for number in range(12):
        thought = Reasoning(text="pondered", state={"field": None, "details": [{"data": "SEALED"}]})
        reply = AssistantMessage(
            parts=(thought, ToolCall(id=f"p{number}", name="look")), origin=Origin("chat", "local", "big")
        )
        image = Image(media_type="image/png", data=f"IMG{number}") if number >= 12 - images else None
        messages += answered(reply, "bulk " * 600, image=image)
    return [*messages, UserMessage(text="one more thing")]


def text(asked):
    return json.dumps(asked.body)


def takes_turns(asked):
    roles = [each["role"] for each in asked.messages if "tool_calls" not in each]
    roles = [role for role in roles if role in ("user", "assistant")]
    return roles == (["user", "assistant"] * len(roles))[: len(roles)]


FAULTS = {
    "stream_options": lambda asked: "stream_options" in asked.body,
    "effort": lambda asked: "reasoning_effort" in asked.body,
    "cap": lambda asked: "max_tokens" in asked.body,
    "roles": lambda asked: not takes_turns(asked),
    "system": lambda asked: bool(asked.system),
    "one schema": lambda asked: "mcp__kit__t3" in asked.tools,
    "two more schemas": lambda asked: bool({"mcp__kit__t0", "mcp__kit__t8"} & set(asked.tools)),
    "many tools": lambda asked: len(asked.tools) > 6,
    "reasoning": lambda asked: "SEALED" in text(asked),
    "any image": lambda asked: "image_url" in text(asked),
    "many images": lambda asked: text(asked).count("base64,") > 2,
    "one image": lambda asked: "IMG11" in text(asked),
    "size": lambda asked: len(text(asked)) > 25_000,
    "the prompt": lambda asked: "go on" in asked.told,
}
WORDINGS = [
    "Bad Request",
    "",
    "请求无效",
    "prompt is too long",
    "invalid image",
    "unknown field stream_options",
    "roles must alternate",
    "invalid_encrypted_content",
    "reasoning_effort is not supported",
]


class Ear(InnerHook):
    def __init__(self):
        self.notices = []

    def on_event(self, event):
        if isinstance(event, Announcement):
            self.notices.append(event.text)


class Fussy:
    """A server that refuses these faults. An agent there makes six steps, and then answers."""

    def __init__(self, model, faults, refusal):
        self.taken, self.ear, self.run = [], Ear(), AgentRun.start("go on", history=past())
        self._faults, self._refusal = faults, refusal
        model.asked.clear()
        model.plan("root", then=self._reply)

    def _reply(self, asked):
        if fault := next((fault for fault in self._faults if FAULTS[fault](asked)), None):
            return self._refusal(fault)
        if "the one word OK" in asked.told or "by your summary" in asked.told:
            return "OK"
        self.taken.append(asked)
        return [("look", {"a": len(self.taken)})] if len(self.taken) < 7 else "finished"

    async def work(self, llm):
        hooks = [self.ear, Compaction([], lambda _: "")]
        agent = Agent(llm, preamble="Be brief.", tools=[look, *mcp_tools(9)], effort="high", hooks=hooks)
        return (await agent.resume(self.run).run()).output


@settings(max_examples=60)
@given(
    faults=st.lists(st.sampled_from(list(FAULTS)), min_size=1, max_size=4, unique=True),
    words=st.lists(st.sampled_from(WORDINGS), min_size=len(FAULTS), max_size=len(FAULTS)),
    status=st.sampled_from([400, 413, 422, 500]),
)
def test_the_agent_goes_on_or_is_told_what_to_change(on, model, faults, words, status):
    server = Fussy(model, faults, lambda fault: failure(status, words[list(FAULTS).index(fault)]))
    before, llm = list(server.run.messages), on(max_output_tokens=999, retry={"attempts": 1})
    if "the prompt" in faults:
        with pytest.raises(ProviderError, match=r"providers\.local\.") as caught:
            asyncio.run(server.work(llm))
        assert str(caught.value).startswith(f"local answered {status}: ")
        assert server.run.messages == before and not server.ear.notices
    else:
        assert asyncio.run(server.work(llm)) == "finished"
        assert model.asked[-2:] == server.taken[-2:], "the remedies were not remembered"


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault != "the prompt"])
async def test_one_fault_in_unknown_words_costs_only_itself_and_is_told_once(on, model, fault):
    server = Fussy(model, [fault], lambda _: failure(400, "no"))
    await server.work(on(max_output_tokens=999))
    last, (notice,) = server.taken[-1], server.ear.notices
    lost = {"one schema": 1, "two more schemas": 2, "many tools": 4}.get(fault, 0)
    assert len(last.tools) == len(server.taken[0].tools) == 10 - lost and "local answered 400: no" in notice
    for other in ("stream_options", "effort", "cap", "system", "reasoning"):
        assert FAULTS[other](last) == (other != fault)
    assert ("IMG11" in text(last)) == (fault not in ("any image", "one image"))
    is_whole = server.run.messages[: len(past())] == past()
    assert is_whole == (fault not in ("reasoning", "many images", "one image", "size"))


@pytest.mark.parametrize(
    ("fault", "refusal", "requests"),
    [
        ("stream_options", failure(400, "unknown field stream_options"), 2),
        ("effort", failure(400, "Unsupported value for reasoning_effort"), 2),
        ("roles", failure(500, "Conversation roles must alternate"), 2),
        ("reasoning", failure(400, "The block is bound to a different conversation."), 2),
        ("size", failure(413, "Request too large on tokens per minute (TPM): rate_limit_exceeded"), 3),
        ("any image", failure(404, "No endpoints found that support image input"), 3),
        ("many images", failure(413, "<html>Payload Too Large</html>"), 4),
    ],
)
async def test_a_known_wording_has_its_rung_tried_first(on, model, fault, refusal, requests):
    server = Fussy(model, [fault], lambda _: refusal)
    await server.work(on())
    assert model.asked.index(server.taken[0]) + 1 == requests


async def test_an_outage_that_answers_500_changes_nothing(on, model):
    llm = on()
    model.plan("root", then=failure(500, "down"))
    with pytest.raises(ProviderError, match=r"down$"):
        await Agent(llm).runner("hello").run()
    assert len(model.asked) == 4
    model.first = [failure(500)] * 3
    model.plan("root")
    await Agent(llm).runner("hello").run()
    assert "stream_options" in model.last().body


async def test_a_refused_effort_is_left_out_from_then_on_and_another_is_still_tried(on, model):
    llm, model.first = on(), [failure(400, "Unsupported value for reasoning_effort")]
    for effort in ("max", "max", "low"):
        await Agent(llm, effort=effort).runner("hello").run()
    assert [each.body.get("reasoning_effort") for each in model.asked] == ["max", None, None, "low"]


async def test_more_than_128_tools_take_no_search(on, model):
    model.plan("root", then=lambda asked: failure(400, "at most 128") if len(asked.tools) > 128 else "fine")
    await Agent(on(), tools=[look, *mcp_tools(200)]).runner("hello").run()
    assert [len(each.tools) for each in model.asked if "OK" in each.told] == [201]
    assert len(model.last().tools) == 128 and model.last().tools[0] == "look"


@pytest.mark.parametrize("wire", WIRES)
async def test_reasoning_that_is_always_refused_is_soon_no_longer_sent(on, model, wire):
    replies = iter([*(calling(wire, f"call_{number}") for number in range(5)), turn(wire)])
    refusal = failure(400, "invalid_encrypted_content")
    model.reply_to = lambda asked: (
        model.asked.append(asked) or (refusal if "a thought" in text(asked) else next(replies))
    )
    await Agent(on(wire), tools=[look]).runner("hello").run()
    assert sum("a thought" in text(each) for each in model.asked) == 2


@pytest.mark.parametrize(
    ("wire", "field"),
    [
        *(
            ("anthropic", field)
            for field in ("eager_input", "display", "cache_control", "output_config", "32000")
        ),
        *(("responses", field) for field in ("include", "summary", "prompt_cache_key", "effort")),
    ],
)
async def test_each_wires_optional_fields_can_be_done_without(on, model, wire, field):
    model.reply_to = lambda asked: failure(400, "no") if field in text(asked) else turn(wire)
    assert (await Agent(on(wire), tools=[look], effort="low").runner("hello").run()).output


async def test_text_that_came_before_a_refusal_is_taken_back(on, model):
    half = {"choices": [{"delta": {"content": "half"}}]}
    model.first = [Raw(sse(half, {"error": {"code": 400, "message": "no"}}))]
    kinds = [type(event).__name__ async for event in Agent(on()).runner("hello").stream()]
    assert kinds[:3] == ["TextDelta", "Retrying", "TextDelta"]


async def test_a_session_tells_the_user_and_keeps_its_images_for_a_model_that_sees(home, model):
    home.put("shot.png", b"\x89PNG\r\n")

    def reply(asked):
        if asked.body["model"] == "big" and "image_url" in text(asked):
            return failure(400, "content must be a string")
        return (
            [[read("shot.png")], Say(calls=[sh("true"), read("shot.png")])][asked.step]
            if asked.step < 2
            else "ok"
        )

    model.plan("root", then=reply)
    async with home.session() as session:
        await ask(session)
        assert session.tree.root.result == "ok" and "cannot see images" in model.last().results[-1]
        await enter(session, "/model local/small")
        await ask(session, "look again")
    assert text(model.last()).count("base64,") == 2
    assert sum("without images" in notice for notice in home.notices) == 1
