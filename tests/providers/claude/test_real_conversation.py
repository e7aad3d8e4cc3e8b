"""The log and the real Claude Code agree on what was said, or a notice says that they do not."""

import shutil
import subprocess

import pytest

from tests.providers.claude.real import heard, notices, of_type, on_both_versions
from tests.support.daemon import Daemon, Session
from tests.support.mock_model import Call, Run, Say

pytestmark = pytest.mark.real_agent


def take_turn_in_terminal(sandbox, *arguments):
    argv = sandbox.command([sandbox.require("claude-code"), "-p", *arguments])
    subprocess.run(argv, env=sandbox.env, cwd=sandbox.work, stdin=subprocess.DEVNULL, check=True)


@on_both_versions
def test_a_steer_that_an_interrupt_takes_back_is_a_notice(session, sandbox):
    run = session.start(sandbox.script(Run("touch begun; perl -e 'sleep 600'")))
    asked = session.wait_for("approval.requested")
    session.call("approval.respond", approvalId=asked["approvalId"], decision="allow")
    session.daemon.poll((sandbox.work / "begun").exists)
    session.call("turn.steer", text="Pomegranate.")
    session.call("turn.interrupt")
    events = session.finish(run)
    assert (len(notices(events, "input.skipped")), events[-1]["status"]) == (1, "interrupted")
    assert not heard(sandbox, session).mentions("Pomegranate.")


@on_both_versions
def test_a_turn_from_a_terminal_is_picked_up_and_told_once(session, sandbox):
    heard(sandbox, session)
    session.turn("/cost")
    session.call("session.update", model="sonnet")
    heard(sandbox, session)
    take_turn_in_terminal(sandbox, "--resume", session.call("session.get")["providerSessionId"], "Medlar.")
    assert heard(sandbox, session).mentions("Medlar.")
    heard(sandbox, session)
    (text,) = notices(session.live, "context.diverged")
    assert all(part in text for part in ("(1)", "The agent knows them", "Medlar."))


def test_an_imported_conversation_that_went_on_in_a_terminal_is_told(daemon, sandbox):
    take_turn_in_terminal(sandbox, "Quince.")
    (path,) = sandbox.home.glob(".claude/projects/*/*.jsonl")
    imported = daemon.call("history.import", providerId="claude-code", providerSessionId=path.stem)
    take_turn_in_terminal(sandbox, "--resume", path.stem, "Medlar.")
    (text,) = notices(Session(daemon, imported["id"]).turn("Hello"), "context.diverged")
    assert "(1)" in text


@pytest.mark.parametrize(("restored", "news"), [(".eyrie", "this log lacks"), (".claude", "ends earlier")])
def test_a_home_that_is_restored_from_a_backup_is_told(sandbox, restored, news):
    sandbox.require("claude-code")
    with Daemon.in_sandbox(sandbox) as daemon:
        session = daemon.session("claude-code", cwd=sandbox.work)
        heard(sandbox, session)
    backup = shutil.copytree(sandbox.home / restored, sandbox.home / "backup")
    with Daemon.in_sandbox(sandbox) as daemon:
        assert notices(Session(daemon, session.id).turn("Medlar."), "context.diverged") == []
    shutil.rmtree(sandbox.home / restored)
    backup.rename(sandbox.home / restored)
    with Daemon.in_sandbox(sandbox) as daemon:
        (text,) = notices(Session(daemon, session.id).turn("Hello"), "context.diverged")
    assert news in text


def test_a_fork_and_a_rewind_have_the_to_do_list_as_it_was(daemon, session, sandbox):
    def create(subject):
        return Call("TaskCreate", {"subject": subject, "description": "Fruit"})

    def listed_by(session):
        prompt = sandbox.script(
            Call("TaskUpdate", {"taskId": "2", "status": "in_progress"}), Call("TaskList"), Say("Listed.")
        )
        plans = of_type(session.turn(prompt), "plan.updated")
        assert [[step["text"] for step in plan["steps"]] for plan in plans] == [["Pick", "Peel"]]
        return sandbox.requests(prompt)[-1]

    first = session.turn(sandbox.script(create("Pick"), create("Peel"), Say("Planned.")))
    second = session.turn(
        sandbox.script(Call("TaskUpdate", {"taskId": "1", "status": "deleted"}), create("Eat"))
    )
    fork = Session(daemon, session.call("session.fork", throughRunId=first[0]["runId"])["id"])
    assert listed_by(fork).mentions("#1 [pending] Pick\n#2 [in_progress] Peel")
    session.call("session.rewind", beforeRunId=second[0]["runId"], files=False)
    assert listed_by(session).mentions("#1 [pending] Pick\n#2 [in_progress] Peel")
    assert notices(session.live + fork.live, "context.diverged") == []


@on_both_versions
def test_a_fork_has_the_to_do_list_where_a_new_process_ran_only_a_command(daemon, session, sandbox):
    def fork_after(command, original):
        original.turn(command)
        return Session(daemon, original.call("session.fork")["id"])

    def has_list(session):
        prompt = sandbox.script(Call("TaskList"), Say("Listed."))
        assert of_type(session.turn(prompt), "notice") == []
        return sandbox.requests(prompt)[-1].mentions("#1 [pending] Pick")

    session.turn(sandbox.script(Call("TaskCreate", {"subject": "Pick", "description": "Fruit"})))
    session.call("session.close")
    assert has_list(fork_after("/cost", fork_after("/cost", session)))
    session.call("session.close")
    assert not has_list(fork_after("/clear", session))
