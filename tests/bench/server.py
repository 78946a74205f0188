"""A model with no latency of its own, in a process of its own. It never parses a history.

The plan is in the address: /tool=shell,steps=200,children=0,delay=0,stream=0/v1. GET /log hands over and
forgets, for each request, [job, arrived, replied, bytes].
"""

import asyncio
import json
import re
import time
from collections import Counter

log, turns = [], Counter()
PROSE = "A step of **ordinary** length, with `code` in it."


def chunk(text):
    """An empty one ends the reply."""
    return b"%x\r\n%s\r\n" % (len(text), text.encode())


def chat_event(delta, finish=None):
    usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 10}} if finish else {}
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}], **usage})}\n\n"


def chat_reply(calls, turn):
    tool_calls = [
        {
            "index": at,
            "id": f"c{turn}_{at}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(given)},
        }
        for at, (name, given) in enumerate(calls)
    ]
    message = chat_event({"role": "assistant", "content": PROSE, "tool_calls": tool_calls})
    return message + chat_event({}, "tool_calls" if calls else "stop") + "data: [DONE]\n\n"


def responses_reply(calls, turn):
    """The same on the Responses wire, which is the only one that Codex speaks."""
    items = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": PROSE}]}]
    for at, (name, given) in enumerate(calls):
        items.append(
            {
                "type": "function_call",
                "call_id": f"c{turn}_{at}",
                "name": name,
                "arguments": json.dumps(given),
            }
        )
    usage = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
    events = [
        {"type": "response.created", "response": {"id": f"r{turn}"}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": {"id": f"r{turn}", "usage": usage}},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def calls_for(plan, job, turn):
    if job == "root" and plan.get("children"):
        starts = [
            {"action": "start", "name": f"k{n}", "prompt": f"JOB k{n}"} for n in range(int(plan["children"]))
        ]
        return [("agent", each) for each in starts] if turn == 0 else []
    arguments = {"read": {"path": "a.txt"}, "grep": {"pattern": "needle"}, "glob": {"pattern": "*77777*"}}
    arguments["change"] = {"command": f"echo {turn} >> tree/0/f0.py"}
    arguments["exec_command"] = {"cmd": "true"}
    tool = "shell" if plan["tool"] == "change" else plan["tool"]
    return [(tool, arguments.get(plan["tool"], {"command": "true"}))] * (turn < int(plan["steps"]))


async def answer(writer, path, body, arrived):
    plan = dict(each.split("=") for each in path.split("/")[1].split(","))
    job = (re.search(rb'"content":"JOB (\w+)', body[:20_000]) or [b"", b"root"])[1].decode()
    turn, turns[job] = turns[job], turns[job] + 1
    log.append(entry := [job, arrived, None, len(body)])
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    if job != "root" and "delay" in plan:
        await asyncio.sleep(float(plan["delay"]))
    for number in range(int(plan.get("stream", 0)) if job != "root" else 0):
        writer.write(chunk(chat_event({"content": "word " if number % 60 else "\n\n"})))
        await writer.drain()
        await asyncio.sleep(1 / 30)
    make_reply = responses_reply if path.endswith("/responses") else chat_reply
    reply = make_reply(calls_for(plan, job, turn), turn)
    entry[2] = time.time()
    writer.write(chunk(reply) + chunk(""))


async def serve(reader, writer):
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            length = re.search(r"(?i)content-length: (\d+)", head)
            body = await reader.readexactly(int(length[1])) if length else b""
            if head.startswith("GET /log"):
                data = json.dumps(log).encode()
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(data), data))
                log.clear()
                turns.clear()
            else:
                await answer(writer, head.split()[1], body, time.time())
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=2048, limit=1 << 26)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
