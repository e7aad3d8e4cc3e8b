"""A stand-in for an agent of any dialect, which echoes a prompt's images and says how much it was given.

It echoes them whole, and then cut to the longest line that the daemon reads, as one that shrinks them would.
"""

import json
import sys

ECHO_CHARS_MAX = 63 * 2**20
RESULTS = {
    "initialize": {"protocolVersion": 1, "agentCapabilities": {"promptCapabilities": {"image": True}}},
    "session/new": {"sessionId": "s"},
    "config/read": {"config": {}},
    "thread/start": {"thread": {"id": "s"}, "model": "fake"},
    "turn/start": {"turn": {"id": "t"}},
}


def say(**message):
    print(json.dumps(message), flush=True)


def echoes(images):
    yield images
    yield [image[: ECHO_CHARS_MAX // len(images)] for image in images]


def claude_code(images, uuid):
    for echo in echoes(images):
        blocks = [{"type": "image", "source": {"type": "base64", "data": image}} for image in echo]
        say(type="user", isReplay=True, uuid=uuid, message={"role": "user", "content": blocks})
    say(type="assistant", message={"id": "m", "content": [{"type": "text", "text": amount(images)}]})
    say(type="result", subtype="success", is_error=False, num_turns=1)


def codex(images):
    def notify(method, **params):
        say(method=method, params={"threadId": "s", "turnId": "t", **params})

    notify("turn/started", turn={"id": "t"})
    for echo in echoes(images):
        item = {"type": "userMessage", "id": "u", "content": [{"type": "image", "url": url} for url in echo]}
        notify("item/started", item=item)
        notify("item/completed", item=item)
    notify("item/completed", item={"type": "agentMessage", "id": "m", "text": amount(images)})
    notify("turn/completed", turn={"id": "t", "status": "completed"})


def acp(images, request_id):
    def update(kind, **content):
        params = {"sessionId": "s", "update": {"sessionUpdate": kind, "content": content}}
        say(method="session/update", params=params)

    for image in images:
        update("user_message_chunk", type="image", mimeType="image/png", data=image)
    update("agent_message_chunk", type="text", text=amount(images))
    say(id=request_id, result={"stopReason": "end_turn"})


def amount(images):
    encoded = [image.rpartition(",")[2].rstrip("=") for image in images]
    return f"{sum(len(each) * 3 // 4 for each in encoded)} bytes"


for text in sys.stdin.buffer:
    match json.loads(text):
        case {"type": "control_request", "request_id": request_id}:
            say(
                type="control_response",
                response={"subtype": "success", "request_id": request_id, "response": {}},
            )
        case {"type": "user", "uuid": uuid, "message": {"content": blocks}}:
            claude_code([block["source"]["data"] for block in blocks], uuid)
        case {"method": "session/prompt", "id": request_id, "params": {"prompt": blocks}}:
            acp([block["data"] for block in blocks], request_id)
        case {"method": method, "id": request_id, "params": params}:
            say(id=request_id, result=RESULTS.get(method, {"data": []}))
            if method == "turn/start":
                codex([part["url"] for part in params["input"]])
