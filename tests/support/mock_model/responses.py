"""OpenAI's Responses API, which Codex speaks."""

import json
import time

from .dialect import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Dialect,
    decode_image,
    new_id,
    parts_of,
    texts_of,
)
from .request import Message, Request
from .steps import Call

USAGE = {
    "input_tokens": INPUT_TOKENS,
    "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
    "output_tokens": OUTPUT_TOKENS,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}
ROLES = {"assistant": "model", "user": "user", "developer": "system", "system": "system"}


class Responses(Dialect):
    def __init__(self, path, body):
        super().__init__(path, body)
        self.id = new_id("resp")
        self.namespaces = _tool_namespaces(body)
        self.items = []
        self.chunks = []

    def read(self, path, body):
        messages = [_message(item) for item in body["input"]]
        return Request(path, body, body["model"], messages, list(_tool_namespaces(body)))

    def write(self, path, text):
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        return Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n")

    def run(self, command):
        return Call("exec_command", {"cmd": command})

    def headers(self):
        return {
            "x-codex-primary-used-percent": "25",
            "x-codex-primary-window-minutes": "300",
            "x-codex-primary-reset-at": str(int(time.time()) + 3600),
        }

    def begin(self):
        return [{"type": "response.created", "response": {"id": self.id}}]

    def open_text(self, thinking):
        self.chunks = []
        if thinking:
            added = self._add({"type": "reasoning", "id": new_id("rs"), "summary": []})
            return [added, self._event("reasoning_summary_part.added", summary_index=0)]
        return [self._add({"type": "message", "id": new_id("msg"), "role": "assistant", "content": []})]

    def text(self, chunk, thinking):
        self.chunks.append(chunk)
        if thinking:
            return [self._event("reasoning_summary_text.delta", summary_index=0, delta=chunk)]
        return [self._event("output_text.delta", content_index=0, delta=chunk)]

    def close_text(self, thinking):
        key, kind = ("summary", "summary_text") if thinking else ("content", "output_text")
        self.items[-1][key] = [{"type": kind, "text": "".join(self.chunks)}]
        return [self._done()]

    def call(self, call):
        if self._needs_javascript(call):
            call = _in_javascript([call])
        namespace, _, name = call.tool.rpartition(".")
        item = {"id": new_id("fc"), "call_id": new_id("call"), "name": name}
        if namespace := namespace or self.namespaces.get(name):
            item["namespace"] = namespace
        if isinstance(call.arguments, str):
            item |= {"type": "custom_tool_call", "input": call.arguments}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(call.arguments)}
        return [self._add(item), self._done()]

    def parallel(self, calls):
        # Codex runs one piece of JavaScript at a time, so these have to share one.
        if all(map(self._needs_javascript, calls)):
            return self.call(_in_javascript(calls))
        return super().parallel(calls)

    def end(self):
        return [{"type": "response.completed", "response": self.whole()}]

    def error(self, fail):
        """Once the reply has begun, a failure is an event of its own kind."""
        document = super().error(fail)
        failed = {"type": "response.failed", "response": {"id": self.id, "error": document["error"]}}
        return failed if self.items else document

    def whole(self):
        return {"id": self.id, "status": "completed", "output": self.items, "usage": USAGE}

    def _needs_javascript(self, call):
        """In code mode most tools are not offered by name: the model writes code that calls them."""
        return call.tool not in self.namespaces and "exec" in self.namespaces

    def _add(self, item):
        self.items.append(dict(item))
        return self._event("output_item.added", item=item)

    def _done(self):
        return self._event("output_item.done", item=self.items[-1])

    def _event(self, kind, **fields):
        place = {"output_index": len(self.items) - 1, "item_id": self.items[-1]["id"]}
        return {"type": f"response.{kind}", **place, **fields}


def _in_javascript(calls):
    promises = ", ".join(f"tools.{call.tool}({json.dumps(call.arguments)})" for call in calls)
    return Call("exec", f"for (const result of await Promise.all([{promises}])) text(result);")


def _tool_namespaces(body):
    """Map each offered tool to its namespace, or to None."""
    tools = list(body.get("tools") or [])
    for item in body["input"]:
        if item.get("type") == "additional_tools":
            tools += item["tools"]
    namespaces = {}
    for tool in tools:
        if tool["type"] == "namespace":
            namespaces |= {member["name"]: tool["name"] for member in tool["tools"]}
        else:
            namespaces[tool.get("name", tool["type"])] = None
    return namespaces


def _message(item):
    kind = item.get("type", "message")
    if kind == "reasoning" or kind.endswith("_call"):
        return Message("model")
    if kind.endswith("_output"):
        return Message("tool")
    parts = parts_of(item.get("content"))
    images = [decode_image(part["image_url"]) for part in parts if part["type"] == "input_image"]
    # A sub-agent's brief is passed on as if the model had encrypted it.
    briefs = [part["encrypted_content"] for part in parts if part["type"] == "encrypted_content"]
    return Message(ROLES.get(item.get("role"), "system"), texts_of(parts) + briefs, images)
