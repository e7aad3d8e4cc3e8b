"""Deleting while real processes are at work, in a real daemon."""

import os
from contextlib import closing, suppress

import apsw
import psutil
import pytest

from tests.support.board import add_hook, git, tables_with_rows
from tests.support.daemon import Daemon, Refused


@pytest.fixture
def daemon(tmp_path):
    with Daemon.at(tmp_path, GIT_CONFIG_NOSYSTEM="1") as daemon:
        yield daemon


@pytest.fixture
def started(tmp_path):
    """A pipe on which a process says its pid, so that the test need not poll for it."""
    os.mkfifo(tmp_path / "started")
    return tmp_path / "started"


def assert_nothing_left(daemon, tmp_path, process):
    while daemon.call("debug.storage")["backlog"]:
        pass
    with suppress(psutil.NoSuchProcess):
        assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    assert psutil.Process(daemon.process.pid).children(recursive=True) == []
    assert daemon.stop() == 0
    assert list(tmp_path.glob(".eyrie/*/*")) == []
    with closing(apsw.Connection(str(tmp_path / ".eyrie/eyrie.db"))) as db:
        assert tables_with_rows(db) == set()
        assert db.execute("SELECT * FROM agent_processes").fetchall() == []


def test_during_a_turn(daemon, tmp_path):
    session = daemon.session("demo", cwd=tmp_path)
    session.start("slow")
    session.wait_for("message.delta")
    [agent] = psutil.Process(daemon.process.pid).children()
    daemon.call("project.delete", projectId=session.call("session.get")["projectId"])
    daemon.wait_until(lambda: daemon.notifications[-1]["params"].get("reason") == "deleted")
    assert_nothing_left(daemon, tmp_path, agent)


def test_during_the_agents_start(daemon, tmp_path, started):
    never_ready = ["-c", f"sleep 600 & echo $! > '{started}'; while read -r line; do :; done"]
    config = {"executablePath": "/bin/sh", "args": never_ready}
    daemon.call("provider.add", providerId="mute", kind="demo", config=config)
    session = daemon.session("mute", cwd=tmp_path)
    session.start("Hello")
    command = psutil.Process(int(started.read_text()))
    daemon.call("project.delete", projectId=session.call("session.get")["projectId"])
    assert_nothing_left(daemon, tmp_path, command)


def begin_endless_worktree(daemon, repository, started):
    add_hook(repository, "post-checkout", f"echo $$ > '{started}'; exec sleep 600")
    project = daemon.call("project.create", name="Project", trusted=True)
    task = daemon.call("task.create", projectId=project["id"], title="Task")
    repo = daemon.call("repo.create", path=str(repository))
    request_id = daemon.send("worktree.create", taskId=task["id"], repoId=repo["id"])
    return project, request_id, psutil.Process(int(started.read_text()))


def test_during_worktree_create(daemon, tmp_path, repository, started):
    project, request_id, hook = begin_endless_worktree(daemon, repository, started)
    assert daemon.call("worktree.list") == {"items": []}
    daemon.call("project.delete", projectId=project["id"])
    with pytest.raises(Refused, match=r"task\.notFound"):
        daemon.result(request_id)
    assert_nothing_left(daemon, tmp_path, hook)
    assert git(repository, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert len(git(repository, "worktree", "list").splitlines()) == 1


def test_while_one_worktree_of_a_repo_is_in_use_and_another_is_being_made(
    daemon, tmp_path, repository, started
):
    project = daemon.call("project.create", name="Project", trusted=True)
    repo = daemon.call("repo.create", path=str(repository))
    older, newer = (daemon.call("task.create", projectId=project["id"], title=title) for title in "ab")
    daemon.call("worktree.create", taskId=older["id"], repoId=repo["id"])
    add_hook(repository, "post-checkout", f"echo $$ > '{started}'; exec sleep 600")
    daemon.send("worktree.create", taskId=newer["id"], repoId=repo["id"])
    hook = psutil.Process(int(started.read_text()))
    daemon.call("project.delete", projectId=project["id"])
    assert_nothing_left(daemon, tmp_path, hook)


def test_a_worktree_that_shutdown_cut_off_goes_at_the_next_start(daemon, tmp_path, repository, started):
    project, _, hook = begin_endless_worktree(daemon, repository, started)
    assert daemon.stop() == 0
    with Daemon.at(tmp_path, GIT_CONFIG_NOSYSTEM="1") as successor:
        while list(tmp_path.glob(".eyrie/worktrees/*")):
            assert successor.call("worktree.list") == {"items": []}
        successor.call("project.delete", projectId=project["id"])
        assert_nothing_left(successor, tmp_path, hook)


def test_a_setup_that_outlived_its_daemon_is_stopped_and_has_failed(daemon, tmp_path, repository, started):
    project = daemon.call("project.create", name="Project")
    task = daemon.call("task.create", projectId=project["id"], title="Task")
    repo = daemon.call("repo.create", path=str(repository))
    daemon.call("repo.update", repoId=repo["id"], setup=f"echo $$ > '{started}'; exec sleep 600")
    worktree = daemon.call("worktree.create", taskId=task["id"], repoId=repo["id"])
    command = psutil.Process(int(started.read_text()))
    daemon.kill()
    with Daemon.at(tmp_path, GIT_CONFIG_NOSYSTEM="1") as successor:
        assert successor.call("worktree.get", worktreeId=worktree["id"])["setup"]["status"] == "failed"
        successor.call("project.delete", projectId=project["id"])
        assert_nothing_left(successor, tmp_path, command)
