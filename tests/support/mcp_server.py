"""A small MCP server on stdio, written against the protocol itself so that it can misbehave."""

import json
import os
import sys
import time

PAGES = {None: (["echo", "big", "odd name!"], "2"), "2": (["hang", "die", "environment"], None)}


def answer(method, parameters):
    if method == "initialize":
        version, info = parameters["protocolVersion"], {"name": "own", "version": "1"}
        return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        names, cursor = PAGES[parameters.get("cursor")]
        return {
            "tools": [
                {
                    "name": name,
                    "inputSchema": {"type": "object"},
                    "annotations": {"readOnlyHint": name == "environment"},
                }
                for name in names
            ],
            "nextCursor": cursor,
        }
    if parameters["name"] == "die":
        os._exit(1)
    texts = {"big": "word " * 100_000, "environment": " ".join(os.environ)}
    return {
        "content": [
            {"type": "text", "text": texts.get(parameters["name"], json.dumps(parameters.get("arguments")))}
        ]
    }


for line in sys.stdin:
    message = json.loads(line)
    method, parameters = message.get("method"), message.get("params") or {}
    with open("mcp.log", "a") as log:
        print(method, parameters.get("name", ""), file=log)
    if "id" in message and parameters.get("name") != "hang":
        known = method in ("initialize", "tools/list", "tools/call")
        outcome = (
            {"result": answer(method, parameters)}
            if known
            else {"error": {"code": -32601, "message": "unknown"}}
        )
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}), flush=True)
if "--stubborn" in sys.argv:
    time.sleep(600)
