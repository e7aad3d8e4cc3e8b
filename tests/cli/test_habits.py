"""What hands that are used to other commands expect."""

import json
import zipfile

import pytest

from tests.cli.shell import EYRIE
from tests.support.daemon import Daemon


def test_short_names_help_and_several_ids(eyrie):
    first, second, third = [eyrie("session", "create", "-p", "de").stdout.strip() for _ in range(3)]
    assert eyrie("help", "session", "rm").stdout.startswith("Usage: eyrie session rm")
    assert len(eyrie.json("session", "close", first, second)) == 2
    assert "'absent'" in eyrie("session", "rm", first, "absent", second, code=3).stderr
    assert "Name the session" in eyrie("rm", code=2).stderr
    assert "Name the session" in eyrie("rm", "--yes", code=2).stderr
    assert [session["id"] for session in eyrie.json("ls")] == [third]
    assert "claude-code, codex" in eyrie("provider", "show", "c", code=2).stderr


def test_commands_default_to_the_latest_session_that_has_had_a_turn(eyrie):
    session_id = eyrie.new_session()
    eyrie.start_turn_until(session_id, "ask", "input.requested")
    eyrie.new_session()
    eyrie("session", "answer", "2")
    assert "You chose **Owl**" in eyrie("tail", "--until-run-completed").stdout
    assert eyrie.json("session", "start-turn", "two words")["sessionId"] == session_id
    eyrie("session", "start-turn", "--queue", "read this", "-", stdin="diff")
    assert "read this\\n\\ndiff" in eyrie("session", "show", "--json").stdout
    assert eyrie.json("session", "archive")["id"] == eyrie.json("session", "restore")["id"] == session_id


def test_defaults_come_from_the_config_and_flags_outrank_them(eyrie):
    eyrie.new_session()
    config = 'default_mode = "plan"\n[default_model]\ndemo = "scripted"\nclaude = "opus"\n'
    (eyrie.home / "config.toml").write_text(config)
    made = eyrie("session", "create", "-p", "demo", "--json")
    assert (json.loads(made.stdout)["model"], json.loads(made.stdout)["sessionConfig"]) == (
        "scripted",
        {"mode": "plan"},
    )
    assert "'claude'" in made.stderr
    assert eyrie.json("session", "create", "-p", "demo", "--set", "mode=full")["sessionConfig"] == {
        "mode": "full"
    }


def test_the_shell_completes_commands_flags_and_ids(eyrie):
    session_id = eyrie.new_session()
    script = """eval "$(eyrie completion bash 2>/dev/null)"
        for line in "sess" "run --cont" "run -p dem" "session show $1"; do
            COMP_WORDS=(eyrie $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _eyrie_completion eyrie
        done; echo ${COMPREPLY[@]}"""
    with Daemon([*EYRIE, "serve", "--shared"], eyrie.env) as daemon:  # Completion gives up on a slow start.
        daemon.call("initialize")
        offered = eyrie.run(["bash", "-c", script, "bash", session_id[:2]]).stdout.split()
    assert offered == ["session", "--continue", "demo", session_id[:8]]


def test_stdin_that_is_not_read_is_left_whole_with_a_warning(eyrie):
    done = eyrie.run(["sh", "-c", "echo the diff | { eyrie run -p demo ask; cat; }"])
    assert done.stdout.endswith("the diff\n")
    assert "add - " in done.stderr
    assert "Stdin" not in eyrie("run", "-c", "ask").stderr


def test_a_pipe_that_takes_stderr_too_ends_it_with_141(eyrie):
    script = "eyrie run -p demo slow 2>&1 | head -1; exit ${PIPESTATUS[0]}"
    eyrie.run(["bash", "-c", script], code=141)


def test_an_ephemeral_run_leaves_nothing(eyrie):
    done = eyrie("run", "-p", "demo", "--ephemeral", "ask", "--json")
    assert eyrie.json("session", "list") == eyrie.json("project", "list") == []
    eyrie(
        "call",
        "session.get",
        json.dumps({"sessionId": json.loads(done.stdout.split("\n")[0])["sessionId"]}),
        code=3,
    )


def test_an_export_is_what_its_name_says(eyrie):
    eyrie("run", "-p", "demo", "ask")
    markdown = eyrie("session", "export", "-").stdout
    eyrie("session", "export", "~/out.markdown")
    assert "Which bird" in markdown == (eyrie.work.parent / "out.markdown").read_text("utf-8")
    assert "zip archive" in eyrie("session", "export", "out.json", "--json").stderr
    assert zipfile.is_zipfile(eyrie.work / "out.json")
    eyrie.run(["sh", "-c", "eyrie session export - --format archive | eyrie session import -"])
    assert len(eyrie.json("session", "list")) == 2


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--env", "ABSENT"], "not set here"),
        (["--set", "effort"], "NAME=VALUE"),
        (["--output-schema", __file__], "is not JSON"),
        (["--max-cost-usd", "0"], "--max-cost-usd"),
    ],
)
def test_a_bad_option_is_named_before_any_daemon_starts(eyrie, flags, complaint):
    assert complaint in eyrie("run", *flags, "hello", code=2).stderr
    assert not eyrie.home.exists()
