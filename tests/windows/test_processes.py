"""Agents in job objects, under a real daemon."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from eyrie_trio import host
from eyrie_trio.protocol.scalars import new_id
from tests.support.daemon import Daemon, Session, eventually
from tests.support.fake_agent import ARGS, add_fake_agent, processes_in

SLEEP = [sys.executable, "-Sc", "import time; time.sleep(600)"]


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "work").mkdir()
    yield folder
    for process in processes_in(folder):
        with suppress(psutil.Error):
            process.kill()


def left_behind(argv, flags=0):
    """A script in which a command starts `argv` and ends."""
    command = f"import subprocess as s; s.Popen({argv!r}, stdin=s.DEVNULL, creationflags={flags})"
    return f"subprocess.run([sys.executable, '-Sc', {command!r}], stdin=subprocess.DEVNULL)\n"


def test_a_killed_daemon_takes_its_agents_with_it_and_the_next_recovers_the_turn(tmp_path, work):
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", work)
        run = session.start(left_behind(SLEEP) + "start_command(env={}); say('Working.'); hang()")
        session.wait_for("message.completed")
        assert len(processes_in(work)) == 3
        daemon.kill()
    eventually(lambda: not processes_in(work))

    with Daemon.at(tmp_path) as restarted:
        again = Session(restarted, session.id)
        assert again.stored()[: len(session.live)] == session.live
        assert again.finish(run)[-1]["status"] != "completed"
        assert again.turn("say('Back.')")[-1]["status"] == "completed"
        again.check()


def test_closing_a_session_ends_its_jobs_with_a_notice_and_spares_what_has_detached_itself(tmp_path, work):
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", work)
        session.turn(
            left_behind([*SLEEP, "job"])
            + left_behind([*SLEEP, "server"], subprocess.DETACHED_PROCESS)
            + "start_command(creationflags=subprocess.DETACHED_PROCESS)"
        )
        assert len(processes_in(work)) == 4
        session.call("session.close")
    with Daemon.at(tmp_path) as restarted:
        events = Session(restarted, session.id).turn("pass")

    assert [process.cmdline()[-1] for process in processes_in(work)] == ["server"]
    [notice] = [event["text"] for event in events if event.get("code") == "process.stopped"]
    assert " job`" in notice
    assert "server" not in notice


def test_what_runs_under_nohup_gets_no_ctrl_c_that_is_meant_for_a_job_on_its_console(tmp_path, work):
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", work)
        as_git_bash_does = "import os; os.environ['_'] = '/usr/bin/nohup'\n"
        session.turn(left_behind([*SLEEP, "job"]) + as_git_bash_does + left_behind([*SLEEP, "server"]))
        session.call("session.close")

    assert [process.cmdline()[-1] for process in processes_in(work)] == ["server"]


async def test_a_program_is_asked_with_ctrl_c_before_it_is_killed(work):
    script = """
import signal, sys, time
signal.signal(signal.SIGINT, lambda *_: sys.exit(5))
print(flush=True)
while True: time.sleep(0.05)"""
    program = await host.spawn_tree([sys.executable, "-Sc", script], str(work), {}, new_id())
    async with program.stdin, program.stdout, program.stderr:
        await program.stdout.receive_some()
        await host.stop_tree(program, host.ProcessTree(""), 60)

    assert program.returncode == 5


def test_a_process_that_a_dead_daemon_had_not_yet_put_in_a_job_is_ended():
    tags = [host.new_tag(new_id()), host.new_tag(new_id())]
    ours, other = (subprocess.Popen(SLEEP, env={host.AGENT_TAG_VARIABLE: tag}) for tag in tags)
    with ours, other:
        eventually(lambda: host.AGENT_TAG_VARIABLE in psutil.Process(ours.pid).environ())
        host.stop_abandoned([host.ProcessTree(tags[0])], 0)
        ours.wait(60)
        is_spared = other.poll() is None
        other.kill()

    assert is_spared


def test_an_agent_behind_a_shim_gets_its_arguments_as_they_are(tmp_path, work):
    odd = ['a&echo b>stray "c" %PATH% ^ \\', "中文"]
    (tmp_path / "agent.cmd").write_text(f'@"{sys.executable}" %*')
    start = "import json; note(json.dumps([sys.argv[1:3], os.environ['MIXED']]))"
    env = {"FAKE_AGENT_START": start, "Mixed": "provider", "Path": str(tmp_path)}
    with Daemon.at(tmp_path, MIXED="daemon") as daemon:
        config = {"executablePath": "agent", "args": [*ARGS, *odd], "env": env}
        daemon.call("provider.add", providerId="fake", kind="claude-code", config=config)

        assert daemon.session("fake", work).turn("pass")[-1]["status"] == "completed"
    assert json.loads((work / "notes").read_text().splitlines()[0]) == [odd, "provider"]
    assert not (work / "stray").exists()


def test_any_other_batch_file_is_refused_with_advice(tmp_path, work):
    (tmp_path / "agent.bat").write_text("echo ran > ran\nagent.exe %*")
    with Daemon.at(tmp_path) as daemon:
        config = {"executablePath": str(tmp_path / "agent.bat")}
        daemon.call("provider.add", providerId="fake", kind="claude-code", config=config)

        assert "config.executablePath" in daemon.session("fake", work).turn("pass")[-1]["error"]["message"]
    assert list(work.iterdir()) == []


def test_nodes_own_npx_is_seen_through_and_the_current_directory_is_never_searched(work, monkeypatch):
    folder = Path(sys.executable).parent
    (work / "npx.exe").touch()
    monkeypatch.chdir(work)
    npx = host.find_program("npx", f".;{folder}")

    assert host.command_for(npx, {"PATH": ""}) == [
        str(folder / "node.exe"),
        str(folder / "node_modules/npm/bin/npx-cli.js"),
    ]
    monkeypatch.undo()
