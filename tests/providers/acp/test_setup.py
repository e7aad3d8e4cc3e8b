"""The handshake and the settings of an agent that is not built in."""

import sys

import pytest
import trio

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import MessageDelta, Notice, SessionUpdated
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.contract import ContextLostError, Image, Resource, Resume
from tests.providers.acp.fake import Fake
from tests.support.daemon import Daemon, Refused
from tests.support.transcripts import only, usages

GEMINI_HAS_NONE = """Invalid session identifier "old".
  Searched for sessions in /src/quota.
  Use --list-sessions to see available sessions, then use --resume {number}."""
SMALLEST_AGENT = """
import json, sys
results = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "s"}}
for message in map(json.loads, sys.stdin):
    if message["method"] == "session/prompt":
        update = {"sessionUpdate": "agent_message_chunk", "content": message["params"]["prompt"][0]}
        print(json.dumps({"method": "session/update", "params": {"sessionId": "s", "update": update}}))
    result = results.get(message["method"], {"stopReason": "end_turn"})
    print(json.dumps({"id": message["id"], "result": result}), flush=True)
"""


def select(option_id, category, *values):
    choices = [{"value": value, "name": value.title()} for value in values]
    option = {"id": option_id, "name": option_id, "type": "select", "currentValue": values[0]}
    return option | {"category": category, "options": [{"group": "g", "name": "G", "options": choices}]}


def with_options():
    fake = Fake()
    fake.results["session/new"]["configOptions"] = [
        select("style", "mode", "code", "plan", "review"),
        select("brain", "model", "small", "large"),
        {"id": "fast", "name": "Fast", "type": "boolean", "currentValue": False},
    ]
    fake.results["session/set_config_option"] = {}
    return fake


def resuming(provider_id="other", **capabilities):
    fake = Fake(provider_id, resume=Resume("old"))
    fake.results["initialize"]["agentCapabilities"] = capabilities
    fake.results |= {"session/load": {}, "session/resume": {}}
    return fake


async def refusal(awaitable):
    with pytest.raises(EyrieError) as raised:
        await awaitable
    return raised.value.code


def test_any_agent_is_one_provider_add(tmp_path):
    with Daemon.at(tmp_path) as daemon:
        config = {"executablePath": sys.executable, "args": ["-c", SMALLEST_AGENT]}
        daemon.call("provider.add", providerId="parrot", kind="acp", config=config)
        session = daemon.session("parrot", cwd=tmp_path)
        events = session.turn("Hello")
        assert [event["text"] for event in events if event["type"] == "message.completed"] == ["Hello"]
        assert [event["code"] for event in events if event["type"] == "notice"] == [
            "project.untrusted",
            "mode.unverified",
        ]
        session.check()


async def test_the_agents_own_modes_models_and_options_are_offered():
    fake = await with_options().open()
    fake.update("available_commands_update", availableCommands=[{"name": "fix", "input": {"hint": "file"}}])
    options = fake.agent.options()
    mode, fast = options["sessionConfig"]
    assert [choice["value"] for choice in mode["choices"]] == ["ask", "acceptEdits", "plan", "full", "review"]
    assert fast == {"id": "fast", "name": "Fast", "type": "boolean", "default": False}
    assert options["models"] == [
        {"id": "small", "name": "Small", "default": True},
        {"id": "large", "name": "Large"},
    ]
    assert options["commands"] == [{"name": "fix", "description": "", "hint": "file"}]


async def test_only_what_differs_is_set_and_no_model_is_the_agents_own_again():
    fake = await with_options().open()
    assert await fake.agent.configure(AgentOptions("large", {"mode": "review", "fast": True}))
    assert await fake.agent.configure(AgentOptions(None, {"mode": "full", "fast": True}))
    sent = [
        (it["params"]["configId"], it["params"]["value"]) for it in fake.requests("session/set_config_option")
    ]
    assert sent == [
        ("style", "review"),
        ("brain", "large"),
        ("fast", True),
        ("style", "code"),
        ("brain", "small"),
    ]
    assert only(fake.bodies, SessionUpdated) == []


async def test_an_option_that_is_cleared_goes_back_to_the_agents_default():
    fake = await with_options().open()
    await fake.agent.configure(AgentOptions(None, {"mode": "ask", "fast": True}))
    await fake.agent.configure(AgentOptions(None, {"mode": "ask"}))
    assert [it["params"]["value"] for it in fake.requests("session/set_config_option")] == [True, False]


async def test_what_the_agent_changes_itself_is_reported():
    fake = await with_options().open()
    assert fake.update("current_mode_update", currentModeId="plan") == [SessionUpdated(mode="plan")]
    options = [select("style", "mode", "code", "plan"), select("brain", "model", "large")]
    assert fake.update("config_option_update", configOptions=options) == [
        SessionUpdated(options_changed=True),
        SessionUpdated(mode="ask"),
        SessionUpdated(model="large"),
    ]


async def test_what_a_command_changes_is_reported():
    fake = await with_options().in_turn()
    options = fake.results["session/new"]["configOptions"]
    changed = fake.update(
        "config_option_update", configOptions=[*options[:2], options[2] | {"currentValue": True}]
    )
    assert changed == [SessionUpdated(session_config={"fast": True})]
    assert fake.update("session_info_update", title="Guess") == [SessionUpdated(title="Guess")]
    fake.ends()
    await fake.agent.prompt("next", ["/rename Mine"])
    assert fake.update("session_info_update", title="Mine") == [SessionUpdated(title="Mine", renamed=True)]


async def test_a_resume_that_answers_nothing_still_gets_its_mode_its_model_and_its_own_usage():
    first = await with_options().in_turn()
    first.ends(usage={"inputTokens": 100, "outputTokens": 10})
    fake = Fake(mode="plan", resume=Resume("s"), memo=first.memo())
    fake.results["initialize"]["agentCapabilities"] = {"sessionCapabilities": {"resume": {}}}
    fake.results |= {"session/resume": {}, "session/set_config_option": {}}
    await fake.in_turn()
    assert [it["params"]["value"] for it in fake.requests("session/set_config_option")] == ["plan", "small"]
    used = {"inputTokens": 250, "outputTokens": 30}
    assert usages(fake.ends(usage=used)) == [used]


async def test_what_the_agent_cannot_do_is_unsupported():
    agent = (await Fake().open()).agent
    attempts = [
        agent.prompt("run", [Image(b"", "image/png")]),
        agent.steer("run", ["More"]),
        agent.control("run", "compact", {}),
        agent.configure(AgentOptions(None, {"mode": "plan"})),
        agent.configure(AgentOptions("large", {"mode": "ask"})),
        Fake(mcp_servers=[{"name": "far", "url": "http://127.0.0.1/"}]).open(),
        Fake(options={"additional_dirs": ["/more"]}).open(),
        Fake(options={"ephemeral": True}).open(),
    ]
    assert {await refusal(attempt) for attempt in attempts} == {"provider.unsupported"}


async def test_an_attachment_is_text_for_an_agent_that_embeds_none():
    fake = await Fake().open()
    unsaved = Resource("file:///a", "a", "x = 1")
    await fake.agent.prompt("run", [unsaved, Resource("file:///b", "b", None)])
    assert fake.requests("session/prompt")[0]["params"]["prompt"] == [
        {"type": "text", "text": unsaved.as_text()},
        {"type": "resource_link", "uri": "file:///b", "name": "b"},
    ]


@pytest.mark.parametrize(("method", "result"), [("initialize", {"protocolVersion": 2}), ("session/new", {})])
async def test_a_handshake_that_is_not_version_1_fails_clearly(method, result):
    fake = Fake()
    fake.results[method] = result
    assert await refusal(fake.open()) == "provider.failed"


async def test_a_logged_out_agent_says_so_when_started_and_when_asked():
    fake = Fake("gemini")
    fake.results["session/new"] = {"code": -32000, "message": "Who are you?"}
    assert await refusal(fake.open()) == "provider.unauthenticated"
    offer = await fake.agent.info()
    assert (offer.auth["status"], offer.capabilities["images"]) == ("required", False)
    assert ("GEMINI_API_KEY" in offer.auth["hint"], offer.auth["command"]) == (True, "gemini")


async def test_an_agent_tells_its_account_and_how_to_log_in(autojump_clock):
    fake = Fake()
    fake.results["initialize"] |= {
        "agentCapabilities": {"auth": {"status": {}}},
        "authMethods": [
            {"id": "a", "name": "A"},
            {"id": "b", "name": "B", "type": "terminal", "args": ["log in"]},
        ],
    }
    fake.results["auth/status"] = {"accounts": [{"label": "Old", "active": False}, {"label": "Work"}]}
    offer = await fake.agent.info()
    assert (offer.account, offer.auth["command"]) == ({"label": "Work"}, "other 'log in'")


async def test_resume_is_preferred_to_load_and_the_cost_so_far_is_not_this_runs():
    fake = await resuming(loadSession=True, sessionCapabilities={"resume": {}}).in_turn()
    assert [message["method"] for message in fake.sent] == ["initialize", "session/resume", "session/prompt"]
    fake.update("usage_update", used=1, size=2, cost={"amount": 9, "currency": "USD"})
    fake.ends()
    assert usages(fake.bodies) == [None]


async def test_a_replay_that_follows_the_reply_to_load_is_waited_out(autojump_clock):
    fake = resuming(loadSession=True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(fake.in_turn)
        for _ in range(5):
            await trio.sleep(1.5)
            fake.chunk("old")
    fake.chunk("new")
    assert [delta.text for delta in only(fake.bodies, MessageDelta)] == ["new"]


@pytest.mark.parametrize("loads", [True, False])
async def test_a_conversation_that_cannot_be_reopened_is_lost(loads):
    fake = resuming(loadSession=loads)
    fake.results["session/load"] = {"code": -32603, "message": "Session not found: old"}
    with pytest.raises(ContextLostError):
        await fake.open()


@pytest.mark.parametrize(
    ("agent", "code", "message", "listed", "is_lost"),
    [
        ("other", -32603, "The database is locked", ["another", "old"], False),
        ("other", -32603, "Service failure", ["another"], True),
        ("other", -32002, "No such session", None, True),
        ("other", -32000, "Who are you?", None, False),
        ("gemini", -32603, "Too many open files", None, False),
        ("other", -32603, "The MCP server docs failed: session not found", None, False),
        ("other", -32603, "Internal error", None, False),
        ("other", -32002, "Resource not found: rules.md", ["old"], False),
        ("gemini", -32603, "An MCP server said: No previous sessions found for this project.", None, False),
        ("gemini", -32603, GEMINI_HAS_NONE, None, True),
    ],
)
async def test_a_passing_refusal_to_reopen_does_not_cost_the_conversation(
    agent, code, message, listed, is_lost
):
    fake = resuming(agent, loadSession=True, sessionCapabilities={"list": bool(listed)})
    fake.results["session/load"] = {"code": code, "message": message}
    fake.results["session/list"] = {"sessions": [{"sessionId": each} for each in listed or ()]}
    with pytest.raises(ContextLostError if is_lost else EyrieError):
        await fake.open()


@pytest.mark.parametrize(("second_id", "key"), [("tone", "tone"), ("mode", "agent.mode")])
async def test_of_two_options_for_the_mode_the_first_is_it_and_the_other_stays_settable(second_id, key):
    fake = with_options()
    fake.results["session/new"]["configOptions"] = [
        select("approvals", "mode", "yolo", "default"),
        select(second_id, "mode", "calm", "terse"),
        select("brain", "model", "small", "large"),
        select("helper", "model", "tiny", "huge"),
    ]
    await fake.open()
    await fake.agent.configure(AgentOptions("large", {"mode": "ask", key: "terse", "helper": "huge"}))
    sent = [
        (it["params"]["configId"], it["params"]["value"]) for it in fake.requests("session/set_config_option")
    ]
    assert sent == [("approvals", "default"), ("brain", "large"), (second_id, "terse"), ("helper", "huge")]
    assert {field["id"] for field in fake.agent.options()["sessionConfig"]} == {"mode", key, "helper"}


@pytest.mark.parametrize(
    ("agent", "chars_max"), [("opencode", 58), ("gemini", 53), ("qwen", 51), ("claude-code", 52)]
)
def test_a_tool_name_that_would_not_fit_behind_the_agents_prefix_is_refused(tmp_path, agent, chars_max):
    def tools(chars):
        return [{"name": "n" * chars, "description": "Looks.", "inputSchema": {"type": "object"}}]

    with Daemon.at(tmp_path) as daemon:
        daemon.call("provider.update", providerId=agent, config={"executablePath": sys.executable})
        session = daemon.session(agent, cwd=tmp_path, tools=tools(chars_max))
        with pytest.raises(Refused, match=rf"tools\[0\].name must have at most {chars_max} "):
            session.call("session.update", tools=tools(chars_max + 1))


async def test_a_model_option_outranks_the_older_list_whose_ids_differ():
    fake = with_options()
    older = {"currentModelId": "small[low]", "availableModels": [{"modelId": "small[low]", "name": "Small"}]}
    fake.results["session/new"]["models"] = older
    await fake.open()
    assert [message["method"] for message in fake.sent] == ["initialize", "session/new"]
    assert fake.agent.options()["models"][0] == {"id": "small", "name": "Small", "default": True}


async def test_gemini_says_that_it_starts_no_server_in_an_untrusted_project():
    fake = await Fake("gemini", trusted=False, mcp_servers=[{"name": "a", "command": "a"}]).in_turn()
    assert [notice.code for notice in only(fake.bodies, Notice)] == ["mcp.failed"]
