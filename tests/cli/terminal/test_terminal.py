import re
import shlex

import pytest

from tests.cli.shell import EYRIE

NOTE = "eyrie-demo.txt"


def test_an_approval_shows_its_diff_and_only_a_clear_answer_counts(eyrie):
    with eyrie.terminal("run", "-p", "demo", "write") as terminal:
        terminal.type("n\n")  # Typed before there is a question.
        terminal.wait_for("Your choice")
        assert "+The eyrie demo agent wrote this file." in terminal.text
        terminal.type("\n")
        terminal.wait_for("Your choice", times=2)
        terminal.type("yes but not yet\n")
        terminal.wait_for("Your choice", times=3)
        assert not (eyrie.work / NOTE).exists()
        terminal.type("y\n")
        assert terminal.finish() == 0
    assert (eyrie.work / NOTE).exists()


@pytest.mark.parametrize("keys", ["n use another name\n", "No, use another name\n", "\x04", "y\x04"])
def test_a_no_or_an_unfinished_line_denies(eyrie, keys):
    with eyrie.terminal("run", "-p", "demo", "write") as terminal:
        terminal.wait_for("Your choice")
        terminal.type(keys)
        assert terminal.finish() == 0
    assert "Denied." in terminal.text
    assert not (eyrie.work / NOTE).exists()


def test_the_prompt_goes_away_when_another_client_answers(eyrie):
    session_id = eyrie.new_session()
    with eyrie.terminal("run", "-s", session_id, "write") as terminal:
        terminal.wait_for("Your choice")
        eyrie("session", "approve", session_id, "--decision", "deny")
        assert terminal.finish() == 0
    assert "Denied." in terminal.text
    assert not (eyrie.work / NOTE).exists()


def test_a_question_is_asked_even_when_the_prompt_came_by_stdin(eyrie):
    pipeline = f"echo ask | {shlex.join(EYRIE)} run -p demo"
    with eyrie.terminal("-c", pipeline, program=["/bin/sh"]) as terminal:
        terminal.wait_for("Your answer")
        terminal.type("2\n")
        assert terminal.finish() == 0
    assert "You chose Owl." in terminal.text


def test_ctrl_c_at_an_approval_interrupts_the_turn(eyrie):
    with eyrie.terminal("run", "-p", "demo", "write") as terminal:
        terminal.wait_for("Your choice")
        terminal.type("\x03")
        assert terminal.finish() == 130
    assert "Interrupted." in terminal.text
    assert eyrie.json("session", "list")[0]["lastRunStatus"] == "interrupted"


def test_markdown_is_rendered_and_no_color_is_respected(eyrie):
    colour = re.compile(rb"\x1b\[(\d+;)*[349][0-8][;m]")
    with eyrie.terminal("run", "-p", "demo", "hello") as coloured:
        assert coloured.finish() == 0
    eyrie.env["NO_COLOR"] = "1"
    with eyrie.terminal("run", "-p", "demo", "hello") as plain:
        assert plain.finish() == 0
    assert "I am the demo agent." in plain.text
    assert colour.search(coloured.raw)
    assert not colour.search(plain.raw)


def test_force_color_gives_a_pipe_styles_but_leaves_json_alone(eyrie):
    session_id = eyrie.new_session()
    eyrie.env["FORCE_COLOR"] = "1"
    assert "\x1b[1mID" in eyrie("session", "list").stdout
    assert eyrie.json("session", "list")[0]["id"] == session_id
    eyrie.env["FORCE_COLOR"] = "0"
    assert "\x1b" not in eyrie("session", "list").stdout


def test_a_person_is_asked_before_a_deletion(eyrie):
    session_id = eyrie.new_session()
    with eyrie.terminal("session", "delete", session_id) as terminal:
        terminal.wait_for("for good?")
        terminal.type("\n")
        assert terminal.finish() == 1
    assert len(eyrie.json("session", "list")) == 1


def shown_on_terminal(eyrie, *arguments):
    with eyrie.terminal(*arguments) as terminal:
        assert terminal.finish() == 0
    return terminal.text.splitlines()


def test_tables_fit_sixty_columns_and_only_long_output_is_paged(eyrie):
    eyrie("run", "-p", "demo", "A long title that goes on and on, until at last there is a needle in it")
    eyrie.env |= {"COLUMNS": "60", "LINES": "10", "PAGER": "sed s/^/paged:/"}

    listed, found = shown_on_terminal(eyrie, "ls"), shown_on_terminal(eyrie, "search", "needle")
    assert listed[0].split() == ["ID", "STATUS", "AGENT", "UPDATED", "TITLE"]
    assert max(map(len, listed + found)) <= 60
    assert re.search(r"\d{4}-\d\d-\d\d  A long title.* needle", found[1])
    assert "DIRECTORY" in eyrie("ls").stdout

    assert all(line.startswith("paged:") for line in shown_on_terminal(eyrie, "session", "show"))
    assert "paged:" not in eyrie("session", "show").stdout

    eyrie.env["PAGER"] = '"less'
    shown = "\n".join(shown_on_terminal(eyrie, "session", "show"))
    assert "Turn 1" in shown
    assert "$PAGER could not be run" in shown
