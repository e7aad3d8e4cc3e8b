"""A throwaway world in which the pinned agents talk to a scripted mock model and to nothing else.

    from tests.support.mock_model import Run, Say, Think, Write

    @pytest.mark.real_agent
    def test_the_agent_writes_a_file(sandbox):      # Outside pytest: `with Sandbox() as sandbox:`
        sandbox.require("claude-code")
        prompt = sandbox.script(
            [Think("A file is wanted."), Write("a.txt", "apple\\n")],   # The model's first reply,
            Run("cat a.txt"),                                          # its reply to that tool's result,
            Say("Do", "ne."),                                          # and its last, in two chunks.
        )
        argv = sandbox.command(["claude", "--permission-mode=acceptEdits", "-p", prompt])
        subprocess.run(argv, env=sandbox.env, cwd=sandbox.work, stdin=subprocess.DEVNULL, check=True)
        assert (sandbox.work / "a.txt").read_text() == "apple\\n"
        assert sandbox.requests(prompt)[-1].mentions("apple")
        assert sandbox.processes() == []

The steps are described in `mock_model/steps.py`. The newest prompt in a conversation picks the script, so a
second turn, a steer or a sub-agent's brief takes a script of its own, and one script can serve many sessions.
A prompt with no script, a side request (a title, say) and a request past the script's end get `DEFAULT_TEXT`.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.agents import (
    ADAPTER_BIN,
    AGENTS,
    AGENTS_BIN,
    CHECKOUT,
    OLDEST_AGENTS,
    OLDEST_BIN,
    PROGRAMS,
    agent_variables,
    write_agent_settings,
)
from tests.support.mock_model.scripts import add_script, recorded_requests
from tests.support.system import IS_WINDOWS, SYSTEM_PATH, user_environment

# Codex will not put its helper programs under /tmp, and a Unix socket's path has to be short.
PARENT_DIRECTORY = None if IS_WINDOWS else "/var/tmp"


class Sandbox:
    """Has `home`, `work` (an empty project), `eyrie_home`, `env` (free to change) and the mock's `url`.

    With `oldest`, the agents are the oldest versions that are supported.
    """

    def __init__(self, *, oldest=False):
        self.oldest = oldest

    def __enter__(self):
        # The machine's own copy of an agent must never run: a pinned one has to come first on PATH.
        for provider_id, program in AGENTS.items():
            if shutil.which(program, path=SYSTEM_PATH):
                self.require(provider_id)

        with ExitStack() as stack:
            root = Path(tempfile.mkdtemp(prefix="eyrie-", dir=PARENT_DIRECTORY)).resolve()
            stack.callback(shutil.rmtree, root)
            self.home, self.work, self.mock_directory = root / "home", root / "work", root / "mock"
            self.eyrie_home = self.home / ".eyrie"
            for directory in (self.home, self.work, self.mock_directory, root / "tmp"):
                directory.mkdir()

            self._start_mock(stack)
            write_agent_settings(self.home, self.url)
            first = [OLDEST_BIN] if self.oldest else []
            self.env = {
                **user_environment(self.home),
                "PATH": os.pathsep.join(map(str, [*first, AGENTS_BIN, ADAPTER_BIN, SYSTEM_PATH])),
                "TMPDIR": str(root / "tmp"),
                "SHELL": "/bin/bash",
                "LANG": "C.UTF-8",
                "EYRIE_HOME": str(self.eyrie_home),
                **agent_variables(self.url),
            }
            stack.callback(self._kill_processes)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def require(self, provider_id):
        """Skip the test unless this agent (or another of `PROGRAMS`) is installed. Returns its path."""
        folder = ADAPTER_BIN if provider_id == "codex-acp" else AGENTS_BIN
        if self.oldest and provider_id in OLDEST_AGENTS:
            folder = OLDEST_BIN
        program = folder / PROGRAMS[provider_id]
        if not program.exists():
            pytest.skip(f"the pinned {provider_id} is not installed: run tools/install-agents")
        return program

    def command(self, argv):
        """Return an argv that becomes `argv`, under the same pid, where the mock can be reached.

        Start it with `env=sandbox.env`. Its children need no wrapping.
        """
        argv = [str(argument) for argument in argv]
        if self._namespace is None:
            return argv
        user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        return [shutil.which("nsenter"), f"--target={self._mock.pid}", "--net", *user, "--", *argv]

    def script(self, *replies):
        """Return the text that triggers these replies, alone or anywhere in a prompt.

        Each reply is one step or a list of steps, and answers one request to the model.
        """
        return add_script(self.mock_directory, replies)

    def requests(self, script=None):
        """Return the `Request`s that the model has received, oldest first: all, or one script's."""
        requests = recorded_requests(self.mock_directory)
        return [request for request in requests if script in (None, request.script)]

    def processes(self):
        """Return the sandbox's live processes, the mock aside, as `psutil.Process` objects."""
        return [process for process in psutil.process_iter() if self._owns(process)]

    def command_lines(self):
        """Return those of `processes`, each as one string. One that ends meanwhile is left out."""
        lines = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                lines.append(" ".join(process.cmdline()))
        return lines

    def mock_log(self):
        """Return the mock's access log and tracebacks."""
        return (self.mock_directory / "log").read_text()

    def _start_mock(self, stack):
        unshare = _unshare_command()
        argv = [*unshare, sys.executable, "-S", "-m", "tests.support.mock_model", self.mock_directory]
        log_path = self.mock_directory / "log"
        with log_path.open("w") as log:
            self._mock = subprocess.Popen(
                [*argv, "--new-namespace"] if unshare else argv,
                env={**user_environment(self.home), "PYTHONPATH": str(CHECKOUT)},
                cwd=self.work,
                stdin=subprocess.PIPE,  # The mock ends when this closes, so it cannot outlive us.
                stdout=subprocess.PIPE,
                stderr=log,
            )
        stack.enter_context(self._mock)
        stack.callback(self._mock.kill)
        port = self._mock.stdout.readline()
        if not port:
            raise RuntimeError(f"the mock model did not start:\n{log_path.read_text()}")
        self.url = f"http://127.0.0.1:{int(port)}"

        self._namespace = None
        if unshare:
            # Held open, so that no other namespace can get its number while we kill by it.
            held = os.open(f"/proc/{self._mock.pid}/ns/net", os.O_RDONLY)
            stack.callback(os.close, held)
            self._namespace = os.fstat(held).st_ino

    def _owns(self, process):
        if process.pid == self._mock.pid:
            return False
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return False
            if self._namespace and os.stat(f"/proc/{process.pid}/ns/net").st_ino == self._namespace:
                return True
            # Codex runs commands in a namespace of its own, and some systems allow none.
            return process.environ().get("HOME") == str(self.home)
        except (psutil.Error, OSError):
            return False

    def _kill_processes(self):
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@functools.cache
def _unshare_command():
    """Return the prefix that runs a program in a new network namespace, or [] where that is not allowed."""
    unshare = shutil.which("unshare")
    if unshare is None or shutil.which("nsenter") is None:
        return []
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    command = [unshare, "--net", *user, "--"]
    return command if subprocess.run([*command, "true"], capture_output=True).returncode == 0 else []


def sleeps(sandbox):
    """Return the N of each `sleep N` that runs in the sandbox."""
    found = set()
    for process in sandbox.processes():
        with suppress(psutil.Error):
            match process.cmdline():
                case ["sleep", number] if number.isdecimal():
                    found.add(int(number))
    return found
