"""What holds on all three wires."""

import itertools
import json

import pytest

from codewhale import Agent
from codewhale.core.messages import AssistantMessage, Image, ToolCall, UserMessage
from codewhale.core.run import AgentRun
from tests.providers.streams import (
    ARGUMENTS,
    HELLO,
    WIRES,
    WORDS,
    answered,
    ask,
    calling,
    history,
    look,
    turn,
)
from tests.support.home import KEY
from tests.support.server import Raw

PICTURE = Image(media_type="image/png", data="UElYRUxT")
each_wire = pytest.mark.parametrize("wire", WIRES)


def unmarked(asked):
    return json.loads(json.dumps(history(asked)).replace(', "cache_control": {"type": "ephemeral"}', ""))


def values(tree, *keys):
    if isinstance(tree, list):
        return [value for each in tree for value in values(each, *keys)]
    if isinstance(tree, dict):
        return [tree[key] for key in keys if key in tree] + values(list(tree.values()), *keys)
    return []


def call_and_result_ids(asked):
    ids = values(history(asked), "call_id") or values(history(asked), "id", "tool_call_id", "tool_use_id")
    return ids[::2], ids[1::2]


@each_wire
async def test_a_turn_has_its_text_reasoning_calls_and_usage(on, model, wire):
    model.first, deltas = [turn(wire, [("one", ARGUMENTS), ("two", "")])], []
    reply = await ask(on(wire), deltas=deltas)
    assert (reply.text, reply.reasoning, reply.stop) == ("".join(WORDS), "a thought", "end")
    assert [(each.text, each.reasoning) for each in deltas] == [
        ("a thought", True),
        *((w, False) for w in WORDS),
    ]
    assert [(call.id, call.name, call.arguments) for call in reply.tool_calls] == [
        ("one", "look", ARGUMENTS),
        ("two", "look", "{}"),
    ]
    assert (reply.usage.input_tokens, reply.usage.cached_tokens, reply.usage.output_tokens) == (100, 60, 7)


@pytest.mark.parametrize(
    ("wire", "path", "header", "value"),
    [
        ("chat", "/v1/chat/completions", "authorization", f"Bearer {KEY}"),
        ("responses", "/v1/responses", "authorization", f"Bearer {KEY}"),
        ("anthropic", "/v1/messages", "x-api-key", KEY),
    ],
)
async def test_each_wire_has_its_path_and_its_header_for_the_key(on, model, wire, path, header, value):
    model.first = [turn(wire)]
    await ask(on(wire))
    assert (model.asked[0].path, model.asked[0].headers[header]) == (path, value)


@each_wire
async def test_each_request_extends_the_last_and_a_resumed_run_sends_the_same(on, model, wire):
    model.first = [*(calling(wire, call_id) for call_id in ("a", "b", "a", "c", "a")), turn(wire), turn(wire)]
    response = await Agent(on(wire), preamble="Be brief.", tools=[look]).runner("hello").run()
    for before, after in itertools.pairwise(model.asked):
        assert unmarked(after)[: len(history(before))] == unmarked(before)
        assert len(history(after)) > len(history(before))
        assert {key for key in after.body if after.body[key] != before.body[key]} <= {"messages", "input"}

    saved = AgentRun.model_validate_json(response.run.model_dump_json())
    saved.messages.pop()
    await Agent(on(wire), preamble="Be brief.", tools=[look]).resume(saved).run()
    assert json.dumps(model.asked[-1].body) == json.dumps(model.asked[-2].body)
    calls, results = call_and_result_ids(model.asked[-1])
    assert calls == results and len(set(calls)) == 5


@each_wire
async def test_a_history_that_changed_near_its_start_is_encoded_afresh(on, model, wire):
    replies = [AssistantMessage.of(tool_calls=[ToolCall(id=f"c{n}", name="look")]) for n in range(5)]
    steps = [message for reply in replies for message in answered(reply)]
    model.first = [turn(wire), turn(wire)]
    async with on(wire).connect() as llm:
        await ask(llm, UserMessage(text="OLD"), *steps)
        await ask(llm, UserMessage(text="NEW"), *steps)
    assert json.dumps(model.asked[1].body) == json.dumps(model.asked[0].body).replace("OLD", "NEW")


@pytest.mark.parametrize(("maker", "taker"), list(itertools.product(WIRES, WIRES)))
async def test_another_provider_gets_no_reasoning_and_legal_call_ids(on, model, maker, taker):
    model.first = [calling(maker, "functions.look:0|" + "x" * 70), turn(taker), turn(taker)]
    reply = await ask(on(maker))
    for _ in range(2):
        await ask(on(taker, provider="other"), HELLO, *answered(reply))
    sent = json.dumps(model.asked[1].body)
    assert not any(each in sent for each in ("SEALED", "a thought", "rs_1", "fc_2", "msg_1"))
    (call,), (result,) = call_and_result_ids(model.asked[1])
    assert call == result and call.isalnum() and len(call) == 9
    assert model.asked[2].body == model.asked[1].body


@each_wire
async def test_a_model_gets_its_own_call_ids_and_reasoning_back(on, model, wire):
    call_id = "functions.look:0|" + "x" * 70
    model.first = [calling(wire, call_id), turn(wire)]
    await Agent(on(wire), tools=[look]).runner("hello").run()
    assert call_and_result_ids(model.asked[1]) == ([call_id], [call_id])
    assert "a thought" in json.dumps(model.asked[1].body)
    sent = values(history(model.asked[1]), "arguments") or values(history(model.asked[1]), "input")
    assert json.dumps(sent) == json.dumps([json.loads(ARGUMENTS) if wire == "anthropic" else ARGUMENTS])


@each_wire
async def test_a_call_that_was_cut_off_is_neither_run_nor_replayed(on, model, wire):
    model.first = [turn(wire, [("whole", ARGUMENTS), ("half", '{"z": "HAL')], cut=True), turn(wire)]
    _, reply, whole, half, _ = (await Agent(on(wire), tools=[look]).runner("hello").run()).messages
    assert (reply.stop, whole.content, half.invalid) == ("length", "seen", True)
    assert values(history(model.asked[1]), "arguments", "input")[-1] in ("{}", {})


@each_wire
async def test_a_call_cut_off_before_its_arguments_is_not_taken_for_one_without_any(on, model, wire):
    model.first = [turn(wire, [("half", "")], cut=True)]
    assert (await ask(on(wire))).tool_calls[0].parsed() is None


@each_wire
async def test_nothing_blank_or_illegal_is_sent(on, model, wire):
    calls = [ToolCall(id="a", name=""), ToolCall(id="b", name="look up.é")]
    model.first = [turn(wire)]
    await ask(
        on(wire),
        UserMessage(text="half a pair: \ud83d"),
        AssistantMessage.of(" \n"),
        UserMessage(text=" "),
        *answered(AssistantMessage.of(tool_calls=calls), content=""),
    )
    sent = history(model.asked[0])
    assert values(sent, "name") == ["unnamed", "look_up__"]
    texts = [each for each in values(sent, "text", "content", "output") if isinstance(each, str) and each]
    assert texts[-5:] == ["half a pair: \ufffd", "(no reply)", "(no text)", "(no output)", "(no output)"]


@pytest.mark.parametrize(
    ("wire", "part"),
    [
        ("chat", {"type": "image_url", "image_url": {"url": "data:image/png;base64,UElYRUxT"}}),
        ("responses", {"type": "input_image", "image_url": "data:image/png;base64,UElYRUxT"}),
        ("anthropic", {"type": "image", "source": {"type": "base64", **PICTURE.model_dump()}}),
    ],
)
async def test_an_image_goes_only_to_a_model_that_takes_them(on, model, wire, part):
    steps = answered(AssistantMessage.of(tool_calls=[ToolCall(id="a", name="look")]), image=PICTURE)
    model.first = [turn(wire), turn(wire)]
    await ask(on(wire), HELLO, *steps)
    await ask(on(wire, images=False), HELLO, *steps)
    seeing, blind = (json.dumps(each.body) for each in model.asked)
    assert json.dumps(part) in seeing
    assert PICTURE.data not in blind and "cannot see images" in blind


@pytest.mark.parametrize(
    ("wire", "choice", "sent"),
    [
        ("chat", "none", "none"),
        ("chat", "required", "required"),
        ("chat", "look", {"type": "function", "function": {"name": "look"}}),
        ("responses", "none", "none"),
        ("responses", "look", {"type": "function", "name": "look"}),
        ("anthropic", "none", {"type": "none"}),
        ("anthropic", "required", {"type": "any"}),
        ("anthropic", "look", {"type": "tool", "name": "look"}),
    ],
)
async def test_tool_choice_is_sent_only_with_tools(on, model, wire, choice, sent):
    model.first = [turn(wire), turn(wire)]
    await ask(on(wire), tool_choice=choice)
    await ask(on(wire), tool_choice=choice, tools=())
    assert model.asked[0].body["tool_choice"] == sent
    assert not {"tools", "tool_choice"} & set(model.asked[1].body)


@pytest.mark.parametrize(
    ("wire", "cap"), [("chat", "max_tokens"), ("responses", "max_output_tokens"), ("anthropic", "max_tokens")]
)
async def test_the_output_cap_and_extra_parameters_reach_the_body(on, model, wire, cap):
    model.first = [turn(wire)]
    await ask(on(wire, max_output_tokens=321), parameters={"top_p": 0.5})
    assert (model.asked[0].body[cap], model.asked[0].body["top_p"]) == (321, 0.5)


@pytest.mark.parametrize("wire", ["responses", "anthropic"])
async def test_another_model_of_the_same_provider_gets_no_opaque_state(on, model, wire):
    model.first = [calling(wire), turn(wire)]
    await ask(on(wire, "small"), HELLO, *answered(await ask(on(wire))))
    assert not any(each in json.dumps(model.asked[1].body) for each in ("SEALED", "fc_2"))


@each_wire
async def test_half_a_surrogate_pair_from_the_model_spoils_neither_the_run_nor_the_next_request(
    on, model, wire
):
    body = turn(wire, [("one", '{"z": "\\ud83d"}')]).body.replace(b"a thought", b"a \\ud83d")
    model.first = [Raw(body.replace(b" done", b"\\ud83d")), turn(wire)]
    response = await Agent(on(wire), tools=[look]).runner("hello").run()
    assert AgentRun.model_validate_json(response.run.model_dump_json()).messages[1].reasoning == "a \ufffd"
    assert "ud83d" not in json.dumps(model.asked[1].body, ensure_ascii=False).replace("\\\\ud83d", "")
