import os
import signal
import subprocess
import sys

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
    assert "fork" in eyrie("run", "-s", session_id, "-p", "cod", "hello", code=2).stderr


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
    eyrie("provider", "update", "demo", "--", sys.executable, "-Sc", "raise SystemExit(1)")
    assert "Failed:" in eyrie("run", "-p", "demo", "hello", code=1).stderr


def test_a_refused_prompt_leaves_no_empty_session(eyrie):
    (eyrie.work / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert "provider.unsupported" in eyrie("run", "-p", "demo", "--image", "a.png", "hello", code=1).stderr
    assert eyrie.json("session", "list") == eyrie.json("task", "list") == []


def test_the_task_of_a_new_session_is_named_after_its_first_prompt(eyrie):
    eyrie("run", "-p", "demo", "Say hello\nin two lines")
    eyrie("run", "--continue", "again")
    [task] = eyrie.json("task", "list")
    assert task["title"] == "Say hello"
    eyrie("run", "-p", "demo", "--task", task["id"], "something else")
    assert eyrie.json("task", "list") == [task]


def test_a_prompt_saved_on_windows_loses_its_mark_and_its_last_line_end(eyrie):
    saved = "\ufeffone\r\ntwo\r\n".replace(os.linesep, "\n")  # A text pipe writes the system's line ends.
    events = eyrie.events("run", "-p", "demo", stdin=saved)
    assert events[0]["text"] == "one\r\ntwo"


def test_sigint_interrupts_the_turn(eyrie):
    with eyrie.start("run", "-p", "demo", "slow") as process:
        assert process.stdout.readline().startswith("1. Still counting")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert eyrie.json("session", "list")[0]["lastRunStatus"] == "interrupted"


def test_a_second_sigint_does_not_wait_for_a_daemon_that_is_stuck(eyrie):
    with eyrie.start("run", "-p", "demo", "slow") as process:
        process.stdout.readline()
        daemon = eyrie.json("call", "initialize")["pid"]
        os.kill(daemon, signal.SIGSTOP)
        try:
            process.send_signal(signal.SIGINT)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(signal.SIGINT)
            assert process.wait(10) == 130
        finally:
            os.kill(daemon, signal.SIGCONT)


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


@pytest.mark.parametrize(
    ("script", "code", "complaint"),
    [
        (r"printf '\377\376h\0i\0' | eyrie run -p demo", 2, "not UTF-8"),
        ("eyrie run -p demo <&-", 2, "Give a prompt"),
        ("eyrie call session.list - <&-", 2, "not JSON"),
        ("mkdir gone && cd gone && rmdir ../gone && eyrie run -p demo hello", 2, "no longer exists"),
        ("eyrie schema 1</dev/null", 1, "Bad file descriptor"),
    ],
)
def test_unusable_surroundings_are_named(eyrie, script, code, complaint):
    assert complaint in eyrie.run(["/bin/sh", "-c", script], code=code).stderr


def test_json_loses_nothing_in_a_locale_that_is_not_utf_8(eyrie):
    eyrie.in_process = False
    eyrie.env |= {"LC_ALL": "C", "PYTHONUTF8": "0"}
    assert eyrie.events("run", "-p", "demo", "存储")[0]["text"] == "存储"


def test_a_worktree_is_made_in_the_repositorys_own_project_with_its_trust(eyrie):
    eyrie.run(["sh", "-c", "git init -q && git -c user.name=a -c user.email=a commit -qm a --allow-empty"])
    first = eyrie.new_session("--trust")
    eyrie("run", "-p", "demo", "--worktree", "--mode", "acceptEdits", "write it")

    [worktree], [project] = eyrie.json("worktree", "list"), eyrie.json("project", "list")
    [session] = [each for each in eyrie.json("ls") if each["id"] != first]
    assert (session["cwd"], session["projectId"], project["trusted"]) == (
        worktree["path"],
        project["id"],
        True,
    )
    assert worktree["branch"].startswith("eyrie/write-it-")
    assert os.path.exists(os.path.join(worktree["path"], NOTE))
    assert not (eyrie.work / NOTE).exists()
    assert len(eyrie.json("task", "show", session["taskId"])["workingDirs"]) == 1

    with eyrie.terminal("run", "-p", "demo", "-w") as terminal:
        terminal.wait_for("Ctrl-D leaves")
        terminal.type("\x04")
        assert terminal.finish() == 0
    assert len(eyrie.json("worktree", "list")) == 2  # The user may have begun to work there.


def test_a_worktree_that_cannot_be_made_leaves_no_session(eyrie):
    assert "not a git repository" in eyrie("run", "-p", "demo", "-w", "hello", code=1).stderr
    eyrie("run", "-w", "-c", "hello", code=2)
    eyrie("run", "-w", "--ephemeral", "hello", code=2)
    assert eyrie.json("ls") == eyrie.json("task", "list") == []


def test_a_session_is_found_from_a_subfolder_or_chosen_from_a_list(eyrie, tmp_path):
    eyrie.run(["git", "init", "-q"])
    eyrie("run", "-p", "demo", "older")
    eyrie("run", "-p", "demo", "newer")
    eyrie("run", "-p", "demo", "--cwd", tmp_path, "elsewhere")
    eyrie.work /= "sub"
    eyrie.work.mkdir()
    assert "Turn 2 ·" in eyrie("run", "-c", "again").stderr
    assert "needs a terminal" in eyrie("run", "--resume", "again", code=2).stderr

    with eyrie.terminal("run", "--resume", "again") as terminal:
        terminal.wait_for("which?")
        terminal.type("3\n")
        terminal.wait_for("which?", 2)
        terminal.type("2\n")
        assert terminal.finish() == 0
    assert "elsewhere" not in terminal.text
    chosen = eyrie.json("ls")[0]
    assert chosen["title"] == "older"
    assert "Turn 3 ·" in eyrie("run", "--resume", chosen["id"][:8], "again").stderr
    assert "Turn 3\n> again" in eyrie("session", "show").stdout


def test_a_session_of_a_folder_above_is_pointed_out_and_removed_only_by_name(eyrie):
    eyrie.run(["git", "init", "-q"])
    short_id = eyrie.new_session()[:8]
    eyrie.work /= "sub"
    eyrie.work.mkdir()
    assert "The latest session works in" in eyrie("session", "close").stderr
    assert short_id in eyrie("session", "archive", code=3).stderr
    with eyrie.terminal("rm") as terminal:
        assert terminal.finish() == 3
    assert "Archived" in eyrie("session", "archive", short_id).stdout


def test_a_prompt_after_p_gets_a_hint(eyrie):
    assert "needs no flag" in eyrie("run", "-p", "fix the test", code=2).stderr
    assert "needs no flag" in eyrie("run", "-p", "fix", "it", code=3).stderr
