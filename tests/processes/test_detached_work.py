"""What stops with an agent, and what is the user's. Each process is a `sleep` that its number names."""

import shutil
import sys
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.daemon import EYRIE, Daemon, Session
from tests.support.fake_agent import add_fake_agent
from tests.support.mock_model import Run, Say
from tests.support.sandbox import sleeps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses setsid")

DETACHING = """
setsid nohup sleep 4001 >/dev/null 2>&1 &
setsid sleep 4002 &
setsid sh -c 'sleep 0.2; setsid sleep 4003 & sleep 4004' >log 2>&1 &
setsid bash -c 'sleep 4005 &' >log 2>&1
"""
DETACHED = {4001, 4002, 4003, 4004, 4005}
STUBBORN = "trap 'touch asked' TERM; env -i sleep 5002 & sleep 5001; while :; do sleep 5003; done"


def bash(script, then=""):
    """As the real agents run a command."""
    pipes = "stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL"
    options = f"{pipes}, start_new_session=True"
    return f"command = subprocess.Popen(['bash', '-c', {script!r}], {options}); command{then}\n"


def end(how, session, sandbox, stack):
    """Returns the session, which after a kill belongs to the next daemon."""
    daemon = session.daemon
    [agent] = psutil.Process(daemon.process.pid).children()
    if how == "close":
        session.call("session.close")
    elif how == "interrupt":
        session.call("turn.interrupt")
    elif how == "agent killed":
        agent.kill()
        daemon.poll(lambda: session.call("session.get")["status"] == "error")
    else:
        daemon.kill()
        if how == "both killed":
            with suppress(psutil.NoSuchProcess):
                agent.kill()
        return Session(stack.enter_context(Daemon.in_sandbox(sandbox)), session.id)
    return session


@pytest.mark.parametrize("how", ["interrupt", "agent killed", "daemon killed", "both killed"])
def test_commands_are_asked_then_killed_and_what_detached_stays(sandbox, how):
    with ExitStack() as stack:
        daemon = stack.enter_context(Daemon.in_sandbox(sandbox))
        add_fake_agent(daemon)
        session = daemon.session("fake", sandbox.work)
        finished = bash(DETACHING + "nohup sleep 4006 & sleep 5000 &", ".wait()")
        session.start(finished + bash(STUBBORN) + "time.sleep(600)")
        daemon.poll(lambda: sleeps(sandbox) == DETACHED | {4006, 5000, 5001, 5002})
        session = end(how, session, sandbox, stack)

        assert sleeps(sandbox) == DETACHED | {4006}
        assert (sandbox.work / "asked").exists()
        [notice] = [event for event in session.stored() if event.get("code") == "process.stopped"]
        assert "`sleep 5000`" in notice["text"]


def test_a_turn_warns_once_of_the_jobs_that_will_not_outlive_the_agent(sandbox):
    with Daemon.in_sandbox(sandbox) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", sandbox.work)
        command = bash(DETACHING + "nohup sleep 4006 & sleep 5000 &", ".wait()")
        session.start(command + "ask()")
        daemon.poll(lambda: sleeps(sandbox) == DETACHED | {4006, 5000})
        approval = session.wait_for("approval.requested")
        session.call("approval.respond", approvalId=approval["approvalId"], decision="allow")
        session.wait_for("run.completed")
        session.turn("call_tools(1)")

        [notice] = [event for event in session.live if event.get("code") == "process.left"]
        assert notice["runId"] == approval["runId"]
        assert "with the agent: `sleep 5000`. " in notice["text"]


def test_a_command_with_no_environment_is_found_after_the_agent_and_the_daemon_have_died(sandbox):
    with ExitStack() as stack:
        daemon = stack.enter_context(Daemon.in_sandbox(sandbox))
        add_fake_agent(daemon)
        session = daemon.session("fake", sandbox.work)
        session.turn("start_command(env={}, start_new_session=True)")
        [command] = psutil.Process(daemon.process.pid).children()[0].children()
        session.turn("time.sleep(0.5)")
        end("both killed", session, sandbox, stack)

        assert command not in sandbox.processes()


def test_a_daemon_that_forks_twice_and_redirects_nothing_stays(sandbox):
    forks = "os.fork() or os.setsid() or os.fork() or os.execvp('sleep', ['sleep', '4001'])"
    with Daemon.in_sandbox(sandbox) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", sandbox.work)
        session.turn(bash(f'{sys.executable} -c "import os; {forks}"; sleep 0.5', ".wait()"))
        daemon.poll(lambda: sleeps(sandbox))
        time.sleep(0.1)  # Start times are coarse, so one this new would pass for a command just begun.
        session.call("session.close")

        assert sleeps(sandbox) == {4001}


def test_a_copy_of_a_home_leaves_the_originals_agent_alone(sandbox):
    with Daemon.in_sandbox(sandbox) as daemon:
        session = daemon.session("demo", sandbox.work)
        run = session.start("write")
        approval = session.wait_for("approval.requested")
        copy = shutil.copytree(sandbox.eyrie_home, sandbox.home / "copy")
        with Daemon(sandbox.command([EYRIE, "serve"]), {**sandbox.env, "EYRIE_HOME": str(copy)}) as other:
            assert other.call("run.get", runId=run["id"])["status"] == "failed"
        session.call("approval.respond", approvalId=approval["approvalId"], decision="deny")

        assert session.finish(run)[-1]["status"] == "completed"


@pytest.mark.real_agent
@pytest.mark.parametrize("how", ["close", "agent killed", "daemon killed"])
@pytest.mark.parametrize("provider_id", ["claude-code", "codex"])
def test_a_real_agents_commands_stop_and_what_they_detached_stays(sandbox, provider_id, how):
    sandbox.require(provider_id)
    with ExitStack() as stack:
        daemon = stack.enter_context(Daemon.in_sandbox(sandbox))
        session = daemon.session(provider_id, sandbox.work, sessionConfig={"mode": "full"})
        session.start(sandbox.script(Run(DETACHING + "sleep 0.5"), Run("sleep 5001; true"), Say("No.")))
        daemon.poll(lambda: sleeps(sandbox) == DETACHED | {5001})
        end(how, session, sandbox, stack)

        assert sleeps(sandbox) == DETACHED
