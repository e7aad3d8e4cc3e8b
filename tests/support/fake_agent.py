"""A real process in place of an agent. Its prompts are Python, with the functions of `fake_agent_program.py`.

add_fake_agent(daemon)
daemon.session("fake", cwd).turn("say('he', 'l', final='hello')")
"""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

ARGS = ["-S", "-B", str(Path(__file__).with_name("fake_agent_program.py"))]


def add_fake_agent(daemon, start=""):
    """`start` is run by each of its processes, before the handshake."""
    config = {"executablePath": sys.executable, "args": ARGS, "env": {"FAKE_AGENT_START": start}}
    daemon.call("provider.add", providerId="fake", kind="claude-code", config=config)


def processes_in(folder):
    """The agents and commands that are running with this working directory, which must be the test's own."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # Wine's error for a process that is ending is not psutil's.
            if process.cwd() == str(folder.resolve()) and process.name() != "conhost.exe":
                found.append(process)
    return found
