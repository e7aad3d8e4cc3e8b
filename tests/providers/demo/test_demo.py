"""The demo agent, as a real process behind a real daemon."""

import pytest

from tests.support.daemon import Daemon


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def session(tmp_path, work):
    with Daemon.at(tmp_path) as daemon:
        session = daemon.session("demo", cwd=work)
        yield session
        session.check()


def reply(events):
    return [event["text"] for event in events if event["type"] == "message.completed"][-1]


def test_hello_lists_the_directory_and_needs_no_approval(session, work):
    (work / "json.py").write_text("raise SystemExit('The project stood in for a module.')")
    (work / "CLAUDE.md").touch()
    events = session.turn("hello @json.py")
    assert events[-1]["status"] == "completed"
    assert session.wait_for("tool.completed")["output"] == "CLAUDE.md\njson.py"
    assert session.wait_for("message.delta")["role"] == "reasoning"
    assert all(word in reply(events) for word in ("scripted", "`write`", "`ask`", "`slow`"))
    assert "notice" not in [event["type"] for event in events]


@pytest.mark.parametrize(("decision", "status"), [("allow", "completed"), ("deny", "denied")])
def test_write_asks_first(session, work, decision, status):
    run = session.start("Write something")
    approval = session.wait_for("approval.requested")
    session.call("approval.respond", approvalId=approval["approvalId"], decision=decision)
    session.finish(run)
    assert session.wait_for("tool.completed")["status"] == status
    written = [approval["diffs"][0]["newText"]] if decision == "allow" else []
    assert [path.read_text() for path in work.iterdir()] == written


def test_write_never_overwrites_even_a_file_that_appears_while_it_asks(session, work):
    run = session.start("write")
    approval = session.wait_for("approval.requested")
    (work / "eyrie-demo.txt").write_text("mine")
    session.call("approval.respond", approvalId=approval["approvalId"], decision="allow")
    session.finish(run)
    assert "already there" in reply(session.turn("write"))
    assert (work / "eyrie-demo.txt").read_text() == "mine"


@pytest.mark.parametrize(("mode", "writes"), [("plan", False), ("acceptEdits", True)])
def test_write_follows_the_mode(session, work, mode, writes):
    session.call("session.update", sessionConfig={"mode": mode})
    session.turn("write")
    assert (work / "eyrie-demo.txt").exists() == writes


def test_ask_repeats_the_answer(session):
    run = session.start("ask")
    session.call(
        "input.respond", inputId=session.wait_for("input.requested")["inputId"], answers={"q1": ["Owl"]}
    )
    assert "Owl" in reply(session.finish(run))


def test_slow_can_be_interrupted_and_the_session_resumed(session):
    run = session.start("slow")
    session.wait_for("message.delta")
    session.call("turn.interrupt")
    events = session.finish(run)
    assert (events[-1]["status"], reply(events)[:2]) == ("interrupted", "1.")
    conversation = session.call("session.close")["providerSessionId"]
    assert reply(session.turn("hello")).startswith("Hello again")
    assert session.call("session.get")["providerSessionId"] == conversation
