"""A refusal teaches no more than it shows, and costs no more than it must."""

import asyncio
import threading

import pytest

from codewhale import Agent, AgentRun, ProviderError
from codewhale.core.messages import AssistantMessage, Image, Origin, Reasoning, ToolCall
from tests.providers.streams import HELLO, answered, look, turn
from tests.providers.test_ladder import Ear, Fussy, past, text
from tests.support.server import Raw, failure, sse


async def test_a_refusal_that_does_not_come_again_teaches_nothing(on, model):
    llm, ear = on(), Ear()
    for _ in range(3):
        model.first = [failure(400, "Provider returned error")]
        await Agent(llm, effort="high", hooks=[ear]).runner("hello").run()
    assert not ear.notices and all(each.body == model.asked[0].body for each in model.asked)


@pytest.mark.parametrize("fault", ["size", "any image", "one schema"])
async def test_a_refusal_inside_a_stream_is_cured_whatever_its_words(on, model, fault):
    server = Fussy(model, [fault], lambda _: Raw(sse({"error": {"message": "Prediction failed"}})))
    assert await server.work(on()) == "finished"


async def test_an_overload_inside_a_stream_is_no_refusal(on, model):
    server = Fussy(model, ["size"], lambda _: Raw(sse({"error": {"type": "overloaded_error"}})))
    with pytest.raises(ProviderError):
        await server.work(on())
    assert len(model.asked) == 3


async def test_a_rate_limit_is_sat_out_in_a_climb_that_a_500_began(on, model):
    server = Fussy(model, ["stream_options"], lambda _: failure(500, "no"))
    model.first = [*[failure(500, "no")] * 3, failure(429, "slow down")]
    assert await server.work(on()) == "finished"


async def test_a_limit_in_bytes_is_not_taken_for_the_window(on, model):
    llm, model.first = on(), [failure(413, "Body too large: 1400 KB > 1024 KB")]
    await Fussy(model, [], None).work(llm)
    assert (await llm.limits()).window == 200_000


async def test_leaving_out_old_images_takes_the_thinking_that_was_bound_to_them(on, model):
    history, origin = [HELLO], Origin("anthropic", "local", "big")
    for number in range(6):
        parts = (
            Reasoning(text="hm", state={"signature": f"SIG{number}"}),
            ToolCall(id=f"p{number}", name="look"),
        )
        image = Image(media_type="image/png", data=f"IMG{number}")
        history += answered(AssistantMessage(parts=parts, origin=origin), "seen", image=image)

    def reply(asked):
        model.asked.append(asked)
        if text(asked).count("IMG") > 4:
            return failure(400, "too many images")
        if "SIG5" in text(asked) and "IMG0" not in text(asked):
            return failure(400, "The block is bound to a different conversation.")
        return turn("anthropic")

    model.reply_to, ear = reply, Ear()
    await (
        Agent(on("anthropic"), tools=[look], hooks=[ear]).resume(AgentRun.start("go", history=history)).run()
    )
    assert "IMG5" in text(model.asked[-1]) and "SIG0" in text(model.asked[-1])
    assert len(ear.notices) == 1 and "newest 3 images" in ear.notices[0]


async def test_a_cap_that_only_made_room_comes_back_after_the_compaction(on, model):
    server, llm = Fussy(model, [], None), on(max_output_tokens=9000)

    def reply(asked):
        if "by your summary" in asked.told or "the one word OK" in asked.told:
            return "OK"
        return failure(400, "no") if asked.tokens + asked.body.get("max_tokens", 0) > 15_000 else "fine"

    model.plan("root", then=reply)
    await server.work(llm)
    assert "max_tokens" not in model.last().body
    server.run = AgentRun.start("go on", history=[*past(0), *past(0)])
    await server.work(llm)
    await Agent(llm).runner("hello").run()
    assert model.last().body["max_tokens"] == 9000


async def test_a_chance_refusal_in_the_words_of_an_earlier_overflow_compacts_nothing(on, model):
    llm = on()
    await Fussy(model, ["size"], lambda _: failure(400, "no")).work(llm)
    server, model.first = Fussy(model, [], None), [failure(400, "no")]
    await server.work(llm)
    assert server.run.messages[: len(past())] == past()


async def test_a_climb_that_fails_pays_for_one_summary_of_the_same_messages(on, model):
    with pytest.raises(ProviderError):
        await Fussy(model, ["the prompt"], lambda _: failure(400, "filtered")).work(on())
    assert sum("by your summary" in each.told for each in model.asked) == 1


async def test_what_another_agent_learns_meanwhile_gives_no_rung_false_credit(on, model):
    llm, ear, held, learned = on(), Ear(), threading.Event(), threading.Event()

    def reply(asked):
        is_held = asked.job == "slow" and len(model.of("slow")) == 2
        if is_held:
            held.set()
        return Raw([*[learned] * is_held, b"no"], 400) if "reasoning_effort" in asked.body else "fine"

    async def quick():
        assert await asyncio.to_thread(held.wait, 30)
        await agent.runner("JOB quick").run()
        learned.set()

    model.plan("*", then=reply)
    agent = Agent(llm, effort="high", hooks=[ear])
    await asyncio.gather(agent.runner("JOB slow").run(), quick())
    await agent.runner("hello").run()
    assert len(ear.notices) == 1 and "stream_options" in model.last().body


async def test_the_reply_to_a_shorter_history_lacks_nothing_that_was_tried_in_vain(on, model):
    server = Fussy(model, ["size"], lambda _: failure(400, "no"))
    await server.work(on())
    assert server.taken[0].system and {"stream_options", "reasoning_effort"} <= set(server.taken[0].body)
