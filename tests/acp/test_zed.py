"""The real Zed, on a virtual screen, drives Claude Code through `eyrie acp`.

To see what Zed drew, name a folder for screenshots in EYRIE_TEST_SCREENSHOTS.
"""

import json
import os
import shlex
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support.agents import CHECKOUT
from tests.support.daemon import EYRIE, PATIENCE_SECONDS, Daemon, Session, eventually
from tests.support.mock_model import Run, Say

ZED = CHECKOUT / ".zed/lib/zed/zed-editor"

pytestmark = [
    pytest.mark.real_agent,
    pytest.mark.skipif(
        not (ZED.exists() and all(map(shutil.which, ["Xvfb", "xdotool", "import"]))),
        reason="Zed is not installed: run tools/install-conda zed, and install .ci/run's Debian packages",
    ),
]

SETTINGS = {
    "telemetry": {"diagnostics": False, "metrics": False},
    "auto_update": False,
    "auto_install_extensions": {"html": False},
    "session": {"trust_all_worktrees": True},
    "cursor_blink": False,
    "agent_servers": {
        "eyrie": {"type": "custom", "command": EYRIE, "args": ["acp", "--provider", "claude-code"]}
    },
}
KEYS = {
    "f6": ["agent::NewExternalAgentThread", {"agent": {"custom": {"name": "eyrie"}}}],
    "f7": "agent::AllowOnce",
    "f8": "menu::SelectLast",
    "f9": "agent::OpenHistory",
}


class Zed:
    def __init__(self, sandbox, display):
        self._sandbox = sandbox
        self._env = sandbox.env | {
            "DISPLAY": display,
            "XDG_RUNTIME_DIR": sandbox.env["TMPDIR"],
            "ZED_ALLOW_EMULATED_GPU": "1",
            "ZED_ALLOW_ROOT": "true",
        }
        # Zed takes its PATH from a login shell, where it would find the machine's own agents.
        (sandbox.home / ".bash_profile").write_text(f"export PATH={shlex.quote(sandbox.env['PATH'])}\n")
        (config := sandbox.home / ".config/zed").mkdir()
        (config / "settings.json").write_text(json.dumps(SETTINGS))
        (config / "keymap.json").write_text(json.dumps([{"bindings": KEYS}]))

    @contextmanager
    def running(self):
        log = self._sandbox.home / "zed.log"
        argv = self._sandbox.command([ZED, self._sandbox.work])
        with log.open("w") as out, subprocess.Popen(argv, env=self._env, stdout=out, stderr=out) as process:
            try:
                eventually(lambda: "Rendered first frame" in log.read_text() or process.poll() is not None)
                place = "windowmove 0 0 windowsize 880 670 windowfocus"
                self._run("xdotool", "search", "--sync", "--onlyvisible", "--class", "zed", *place.split())
                yield
                self.press("ctrl+q")
                process.wait(PATIENCE_SECONDS)
            except BaseException:
                self.screenshot("failure")
                raise
            finally:
                process.kill()
                print(log.read_text())

    def press(self, *keys):
        self._run("xdotool", "key", *keys)

    def send(self, text):
        self.press("ctrl+a")
        self._run("xdotool", "type", text)
        self.press("Return")

    def screenshot(self, name):
        if folder := os.environ.get("EYRIE_TEST_SCREENSHOTS"):
            time.sleep(3)  # The screen lags behind the daemon, and nothing tells when it has caught up.
            path = os.path.abspath(f"{folder}/{name}.png")
            self._run("import", "-window", "root", "-crop", "880x670+0+0", "+repage", path)

    def _run(self, *argv):
        subprocess.run(self._sandbox.command(argv), env=self._env, check=True, timeout=PATIENCE_SECONDS)


@pytest.fixture
def zed(sandbox):
    sandbox.require("claude-code")
    # With Composite the window stays black. With no socket file, the screen cannot clash with a real one.
    options = "-displayfd 1 -screen 0 900x700x24 -nolisten tcp -nolisten unix -extension Composite -noreset"
    argv = sandbox.command(["Xvfb", *options.split()])
    with subprocess.Popen(argv, env=sandbox.env, stdout=subprocess.PIPE) as screen:
        try:
            yield Zed(sandbox, f":{int(screen.stdout.readline())}")
        finally:
            screen.terminate()


def repeat(action, until, seconds=2):
    """Does `action` every few seconds until `until()` holds. Zed drops keys for what it has not drawn yet."""
    due = 0

    def step():
        nonlocal due
        if not (found := until()) and time.monotonic() > due:
            action()
            due = time.monotonic() + seconds
        return found

    return eventually(step)


def test_zed_approves_a_command_and_a_reopened_thread_has_its_slash_commands(sandbox, zed):
    def sessions():
        return {session["id"]: session for session in daemon.call("session.list")["items"]}

    def prompts():
        return [event["text"] for event in session.stored() if event["type"] == "message.user"]

    def fronts():
        """Zed starts an `eyrie acp` for each thread that it opens."""
        pids = set()
        for process in sandbox.processes():
            with suppress(psutil.NoSuchProcess):
                pids |= {process.pid} if "acp" in process.cmdline() else set()
        return pids

    def is_resumed():
        return any("--resume" in line for line in sandbox.command_lines())

    with Daemon.in_sandbox(sandbox, "--shared") as daemon, zed.running():
        repeat(lambda: zed.press("F6"), fronts, seconds=5)
        repeat(lambda: zed.send("hello"), lambda: any(it["lastSeq"] for it in sessions().values()))
        session = Session(daemon, next(it["id"] for it in sessions().values() if it["lastSeq"]))

        zed.send(sandbox.script(Run("touch a.txt; echo apple; ls pear"), Say("Done.")))
        run_id = session.wait_for("approval.requested")["runId"]
        zed.screenshot("approval")
        repeat(lambda: zed.press("F7"), (sandbox.work / "a.txt").exists)
        assert session.wait_for("run.completed", runId=run_id)["status"] == "completed"
        zed.screenshot("output")

        session.call("session.close")  # Opening the thread again then shows, since it resumes the agent.
        zed.press("F6")
        [unused] = eventually(lambda: len(now := sessions()) == 2 and now.keys() - {session.id})
        before = fronts()
        repeat(lambda: zed.press("F9", "F8", "Return"), lambda: fronts() - before, seconds=10)
        eventually(is_resumed)
        # Zed refuses to send a slash command that it has not been told of.
        repeat(lambda: zed.send("/context "), lambda: any(it.startswith("/context") for it in prompts()))
        zed.screenshot("reopened")

        zed.press("F6")
        eventually(lambda: unused not in sessions() and len(sessions()) == 2)

    listed = subprocess.check_output(sandbox.command([EYRIE, "ls", "--json"]), env=sandbox.env)
    assert [it["id"] for it in json.loads(listed)] == [session.id]
