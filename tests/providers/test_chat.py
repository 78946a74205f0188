"""The Chat Completions wire, as the many servers that speak it loosely send it."""

import pytest

from tests.providers.streams import HELLO, LOOK, answered, ask, delta, finish, fragment
from tests.support.server import Raw, sse

A, B = '{"a": 1}', '{"a": 2}'


@pytest.fixture
def hear(on, model):
    async def reply(*events):
        model.first = [Raw(sse(*events, b"[DONE]"))]
        return await ask(on())

    return reply


async def test_the_request_holds_only_what_every_server_takes(on, model):
    await ask(on(), cache_key="key")
    assert model.asked[0].body == {
        "model": "big",
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [{"type": "function", "function": LOOK.model_dump()}],
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hello"}],
    }


TWO_CALLS = {
    "interleaved": [
        fragment("f", A[:3], index=0, id="x"),
        fragment("g", B[:3], index=1, id="y"),
        fragment(None, A[3:], index=0),
        fragment("", B[3:], index=1, id=""),
    ],
    "in one chunk": [
        delta(
            tool_calls=[
                {"index": 0, "id": "x", "function": {"name": "f", "arguments": A}},
                {"index": 1, "id": "y", "function": {"name": "g", "arguments": B}},
            ]
        )
    ],
    "all at index 0": [fragment("f", A, index=0, id="x"), fragment("g", B, index=0, id="y")],
    "all at index 0, without ids": [fragment("f", A, index=0, id=""), fragment("g", B, index=0, id="")],
    "without an index": [fragment("f", A, id="x"), fragment("g", B[:3], id="y"), fragment(None, B[3:])],
    "interleaved by id": [
        fragment("f", A[:3], id="x"),
        fragment("g", B, id="y"),
        fragment(None, A[3:], id="x"),
    ],
    "with neither": [fragment("f", A[:3]), fragment(None, A[3:]), fragment("g", B)],
    "with one id for both": [fragment("f", A, index=0, id="x"), fragment("g", B, index=1, id="x")],
    "with the name repeated": [
        fragment("f", A[:3], index=0, id="x"),
        fragment("f", A[3:], index=0),
        fragment("g", B, index=1, id="y"),
    ],
    "with objects for arguments": [fragment("f", {"a": 1}, id="x"), fragment("g", {"a": 2}, id="y")],
}


@pytest.mark.parametrize("way", TWO_CALLS)
async def test_parallel_calls_are_told_apart(hear, way):
    calls = (await hear(*TWO_CALLS[way], finish("stop"))).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("f", A), ("g", B)]
    assert len({call.id for call in calls} - {""}) == 2


@pytest.mark.parametrize("arguments", ["", "null", None])
async def test_no_arguments_are_an_empty_object(hear, arguments):
    assert (await hear(fragment("f", arguments, id="x"), finish("tool_calls"))).tool_calls[0].parsed() == {}


async def test_empty_choices_nulls_and_no_finish_reason_are_tolerated(hear):
    reply = await hear(
        {"choices": [], "error": None},
        delta(content=None, tool_calls=None, refusal=None, reasoning=None, reasoning_details=None),
        {"choices": [{"delta": None}], "usage": None, "novel": 1},
        delta(content="fine"),
    )
    assert (reply.text, reply.stop) == ("fine", "end")


@pytest.mark.parametrize(
    ("events", "stop", "refusal"),
    [
        ([finish("length"), finish("length")], "length", None),
        ([finish("model_length")], "length", None),
        ([finish("content_filter")], "refusal", None),
        ([delta(refusal="I will "), delta(refusal="not."), finish()], "refusal", "I will not."),
    ],
)
async def test_a_cut_or_refused_reply_says_so(hear, events, stop, refusal):
    reply = await hear(*events)
    assert (reply.stop, reply.refusal, reply.text) == (stop, refusal, "")


@pytest.mark.parametrize(
    "events",
    [
        [finish(usage={"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4})],
        [
            finish(
                x_groq={"usage": {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}}
            )
        ],
        [
            {
                "usage": {
                    "prompt_tokens": 9,
                    "completion_tokens": 1,
                    "prompt_tokens_details": {"cached_tokens": 4},
                }
            },
            finish(usage={"prompt_tokens": None, "completion_tokens": 2, "prompt_tokens_details": None}),
        ],
    ],
    ids=["on the finish chunk", "in x_groq", "twice"],
)
async def test_usage_is_found_and_never_summed(hear, events):
    usage = (await hear(*events)).usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (9, 4, 2)


THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}


@pytest.mark.parametrize(
    ("events", "replayed"),
    [
        ([delta(reasoning_content="hm"), delta(content="so")], {"content": "so", "reasoning_content": "hm"}),
        (
            [delta(reasoning_content="hm", reasoning="hm", content="so")],
            {"content": "so", "reasoning_content": "hm"},
        ),
        ([delta(reasoning="hm"), delta(content="so")], {"content": "so", "reasoning": "hm"}),
        ([delta(content="<thi"), delta(content="nk>\nhm</think>\n\nso")], {"content": "so"}),
        (
            [delta(content=[THINKING]), delta(content="so")],
            {"content": [THINKING, {"type": "text", "text": "so"}]},
        ),
    ],
    ids=["reasoning_content", "both fields", "reasoning", "think tags", "content list"],
)
async def test_reasoning_is_read_in_any_form_and_goes_back_in_one_that_is_taken(
    hear, on, model, events, replayed
):
    reply = await hear(*events)
    await ask(on(), HELLO, reply, HELLO)
    assert (reply.reasoning, reply.text) == ("hm", "so")
    assert model.asked[1].messages[2] == {"role": "assistant", **replayed}


async def test_reasoning_details_are_merged_and_go_back_in_order(hear, on, model):
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 0}
    reply = await hear(
        delta(reasoning="one ", reasoning_details=[text | {"text": "one ", "signature": ""}]),
        delta(reasoning="two", reasoning_details=[text | {"text": "two"}]),
        delta(reasoning_details=[text | {"signature": "SIGNED"}]),
        delta(reasoning_details=[sealed | {"data": "FIRST"}, sealed | {"data": "SECOND"}]),
        fragment("look", A, id="x"),
    )
    await ask(on(), HELLO, *answered(reply))
    await ask(on(name="small"), HELLO, *answered(reply))
    assert reply.reasoning == "one two"
    assert model.asked[1].messages[2]["reasoning_details"] == [
        text | {"text": "one two", "signature": "SIGNED"},
        sealed | {"data": "FIRST"},
        sealed | {"data": "SECOND"},
    ]
    assert "reasoning_details" not in model.asked[2].messages[2]
