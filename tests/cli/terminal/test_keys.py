"""The keys and commands that people know from other agents' terminals."""

import pytest

from tests.cli.shell import EYRIE
from tests.cli.terminal.test_conversation import NOTE, READY, prompts
from tests.support.mock_model import Say


@pytest.fixture
def terminal(eyrie):
    eyrie.run(["git", "init", "-q"])
    with eyrie.terminal("run", "-p", "demo") as terminal:
        terminal.wait_for(READY)
        yield terminal


def test_a_turn_is_shown_undone_and_its_prompt_edited(eyrie, terminal):
    terminal.type("write it\r")
    terminal.wait_for("Your choice")
    assert terminal.raw.count(b"\a") == 1
    terminal.type("y\n")
    terminal.wait_for("Changed 1 file")
    terminal.type("/diff --nonsense\r")
    terminal.wait_for("No such option")
    terminal.type("\x15/diff 1\r")
    terminal.wait_for(f"+++ b/{NOTE}")
    shown = terminal.text.count("> write it")
    terminal.type("/undo\r")
    terminal.wait_for("Put back 1 file")
    terminal.wait_for("> write it", shown + 1)
    assert not (eyrie.work / NOTE).exists()
    terminal.type("\x01re\r")
    terminal.wait_for("Turn 3")
    assert prompts(eyrie)[-1] == "rewrite it"


def test_a_turn_is_steered_and_only_esc_by_itself_stops_it(eyrie, terminal):
    terminal.type("slow\r")
    terminal.wait_for("2. Still")
    terminal.type("\x1bb\x1b\r\x7fbe brief\x13")
    terminal.wait_for("15. Still")
    session = eyrie.json("session", "show")
    assert prompts(eyrie) == ["slow", "be brief"]
    assert (session["status"], session["queue"]["items"]) == ("active", [])
    terminal.type("\x1b")
    terminal.wait_for("Interrupted.")
    terminal.type("/steer with no turn open\r")
    terminal.wait_for("Turn 2")


def test_esc_stops_the_turn_at_an_approval_and_a_question_but_an_arrow_does_not(eyrie, terminal):
    for number, (prompt, asking) in enumerate([("write", "Your choice"), ("ask", "Your answer")], 1):
        terminal.type(f"{prompt}\r")
        terminal.wait_for(asking)
        terminal.type("\x1b")
        terminal.wait_for("Interrupted.", number)
    terminal.type("write\r")
    terminal.wait_for("Your choice", 2)
    terminal.type("\x1b[Ay\n")
    terminal.wait_for("Changed 1 file")


def test_a_message_for_an_agent_that_cannot_be_steered_is_queued(eyrie):
    home = f"EYRIE_HOME={eyrie.home}"
    eyrie("provider", "add", "relay", "--env", home, "--", *EYRIE, "acp", "--provider", "demo")
    with eyrie.terminal("run", "-p", "relay") as terminal:
        terminal.wait_for(READY)
        terminal.type("slow\r")
        terminal.wait_for("2. Still")
        terminal.type("be brief\x13")
        terminal.wait_for("cannot be steered")
        terminal.wait_for("Queued: be brief")
    [relayed] = [each for each in eyrie.json("ls") if each["providerId"] == "relay"]
    assert [each["text"] for each in relayed["queue"]["items"]] == ["be brief"]


def test_a_name_with_any_kind_of_space_is_completed_in_quotes(eyrie, terminal):
    for name in ("shot\u202fPM.png", "a b@c.md"):
        (eyrie.work / name).touch()
    terminal.type("@shot\t")
    terminal.wait_for('png"')
    terminal.type('@"a b@\t')
    terminal.wait_for('md"')
    terminal.type("\r")
    terminal.wait_for("Hello")
    assert prompts(eyrie)[0].strip() == '@"shot\u202fPM.png" @"a b@c.md"'


def test_shift_tab_goes_round_the_modes_without_full_and_the_status_line_follows(eyrie, terminal):
    terminal.wait_for("scripted")
    terminal.type("\x1b[Z\x1b[Z")
    terminal.wait_for("plan")
    terminal.type("\x1b[Z/mode\r")
    terminal.wait_for("Now demo, ask.")
    eyrie("session", "update", "--mode", "full")
    terminal.wait_for("full")


def test_files_are_completed_and_a_long_paste_is_folded_but_sent_whole(eyrie, terminal):
    (eyrie.work / "docs").mkdir()
    (eyrie.work / "docs/my notes.md").touch()
    pasted = "".join(f"line {number}\n" for number in range(30))
    paste = f"\x1b[200~{pasted}\x1b[201~"
    terminal.type("see @mynot\t")
    terminal.wait_for('md"')
    terminal.type(f"{paste}{paste}\x7f\r")
    terminal.wait_for("Hello")
    assert prompts(eyrie) == [f'see @"docs/my notes.md" {pasted}']
    assert "[Pasted text #1, 30 lines]" in terminal.text
    assert "line 7" not in terminal.text


@pytest.mark.real_agent
def test_the_status_line_has_the_model_and_the_context_after_coming_back(with_claude, sandbox):
    with_claude("run", sandbox.script(Say("Done.")))
    with with_claude.terminal("run", "-c") as terminal:
        terminal.wait_for("% full")
        assert "claude-" in terminal.text.partition("Ctrl-D leaves")[2]
        terminal.type("\x04")
        assert terminal.finish() == 0
