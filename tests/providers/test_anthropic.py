import json

import pytest

from codewhale import Agent
from codewhale.core.messages import AssistantMessage, ToolCall
from codewhale.providers.probes import red_square
from tests.providers.streams import (
    HELLO,
    LOOK,
    answered,
    ask,
    block,
    call_block,
    calling,
    look,
    stop,
    text_block,
    turn,
)
from tests.support.server import Raw, sse

MARKER = {"cache_control": {"type": "ephemeral"}}


def adaptive(effort):
    return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


def thinking(asked):
    return {key: asked.body[key] for key in ("thinking", "output_config") if key in asked.body}


async def test_the_request(on, model):
    model.first = [turn("anthropic")]
    reply = await ask(on("anthropic"))
    assert model.asked[0].headers["anthropic-version"] == "2023-06-01"
    assert model.asked[0].body == {
        "model": "big",
        "stream": True,
        "max_tokens": 32_000,
        "system": [{"type": "text", "text": "Be brief.", **MARKER}],
        "tools": [
            {
                "name": "look",
                "description": "Look.",
                "input_schema": LOOK.parameters,
                "eager_input_streaming": True,
            }
        ],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "hello", **MARKER}]}],
    }
    assert reply.usage.cache_write_tokens == 10


async def test_markers_sit_where_this_request_ends_and_where_the_last_one_did(on, model):
    model.first = [*(calling("anthropic", f"c{n}") for n in range(5)), turn("anthropic")]
    await Agent(on("anthropic"), preamble="Be brief.", tools=[look]).runner("hello").run()
    before, last = model.asked[-2:]
    marked = [at for at, each in enumerate(last.messages) if "cache_control" in each["content"][-1]]
    assert marked == [len(before.messages) - 1, len(last.messages) - 1]
    assert json.dumps(last.body).count("cache_control") == 3


async def test_signed_blocks_go_back_in_order_and_results_come_before_text(on, model):
    empty = {"type": "thinking", "thinking": ""}
    events = [
        *block(0, empty, *({"type": "signature_delta", "signature": half} for half in ("SIG", "NED"))),
        *text_block(1, "\n"),
        *call_block(2, "one"),
        *block(3, {"type": "redacted_thinking", "data": "SEALED"}),
        *block(4, {"type": "novelty"}, {"type": "novel_delta"}),
        *call_block(5, "two", ""),
        *block(6, empty, {"type": "thinking_delta", "thinking": "never signed"}),
    ]
    model.first = [Raw(sse(*events, *stop("tool_use"))), turn("anthropic")]
    await ask(on("anthropic"), HELLO, *answered(await ask(on("anthropic")), is_error=True), HELLO)
    _, reply, results = model.asked[1].messages
    assert reply["content"] == [
        empty | {"signature": "SIGNED"},
        {"type": "tool_use", "id": "one", "name": "look", "input": {}},
        {"type": "redacted_thinking", "data": "SEALED"},
        {"type": "tool_use", "id": "two", "name": "look", "input": {}},
    ]
    assert [(each.get("tool_use_id"), each.get("is_error")) for each in results["content"]] == [
        ("one", True),
        ("two", True),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("reason", "ours"),
    [
        ("stop_sequence", "end"),
        ("something_new", "end"),
        ("refusal", "refusal"),
        ("max_tokens", "length"),
        ("pause_turn", "length"),
        ("model_context_window_exceeded", "length"),
    ],
)
async def test_stop_reasons_and_usage_that_comes_late(on, model, reason, ours):
    start = {
        "type": "message_start",
        "message": {"usage": {"input_tokens": 0, "cache_read_input_tokens": None}},
    }
    model.first = [Raw(sse(start, *text_block(0, "so"), *stop(reason, input_tokens=12), b"[DONE]"))]
    reply = await ask(on("anthropic"))
    assert (reply.stop, reply.usage.input_tokens) == (ours, 12)


@pytest.mark.parametrize(
    ("name", "effort", "cap", "sent"),
    [
        ("claude-opus-4-7", "high", None, adaptive("high")),
        ("claude-fable-5", "minimal", None, adaptive("low")),
        ("claude-opus-5-6", "none", None, {"thinking": {"type": "disabled"}}),
        ("claude-opus-5-6", None, None, {"thinking": {"type": "adaptive", "display": "summarized"}}),
        ("claude-opus-4-7", None, None, {}),
        ("claude-sonnet-4-5", "medium", None, budget(8192)),
        ("anthropic/claude-haiku-4.5", "low", None, budget(2048)),
        ("claude-sonnet-4-20250514", "max", 4000, budget(3000)),
        ("claude-3-7-sonnet-latest", "high", 1200, {}),
    ],
)
async def test_effort_takes_the_form_that_the_model_accepts(on, model, name, effort, cap, sent):
    model.first = [turn("anthropic")]
    await ask(on("anthropic", name, max_output_tokens=cap), effort=effort)
    assert thinking(model.asked[0]) == sent


async def test_the_model_list_outranks_the_name(on, model):
    capabilities = {"thinking": {"types": {"adaptive": {"supported": False}}}}
    entry = {"id": "big", "max_input_tokens": 90_000, "max_tokens": 8000, "capabilities": capabilities}
    model.pages["/v1/models"], model.first = Raw(json.dumps({"data": [entry]}).encode()), [turn("anthropic")]
    await ask(on("anthropic", context_window=None), effort="low")
    assert (model.asked[0].body["max_tokens"], thinking(model.asked[0])) == (8000, budget(2048))
    assert model.visited == ["/v1/models?limit=1000"]


@pytest.mark.parametrize(
    ("name", "choice", "sent"),
    [("claude-opus-4-7", {"type": "any"}, {}), ("claude-mythos-5", None, adaptive("high"))],
)
async def test_a_forced_call_never_goes_with_thinking(on, model, name, choice, sent):
    model.first = [turn("anthropic")]
    await ask(on("anthropic", name), effort="high", tool_choice="required")
    assert (model.asked[0].body.get("tool_choice"), thinking(model.asked[0])) == (choice, sent)


@pytest.mark.parametrize(
    ("between_tools", "sent"), [(True, {"thinking": {"type": "between_tools"}}), (False, adaptive("low"))]
)
async def test_a_model_that_cannot_stop_thinking_does_the_least_and_has_its_whole_cap(
    on, model, between_tools, sent
):
    types = {"disabled": {"supported": False}, "between_tools": {"supported": between_tools}}
    entry = {
        "id": "big",
        "max_input_tokens": 10**6,
        "max_tokens": 128_000,
        "capabilities": {"thinking": {"types": types}},
    }
    model.pages["/v1/models"], model.first = Raw(json.dumps({"data": [entry]}).encode()), [turn("anthropic")]
    await ask(on("anthropic", context_window=None), effort="none")
    assert (model.asked[0].body["max_tokens"], thinking(model.asked[0])) == (128_000, sent)


async def test_a_refusal_keeps_its_details(on, model):
    details = {"type": "refusal", "category": "cyber", "explanation": "It looks like malware."}
    ending = {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}}
    model.first = [Raw(sse(ending, {"type": "message_stop"}))]
    assert (await ask(on("anthropic"))).refusal == "cyber: It looks like malware."


async def test_the_image_of_an_error_goes_beside_its_result(on, model):
    model.first = [turn("anthropic")]
    reply = AssistantMessage.of(tool_calls=[ToolCall(id="c", name="look")])
    await ask(on("anthropic"), HELLO, *answered(reply, is_error=True, image=red_square().image))
    result, image = model.asked[0].messages[-1]["content"]
    assert (result["content"], result["is_error"], image["type"]) == ("seen", True, "image")
