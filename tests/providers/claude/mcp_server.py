"""An MCP server on stdio whose one tool shows that it was given its TOKEN."""

import json
import os
import sys

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "vault", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "token_length", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": str(len(os.environ["TOKEN"]))}]},
}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
