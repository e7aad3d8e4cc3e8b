import signal

import pytest

NOTE = "eyrie-demo.txt"


def test_in_a_pipe_stdout_has_the_answer_and_stderr_the_rest(eyrie):
    done = eyrie("run", "--provider", "demo", "hello")
    assert done.stdout.startswith("Hello! I am the **demo agent**.")
    assert done.stdout.count("Hello!") == 1
    assert "I will look at the working directory" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr


def test_json_is_every_event_of_the_turn_and_stdin_joins_the_prompt(eyrie):
    events = eyrie.events("run", "-p", "demo", "Review:", "-", stdin="存储\n")
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert events[0]["text"] == "Review:\n\n存储"
    assert (events[-1]["type"], events[-1]["status"]) == ("run.completed", "completed")


def test_a_session_goes_on_by_prefix_or_by_directory(eyrie):
    assert "--continue" in eyrie("run", "-p", "demo", "--continue", "hello", code=3).stderr
    session_id = eyrie.new_session()
    by_prefix = eyrie.events("run", "--session", session_id[:4], "one")
    by_directory = eyrie.events("run", "--continue", stdin="two")
    assert {event["sessionId"] for event in by_prefix + by_directory} == {session_id}
    assert by_directory[0]["text"] == "two"
    assert "fork" in eyrie("run", "-s", session_id, "-p", "other", "hello", code=2).stderr


def test_with_no_terminal_an_approval_is_denied_and_the_way_to_allow_it_works(eyrie):
    assert "--mode acceptEdits" in eyrie("run", "-p", "demo", "write").stderr
    assert not (eyrie.work / NOTE).exists()
    eyrie("run", "--continue", "--mode", "acceptEdits", "write")
    assert (eyrie.work / NOTE).exists()


def test_flags_reach_the_session_and_its_project(eyrie):
    (eyrie.work / "sub").mkdir()
    eyrie("run", "-p", "demo", "--cwd", "sub", "--model", "scripted", "--mode", "plan", "--trust", "ask")
    [session] = eyrie.json("session", "list")
    assert session["cwd"] == str(eyrie.work / "sub")
    assert (session["model"], session["sessionConfig"]["mode"]) == ("scripted", "plan")
    assert eyrie.json("project", "show", session["projectId"])["trusted"]


def test_a_turn_that_fails_exits_with_1_and_says_why(eyrie):
    eyrie("provider", "update", "demo", "--", "/bin/false")
    assert "Failed:" in eyrie("run", "-p", "demo", "hello", code=1).stderr


def test_a_refused_prompt_leaves_no_empty_session(eyrie):
    (eyrie.work / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert "provider.unsupported" in eyrie("run", "-p", "demo", "--image", "a.png", "hello", code=1).stderr
    assert eyrie.json("session", "list") == []


def test_sigint_interrupts_the_turn(eyrie):
    with eyrie.start("run", "-p", "demo", "slow") as process:
        assert process.stdout.readline().startswith("1. Still counting")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert eyrie.json("session", "list")[0]["lastRunStatus"] == "interrupted"


def test_a_closed_pipe_ends_the_command_quietly(eyrie):
    with eyrie.start("run", "-p", "demo", "--json", "slow") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait() == 141
        assert process.stderr.read() == ""


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run", "-p", "demo"], "Give a prompt"),
        (["run", "-p", "demo", "--cwd", "absent", "hello"], "does not exist"),
        (["run", "-p", "demo", "--image", __file__, "hello"], "not named like an image"),
        (["call", "session.list", "{"], "not JSON"),
    ],
)
def test_a_mistake_is_named_before_any_daemon_starts(eyrie, arguments, complaint):
    assert complaint in eyrie(*arguments, code=2).stderr
    assert not eyrie.home.exists()
