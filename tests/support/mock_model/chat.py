"""OpenAI's chat completions API, which OpenCode and Qwen Code speak."""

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
    "prompt_tokens": INPUT_TOKENS,
    "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


class ChatCompletions(Dialect):
    def __init__(self, path, body):
        super().__init__(path, body)
        self.head = {"id": new_id("chatcmpl"), "created": 0, "model": self.request.model}
        self.message = {"role": "assistant", "content": ""}

    def read(self, path, body):
        messages = [_message(entry) for entry in body["messages"]]
        tools = [tool["function"]["name"] for tool in body.get("tools", [])]
        return Request(path, body, body["model"], messages, tools)

    def write(self, path, text):
        if self._is_qwen():
            return Call("write_file", {"file_path": path, "content": text})
        return Call("write", {"filePath": path, "content": text})

    def run(self, command):
        if self._is_qwen():
            return Call("run_shell_command", {"command": command, "is_background": False})
        return Call("bash", {"command": command, "description": "Run a command"})

    def begin(self):
        return [self._chunk({"role": "assistant"})]

    def text(self, chunk, thinking):
        key = "reasoning_content" if thinking else "content"
        self.message[key] = self.message.get(key, "") + chunk
        return [self._chunk({key: chunk})]

    def call(self, call):
        calls = self.message.setdefault("tool_calls", [])
        function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
        calls.append({"index": len(calls), "id": new_id("call"), "type": "function", "function": function})
        return [self._chunk({"tool_calls": calls[-1:]})]

    def end(self):
        usage = self._chunk({}) | {"choices": [], "usage": USAGE}
        return [self._chunk({}, self._finish_reason()), usage, "[DONE]"]

    def whole(self):
        choice = {"index": 0, "message": self.message, "finish_reason": self._finish_reason()}
        return self.head | {"object": "chat.completion", "choices": [choice], "usage": USAGE}

    def _is_qwen(self):
        return "read_file" in self.request.tools

    def _finish_reason(self):
        return "tool_calls" if "tool_calls" in self.message else "stop"

    def _chunk(self, delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self.head | {"object": "chat.completion.chunk", "choices": [choice]}


def _message(entry):
    parts = parts_of(entry.get("content"))
    images = [decode_image(part["image_url"]["url"]) for part in parts if part["type"] == "image_url"]
    return Message("model" if entry["role"] == "assistant" else entry["role"], texts_of(parts), images)
