"""An agent that speaks Claude Code's stream-json and misbehaves to order. See `fake_agent.py`.

Each prompt is Python that calls the functions below, and so is FAKE_AGENT_START, which runs before all else.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../../eyrie_trio/providers/demo"))

from program import TurnStoppedError, Wire, new_id  # By path: importing the package would take far longer.

wire = Wire(dict(argument.partition("=")[::2] for argument in sys.argv[1:]))


def say(*deltas, final=None, every=0):
    """Streams a message and completes it, with `final` or else with what was streamed."""
    message_id = new_id()
    if deltas:
        wire._event("message_start", message={"id": message_id})
        wire._event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for delta in deltas:
        wire._event("content_block_delta", index=0, delta={"type": "text_delta", "text": delta})
        wire.pause(every)
    content = [{"type": "text", "text": final or "".join(deltas)}]
    wire.send("assistant", message={"id": message_id, "content": content})


def print_line(line):
    with wire._output_lock:
        print(line, flush=True)


def call_tools(count, output="ok"):
    for number in range(count):
        wire.finish_call(wire.call("Bash", {"command": f"echo {number}"}), output)


@contextmanager
def command():
    """What the block does is the work of a tool call."""
    call_id = wire.call("Bash", {"command": "work"})
    time.sleep(0.05)
    yield
    wire.finish_call(call_id, "ok")


def flood(count):
    """That many messages in one write, so that the daemon is what sets the pace."""
    line = '{"type": "assistant", "message": {"id": "m%d", "content": [{"type": "text", "text": "Hi."}]}}'
    print_line("\n".join(line % number for number in range(count)))


def ask():
    arguments = {"command": "touch a"}
    call_id = wire.call("Bash", arguments)
    wire.finish_call(call_id, wire.ask(call_id, "Bash", arguments)["behavior"])


def start_command(**options):
    """Leaves a command running. `options` are those of `subprocess.Popen`."""
    sleep = (
        [sys.executable, "-Sc", "import time; time.sleep(600)"] if os.name == "nt" else ["/bin/sleep", "600"]
    )
    return subprocess.Popen(sleep, stdin=subprocess.DEVNULL, **options).pid


def note(text):
    """Adds a line to `notes` in the working directory."""
    with open("notes", "a") as notes:
        notes.write(f"{text}\n")


def hang():
    """Ignores an interrupt, the end of its input and SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)


def main():
    exec(os.environ.get("FAKE_AGENT_START", ""), globals())
    threading.Thread(target=wire.listen, daemon=True).start()
    while queued := wire.prompts.get():
        prompt, wire.stopped = queued
        wire.send("command_lifecycle", command_uuid=prompt["uuid"], state="started")
        wire.send("system", subtype="init", model="fake")
        reason = "aborted_streaming"
        with suppress(TurnStoppedError):
            exec(prompt["message"]["content"][-1]["text"], globals())
            reason = "completed"
        wire.send("result", subtype="success", is_error=False, terminal_reason=reason)


if __name__ == "__main__":
    main()
