"""No mode but `full` is looser than the user's own settings, and what cannot be promised is said."""

import json

import pytest

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import ApprovalRequested, Notice, SessionUpdated
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.acp.builtins import profile_for
from tests.providers.acp.fake import Fake
from tests.support.transcripts import only

URL = "https://example.com/modes#"
OPENCODE = ".config/opencode/opencode.jsonc"
POLICY = '[[rule]]\ntoolName = ["write_file", "replace"]\ndecision = "ask_user"\npriority = 9\n'


def with_modes(descriptions, agent="other", mode="ask", **fields):
    """It starts in the first."""
    fake = Fake(agent, mode, **fields)
    offered = [{"id": name, "name": name, "description": text} for name, text in descriptions.items()]
    fake.results["session/new"]["modes"] = {"currentModeId": offered[0]["id"], "availableModes": offered}
    fake.results["session/set_mode"] = {}
    return fake


def modes_set(fake):
    return [request["params"]["modeId"] for request in fake.requests("session/set_mode")]


def codes(fake):
    return [notice.code for notice in only(fake.bodies, Notice)]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("descriptions", "mode", "chosen"),
    [
        ({"agent": "Only ask if unsafe", "read-only": "Requires approval to edit"}, "ask", ["read-only"]),
        ({"agent": "Only ask if unsafe", "read-only": "Requires approval to edit"}, "full", []),
        ({"permission-profile:no-write": "", "read-only": "Requires approval to edit"}, "ask", []),
        ({"bypassPermissions": "", "default": ""}, "acceptEdits", ["default"]),
        ({"code": "", "ask": ""}, "ask", ["ask"]),
        ({"agent": "", "ask": "Answers questions, and changes nothing"}, "ask", []),
        ({"m1": "Edits without asking", "m2": "Asks before each change"}, "ask", ["m2"]),
        ({f"{URL}autopilot": "", f"{URL}plan": "", f"{URL}agent": ""}, "ask", [f"{URL}agent"]),
        ({f"{URL}agent": "", f"{URL}plan": ""}, "plan", [f"{URL}plan"]),
    ],
)
async def test_an_unknown_agent_is_put_in_the_mode_whose_words_fit(descriptions, mode, chosen):
    assert modes_set(await with_modes(descriptions, mode=mode).open()) == chosen


async def test_an_agent_that_switches_to_its_plan_mode_is_in_ours():
    fake = await with_modes({f"{URL}agent": "", f"{URL}plan": ""}).open()
    assert fake.update("current_mode_update", currentModeId=f"{URL}plan") == [SessionUpdated(mode="plan")]


@pytest.mark.parametrize(("agent", "told"), [("other", ["mode.unverified"]), ("gemini", [])])
async def test_only_a_known_agent_is_known_to_ask(agent, told):
    fake = await with_modes({"default": ""}, agent).in_turn()
    fake.ends()
    await fake.agent.prompt("next", ["Go"])
    assert codes(fake) == told


async def test_an_agent_that_has_no_approvals_is_said_to_have_none():
    fake = await with_modes({"off": "Thinking: off"}, "pi-acp").in_turn()
    assert "never asks for approval" in only(fake.bodies, Notice)[0].text


async def test_full_says_once_what_it_overrides_and_leaving_it_guards_the_rest_of_the_turn():
    fake = await Fake("gemini", "full").in_turn()
    fake.asks(0, toolCallId="a")
    fake.asks(1, toolCallId="b")
    await fake.agent.configure(AgentOptions(None, {"mode": "ask"}))
    assert only(fake.asks(2, toolCallId="c"), ApprovalRequested)
    assert (len(fake.replies()), codes(fake)) == (2, ["mode.overrides"])


@pytest.mark.parametrize(
    ("agent", "old", "new", "is_deferred"),
    [
        ("opencode", "full", "ask", True),
        ("opencode", "ask", "plan", True),
        ("opencode", "acceptEdits", "ask", False),
        ("opencode", "ask", "full", False),
        ("other", "ask", "plan", True),
        ("qwen", "full", "plan", False),
    ],
)
async def test_a_stricter_mode_that_may_wait_for_the_next_turn_says_so(agent, old, new, is_deferred):
    fake = await with_modes({"build": "", "default": "", "plan": "", "yolo": ""}, agent, old).in_turn()
    await fake.agent.configure(AgentOptions(None, {"mode": new}))
    assert ("mode.deferred" in codes(fake)) == is_deferred


@pytest.mark.parametrize(
    ("agent", "name", "settings", "asked"),
    [
        ("opencode", OPENCODE, '{"permission": {"edit": {"*.lock": "ask"},}, // Mine\n}', ["a.lock"]),
        ("opencode", OPENCODE, '{"permission": "ask", "port": {env:PORT}}', ["a.lock", "b.txt"]),
        ("opencode", OPENCODE, '{"agent": {"build": {"permission": {"edit": {"b.*": "ask"}}}}}', ["b.txt"]),
        ("opencode", OPENCODE, '{"permission": {"bash": "ask"}, "url": "http://a/*b*/"}', []),
        ("gemini", ".gemini/policies/a.toml", POLICY + "argsPattern = '\\.lock\"'", ["a.lock"]),
        ("gemini", ".gemini/policies/a.toml", POLICY, ["a.lock", "b.txt"]),
        ("gemini", ".gemini/policies/a.toml", POLICY + 'modes = ["default"]', []),
        (
            "gemini",
            ".gemini/settings.json",
            '{"tools": {"confirmationRequired": ["*"]}}',
            ["a.lock", "b.txt"],
        ),
    ],
)
async def test_accepting_edits_leaves_those_that_the_users_rule_asks_about(
    tmp_path, agent, name, settings, asked
):
    write(tmp_path / name, settings)
    fake = await Fake(agent, "acceptEdits", home=tmp_path).in_turn()
    for number, path in enumerate(["a.lock", "b.txt"]):
        fake.asks(number, toolCallId=path, kind="edit", locations=[{"path": path}])
    assert [approval.tool_call_id for approval in only(fake.bodies, ApprovalRequested)] == asked
    assert codes(fake) == (["mode.limited"] if asked else [])


async def test_opencode_stays_the_agent_that_the_user_made_its_default(tmp_path):
    write(tmp_path / OPENCODE, '{"default_agent": "careful"}')
    fake = await with_modes({"build": "", "careful": ""}, "opencode", home=tmp_path).open()
    assert modes_set(fake) == ["careful"]


def test_opencode_keeps_the_settings_that_the_user_gives_it_in_a_variable():
    given = {"OPENCODE_CONFIG_CONTENT": '{"model": "mine", "permission": "deny"}'}
    config = json.loads(Fake("opencode", environment=given).profile.env["OPENCODE_CONFIG_CONTENT"])
    assert (config["model"], config["permission"]["*"]) == ("mine", "deny")
    with pytest.raises(EyrieError, match="OPENCODE_CONFIG_CONTENT must be"):
        Fake("opencode", environment={"OPENCODE_CONFIG_CONTENT": "[]"})


def test_distrusting_a_project_keeps_the_administrators_settings_for_qwen(tmp_path):
    write(tmp_path / "machine/settings.json", '{"permissions": {"deny": ["Bash(rm *)"]}}')
    given = {"QWEN_CODE_SYSTEM_SETTINGS_PATH": str(tmp_path / "machine/settings.json")}
    env = profile_for(Fake("qwen", trusted=False, environment=given).launch, tmp_path).env
    copy = json.loads((tmp_path / env["QWEN_CODE_SYSTEM_SETTINGS_PATH"]).read_text())
    assert (copy["permissions"], copy["security"]) == (
        {"deny": ["Bash(rm *)"]},
        {"folderTrust": {"enabled": True}},
    )
    assert env["QWEN_CODE_SYSTEM_DEFAULTS_PATH"] == str(tmp_path / "machine/system-defaults.json")
