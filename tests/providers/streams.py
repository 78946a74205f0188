"""Streams for each wire, built from their parts, and the shortest ways to ask a model."""

import json

from codewhale.core.messages import ToolResult, ToolSpec, UserMessage
from codewhale.providers.model import Request
from tests.support.server import Raw, sse

WIRES = ["chat", "responses", "anthropic"]
HELLO = UserMessage(text="hello")
LOOK = ToolSpec(name="look", description="Look.", parameters={"type": "object", "properties": {}})
WORDS = ("Grüß ", "鯨\u2028🐋\x85", " done")
ARGUMENTS = '{"z": "é",  "a": 1}'  # spaced and ordered so that a rewrite would show


class _HangUp:
    """As a piece of a body or the value of a header, it makes the server drop the connection there."""

    def __bool__(self):
        raise ConnectionError

    __str__ = __bool__


HANG_UP = _HangUp()


def look(z: str = "", a: int = 0) -> str:
    """Look."""
    return "seen"


async def ask(llm, *messages, deltas=None, system="Be brief.", tools=(LOOK,), **options):
    request = Request(system, messages or [HELLO], tools, **options)
    return await llm.complete(request, ([] if deltas is None else deltas).append)


def answered(reply, content="seen", **more):
    return [reply, *(ToolResult(call_id=call.id, content=content, **more) for call in reply.tool_calls)]


def history(asked):
    return asked.body.get("input") or asked.messages


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def finish(reason="stop", **more):
    return {"choices": [{"delta": {}, "finish_reason": reason}], **more}


def fragment(name=None, arguments=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def item(index, **fields):
    return {"type": "response.output_item.done", "output_index": index, "item": fields}


def message_item(index, text, **fields):
    return item(index, type="message", content=[{"type": "output_text", "text": text}], **fields)


def ending(status="completed", **response):
    return {"type": f"response.{status}", "response": {"status": status, "output": [], **response}}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def text_block(index, *texts):
    return block(
        index, {"type": "text", "text": ""}, *({"type": "text_delta", "text": each} for each in texts)
    )


def call_block(index, call_id, *pieces):
    start = {"type": "tool_use", "id": call_id, "name": "look", "input": {}}
    return block(index, start, *({"type": "input_json_delta", "partial_json": each} for each in pieces))


def stop(reason="end_turn", **usage):
    return [
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def events(wire, calls=(), cut=False):
    """Reasoning, WORDS, then `calls` as (id, arguments). 100 tokens in, 60 of them cached, and 7 out."""
    return {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[wire](calls, cut)


def turn(wire, calls=(), cut=False):
    return Raw(sse(*events(wire, calls, cut)))


def calling(wire, call_id="call_1"):
    return turn(wire, [(call_id, ARGUMENTS)])


def unescaped(stream, newline="\n"):
    """The events with their characters as UTF-8, and a keep-alive comment before each."""
    lines = (
        each.decode() if isinstance(each, bytes) else json.dumps(each, ensure_ascii=False) for each in stream
    )
    return "".join(f": still here\n\ndata: {line}\n\n" for line in lines).replace("\n", newline).encode()


def _chat(calls, cut):
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}
    stream = [delta(reasoning_content="a thought"), *(delta(content=each) for each in WORDS)]
    for index, (call_id, arguments) in enumerate(calls):
        stream += [
            fragment("look", arguments[:4], index=index, id=call_id),
            fragment(arguments=arguments[4:], index=index),
        ]
    return [*stream, finish("length" if cut else "stop"), {"choices": [], "usage": usage}, b"[DONE]"]


def _responses(calls, cut):
    usage = {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}}
    thought = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "a thought"}]}
    return [
        {"type": "response.created", "response": {}},
        {
            "type": "response.output_item.added",
            "output_index": 0,
            "item": thought | {"encrypted_content": "SEA"},
        },
        {"type": "response.reasoning_summary_text.delta", "delta": "a thought"},
        item(0, **thought, encrypted_content="SEALED"),
        *({"type": "response.output_text.delta", "delta": each} for each in WORDS),
        message_item(1, "".join(WORDS), id="msg_1", phase="commentary"),
        *(
            item(at, type="function_call", id=f"fc_{at}", call_id=call_id, name="look", arguments=arguments)
            for at, (call_id, arguments) in enumerate(calls, 2)
        ),
        ending("incomplete" if cut else "completed", usage=usage),
    ]


def _anthropic(calls, cut):
    usage = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
    thinking = [
        {"type": "thinking_delta", "thinking": "a thought"},
        {"type": "signature_delta", "signature": "SEALED"},
    ]
    stream = [
        {"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}},
        *block(0, {"type": "thinking", "thinking": ""}, *thinking),
        {"type": "ping"},
        *text_block(1, *WORDS),
    ]
    for index, (call_id, arguments) in enumerate(calls, 2):
        stream += call_block(index, call_id, arguments[:4], arguments[4:])
    return stream + stop("max_tokens" if cut else "end_turn", output_tokens=7, input_tokens=None)
