import json
import subprocess
from contextlib import suppress

import psutil
import pytest
import trio

from eyrie_trio.acp import editor as editor_module
from eyrie_trio.acp.updates import REWOUND, EditorSettings
from eyrie_trio.protocol import events
from eyrie_trio.protocol.methods import METHODS
from eyrie_trio.testing import Say, Tool, Wait
from tests.acp.editor import RpcError, open_editor, text_of
from tests.support.daemon import EYRIE, PATIENCE_SECONDS, eventually
from tests.support.kit import Emit, rig_of


async def test_it_speaks_version_one_whatever_was_offered(editor):
    assert editor.agent["protocolVersion"] == 1


async def test_only_an_editor_that_was_told_to_trusts_its_projects(eyrie_kit, editor):
    async def is_trusted():
        session = await eyrie_kit.client.session.get(editor.session_id)
        return (await eyrie_kit.client.project.get(session["projectId"]))["trusted"]

    assert not await is_trusted()
    async with open_editor(eyrie_kit, trusts=True) as trusting:
        await trusting.new()
    assert await is_trusted()


async def test_load_replays_the_settled_history_before_its_reply(eyrie_kit, editor):
    abandoned = [
        Emit(events.MessageDelta("assistant", "Oops", "m")),
        Emit(events.MessageRetracted("assistant", "m")),
        Emit(events.MessageCompleted("assistant", "Whole, then superseded", "n")),
        Emit(events.MessageRetracted("assistant", "n")),
    ]
    await editor.turn(*abandoned, Say("One ", "two.", every=1), Tool("ls", "a.txt"))

    async with open_editor(eyrie_kit) as later:
        await later.reopen("session/load", editor.session_id)

    kinds = [update["sessionUpdate"] for update in later.updates(among=later.before_reply)]
    assert kinds == ["user_message_chunk", "agent_message_chunk", "tool_call", "tool_call_update"]
    assert later.text == "One two."


async def test_a_rewind_is_told_and_a_load_leaves_out_the_turns_that_it_took_back(eyrie_kit, editor):
    await editor.turn(Say("Kept."))
    await editor.turn(Say("Gone."), Tool("ls", "a.txt"))
    gone = (await eyrie_kit.client.run.list(editor.session_id))["items"][-1]
    await eyrie_kit.client.session.rewind(editor.session_id, gone["id"], files=False)
    await editor.turn(Say("After."))

    async with open_editor(eyrie_kit) as later:
        await later.reopen("session/load", editor.session_id)

    assert REWOUND in text_of(editor.updates(), "agent_thought_chunk")
    assert (later.text, len(later.updates("user_message_chunk"))) == ("Kept.After.", 2)
    assert later.updates("tool_call", "tool_call_update") == []
    assert REWOUND not in text_of(later.updates(), "agent_thought_chunk")


@pytest.mark.parametrize(("method", "text"), [("session/load", "Old.abc"), ("session/resume", "c")])
async def test_reopening_in_the_middle_of_a_message_doubles_nothing(eyrie_kit, editor, method, text):
    prompt = await editor.start(Say("Old."), Say("a", "b", "c", every=10))
    await trio.sleep(15)

    async with open_editor(eyrie_kit) as later:
        await later.reopen(method, editor.session_id)
        await editor.finish(prompt)
        await trio.sleep(1)

    assert later.text == text


async def test_reopening_an_open_session_leaves_one_stream(editor):
    await editor.reopen("session/resume", editor.session_id)
    await editor.turn(Say("Once."))

    assert editor.text == "Once."


async def test_sessions_are_ordinary_ones_that_can_be_listed_closed_and_deleted(eyrie_kit, editor):
    await eyrie_kit.client.provider.add("other", kind="scripted")
    for _ in range(101):  # More than a page.
        foreign = await eyrie_kit.client.session.create("other", cwd=str(eyrie_kit.cwd))
        await trio.sleep(1)
    listed = await editor.call("session/list", cwd=str(eyrie_kit.cwd))
    assert [session["sessionId"] for session in listed["sessions"]] == [editor.session_id]
    with pytest.raises(RpcError, match=r"-32002.*--provider other"):
        await editor.call("session/load", sessionId=foreign["id"])

    prompt = await editor.start(Wait())
    await trio.sleep(1)
    await editor.call("session/close")
    assert await editor.finish(prompt) == "cancelled"
    assert (await eyrie_kit.client.session.get(editor.session_id))["status"] == "closed"

    for _ in range(2):
        assert await editor.call("session/delete") == {}
    assert (await editor.call("session/list"))["sessions"] == []
    with pytest.raises(RpcError, match="--provider other"):
        await editor.call("session/delete", sessionId=foreign["id"])


async def test_the_commands_are_sent_again_for_an_editor_that_was_not_ready(eyrie_kit, editor, monkeypatch):
    options = await eyrie_kit.client.session.options(editor.session_id)
    commands = [{"name": "tidy", "description": "Tidy up"}]

    async def offer(_self, _session_id):
        return options | {"commands": commands}

    monkeypatch.setattr(type(eyrie_kit.client.session), "options", offer, raising=False)
    async with open_editor(eyrie_kit) as later:
        await later.reopen("session/load", editor.session_id)
        await trio.sleep(15)
        later.received.clear()
        await trio.sleep(60)

    assert [it["availableCommands"] for it in later.updates()] == [commands]


async def test_both_forms_of_the_mode_stay_in_step_whoever_changes_it(eyrie_kit, editor):
    await editor.call("session/set_mode", modeId="plan")
    changed = await editor.call("session/set_config_option", configId="mode", value="full")
    await eyrie_kit.client.session.update(editor.session_id, title="Birds", session_config={"mode": "ask"})
    await trio.sleep(1)

    assert changed["configOptions"][0]["currentValue"] == "full"
    modes = [update["currentModeId"] for update in editor.updates("current_mode_update")]
    options = [
        update["configOptions"][0]["currentValue"] for update in editor.updates("config_option_update")
    ]
    assert modes[-3:] == options[-3:] == ["plan", "full", "ask"]
    assert editor.updates("session_info_update")[-1]["title"] == "Birds"


def test_every_setting_with_choices_is_a_select_that_holds_its_value():
    fields = [
        {"id": "effort", "name": "Effort", "type": "select", "choices": [{"value": "low", "name": "Low"}]},
        {"id": "fast", "name": "Fast", "type": "boolean"},
        {"id": "note", "name": "Note", "type": "string"},
    ]
    settings = EditorSettings(
        {"model": "unlisted", "sessionConfig": {"fast": True}},
        {"models": [{"id": "big", "name": "Big"}], "sessionConfig": fields, "commands": []},
    )

    assert [
        (option["id"], option["currentValue"], [choice["value"] for choice in option["options"]])
        for option in settings.config_options()
    ] == [
        ("effort", "default", ["default", "low"]),
        ("fast", "true", ["true", "false"]),
        ("model", "unlisted", ["unlisted", "default", "big"]),
    ]
    assert settings.change_for("fast", "false") == {"sessionConfig": {"fast": False}}
    assert settings.change_for("model", "big") == {"model": "big"}
    assert settings.change_for("effort", "default") == {
        "clear": ["sessionConfig"],
        "sessionConfig": {"fast": True},
    }


async def test_mcp_servers_are_passed_on(eyrie_kit, editor):
    local = {"name": "local", "command": "/bin/tool", "args": ["-v"]}
    remote = {"name": "remote", "url": "http://127.0.0.1/mcp"}
    pairs = [{"name": "KEY", "value": "secret"}]
    await editor.new(mcpServers=[local | {"env": pairs}, remote | {"type": "http", "headers": pairs}])

    assert (await eyrie_kit.client.session.get(editor.session_id))["mcpServers"] == [local, remote]


@pytest.mark.parametrize(
    ("method", "params", "error"),
    [
        ("session/fly", {}, "-32601"),
        ("session/new", {}, "-32602: cwd"),
        ("session/new", {"cwd": "/no/such/folder"}, "-32602"),
        ("session/new", {"cwd": "/", "mcpServers": [{"name": "x", "command": "x", "env": 3}]}, "-32602"),
        ("session/load", {"sessionId": "nobody"}, "-32002"),
        ("session/prompt", {"sessionId": "nobody", "prompt": []}, "-32002"),
        ("session/prompt", {"prompt": []}, "-32602"),
        ("session/prompt", {"prompt": [{"type": "audio", "data": "", "mimeType": "audio/wav"}]}, "-32602"),
        ("session/prompt", {"prompt": [{"type": "image", "data": "é", "mimeType": "image/png"}]}, "base64"),
        ("session/prompt", {"prompt": [{"type": "text", "text": "\ud800"}]}, "-32602"),
        ("session/set_mode", {"modeId": "reckless"}, "-32602.*must be one of"),
        ("session/set_config_option", {"configId": "colour", "value": "red"}, "-32602: configId"),
    ],
)
async def test_a_bad_request_is_refused_and_the_session_goes_on(editor, method, params, error):
    with pytest.raises(RpcError, match=error):
        await editor.call(method, **params)

    assert await editor.turn(Say("Fine.")) == "end_turn"


@pytest.mark.parametrize(
    ("line", "code"),
    [(b"{", -32700), (b"\xff", -32700), (b"[]", -32600), (b'"' + b"x" * 2000 + b'"', -32600)],
)
async def test_a_bad_line_is_refused_and_the_session_goes_on(editor, monkeypatch, line, code):
    monkeypatch.setattr(editor_module, "EDITOR_LINE_BYTES_MAX", 1000)
    await editor.stream.send_all(line + b"\n")

    with pytest.raises(RpcError, match=str(code)):
        await editor.result(None)
    assert await editor.turn(Say("Fine.")) == "end_turn"


def initialize(home, provider_id):
    request = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}}
    front = subprocess.run(
        [EYRIE, "acp", "--provider", provider_id],
        input=json.dumps(request).encode(),
        env=home.env,
        capture_output=True,
        timeout=PATIENCE_SECONDS,
    )
    return front.returncode, json.loads(front.stdout)


def test_the_command_answers_and_exits_when_the_editor_hangs_up(shared_home):
    code, reply = initialize(shared_home, "demo")

    assert (code, reply["result"]["agentInfo"]["name"]) == (0, "eyrie")


def relays_of(front):
    """On Windows its launcher has another child, which is its own Python."""
    children = psutil.Process(front.pid).children(recursive=True)
    return [child for child in children if "acp" not in _arguments_of(child)]


def _arguments_of(process):
    with suppress(psutil.Error, OSError):
        return process.cmdline()
    return []


def test_an_idle_editor_lets_the_daemon_be_stopped_and_its_next_prompt_starts_another(shared_home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([EYRIE, "acp", "--provider", "demo"], env=shared_home.env, **pipes) as front:

        def call(method, **params):
            print(
                json.dumps({"id": method, "method": method, "params": params}), file=front.stdin, flush=True
            )
            return next(it for it in map(json.loads, front.stdout) if it.get("id") == method)["result"]

        session_id = call("session/new", cwd=str(shared_home.work))["sessionId"]
        prompt = {"sessionId": session_id, "prompt": [{"type": "text", "text": "hello"}]}
        call("session/prompt", **prompt)

        shared_home.relay().call("daemon.shutdown")
        eventually(lambda: not shared_home.daemons() and not relays_of(front))

        assert call("session/prompt", **prompt) == {"stopReason": "end_turn"}


def test_an_unknown_provider_is_told_to_the_editor(shared_home):
    assert "one of claude-code, " in initialize(shared_home, "clod")[1]["error"]["message"]


def test_a_provider_is_named_by_a_unique_prefix(shared_home):
    assert "result" in initialize(shared_home, "de")[1]
    assert "one of claude-code, codex." in initialize(shared_home, "c")[1]["error"]["message"]


def test_a_busy_home_is_told_to_the_editor(shared_home):
    shared_home.plain().call("initialize")

    code, reply = initialize(shared_home, "demo")

    assert (code, reply["error"]["data"]) == (1, {"code": "home.busy"})


async def test_the_agent_of_an_open_session_starts_before_the_first_prompt(eyrie_kit, editor):
    await trio.sleep(1)
    [agent] = rig_of(eyrie_kit).provider.agents
    await editor.turn(Say("Hi"))
    assert len(agent.prompts) == 1


async def test_a_daemon_that_cannot_warm_an_agent_serves_it_all_the_same(eyrie_kit, monkeypatch):
    offered = {name: method for name, method in METHODS.items() if name != "session.warm"}
    monkeypatch.setattr("eyrie_trio.server.connection.METHODS", offered)
    async with open_editor(eyrie_kit) as editor:
        await editor.new()
        await trio.sleep(1)
        assert eyrie_kit.agents_running == 0
        await editor.turn(Say("Hi"))
        assert eyrie_kit.agents_running == 1
