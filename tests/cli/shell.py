"""The real `eyrie` command in a throwaway home: in the test's process, in a pipe, or on a terminal."""

import json
import os
import re
import select
import signal
import subprocess
import sys
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from unittest.mock import patch

import pytest

from eyrie_trio.cli import app
from tests.support import system

PATIENCE_SECONDS = 60
EYRIE = [sys.executable, "-P", "-m", "eyrie_trio"]
# Makes stdin the controlling terminal, without which Ctrl-C would be no signal.
_ON_TERMINAL = [
    sys.executable,
    "-Sc",
    "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])",
]
_STYLING = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@contextmanager
def demo_shell(root):
    """A shell for the demo provider alone: `doctor` here could start the machine's own agents."""
    root = root.resolve()
    env = {
        **system.user_environment(root),
        "PATH": os.pathsep.join([os.path.dirname(system.EYRIE), system.SYSTEM_PATH]),
        "EYRIE_HOME": str(root / "eyrie"),
        "LANG": "C.UTF-8",
    }
    (root / "work").mkdir()
    shell = Shell(root / "work", env)
    try:
        yield shell
    finally:
        shell("stop")


class Shell:
    """Calling a shell runs `eyrie` and checks the exit code. `wrapper` goes before the command.

    To save an interpreter's start, a command with no wrapper and no input runs in the test's process.
    A test of how the interpreter starts sets `in_process` to False. On Windows every command is a process.
    """

    def __init__(self, work, env, wrapper=()):
        self.work = work
        self.home = Path(env["EYRIE_HOME"])
        self.env = {**env, "TERM": "xterm-256color"}
        self.in_process = not wrapper and not system.IS_WINDOWS
        self._eyrie = [*wrapper, *EYRIE]

    def __call__(self, *arguments, stdin="", code=0):
        if self.in_process and not stdin:
            return _checked(self._run_in_process(arguments), code)
        return self.run([*self._eyrie, *arguments], stdin=stdin, code=code)

    def _run_in_process(self, arguments):
        with (
            open(os.devnull) as stdin,
            TemporaryFile("w+", encoding="utf-8", errors="replace") as stdout,
            TemporaryFile("w+", encoding="utf-8", errors="backslashreplace") as stderr,
        ):
            with (
                patch.multiple(sys, stdin=stdin, stdout=stdout, stderr=stderr),
                patch.dict(os.environ, self.env, clear=True),
                chdir(self.work),
                _deadline(),
                pytest.raises(SystemExit) as ending,
            ):
                app.eyrie(list(map(os.fspath, arguments)), prog_name="eyrie")
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(
                arguments, ending.value.code or 0, stdout.read(), stderr.read()
            )

    def run(self, argv, *, stdin="", code=0):
        done = subprocess.run(
            argv,
            input=stdin,
            env=self.env,
            cwd=self.work,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
        )
        return _checked(done, code)

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def events(self, *arguments, **options):
        return [json.loads(line) for line in self(*arguments, "--json", **options).stdout.splitlines()]

    def new_session(self, *arguments):
        return self("session", "create", "--provider", "demo", *arguments).stdout.strip()

    @contextmanager
    def start(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            [*self._eyrie, *arguments], env=self.env, cwd=self.work, encoding="utf-8", **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def start_turn_until(self, session_id, prompt, event_type):
        self("session", "start-turn", session_id, prompt)
        with self.start("tail", session_id, "--json") as tail:
            return next(event for event in map(json.loads, tail.stdout) if event["type"] == event_type)

    @contextmanager
    def terminal(self, *arguments, program=None):
        ours, theirs = os.openpty()
        process = subprocess.Popen(
            [*_ON_TERMINAL, *(program or self._eyrie), *arguments], stdin=theirs, env=self.env, cwd=self.work
        )
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            os.close(ours)
            process.kill()
            process.wait()


def _checked(done, code):
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stdout + done.stderr
    return done


@contextmanager
def _deadline():
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("The command is stuck."))
    signal.alarm(PATIENCE_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


class Terminal:
    def __init__(self, process, descriptor):
        self._process = process
        self._descriptor = descriptor
        self.raw = b""

    @property
    def text(self):
        return _STYLING.sub("", self.raw.decode(errors="replace"))

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def wait_for(self, text, times=1):
        while self.text.count(text) < times:
            assert self._read(), f"It ended without printing {text!r}:\n{self.text}"

    def finish(self):
        while self._read():
            pass
        assert "Traceback" not in self.text, self.text
        return self._process.wait(PATIENCE_SECONDS)

    def _read(self):
        assert select.select([self._descriptor], [], [], PATIENCE_SECONDS)[0], f"It is stuck:\n{self.text}"
        chunk = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            chunk = os.read(self._descriptor, 65536)
        self.raw += chunk
        return bool(chunk)
