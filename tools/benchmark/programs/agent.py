"""A stand-in for Claude Code. Its prompt names a file of ready-made lines, and how fast to print them."""

import json
import random
import select
import sys
import time

OFFERED = {"models": [{"value": "fake", "displayName": "Fake", "description": ""}], "commands": []}


def say(lines):
    sys.stdout.buffer.write(lines)
    sys.stdout.buffer.flush()


def play(path, lines_per_second):
    with open(path, "rb") as file:
        if not lines_per_second:
            while chunk := file.read(65536):
                say(chunk)
            return
        *lines, result = file
    began = time.monotonic() + random.random() / lines_per_second  # Real agents do not speak in unison.
    for number, line in enumerate(lines):
        delay = began + number / lines_per_second - time.monotonic()
        if select.select([sys.stdin], [], [], max(delay, 0))[0]:
            break  # Only an interrupt comes during a turn.
        say(line.replace(b"@NOW@", b"@%f" % time.monotonic()))
    say(result)


def serve():
    for text in sys.stdin.buffer.raw:  # Unbuffered, so that `select` sees all that is unread.
        match json.loads(text):
            case {"type": "control_request", "request_id": request_id}:
                reply = {"subtype": "success", "request_id": request_id, "response": OFFERED}
                say(json.dumps({"type": "control_response", "response": reply}).encode() + b"\n")
            case {"type": "user", "message": {"content": str(prompt) | [{"text": prompt}]}}:
                play(*json.loads(prompt))


serve()
