import base64
import json

import pytest

from tests.support.agents import AGENTS
from tests.support.mock_model import Call, Run, Say

pytestmark = pytest.mark.real_agent

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def test_doctor_reports_each_agent_and_what_to_do_next(with_claude):
    eyrie = with_claude
    for provider_id in AGENTS.keys() - {"claude-code"}:
        eyrie("provider", "update", provider_id, "--", "/absent/program")
    rows = {line.split()[0]: line.split()[1:] for line in eyrie("doctor").stdout.splitlines() if line}
    assert (rows["claude-code"][0], rows["codex"][0], rows["Health"]) == ("ready", "missing", ["good"])
    assert rows["Next:"][:2] == ["eyrie", "run"]
    assert rows["claude-code"][1] in eyrie("provider", "show", "claude-code").stdout


def test_what_full_access_still_asks_about_is_not_met_with_advice_to_use_it(with_claude, sandbox):
    (sandbox.home / ".claude").mkdir()
    (sandbox.home / ".claude/settings.json").write_text(json.dumps({"permissions": {"ask": ["Bash"]}}))
    shown = with_claude("run", "--mode", "full", sandbox.script(Run("touch made"), Say("No."))).stderr
    assert "To allow it, run on a terminal." in shown
    assert not (sandbox.work / "made").exists()


def test_the_default_agent_gets_an_image_and_hears_why_it_was_denied(with_claude, sandbox):
    (sandbox.work / "dot.png").write_bytes(base64.b64decode(PIXEL))
    prompt = sandbox.script(Run("touch made"), Say("Left alone."))
    with with_claude.terminal("run", "--image", "dot.png", prompt) as terminal:
        terminal.wait_for("Your choice")
        assert "touch made" in terminal.text
        terminal.type("n not on a Friday\n")
        assert terminal.finish() == 0
    assert not (sandbox.work / "made").exists()
    assert sandbox.requests(prompt)[-1].mentions("not on a Friday")
    [session] = with_claude.json("session", "list")
    first_item = with_claude.json("session", "show", session["id"])["timeline"][0]
    assert first_item["parts"][1]["mimeType"] == "image/png"


def test_an_agents_own_conversation_is_listed_and_imported(with_claude, sandbox):
    with_claude.run(sandbox.command(["claude", "-p", sandbox.script(Say("From its own terminal."))]))
    [conversation] = with_claude.json("history", "list", "claude-code", "--cwd", ".")
    with with_claude.terminal("history", "import", "claude-code", "--all") as terminal:
        assert terminal.finish() == 0
    [session] = with_claude.json("history", "import", "claude-code", conversation["providerSessionId"][:8])
    assert session["id"][:8] in terminal.text
    assert "From its own terminal." in with_claude("session", "show", session["id"]).stdout


def test_options_reach_the_agent_and_a_schemas_answer_is_alone_on_stdout(with_claude, sandbox):
    schema = {"type": "object", "properties": {"bird": {"type": "string"}}, "required": ["bird"]}
    (sandbox.work / "schema.json").write_text(json.dumps(schema), encoding="utf-16")
    (sandbox.work / "notes.txt").write_text("About quinces.")
    (sandbox.work / "more").mkdir()
    prompt = sandbox.script(
        Say("Looking."), Run("echo $BIRD-seen"), Call("StructuredOutput", {"bird": "owl"})
    )
    flags = "--mode acceptEdits --effort low --env BIRD=wren --add-dir more --max-turns 9 --max-cost-usd 5"
    flags += " --instructions Medlars --auto-continue limit --file notes.txt --output-schema schema.json"

    done = with_claude("run", "-p", "claude", *flags.split(), prompt)

    assert json.loads(done.stdout) == {"bird": "owl"}
    assert "Looking." in done.stderr
    assert sandbox.requests(prompt)[-1].mentions("Medlars")
    with_claude("session", "update", "--env", "MORE=1", "--max-turns", "3", "--clear", "instructions")
    session = with_claude.json("session", "show")
    assert (sorted(session["envNames"]), session["limits"]) == (
        ["BIRD", "MORE"],
        {"maxTurns": 3, "maxCostUsd": 5},
    )
    assert (session["additionalDirs"], session["autoContinue"]) == ([str(sandbox.work / "more")], ["limit"])
    assert "instructions" not in session
    assert session["timeline"][0]["parts"][1]["name"] == "notes.txt"


def test_a_conversation_can_allow_a_command_for_good(with_claude, sandbox):
    prompt = sandbox.script(Run("touch made"), Say("Made it."))
    with with_claude.terminal("run", "--trust") as terminal:
        terminal.wait_for("Ctrl-D leaves")
        terminal.type(f"{prompt}\r")
        terminal.wait_for("Your choice")
        terminal.type("a\n")
        terminal.wait_for("Made it.")
        terminal.type("\x04")
        assert terminal.finish() == 0
    assert "Allowed from now on." in terminal.text
    assert (sandbox.work / "made").exists()


@pytest.mark.parametrize("limit", ["--max-turns=1", "--max-cost-usd=0.0000001"])
def test_a_turn_that_a_limit_cuts_short_exits_with_5(with_claude, sandbox, limit):
    (sandbox.work / "schema.json").write_text('{"type": "object"}')
    prompt = sandbox.script(Run("echo one"), Run("echo two"), Say("Done."))
    with_claude("run", "-p", "claude", limit, "--output-schema", "schema.json", prompt, code=5)
