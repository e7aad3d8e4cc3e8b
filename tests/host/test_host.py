import os
import resource
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from eyrie_trio import host
from eyrie_trio.protocol.limits import LIVE_SESSIONS_MAX
from eyrie_trio.protocol.scalars import new_id
from tests.support.daemon import EYRIE, Daemon, bare_environment, eventually


def until_started(process, env):
    """`Popen` returns a moment before the new program's environment can be seen."""
    seen = psutil.Process(process.pid)
    eventually(lambda: seen.cmdline() == process.args and seen.environ() == env)


@pytest.fixture
def sleeper():
    started = []

    def start(stdout=subprocess.PIPE, **env):
        started.append(
            subprocess.Popen(["/bin/sleep", "600"], env=env, stdout=stdout, start_new_session=True)
        )
        until_started(started[-1], env)
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows another process's limits")
def test_a_daemon_that_starts_with_256_open_files_makes_room_for_all_its_sessions(tmp_path):
    argv = ["/bin/sh", "-c", 'ulimit -S -n 256; exec "$0" serve', EYRIE]
    with Daemon(argv, bare_environment(tmp_path)) as daemon:
        daemon.call("initialize")
        soft, hard = psutil.Process(daemon.process.pid).rlimit(resource.RLIMIT_NOFILE)

    assert soft >= min(hard, 8 * LIVE_SESSIONS_MAX)


def test_a_lock_has_one_holder_and_no_child_keeps_it(tmp_path):
    held = host.try_lock(tmp_path / "lock")
    assert host.try_lock(tmp_path / "lock") is None

    with subprocess.Popen(
        ["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, close_fds=False
    ) as child:
        os.write(child.stdin.fileno(), b"!")
        child.stdout.read(1)  # It has finished starting.
        held.close()
        host.try_lock(tmp_path / "lock").close()


def test_a_tree_is_found_by_its_tag_or_by_its_leader(sleeper):
    tag = new_id()
    tagged, leader = sleeper(**{host.AGENT_TAG_VARIABLE: tag}), sleeper()
    other = sleeper(**{host.AGENT_TAG_VARIABLE: new_id()})
    host.stop_abandoned([host.ProcessTree(tag, sightings=()), host.identify(new_id(), leader.pid)], 60)

    assert (tagged.wait(), leader.wait(), other.poll()) == (-15, -15, None)


def test_a_command_too_new_to_be_noted_is_stopped_though_it_took_its_shells_place(sleeper):
    tag = {host.AGENT_TAG_VARIABLE: new_id()}
    command = sleeper(**tag, _="/bin/sleep")
    detached = [sleeper(**tag, _="/usr/bin/setsid"), sleeper(**tag, _="/usr/bin/python3")]
    detached.append(sleeper(subprocess.DEVNULL, **tag, _="/bin/sleep"))
    host.stop_abandoned([host.ProcessTree(*tag.values(), sightings=())], 60)

    assert command.poll() == -15
    assert [process.poll() for process in detached] == [None] * 3


def test_a_new_program_that_writes_to_a_file_is_a_command_only_if_it_is_a_shell(sleeper, tmp_path):
    """dash leaves no word in `_`, so nothing else tells of `setsid -f sleep 600 >log`."""
    tag = {host.AGENT_TAG_VARIABLE: new_id()}
    with open(tmp_path / "log", "wb") as log:
        detached = sleeper(log, **tag)
        argv = ["/bin/sh", "-c", "read line"]
        shell = subprocess.Popen(argv, env=tag, stdin=subprocess.PIPE, stdout=log, start_new_session=True)
    with shell:
        until_started(shell, tag)
        host.stop_abandoned([host.ProcessTree(*tag.values(), sightings=())], 60)

        assert (shell.poll(), detached.poll()) == (-15, None)


HALF_DEAD_AGENT = """
import ctypes, subprocess, threading, time
command = subprocess.Popen(["/bin/sleep", "600"], stdout=subprocess.PIPE, start_new_session=True)
print(command.pid, flush=True)
threading.Thread(target=time.sleep, args=[600]).start()
time.sleep(0.2)
ctypes.CDLL(None).pthread_exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a process whose threads are ending")
def test_a_look_at_an_agent_that_is_dying_does_not_hide_its_newest_command():
    tag = new_id()
    argv, env = [sys.executable, "-c", HALF_DEAD_AGENT], {host.AGENT_TAG_VARIABLE: tag}
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, start_new_session=True) as agent:
        tree = host.identify(tag, agent.pid)
        command = psutil.Process(int(agent.stdout.readline()))
        eventually(lambda: psutil.Process(agent.pid).status() == psutil.STATUS_ZOMBIE)
        tree = host.look_at(tree)
        agent.kill()
    host.stop_abandoned([tree], 60)

    with suppress(psutil.NoSuchProcess):
        status = command.status()
        command.kill()
        assert status == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("error", [SystemError, RuntimeError])
def test_a_process_that_psutil_fails_to_read_does_not_keep_a_tree_from_stopping(sleeper, monkeypatch, error):
    """As it fails on macOS."""

    def fail(_process):
        raise error

    leader = sleeper()
    for name in ("environ", "cmdline", "exe"):
        monkeypatch.setattr(psutil.Process, name, fail)
    host.stop_abandoned([host.identify(new_id(), leader.pid)], 60)

    assert leader.wait() == -15


def test_a_process_that_only_has_a_dead_agents_pid_is_spared(sleeper):
    stranger = sleeper()
    earlier = host.identify(new_id(), stranger.pid).started_at - 1
    host.stop_abandoned(
        [host.ProcessTree(new_id(), stranger.pid, earlier, [(stranger.pid, earlier, earlier)])], 0
    )

    assert stranger.poll() is None


async def test_a_program_such_as_git_stops_with_its_children_but_not_with_a_daemon_of_its_own():
    script = """
import subprocess, time
for is_daemon in False, True:
    print(subprocess.Popen(["/bin/sleep", "600"], start_new_session=is_daemon).pid, flush=True)
time.sleep(600)"""
    tag = new_id()
    program = await host.spawn_tree([sys.executable, "-c", script], "/", {}, tag)
    async with program.stdin, program.stdout, program.stderr:
        printed = b""
        while printed.count(b"\n") < 2:
            printed += await program.stdout.receive_some()
        child, daemon = (psutil.Process(int(pid)) for pid in printed.split())
        await host.stop_tree(program, host.ProcessTree(tag), 60)
    daemon_status = daemon.status()
    daemon.kill()

    assert daemon_status != psutil.STATUS_ZOMBIE
    child.wait(60)
