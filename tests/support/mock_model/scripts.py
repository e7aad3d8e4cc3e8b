"""Scripts and received requests, which the tests and the mock's process share through one directory."""

import pickle
import re
import time
import uuid
from pathlib import Path

from .steps import DEFAULT_TEXT, Say

MARKER = re.compile(r"mock-script-[0-9a-f]{8}")
DEFAULT_REPLY = [Say(DEFAULT_TEXT)]


def add_script(directory: Path, replies):
    """Store a script and return its marker. Each reply is a step or a list of steps."""
    marker = f"mock-script-{uuid.uuid4().hex[:8]}"
    _save(directory / marker, [reply if isinstance(reply, list) else [reply] for reply in replies])
    return marker


def choose_reply(directory: Path, request):
    """Return the marker, the reply's index and its steps; the first two are None for the default reply.

    The choice rests on the conversation alone, so retries and other sessions cannot use a reply up.
    """
    # Side requests (titles, summaries, verdicts) quote the prompt too, but offer one tool at most.
    # The one by which codex-acp asks for a title is told by its words.
    if len(request.tools) > 1 and not request.mentions("User's first message:"):
        marker, index = _position(request.messages)
        if marker is not None and (directory / marker).exists():
            replies = pickle.loads((directory / marker).read_bytes())
            if index < len(replies):
                return marker, index, replies[index]
    return None, None, DEFAULT_REPLY


def record_request(directory: Path, request):
    _save(directory / f"request-{time.monotonic_ns():020}", request)


def recorded_requests(directory: Path):
    return [pickle.loads(path.read_bytes()) for path in sorted(directory.glob("request-*"))]


def _position(messages):
    """Find the newest prompt's marker, and count the model's replies since."""
    marker, replies, previous_role = None, 0, None
    for message in messages:
        if message.role == "model":
            replies += previous_role != "model"
        elif message.role != "tool":
            if markers := MARKER.findall(" ".join(message.texts)):
                marker, replies = markers[-1], 0
            elif message.role == "user" and any(map(_is_typed, message.texts)):
                marker = None
        previous_role = message.role
    return marker, replies


def _is_typed(text):
    """Agents put what they add to a conversation in <tags> or [brackets]."""
    return text.lstrip()[:1] not in ("", "<", "[")


def _save(path, value):
    # The other process must never see half a file.
    partial = path.with_name(f".{uuid.uuid4().hex}")
    partial.write_bytes(pickle.dumps(value))
    partial.rename(path)
