import pytest

from tests.providers.streams import (
    ARGUMENTS,
    HELLO,
    LOOK,
    answered,
    ask,
    calling,
    ending,
    item,
    message_item,
    turn,
)
from tests.support.home import ask as prompt
from tests.support.server import Raw, sse

SEALED = item(0, type="reasoning", id="rs_1", encrypted_content="SEALED")
CALL = item(2, type="function_call", id="fc_1", call_id="call_1", name="look", arguments="{}")


async def test_the_request_keeps_no_state_on_the_server(on, model):
    model.first = [turn("responses")]
    await ask(on("responses"), cache_key="key", effort="high")
    assert model.asked[0].body == {
        "model": "big",
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "instructions": "Be brief.",
        "prompt_cache_key": "key",
        "reasoning": {"effort": "high", "summary": "auto"},
        "tools": [{"type": "function", **LOOK.model_dump(), "strict": False}],
        "input": [{"role": "user", "content": "hello"}],
    }


async def test_items_go_back_as_they_were_when_done(on, model):
    model.first = [calling("responses"), turn("responses")]
    await ask(on("responses"), HELLO, *answered(await ask(on("responses"))))
    _, reasoning, message, call, output = model.asked[1].body["input"]
    summary = [{"type": "summary_text", "text": "a thought"}]
    assert reasoning == {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "SEALED"}
    assert (message["id"], message["phase"]) == ("msg_1", "commentary")
    assert (call["id"], call["call_id"], call["arguments"]) == ("fc_2", "call_1", ARGUMENTS)
    assert output == {"type": "function_call_output", "call_id": "call_1", "output": "seen"}


@pytest.mark.parametrize(
    ("items", "replayed"),
    [
        ([SEALED], [("message", None)]),
        ([item(0, type="reasoning", id="rs_1"), CALL], [("function_call", None)]),
        ([item(0, type="novelty"), CALL], [("function_call", None)]),
        (
            [SEALED, message_item(1, "", id="msg_1"), CALL],
            [("reasoning", "rs_1"), ("message", "msg_1"), ("function_call", "fc_1")],
        ),
    ],
    ids=["nothing follows", "a bare id", "an unknown item", "a blank message follows"],
)
async def test_reasoning_and_the_item_after_it_are_never_parted(on, model, items, replayed):
    model.first = [Raw(sse(*items, ending())), turn("responses")]
    await ask(on("responses"), HELLO, *answered(await ask(on("responses"))), HELLO)
    sent = [
        each
        for each in model.asked[1].body["input"]
        if each.get("type") not in (None, "function_call_output")
    ]
    assert [(each["type"], each.get("id")) for each in sent] == replayed


@pytest.mark.parametrize(
    ("events", "outcome"),
    [
        (
            [item(0, type="message", content=[{"type": "refusal", "refusal": "No."}]), ending()],
            ("", "refusal", "No."),
        ),
        ([ending("incomplete", incomplete_details={"reason": "content_filter"})], ("", "refusal", None)),
        (
            [message_item(0, "ha"), ending("incomplete", incomplete_details={"reason": "new"})],
            ("ha", "length", None),
        ),
        ([ending(output=[message_item(0, "only here")["item"]])], ("only here", "end", None)),
    ],
)
async def test_how_a_reply_ends(on, model, events, outcome):
    model.first = [Raw(sse(*events))]
    reply = await ask(on("responses"))
    assert (reply.text, reply.stop, reply.refusal) == outcome


async def test_raw_reasoning_is_shown_and_sent_back(on, model):
    content, deltas = [{"type": "reasoning_text", "text": "hm"}], []
    thought = [
        {"type": "response.reasoning_text.delta", "delta": "hm"},
        item(0, type="reasoning", content=content),
    ]
    model.first = [Raw(sse(*thought, CALL, ending())), turn("responses")]
    await ask(on("responses"), HELLO, *answered(await ask(on("responses"), deltas=deltas)))
    assert [(each.text, each.reasoning) for each in deltas] == [("hm", True)]
    assert model.asked[1].body["input"][1]["content"] == content


async def test_the_cache_key_outlives_the_process_and_differs_between_sessions(home, model):
    home.settings('wire = "responses"')
    model.first = [turn("responses")] * 3
    for resume in (False, True, False):
        async with home.session(resume=resume) as session:
            await prompt(session)
    first, resumed, other = (each.body["prompt_cache_key"] for each in model.asked)
    assert first == resumed != other and len(first) <= 64
