"""What each model API has to provide, and what they share."""

import base64
import uuid
from abc import ABC, abstractmethod
from pathlib import Path

from .steps import Call, Run, Write

# Every reply reports this usage. The input includes the cached part, which Anthropic's API counts apart.
INPUT_TOKENS = 120
CACHED_TOKENS = 20
OUTPUT_TOKENS = 30

ERROR_KINDS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Dialect(ABC):
    """Reads one request and renders its reply. The rendering methods return the events to stream."""

    def __init__(self, path, body):
        self.request = self.read(path, body)
        self.streamed = bool(body.get("stream"))

    @abstractmethod
    def read(self, path, body):
        """Return the `Request`."""

    def headers(self):
        return {}

    def begin(self):
        return []

    def open_text(self, thinking):
        return []

    @abstractmethod
    def text(self, chunk, thinking): ...

    def close_text(self, thinking):
        return []

    @abstractmethod
    def call(self, call): ...

    def parallel(self, calls):
        return [event for call in calls for event in self.call(call)]

    @abstractmethod
    def end(self): ...

    @abstractmethod
    def whole(self):
        """Return the finished reply as one document, for a request that is not streamed."""

    def error(self, fail):
        kind = fail.kind or ERROR_KINDS.get(fail.status, "api_error")
        return {"type": "error", "error": {"type": kind, "code": kind, "message": fail.message}}

    def as_call(self, step):
        """Spell `Write` and `Run` in the tools of the agent that asked."""
        match step:
            case Write(path, text):
                return self.write(str(Path(path).absolute()), text)
            case Run(command):
                return self.run(command)
            case Call():
                return step
        raise TypeError(f"not a step of a script: {step!r}")

    @abstractmethod
    def write(self, path, text): ...

    @abstractmethod
    def run(self, command): ...


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def parts_of(content):
    """Most APIs let a bare string stand for one text part."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def texts_of(parts):
    return [part["text"] for part in parts if "text" in part]


def decode_image(data):
    """Decode base64, bare or in a data URL."""
    return base64.b64decode(data.rpartition(",")[2])
