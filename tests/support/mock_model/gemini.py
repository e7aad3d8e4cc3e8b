"""Google's generateContent API, which Gemini CLI speaks."""

from itertools import takewhile

from .dialect import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, Dialect, decode_image, texts_of
from .request import Message, Request
from .steps import Call

USAGE = {
    "promptTokenCount": INPUT_TOKENS,
    "cachedContentTokenCount": CACHED_TOKENS,
    "candidatesTokenCount": OUTPUT_TOKENS,
    "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
}


class GenerateContent(Dialect):
    def __init__(self, path, body):
        super().__init__(path, body)
        self.streamed = path.endswith(":streamGenerateContent")
        self.parts = []

    def read(self, path, body):
        model = path.rpartition("/")[2].partition(":")[0]
        messages = [_message(entry) for entry in body["contents"]]
        groups = [group.get("functionDeclarations", []) for group in body.get("tools", [])]
        return Request(path, body, model, messages, [tool["name"] for group in groups for tool in group])

    def write(self, path, text):
        return Call("write_file", {"file_path": path, "content": text})

    def run(self, command):
        return Call("run_shell_command", {"command": command})

    def text(self, chunk, thinking):
        return self._add({"text": chunk, "thought": True} if thinking else {"text": chunk})

    def call(self, call):
        return self._add({"functionCall": {"name": call.tool, "args": call.arguments}})

    def end(self):
        return [self._response([], finishReason="STOP") | {"usageMetadata": USAGE}]

    def whole(self):
        return self._response(self.parts, finishReason="STOP") | {"usageMetadata": USAGE}

    def error(self, fail):
        return {"error": {"code": fail.status, "message": fail.message, "status": fail.kind or "UNKNOWN"}}

    def _add(self, part):
        self.parts.append(part)
        return [self._response([part])]

    def _response(self, parts, **fields):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **fields}
        return {"candidates": [candidate], "modelVersion": self.request.model}


def _message(entry):
    parts = entry.get("parts", [])
    images = [decode_image(part["inlineData"]["data"]) for part in parts if "inlineData" in part]
    # Attachments follow the prompt, and a transcript among them names earlier scripts.
    texts = takewhile(lambda text: "Content from referenced context" not in text, texts_of(parts))
    return Message(entry.get("role", "user"), list(texts), images)
