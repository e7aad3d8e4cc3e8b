"""Anthropic's Messages API, which Claude Code speaks."""

import json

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
    "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
    "cache_read_input_tokens": CACHED_TOKENS,
    "cache_creation_input_tokens": 0,
    "output_tokens": OUTPUT_TOKENS,
}
SIGNATURE = "bW9jaw=="


class AnthropicMessages(Dialect):
    def __init__(self, path, body):
        super().__init__(path, body)
        self.id = new_id("msg")
        self.blocks = []
        self.refusal = {}

    def read(self, path, body):
        messages = [_message(entry) for entry in body["messages"]]
        tools = [tool["name"] for tool in body.get("tools", [])]
        return Request(path, body, body["model"], messages, tools)

    def write(self, path, text):
        return Call("Write", {"file_path": path, "content": text})

    def run(self, command):
        return Call("Bash", {"command": command})

    def begin(self):
        message = self.whole() | {"content": [], "stop_reason": None, "usage": USAGE | {"output_tokens": 1}}
        message.pop("stop_details", None)
        return [{"type": "message_start", "message": message}]

    def open_text(self, thinking):
        if thinking:
            return [self._open({"type": "thinking", "thinking": "", "signature": ""})]
        return [self._open({"type": "text", "text": ""})]

    def text(self, chunk, thinking):
        kind = "thinking" if thinking else "text"
        self.blocks[-1][kind] += chunk
        return [self._delta({"type": f"{kind}_delta", kind: chunk})]

    def close_text(self, thinking):
        if not thinking:
            return [self._close()]
        self.blocks[-1]["signature"] = SIGNATURE
        return [self._delta({"type": "signature_delta", "signature": SIGNATURE}), self._close()]

    def call(self, call):
        opening = self._open({"type": "tool_use", "id": new_id("toolu"), "name": call.tool, "input": {}})
        self.blocks[-1]["input"] = call.arguments
        arguments = self._delta({"type": "input_json_delta", "partial_json": json.dumps(call.arguments)})
        return [opening, arguments, self._close()]

    def refuse(self, explanation):
        details = {"type": "refusal", "category": "cyber", "explanation": explanation}
        self.refusal = {"stop_reason": "refusal", "stop_details": details}

    def end(self):
        delta = {"stop_reason": self.whole()["stop_reason"], "stop_sequence": None, **self.refusal}
        return [{"type": "message_delta", "delta": delta, "usage": USAGE}, {"type": "message_stop"}]

    def whole(self):
        called = any(block["type"] == "tool_use" for block in self.blocks)
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.request.model,
            "content": self.blocks,
            "stop_reason": "tool_use" if called else "end_turn",
            "stop_sequence": None,
            "usage": USAGE,
            **self.refusal,
        }

    def _open(self, block):
        self.blocks.append(dict(block))
        return {"type": "content_block_start", "index": len(self.blocks) - 1, "content_block": block}

    def _delta(self, delta):
        return {"type": "content_block_delta", "index": len(self.blocks) - 1, "delta": delta}

    def _close(self):
        return {"type": "content_block_stop", "index": len(self.blocks) - 1}


def _message(entry):
    parts = parts_of(entry["content"])
    images = [decode_image(part["source"]["data"]) for part in parts if part["type"] == "image"]
    return Message("model" if entry["role"] == "assistant" else entry["role"], texts_of(parts), images)
