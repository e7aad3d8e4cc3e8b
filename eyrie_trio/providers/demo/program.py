"""The demo agent's program. It runs as a script, with nothing but the standard library."""

import json
import os
import queue
import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

WORD_SECONDS = 0.012
SLOW_LINES = 2000
LISTED_NAMES_MAX = 20
NOTE_NAME = "eyrie-demo.txt"
NOTE_TEXT = "The eyrie demo agent wrote this file. It is safe to delete.\n"

MENU = """\
Put one of these words in a prompt to see more:

- `write` asks before it creates a small file
- `ask` puts a question to you
- `slow` streams for minutes, so that you can interrupt it
"""
QUESTION = {
    "question": "Which bird should the demo be?",
    "header": "Bird",
    "multiSelect": False,
    "options": [
        {"label": "Eagle", "description": "Lives in an eyrie"},
        {"label": "Owl", "description": "Works at night"},
    ],
}


class TurnStoppedError(Exception):
    """The user interrupted the turn."""


class Wire:
    """Claude Code's stream-json, as far as the script needs it. A thread reads; the main one takes turns."""

    def __init__(self, flags: dict[str, str]) -> None:
        self.has_history = "--resume" in flags
        self.session_id = flags.get("--resume") or new_id()
        self.mode = flags.get("--permission-mode", "default")
        self.prompts: queue.SimpleQueue[tuple[dict[str, Any], threading.Event] | None] = queue.SimpleQueue()
        self.stopped = threading.Event()  # Set when the current turn is interrupted.
        self._next_stop = threading.Event()  # Shared by all prompts since the last interrupt.
        self._answers: dict[str, dict[str, Any]] = {}
        self._output_lock = threading.Lock()

    def send(self, kind: str, **fields: Any) -> None:
        with self._output_lock:
            print(json.dumps({"type": kind, "session_id": self.session_id, **fields}), flush=True)

    def listen(self) -> None:
        try:
            for line in map(json.loads, sys.stdin.buffer):
                if line["type"] == "user":
                    self.prompts.put((line, self._next_stop))
                elif line["type"] == "control_request":
                    self._obey(line["request"])
                    response = {"subtype": "success", "request_id": line["request_id"]}
                    if line["request"]["subtype"] == "read_file":  # Otherwise each `@` would get a warning.
                        response["response"] = {"contents": ""}
                    self.send("control_response", response=response)
                elif line["type"] == "control_response":
                    self._answers[line["response"]["request_id"]] = line["response"].get("response", {})
        finally:
            self._next_stop.set()
            self.prompts.put(None)

    def _obey(self, request: dict[str, Any]) -> None:
        if request["subtype"] == "interrupt":
            self._next_stop.set()
            self._next_stop = threading.Event()
        elif request["subtype"] == "set_permission_mode":
            self.mode = request["mode"]

    def pause(self, seconds: float) -> None:
        if self.stopped.wait(seconds):
            raise TurnStoppedError

    def stream(self, kind: str, chunks: Iterable[str], pause_seconds: float) -> None:
        """Sends one message of `text` or `thinking`. An interrupt keeps what was said so far."""
        message_id, said = new_id(), ""
        self._event("message_start", message={"id": message_id})
        self._event("content_block_start", index=0, content_block={"type": kind, kind: ""})
        try:
            for chunk in chunks:
                self._event("content_block_delta", index=0, delta={"type": f"{kind}_delta", kind: chunk})
                said += chunk
                self.pause(pause_seconds)
        finally:
            self.send("assistant", message={"id": message_id, "content": [{"type": kind, kind: said}]})
            self._event("content_block_stop", index=0)
            self._event("message_stop")

    def say(self, text: str, kind: str = "text") -> None:
        self.stream(kind, re.findall(r"\S+\s*", text), WORD_SECONDS)

    def call(self, tool: str, arguments: dict[str, Any]) -> str:
        block = {"type": "tool_use", "id": (call_id := new_id()), "name": tool, "input": arguments}
        self.send("assistant", message={"id": new_id(), "content": [block]})
        return call_id

    def finish_call(self, call_id: str, output: str, is_error: bool = False) -> None:
        block = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": is_error}
        self.send("user", message={"role": "user", "content": [block]})

    def ask(self, call_id: str, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        request = {
            "subtype": "can_use_tool",
            "tool_name": tool,
            "tool_use_id": call_id,
            "input": arguments,
            "permission_suggestions": [{"type": "setMode", "mode": "acceptEdits", "destination": "session"}],
        }
        self.send("control_request", request_id=(request_id := new_id()), request=request)
        while request_id not in self._answers:
            self.pause(0.05)
        answer = self._answers.pop(request_id)
        if answer.get("interrupt"):
            raise TurnStoppedError
        for update in answer.get("updatedPermissions", ()):
            self.mode = update["mode"]
            self.send("system", subtype="status", permissionMode=self.mode)
        return answer

    def _event(self, kind: str, **fields: Any) -> None:
        self.send("stream_event", event={"type": kind, **fields})


def new_id() -> str:
    return os.urandom(8).hex()


def greet(wire: Wire) -> None:
    wire.say("I will look at the working directory, then explain what I am.", "thinking")
    call_id = wire.call("Glob", {"pattern": "*", "path": os.getcwd()})
    names = sorted(name for name in os.listdir() if not name.startswith("."))
    more = [f"... and {len(names) - LISTED_NAMES_MAX} more"] if len(names) > LISTED_NAMES_MAX else []
    wire.finish_call(call_id, "\n".join(names[:LISTED_NAMES_MAX] + more) or "No files found")
    hello = "Hello again!" if wire.has_history else "Hello!"
    count = "1 entry" if len(names) == 1 else f"{len(names)} entries"
    wire.say(
        f"{hello} I am the **demo agent**. My replies are scripted, with no model behind them, "
        f"but the tool call was real: this directory has {count}.\n\n{MENU}"
    )


def write_note(wire: Wire) -> None:
    wire.say("My script says to create a small file, and to leave existing ones alone.", "thinking")
    if wire.mode == "plan":
        wire.say(f"In plan mode I change nothing. In another mode I would create `{NOTE_NAME}`.")
        return
    if os.path.lexists(NOTE_NAME):
        wire.say(f"`{NOTE_NAME}` is already there, and I never overwrite a file. Delete it to try again.")
        return
    arguments = {"file_path": os.path.abspath(NOTE_NAME), "content": NOTE_TEXT}
    call_id = wire.call("Write", arguments)
    if wire.mode == "default" and wire.ask(call_id, "Write", arguments).get("behavior") != "allow":
        wire.finish_call(call_id, "The user did not allow this.", is_error=True)
        wire.say("Understood. I wrote nothing.")
        return
    try:
        with open(NOTE_NAME, "x") as note:
            note.write(NOTE_TEXT)
    except OSError as error:
        wire.finish_call(call_id, str(error), is_error=True)
        wire.say("I could not create the file.")
    else:
        wire.finish_call(call_id, f"Created {NOTE_NAME}")
        wire.say(f"I created `{NOTE_NAME}`. It is safe to delete.")


def ask_question(wire: Wire) -> None:
    arguments = {"questions": [QUESTION]}
    call_id = wire.call("AskUserQuestion", arguments)
    answers = wire.ask(call_id, "AskUserQuestion", arguments).get("updatedInput", {}).get("answers", {})
    choice = answers.get(QUESTION["question"])
    wire.finish_call(call_id, choice or "No answer")
    wire.say(f"You chose **{choice}**." if choice else "You gave no answer, which is fine.")


def count_slowly(wire: Wire) -> None:
    numbers = range(1, SLOW_LINES + 1)
    lines = (f"{number}. Still counting; interrupt me when you like.\n" for number in numbers)
    wire.stream("text", lines, 0.1)


SCENES = {"write": write_note, "ask": ask_question, "slow": count_slowly}


def take_turn(wire: Wire, prompt: dict[str, Any]) -> None:
    # The user's own words come last, after any attached file or transcript.
    text = "".join(block.get("text", "") for block in prompt["message"]["content"][-1:])
    words = re.findall(r"\w+", text.lower())
    wire.send("command_lifecycle", command_uuid=prompt["uuid"], state="started")
    wire.send("system", subtype="init", model="scripted")
    reason = "aborted_streaming"
    with suppress(TurnStoppedError):
        wire.pause(0)
        for scene in [scene for word, scene in SCENES.items() if word in words] or [greet]:
            scene(wire)
        reason = "completed"
    wire.has_history = True
    wire.send("result", subtype="success", is_error=False, terminal_reason=reason)


def main() -> None:
    wire = Wire({name: value for name, _, value in (argument.partition("=") for argument in sys.argv[1:])})
    threading.Thread(target=wire.listen, daemon=True).start()
    while queued := wire.prompts.get():
        prompt, wire.stopped = queued
        take_turn(wire, prompt)


if __name__ == "__main__":
    main()
