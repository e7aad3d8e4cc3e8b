"""The kill sweep's rewinds: a turn changes many files, and the daemon is killed while it puts them back."""

import subprocess
import time

from tests.support.daemon import Daemon, Session, bare_environment
from tests.support.invariants import check_log
from tests.support.kit import only
from tests.undo.support import files_of, write

FILES = 150
TURN = f"""
with command():
    for number in range({FILES}):
        open(str(number), "w").write("turn") if number % 3 else os.remove(str(number))
    note("new")
"""


class KilledRewinds:
    def __init__(self, folder, rng):
        self._folder, self._checkout, self._rng = folder, folder / "checkout", rng
        write(self._checkout, {str(number): b"%d\r\n" % number for number in range(FILES)})
        subprocess.run(["git", "init", "-q", self._checkout], env=bare_environment(folder), check=True)
        self._before = files_of(self._checkout)

    def interrupt_one(self, daemon, kill):
        """Returns whether the kill left the files half put back."""
        session = daemon.session("fake", self._checkout)
        request = {"beforeRunId": session.turn(TURN)[0]["runId"]}
        after = files_of(self._checkout)
        daemon.send("session.rewind", sessionId=session.id, **request)
        if self._rng.random() < 0.8:
            while (self._checkout / "notes").exists():  # Files that go are dealt with first.
                assert daemon.process.poll() is None, "the daemon ended"
        time.sleep(self._rng.choice([0.002, 0.02, 0.1]) * self._rng.random())
        kill(daemon)

        with Daemon.at(self._folder) as next_daemon:
            session, left = Session(next_daemon, session.id), files_of(self._checkout)
            for name in {*self._before, *after, *left}:
                assert left.get(name) in (self._before.get(name), after.get(name)), f"{name} is torn or stray"
            self._check(session, request, left)
        return left not in (self._before, after)

    def _check(self, session, request, left):
        log = session.stored()
        check_log(log)
        assert left == self._before or not only(log, "session.rewound"), "it is logged, and was not done"
        session.call("session.rewind", **request)
        assert files_of(self._checkout) == self._before, "a second try did not finish the rewind"
        session.call("session.delete")
