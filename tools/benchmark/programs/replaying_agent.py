"""A stand-in for an agent of any dialect. Its prompt names a recorded turn, and how fast to replay it.

In the file, an empty line stands for the wait before a streamed piece, and `@ID@` for the prompt's id.
"""

import json
import os
import select
import time

RESULTS = {
    "initialize": {"protocolVersion": 1},
    "session/new": {"sessionId": "s"},
    "config/read": {"config": {}},
    "thread/start": {"thread": {"id": "s"}, "model": "fake"},
}
STDIN = os.fdopen(0, "rb", 0)  # Unbuffered, so that `select` sees all that is unread.


def say(**message):
    os.write(1, json.dumps(message).encode() + b"\n")


class Agent:
    has_hooks = False

    def play(self, prompt, prompt_id):
        path, pieces_per_second = json.loads(prompt)
        with open(path, "rb") as file:
            lines = file.read().replace(b"@ID@", str(prompt_id).encode()).splitlines(keepends=True)
        due = time.monotonic()
        for line in lines:
            if line == b"\n":
                due += 1 / pieces_per_second if pieces_per_second else 0
                while select.select([STDIN], [], [], max(due - time.monotonic(), 0))[0]:
                    self.hear()
            elif b'"hook_callback"' not in line:
                os.write(1, line)
            elif self.has_hooks:  # Claude Code calls only the hooks that it was given, and waits for each.
                os.write(1, line)
                while self.hear().get("type") != "control_response":
                    pass

    def hear(self):
        match message := json.loads(STDIN.readline() or os._exit(0)):
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self.has_hooks |= bool(request.get("hooks"))
                reply = {"subtype": "success", "request_id": request_id, "response": {}}
                say(type="control_response", response=reply)
            case {"type": "user", "message": {"content": str(prompt) | [{"text": prompt}]}}:
                self.play(prompt, message.get("uuid"))
            case {"params": {"input": [{"text": prompt}]} | {"prompt": [{"text": prompt}]}}:
                self.play(prompt, message["id"])
            case {"method": method, "id": request_id}:
                say(id=request_id, result=RESULTS.get(method, {"data": []}))
        return message


agent = Agent()
while True:
    agent.hear()
