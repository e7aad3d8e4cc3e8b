"""What the built-in agents really say, replayed."""

import json

import jsonschema
import pytest

from eyrie_trio.protocol.events import (
    BACKGROUND,
    ApprovalRequested,
    ContextUpdated,
    InputRequested,
    MessageCompleted,
    MessageDelta,
    Notice,
    PlanUpdated,
    RunCompleted,
    SessionUpdated,
    ToolCompleted,
    ToolDelta,
    ToolStarted,
    ToolUpdated,
)
from eyrie_trio.protocol.signals import BackgroundEnded
from eyrie_trio.providers.contract import ApprovalAnswer, Resume
from tests.providers.acp.fake import replayed
from tests.support.agents import ACP_SCHEMA
from tests.support.transcripts import A_TXT, load, only, usages

each_agent = pytest.mark.parametrize("agent", ["gemini", "opencode", "qwen"])


async def tour(agent):
    return await replayed(agent, load("acp", agent))


@each_agent
async def test_reasoning_and_text_are_two_messages_with_ids(agent):
    fake = await tour(agent)
    thought, reply = fake.of("text", MessageCompleted)
    assert (thought.role, thought.text.split()) == ("reasoning", ["Let", "me", "think."])
    assert (reply.role, reply.text) == ("assistant", "Hello.")
    ids = [delta.item_id for delta in fake.of("text", MessageDelta)]
    assert ids == [thought.item_id] * 2 + [reply.item_id] * 2
    assert thought.item_id != reply.item_id


@each_agent
async def test_usage_is_the_runs_own_with_the_cache_counted_once(agent):
    fake = await tour(agent)
    run_ids = [ending.run_id for ending in only(fake.bodies, RunCompleted)]
    used = dict(zip(run_ids, usages(fake.bodies), strict=True))
    assert used["text"] == {"inputTokens": 120, "outputTokens": 30, "cachedTokens": 20}
    two_calls = {"inputTokens": 240, "outputTokens": 60, "cachedTokens": 40}
    assert used["write"] == (None if agent == "opencode" else two_calls)
    (context,) = only(fake.bodies, ContextUpdated)
    assert 120 <= context.used_tokens <= 150 < context.max_tokens


@each_agent
async def test_an_edit_has_its_diff_once_and_so_has_its_approval(agent):
    fake = await tour(agent)
    (started,), (approval,) = fake.of("write", ToolStarted), fake.of("write", ApprovalRequested)
    assert (started.name.removesuffix("_file"), started.kind) == ("write", "edit")
    assert approval.tool_call_id == started.tool_call_id
    assert [(diff["path"], diff["kind"]) for diff in approval.diffs] == [(A_TXT, "add")]
    rows = fake.of("write", ToolStarted, ToolUpdated, ToolCompleted)
    assert [row.diffs for row in rows if row.diffs] == [approval.diffs]
    assert [message.text for message in fake.of("write", MessageCompleted)] == ["Writing.", "Done."]


@each_agent
async def test_a_rejected_tool_is_denied(agent):
    fake = await tour(agent)
    assert [body.status for body in fake.of("denied", ToolCompleted, RunCompleted)] == ["denied", "completed"]


@each_agent
async def test_errors_have_their_cause_and_code(agent):
    fake = await tour(agent)
    error = fake.of("bad-request", RunCompleted)[0].error
    assert error["code"] == "provider.failed"
    assert error["message"].endswith(" The mock model failed on purpose.")
    assert fake.of("bad-key", RunCompleted)[0].error["code"] == "provider.unauthenticated"


@pytest.mark.parametrize("agent", ["opencode", "qwen"])
async def test_a_commands_exit_code_fails_it_and_the_agents_idle_requests_are_no_news(agent):
    fake = await tour(agent)
    (ended,) = fake.of("command", ToolCompleted)
    assert (ended.status, ended.exit_code, ended.output.split()) == ("failed", 3, ["one", "two"])
    assert "request.refused" not in [notice.code for notice in only(fake.bodies, Notice)]


@each_agent
async def test_all_that_we_send_fits_the_protocols_schema(agent):
    if not ACP_SCHEMA.exists():
        pytest.skip("the ACP schema is not installed: run tools/install-agents")
    definitions = json.loads(ACP_SCHEMA.read_text())["$defs"]
    names = {it.get("x-method"): name for name, it in definitions.items() if not name.endswith("Response")}
    fake = await tour(agent)
    for message in fake.sent:
        if message.get("result") not in fake.profile.idle_requests.values():
            name = names[message["method"]] if "method" in message else "RequestPermissionResponse"
            validator = jsonschema.Draft202012Validator({"$defs": definitions, "$ref": f"#/$defs/{name}"})
            validator.validate(message.get("params") or message["result"])


async def test_opencode_streams_only_new_output_and_a_killed_command_is_cancelled():
    fake = await tour("opencode")
    assert "".join(delta.text for delta in fake.of("command", ToolDelta)) == "one\ntwo\n"
    endings = fake.of("killed", ToolCompleted, RunCompleted)
    assert [body.status for body in endings] == ["cancelled", "interrupted"]


async def test_opencodes_todo_tool_is_a_plan():
    (plan,) = (await tour("opencode")).of("todos", PlanUpdated)
    assert plan.steps == [{"text": "Peel", "status": "inProgress"}]


async def test_geminis_retry_is_a_notice_and_no_thought():
    notice, message = (await tour("gemini")).of("retried", Notice, MessageCompleted)
    assert (notice.code, message.text) == ("provider.retrying", "Whole.")


async def test_allowing_edits_for_the_session_works_where_gemini_would_refuse_the_mode():
    fake = await tour("gemini")
    assert [tool.status for run in ("always", "unasked") for tool in fake.of(run, ToolCompleted)] == [
        "completed"
    ] * 2
    assert fake.of("unasked", ApprovalRequested) == []


async def test_geminis_replay_and_mode_echo_are_neither_logged_nor_kept():
    entries = load("acp", "gemini_load")
    second = max(index for index, (way, line) in enumerate(entries) if way == "in" and line.get("id") == 1)
    fake = await replayed("gemini", entries[second:], mode="plan", resume=Resume("s"))
    assert "Apple." in repr(entries[second:])
    assert [message.text for message in only(fake.bodies, MessageCompleted)] == ["Banana."]
    assert "Apple." not in repr(fake.kept_raw)
    assert [request["params"]["modeId"] for request in fake.requests("session/set_mode")] == ["plan"]


async def test_qwen_leaves_its_automatic_mode_and_its_lasting_options_are_marked():
    fake = await tour("qwen")
    assert [request["params"]["value"] for request in fake.requests("session/set_config_option")] == [
        "default"
    ]
    (approval,) = fake.of("command", ApprovalRequested)
    assert [option["decision"] for option in approval.options] == [
        "allowAlways",
        "allowAlways",
        "allow",
        "deny",
    ]
    assert "exit 3" in approval.input["command"]


async def test_qwens_question_is_a_question_and_is_not_kept_raw():
    fake = await tour("qwen")
    (asked,) = fake.of("question", InputRequested, ApprovalRequested, ToolStarted)
    assert [option["id"] for option in asked.questions[0]["options"]] == ["red", "blue"]
    assert {"0": "blue"} in [reply.get("answers") for reply in fake.replies()]
    assert "blue" not in repr(fake.kept_raw)


async def test_approving_qwens_plan_changes_the_mode():
    fake = await replayed("qwen", load("acp", "qwen_plan"), mode="plan")
    (approval,) = fake.of("plan", ApprovalRequested)
    assert (approval.kind, approval.text) == ("plan", "1. Peel")
    assert [body.mode for body in only(fake.bodies, SessionUpdated) if body.mode] == ["ask"]


async def test_the_turn_that_qwen_begins_after_a_sub_agent_is_background_work():
    fake = await replayed("qwen", load("acp", "qwen_background"), mode="full")
    assert [message.text for message in fake.of("turn", MessageCompleted)] == ["Delegated."]
    assert fake.of(BACKGROUND, MessageCompleted)[-1].text == "It is made."
    assert len(only(fake.bodies, BackgroundEnded)) == 1


async def test_accepting_edits_with_qwens_plan_asks_for_no_mode_that_it_could_refuse():
    entries = load("acp", "qwen_plan")
    asked = next(index for index, (_way, line) in enumerate(entries) if "answer_approval" in line)
    fake = await replayed("qwen", entries[:asked], mode="plan")
    (approval,) = fake.of("plan", ApprovalRequested)
    fake.agent.answer(approval.approval_id, ApprovalAnswer("allowSession", "proceed_always"))
    assert fake.replies()[-1]["outcome"]["optionId"] == "proceed_once"
