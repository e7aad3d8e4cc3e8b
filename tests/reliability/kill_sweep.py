"""Kills a real daemon at random moments, and checks what the next one finds.

A seed fixes the actions and the delays. Where a kill lands is still up to the machine.
"""

import random
import shutil
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from itertools import count

import apsw
import psutil

from tests.reliability.killed_merges import KilledMerges
from tests.reliability.killed_rewinds import KilledRewinds
from tests.support.daemon import Daemon, Refused, Session
from tests.support.fake_agent import add_fake_agent, processes_in
from tests.support.invariants import check_log

SESSIONS = 3
SCRIPTS = [
    "say(*map(str, range(1000)), every=0.002)",
    "call_tools(2000)",
    "say('Asking.'); ask(); call_tools(50); ask()",
    "say('Done.')",
    "start_command(); say('Waiting.'); hang()",
    "start_command(start_new_session=True); ask()",
]
UNFINISHED = {
    "with a run open": "SELECT 1 FROM runs WHERE status = 'running'",
    "with a request open": "SELECT 1 FROM open_items WHERE kind = 'approval'",
    "with reaping to do": "SELECT 1 FROM sessions WHERE visibility = 'deleted'",
}


class Sweep:
    """`tally` counts the kills, what they left behind, and the events compared."""

    def __init__(self, folder, seed):
        self.tally = Counter()
        self._folder, self._home, self._work = folder, folder / ".eyrie", folder / "work"
        self._rng = random.Random(seed)
        self._prompt_numbers = count()
        self._sent = {}  # By living session: the longest log that a client was sent.
        self._accepted = defaultdict(set)  # By session: the runs whose start was answered.
        self._deleted = set()

    def run(self, kills):
        self._work.mkdir()
        try:
            with Daemon.at(self._folder) as daemon:
                add_fake_agent(daemon)
            rewinds = KilledRewinds(self._folder, self._rng)
            merges = KilledMerges(self._folder, self._rng)
            self._kill_in_rewind(rewinds)
            while self.tally["kills"] < kills:
                self._kill_at_work()
                while self.tally["kills"] < kills and self._rng.random() < 0.3:
                    self._kill_in_recovery()
                if self.tally["kills"] < kills and self._rng.random() < 0.2:
                    self._kill_in_rewind(rewinds)
                if self.tally["kills"] < kills and self._rng.random() < 0.2:
                    self._kill_in_merge(merges)
            with Daemon.at(self._folder) as daemon:
                self._check(daemon)
        finally:
            for survivor in processes_in(self._work):
                survivor.kill()
        return self.tally

    def _kill_at_work(self):
        with Daemon.at(self._folder) as daemon:
            sessions = self._check(daemon)
            sessions += [daemon.session("fake", self._work) for _ in range(SESSIONS - len(sessions))]
            for session in sessions:
                self._sent.setdefault(session.id, [])
            runs = [self._start_turn(session) for session in sessions]
            if self._rng.random() < 0.8:  # Otherwise the agents are still starting.
                sessions[0].wait_for("session.updated", runId=runs[0]["id"])
            for _ in range(self._rng.randrange(6)):
                time.sleep(self._rng.uniform(0, 0.15))
                self._meddle(self._rng.choice(sessions))
            if self._rng.random() < 0.4:
                daemon.send("storage.compact")
            if self._rng.random() < 0.4:
                self._delete(max(sessions, key=lambda session: len(session.live)))
            time.sleep(self._rng.choice([0.002, 0.02, 0.2]) * self._rng.random())
            self._kill(daemon)
            for session in sessions:
                if session.id in self._sent:
                    self._sent[session.id] = max(self._sent[session.id], session.live, key=len)

    def _kill_in_recovery(self):
        with Daemon.at(self._folder) as daemon:
            process = psutil.Process(daemon.process.pid)
            while not any(file.path.endswith("eyrie.db") for file in process.open_files()):
                assert daemon.process.poll() is None, "the daemon did not start"
                time.sleep(0.001)
            time.sleep(self._rng.choice([0.01, 0.05, 0.2]) * self._rng.random())
            self.tally["in recovery"] += "with a run open" in self._kill(daemon)

    def _kill_in_rewind(self, rewinds):
        with Daemon.at(self._folder) as daemon:
            is_half_done = rewinds.interrupt_one(daemon, self._kill)
        self.tally.update({"in a rewind": 1, "with its files half put back": is_half_done})

    def _kill_in_merge(self, merges):
        with Daemon.at(self._folder) as daemon:
            is_taken_back = merges.interrupt_one(daemon, self._kill)
        self.tally.update({"in a merge": 1, "with the merge taken back": is_taken_back})

    def _prompt(self):
        return f"note({next(self._prompt_numbers)}); {self._rng.choice(SCRIPTS)}"

    def _start_turn(self, session):
        run = session.start(self._prompt())
        self._accepted[session.id].add(run["id"])
        return run

    def _meddle(self, session):
        asked = session.call("session.snapshot", limit=1)["approvals"]
        method, params = self._rng.choice(
            [
                ("queue.add", {"text": self._prompt()}),
                ("queue.resume", {}),
                ("turn.interrupt", {}),
                ("session.close", {}),
                *[
                    ("approval.respond", {"approvalId": it["approvalId"], "decision": "allow"})
                    for it in asked
                ],
            ]
        )
        session.daemon.send(method, sessionId=session.id, **params)

    def _delete(self, session):
        """The reply to a later request shows that the deletion is committed. Its own waits for the agent."""
        session.daemon.send("session.delete", sessionId=session.id)
        session.daemon.call("initialize")
        del self._sent[session.id]
        self._deleted.add(session.id)

    def _kill(self, daemon):
        """Returns what it left unfinished. That is read from a copy, so the next daemon finds the WAL."""
        daemon.kill()
        daemon.drain()
        copy = self._folder / "copy"
        shutil.copytree(self._home, copy, ignore=lambda _, names: set(names) - {"eyrie.db", "eyrie.db-wal"})
        with closing(apsw.Connection(str(copy / "eyrie.db"))) as connection:
            assert connection.pragma("integrity_check") == "ok"
            assert connection.pragma("foreign_key_check") is None
            left = [name for name, query in UNFINISHED.items() if connection.execute(query).fetchone()]
        shutil.rmtree(copy)
        self.tally.update(["kills", *left])
        self.tally["with a process alive"] += bool(processes_in(self._work))
        return left

    def _check(self, daemon):
        daemon.call("initialize")
        assert processes_in(self._work) == [], "a process outlived the next start"
        for session_id in self._deleted:
            with suppress(Refused):
                raise AssertionError(f"a deleted session is back: {Session(daemon, session_id).id}")
        notes = self._work / "notes"
        prompts = notes.read_text().split() if notes.exists() else []
        assert len(prompts) == len(set(prompts)), "a prompt was sent twice"
        sessions = [Session(daemon, session_id) for session_id in self._sent]
        for session in sessions:
            self._check_session(session)
        if self._rng.random() < 0.5:  # Otherwise the reaper may still be busy at the next kill.
            self._check_reaped(daemon)
        return sessions

    def _check_session(self, session):
        stored, sent = session.stored(), self._sent[session.id]
        assert stored[: len(sent)] == sent, "an event that a client was sent is lost or changed"
        check_log(stored)
        assert self._accepted[session.id] <= {event["runId"] for event in stored}, "an accepted turn is lost"
        entity = session.call("session.get")
        assert entity["status"] != "active"
        assert (entity["pendingRequests"], entity["lastSeq"]) == (0, len(stored))
        self.tally["events compared"] += len(sent)

    def _check_reaped(self, daemon):
        daemon.poll(lambda: daemon.call("debug.storage")["backlog"] == 0)
        assert not self._deleted & {folder.name for folder in self._home.glob("agent-events/*")}
        self._deleted.clear()
