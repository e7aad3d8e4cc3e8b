"""A real daemon is killed in the middle of a turn."""

import os
import time

import pytest

from tests.support.daemon import Daemon, Refused, Session
from tests.support.fake_agent import add_fake_agent
from tests.undo.support import files_of, write

TURN = """
with command():
    open("edited.txt", "w").write("turn")
    os.remove("untracked")
say("Done so far.")
time.sleep(600)
"""


@pytest.mark.parametrize("is_edited_since", [False, True])
def test_the_next_daemon_can_take_the_turn_back_but_spares_later_work(tmp_path, repository, is_edited_since):
    write(repository, {"untracked": b"mine"})
    before = files_of(repository)
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", repository)
        run = session.start(TURN)
        session.wait_for("message.delta")
        session.call("events.list")  # So the daemon is done with that event.
        daemon.kill()
    if is_edited_since:
        write(repository, {"kept.txt": b"while it was down"})
        os.utime(repository / "kept.txt", (later := time.time() + 1, later))  # However coarse the clock.

    with Daemon.at(tmp_path) as daemon:
        session = Session(daemon, session.id)
        assert len(daemon.call("run.diff", runId=run["id"])) == 2 + is_edited_since
        if is_edited_since:
            with pytest.raises(Refused, match="while the daemon was down"):
                session.call("session.rewind", beforeRunId=run["id"])
            session.call("session.rewind", beforeRunId=run["id"], paths=["edited.txt", "untracked"])
            before["kept.txt"] = b"while it was down", False
        else:
            session.call("session.rewind", beforeRunId=run["id"])

    assert files_of(repository) == before
    assert list(tmp_path.glob("*/file-snapshots/scratch/*")) == []


def test_an_edit_that_the_user_made_while_an_approval_waited_outlasts_the_kill_and_the_rewind(
    tmp_path, repository
):
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", repository)
        write(repository, {"untracked": b"mine"})
        expected = files_of(repository) | {"kept.txt": (b"user", False)}
        run = session.start("ask()" + TURN)
        asked = session.wait_for("approval.requested")
        write(repository, {"kept.txt": b"user"})
        session.call("approval.respond", approvalId=asked["approvalId"], decision="allow")
        session.wait_for("message.delta")
        session.call("events.list")
        daemon.kill()

    with Daemon.at(tmp_path) as daemon:
        Session(daemon, session.id).call("session.rewind", beforeRunId=run["id"])

    assert files_of(repository) == expected
