"""All that the pinned schema lets an agent send is translated, or is ignored for a reason."""

import pytest

from eyrie_trio.protocol.events import Notice
from tests.acp.schema import check_message, definitions
from tests.providers.acp.fake import Fake
from tests.support.agents import ACP_SCHEMA
from tests.support.transcripts import only

pytestmark = pytest.mark.skipif(
    not ACP_SCHEMA.exists(), reason="the ACP schema is not installed: run tools/install-agents"
)

NO_FILES = "Not offered, so agents use their own tools."
NO_PLANS = "Not offered, so agents send `plan`."
NO_SUB_AGENTS = "Not offered, so a sub-agent is a tool call."
IGNORED = {
    "request fs/read_text_file": NO_FILES,
    "request fs/write_text_file": NO_FILES,
    "request terminal/create": NO_FILES,
    "request terminal/output": NO_FILES,
    "request terminal/release": NO_FILES,
    "request terminal/wait_for_exit": NO_FILES,
    "request terminal/kill": NO_FILES,
    "notification elicitation/complete": "It ends an elicitation by URL, which is not offered.",
    "update user_message_chunk": "The log already has the prompt.",
    "update compaction_summary_chunk": "It is written for the model, and repeats the prompts.",
    "update plan_update": NO_PLANS,
    "update plan_removed": NO_PLANS,
    "update subagent_update": NO_SUB_AGENTS,
    "update session_message": NO_SUB_AGENTS,
    "update session_message_chunk": NO_SUB_AGENTS,
    "tool session": NO_SUB_AGENTS,
    "tool terminal": "It only names a terminal. The output comes in `_meta`, and is translated.",
}

TEXT = {"type": "text", "text": "a"}
OPTION = {"id": "o", "name": "O", "type": "boolean", "currentValue": True}
PERMISSION = {
    "toolCall": {"toolCallId": "p"},
    "options": [{"optionId": "o", "name": "O", "kind": "allow_once"}],
}
TRANSLATED = {
    "request session/request_permission": PERMISSION,
    "request elicitation/create": {"mode": "form", "message": "Sure?", "requestedSchema": {}},
    "notification session/update": {"update": {"sessionUpdate": "plan", "entries": []}},
    "notification $/cancel_request": {"requestId": 0},
    "update agent_message_chunk": {"content": TEXT},
    "update agent_thought_chunk": {"content": TEXT},
    "update tool_call": {"toolCallId": "new", "title": "a"},
    "update tool_call_update": {"toolCallId": "t", "status": "completed"},
    "update plan": {"entries": []},
    "update available_commands_update": {"availableCommands": [{"name": "a", "description": ""}]},
    "update current_mode_update": {"currentModeId": "other"},
    "update config_option_update": {"configOptions": [OPTION]},
    "update session_info_update": {"title": "a"},
    "update usage_update": {"used": 1, "size": 2},
    "update notice": {"severity": "info", "title": "a"},
    "update compaction_update": {"compactionId": "c", "status": "completed"},
    "content text": {"text": "a"},
    "content image": {"data": "", "mimeType": "image/png"},
    "content audio": {"data": "", "mimeType": "audio/wav"},
    "content resource_link": {"uri": "file:///a", "name": "a"},
    "content resource": {"resource": {"uri": "file:///a", "blob": ""}},
    "tool content": {"content": TEXT},
    "tool diff": {"path": "/a", "newText": "a"},
}


def message(kind, name, fields):
    match kind:
        case "content":
            return message("update", "agent_message_chunk", {"content": {"type": name, **fields}})
        case "tool":
            return message(
                "update", "tool_call_update", {"toolCallId": "t", "content": [{"type": name, **fields}]}
            )
        case "update":
            return message("notification", "session/update", {"update": {"sessionUpdate": name, **fields}})
    line = {"jsonrpc": "2.0", "method": name, "params": {"sessionId": "s", **fields}}
    return line | {"id": 1} if kind == "request" else line


def variants(name, tag=None):
    return [(each["properties"][tag] if tag else each)["const"] for each in definitions()[name]["oneOf"]]


def test_every_kind_in_the_schema_is_accounted_for():
    kinds = [
        f"{'notification' if name.endswith('Notification') else 'request'} {definition['x-method']}"
        for name, definition in definitions().items()
        if definition.get("x-side") in ("client", "protocol") and not name.endswith("Response")
    ]
    kinds += [f"update {name}" for name in variants("SessionUpdate", "sessionUpdate")]
    kinds += [f"content {name}" for name in variants("ContentBlock", "type")]
    kinds += [f"tool {name}" for name in variants("ToolCallContent", "type")]
    assert sorted(kinds) == sorted([*TRANSLATED, *IGNORED])


@pytest.mark.parametrize("kind", TRANSLATED)
async def test_what_is_translated_gives_an_event(kind):
    fake = await Fake().in_turn()
    fake.asks(0)
    line = message(*kind.split(), TRANSLATED[kind])
    check_message(line, {})
    events = [body for body in fake.hears(line) if body.declared]
    assert events
    assert "request.refused" not in [notice.code for notice in only(events, Notice)]


@pytest.mark.parametrize("kind", [kind for kind in IGNORED if kind.startswith("request")])
async def test_an_ignored_request_is_refused_with_a_notice(kind):
    fake = await Fake().in_turn()
    assert [notice.code for notice in fake.hears(message(*kind.split(), {}))] == ["request.refused"]
    assert len(fake.replies()) == 1


async def test_every_stop_reason_ends_a_run_in_its_own_way():
    fake, endings = await Fake().open(), set()
    for reason in (reasons := variants("StopReason")):
        await fake.agent.prompt(reason, ["Go"])
        ending = fake.ends(stopReason=reason)[-1]
        endings.add(ending.stop_reason or ending.status)
    assert len(endings - {"completed"}) == len(reasons)
