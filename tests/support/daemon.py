"""A real `eyrie serve`, driven frame by frame with no code of the product's. For plain (not async) tests.

with Daemon.in_sandbox(sandbox) as daemon:       # Or `Daemon.at(tmp_path)`, for the demo and fakes.
    session = daemon.session("claude-code", cwd=sandbox.work)
    run = session.start(sandbox.script(Write("a.txt", "apple"), Say("Done.")))
    approval = session.wait_for("approval.requested")
    session.call("approval.respond", approvalId=approval["approvalId"], decision="allow")
    assert session.finish(run)[-1]["status"] == "completed"
    session.check()
"""

import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import msgpack

from tests.support.invariants import check_log
from tests.support.system import EYRIE, IS_WINDOWS, user_environment

# Windows' eyrie.exe is a launcher, so the daemon would not be the process that was started.
SERVE = [sys.executable, "-P", "-m", "eyrie_trio", "serve"] if IS_WINDOWS else [EYRIE, "serve"]
PATIENCE_SECONDS = 120  # Only a failing test waits this long.


class Refused(Exception):  # noqa: N818
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['message']}")
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


def eventually(condition):
    """Polls until `condition` returns something true, and returns that.

    A costly condition, such as a search of all processes, is asked less often, to leave the CPU to others.
    """
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        began = time.thread_time()
        if found := condition():
            return found
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(min(0.01 + 10 * (time.thread_time() - began), 0.25))


def frame(message):
    body = message if isinstance(message, bytes) else msgpack.packb(message)
    return len(body).to_bytes(4, "big") + body


def bare_environment(folder):
    """Nothing of this machine's, so that no agent of its own can be found."""
    return {**user_environment(folder), "EYRIE_HOME": str(Path(folder, ".eyrie"))}


class Daemon:
    def __init__(self, argv, env):
        self.process = subprocess.Popen(argv, env=env, cwd="/", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.notifications = []
        self._replies = {}
        self._ids = count(1)
        self._incoming = queue.SimpleQueue()
        self._may_read = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @classmethod
    def at(cls, folder, *flags, **env):
        return cls([*SERVE, *flags], {**bare_environment(folder), **env})

    @classmethod
    def in_sandbox(cls, sandbox, *flags):
        return cls(sandbox.command([*SERVE, *flags]), sandbox.env)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        """Closes its stdin and returns its exit code."""
        with suppress(OSError):
            self.process.stdin.close()
        try:
            return self.process.wait(PATIENCE_SECONDS)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._reader.join(PATIENCE_SECONDS)

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, method, /, **params):
        """Sends a request without waiting, and returns its id."""
        request_id = next(self._ids)
        self.write(frame({"id": request_id, "method": method, "params": params}))
        return request_id

    def result(self, request_id):
        self.wait_until(lambda: request_id in self._replies)
        reply = self._replies.pop(request_id)
        if "error" in reply:
            raise Refused(reply["error"])
        return reply["result"]

    def call(self, method, /, **params):
        return self.result(self.send(method, **params))

    def session(self, provider_id, cwd, **params):
        created = self.call("session.create", providerId=provider_id, cwd=os.fspath(cwd), **params)
        return Session(self, created["id"])

    def wait_until(self, condition):
        """Takes in frames until `condition` returns something true, and returns that."""
        while not (found := condition()):
            try:
                message = self._incoming.get(timeout=PATIENCE_SECONDS)
            except queue.Empty:
                raise TimeoutError(f"the daemon went quiet after {self.notifications[-3:]}") from None
            if message is None:
                self._incoming.put(None)
                raise EOFError("the daemon closed its stdout")
            if "method" in message:
                self.notifications.append(message)
            else:
                self._replies[message["id"]] = message
        return found

    def poll(self, condition):
        """Waits for something that no frame announces."""
        eventually(condition)

    @contextmanager
    def stalled(self):
        """Its stdout is left unread, after one more frame."""
        with self._may_read:
            yield

    def drain(self):
        """Takes in all that an ended daemon had sent."""
        with suppress(EOFError):
            self.wait_until(lambda: False)

    def _read(self):
        with self.process.stdout as stdout:
            while len(header := stdout.read(4)) == 4:
                size = int.from_bytes(header, "big")
                if len(body := stdout.read(size)) == size:
                    with self._may_read:
                        self._incoming.put(msgpack.unpackb(body))
        self._incoming.put(None)


class Session:
    """One session, followed in full from its first event. `Session(daemon, id)` follows an existing one."""

    def __init__(self, daemon, session_id):
        self.daemon = daemon
        self.id = session_id
        self._subscription_id = self.call("events.subscribe", view="full")["subscriptionId"]

    def call(self, method, /, **params):
        return self.daemon.call(method, sessionId=self.id, **params)

    @property
    def live(self):
        """The events that the subscription has brought so far."""
        return [
            event
            for message in self.daemon.notifications
            if message["method"] == "events" and message["params"]["subscriptionId"] == self._subscription_id
            for event in message["params"]["events"]
        ]

    def start(self, text=None, **params):
        return self.call("turn.start", text=text, **params)

    def wait_for(self, event_type, **fields):
        """The first event of this type with these fields, whether it has come already or is still to."""
        wanted = {"type": event_type, **fields}.items()
        return self.daemon.wait_until(lambda: next((it for it in self.live if wanted <= it.items()), None))

    def finish(self, run):
        """The run's events, once it has ended."""
        self.wait_for("run.completed", runId=run["id"])
        return [event for event in self.live if event["runId"] == run["id"]]

    def turn(self, text=None, **params):
        return self.finish(self.start(text, **params))

    def stored(self, view="full"):
        events, page = [], {"throughSeq": 0, "lastSeq": 1}
        while page["throughSeq"] < page["lastSeq"]:
            page = self.call("events.list", afterSeq=page["throughSeq"], view=view)
            events += page["events"]
        return events

    def check(self):
        """The log is whole, nothing is open, and what was sent live is what was stored."""
        stored = self.stored()
        check_log(stored)
        assert self.live == stored[: len(self.live)]
        assert self.call("session.get")["pendingRequests"] == 0
