"""An MCP server on stdio. Of its tools one reads, one fails, one changes things and one asks."""

import json
import os
import sys

READ_ONLY = {"greet": True, "fail": True, "ask": True, "change": False}
FORM = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "title": "Name"},
        "age": {"type": "integer"},
        "size": {"type": "string", "enum": ["S", "L"]},
        "agrees": {"type": "boolean"},
    },
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(tool):
    text = f"{tool}: {os.environ['GREETING']}"
    if tool == "ask":
        send(id="form", method="elicitation/create", params={"message": "Who?", "requestedSchema": FORM})
        text = json.dumps(json.loads(sys.stdin.readline())["result"], sort_keys=True)
    images = (
        [{"type": "image", "data": os.environ["PNG"], "mimeType": "image/png"}] if "PNG" in os.environ else []
    )
    return {"content": [{"type": "text", "text": text}, *images], "isError": tool == "fail"}


def answer(method, params):
    match method:
        case "initialize":
            about = {"name": "stub", "version": "1"}
            return {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": about,
            }
        case "tools/list":
            tools = [
                {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": read_only}}
                for name, read_only in READ_ONLY.items()
            ]
            return {"tools": tools}
        case "tools/call":
            return call(params["name"])
    return {}


if __name__ == "__main__":
    while line := sys.stdin.readline():
        request = json.loads(line)
        if "id" in request:
            send(id=request["id"], result=answer(request["method"], request.get("params")))
