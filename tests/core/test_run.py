import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from codewhale import (
    Agent,
    AgentRun,
    AssistantMessage,
    CallModel,
    CallTools,
    Done,
    Hook,
    Model,
    ProtocolError,
    RunError,
    Suspend,
    Suspended,
    ToolCall,
    ToolResult,
    Usage,
)

CALL = ToolCall(id="one", name="add", arguments='{"a": 2, "b": 3}')


def test_a_run_can_be_driven_by_hand_and_asking_changes_nothing():
    run = AgentRun.start("sum")
    assert isinstance(run.next_step(), CallModel)
    run.model_response(AssistantMessage.of(tool_calls=[CALL]))
    assert run.next_step() == run.next_step() == CallTools([CALL])
    run.tool_results([ToolResult(call_id="one", content="5")])
    run.model_response(AssistantMessage.of("five"))
    assert run.next_step() == Done("five")


def test_a_call_out_of_order_is_a_protocol_error_and_changes_nothing():
    run, result = AgentRun.start("sum"), ToolResult(call_id="one", content="5")
    with pytest.raises(ProtocolError, match="no call is pending"):
        run.tool_results([result])
    run.model_response(AssistantMessage.of(tool_calls=[CALL]))
    before = run.model_dump()
    with pytest.raises(ProtocolError, match="the next step is CallTools"):
        run.model_response(AssistantMessage.of("early"))
    with pytest.raises(ProtocolError, match="'one', which is not pending"):
        run.tool_results([result, result])
    assert run.model_dump() == before


def test_absent_fields_take_defaults_and_a_newer_format_is_refused_by_name():
    assert (
        AgentRun.model_validate({"messages": [{"role": "user", "text": "hi"}]}).next_step().tool_choice
        == "auto"
    )
    with pytest.raises(ValidationError, match="format version 2"):
        AgentRun.model_validate_json('{"format_version": 2, "messages": "who knows"}')


def test_a_run_saved_in_format_1_opens_whole():
    text = (Path(__file__).parent.parent / "fixtures/run-v1.json").read_text()
    run = AgentRun.model_validate_json(text)
    assert run.model_dump(mode="json", exclude_unset=True) == json.loads(text)
    assert [call.id for call in run.next_step().calls] == ["c0_1"]


class Replayer(Model):
    def __init__(self, replies):
        self.replies, self.requests = replies, []

    async def complete(self, request, on_delta):
        self.requests.append(request)
        step = sum(each.role == "assistant" for each in request.messages)
        text, calls = self.replies[step] if step < len(self.replies) else ("the end", [])
        made = [
            ToolCall(id=f"c{at}", name=name, arguments=arguments)
            for at, (name, arguments) in enumerate(calls)
        ]
        return AssistantMessage.of(text, made, Usage(input_tokens=step + 1))


async def test_the_work_of_a_batch_grows_in_step_with_its_calls():
    async def nothing() -> str:
        return ""

    async def lines_run_for(calls):
        lines = 0

        def count(frame, event, _):
            nonlocal lines
            lines += event == "line"
            return count if frame.f_globals.get("__name__", "").startswith("codewhale.") else None

        runner = Agent(Replayer([("", [("nothing", "{}")] * calls)]), tools=[nothing]).runner("go")
        earlier_tracer = sys.gettrace()
        sys.settrace(count)
        try:
            await runner.run()
        finally:
            sys.settrace(earlier_tracer)
        return lines

    assert await lines_run_for(400) < 5 * await lines_run_for(100)


def test_a_half_answered_batch_can_be_saved_copied_and_edited():
    first, second, third = (ToolResult(call_id=name, content="") for name in "abc")
    run = AgentRun.start("go")
    run.model_response(AssistantMessage.of(tool_calls=[ToolCall(id=name, name="add") for name in "abc"]))
    run.tool_results([third])
    saved = AgentRun.model_validate_json(run.model_dump_json())
    copied = run.model_copy(update={"messages": list(run.messages)})
    assert saved == copied == run
    run.tool_results([second])
    run.messages.pop()
    for twin in (run, saved, copied):
        twin.tool_results([second, first])
        assert twin.messages[2:] == [first, second, third]


class PauseAt(Hook):
    def __init__(self, pauses):
        self.pauses = iter(pauses)

    async def pause(self, *_):
        return Suspend() if next(self.pauses, False) else None

    before_model = after_model = before_tool = pause


calls = st.tuples(
    st.sampled_from(["echo", "unknown"]), st.text().map(lambda text: json.dumps({"text": text})) | st.text()
)


@given(
    st.lists(st.tuples(st.text(), st.lists(calls, max_size=3)), max_size=6),
    st.lists(st.booleans()),
    st.integers(1, 8),
)
async def test_saving_and_loading_at_any_step_changes_neither_requests_nor_outcome(
    replies, pauses, max_turns
):
    async def drive(pauses):
        model, ran = Replayer(replies), []

        async def echo(text: str) -> str:
            ran.append(text)
            return text

        agent, run = (
            Agent(model, tools=[echo], hooks=[PauseAt(pauses)]),
            AgentRun.start("go", max_turns=max_turns),
        )
        while True:
            try:
                return (await agent.resume(run).run()).output, run, model.requests, ran
            except Suspended:
                run = AgentRun.model_validate_json(run.model_dump_json())
            except RunError as error:
                return str(error), run, model.requests, ran

    assert await drive(pauses) == await drive([])
