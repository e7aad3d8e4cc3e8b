"""What the protocol allows within a turn, and the built-in agents do not readily show."""

import pytest
import trio

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import (
    BACKGROUND,
    ApprovalRequested,
    ApprovalResolved,
    ContextCompacted,
    MessageCompleted,
    MessageRetracted,
    Notice,
    PlanUpdated,
    SessionUpdated,
    ToolCompleted,
    ToolDelta,
    ToolStarted,
)
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import BackgroundEnded
from eyrie_trio.providers.acp.agent import SILENT_TURN_SECONDS
from eyrie_trio.providers.common.jsonrpc import METHOD_NOT_FOUND
from eyrie_trio.providers.contract import ApprovalAnswer, Resource, refuse_if_terminal_only
from tests.providers.acp.fake import Fake
from tests.support.transcripts import A_TXT, only, usages

CANCELLED = {"outcome": {"outcome": "cancelled"}}
ALLOWED = {"outcome": {"outcome": "selected", "optionId": "allow_once"}}


def output(text):
    return [{"type": "content", "content": {"type": "text", "text": text}}]


async def test_a_new_message_id_starts_a_message_and_an_empty_chunk_does_not():
    fake = await Fake().in_turn()
    fake.chunk("a", messageId="1")
    fake.chunk("", "agent_thought_chunk")
    fake.chunk("b", messageId="1")
    fake.chunk("c", messageId="2")
    fake.update("something_new")
    fake.ends()
    assert [message.text for message in fake.of("run", MessageCompleted)] == ["ab", "c"]


async def test_a_reply_that_broke_off_is_retracted():
    fake = await Fake().in_turn()
    fake.chunk("Who")
    retraction, notice = fake.chunk("Retrying", "agent_thought_chunk", _meta={"retry": True})
    assert (type(retraction), notice.code) == (MessageRetracted, "provider.retrying")
    fake.chunk("Whole.")
    assert fake.ends()[0].text == "Whole."


async def test_output_whose_start_is_cut_off_still_gives_only_what_is_new_and_no_raw_snapshots():
    fake = await Fake().in_turn()
    fake.update("tool_call", toolCallId="t", title="count")
    lines = [f"{number}\n" for number in range(900)]
    for snapshot in (lines[:300], lines[:600], ["...\n", *lines[400:]]):
        fake.update("tool_call_update", toolCallId="t", content=output("".join(snapshot)))
    assert "".join(delta.text for delta in fake.of("run", ToolDelta)) == "".join(lines)
    assert "299" not in repr(fake.kept_raw)


@pytest.mark.parametrize(
    ("first", "last", "result"),
    [
        ({"content": output("early")}, {}, ("early", None)),
        ({"content": output("early")}, {"content": []}, (None, None)),
        ({"rawOutput": "early"}, {}, ("early", None)),
        ({}, {"rawOutput": {"stdout": "out", "stderr": "err", "exit_code": 2}}, ("out\nerr", 2)),
        ({}, {"rawOutput": {"content": [{"type": "text", "text": "served"}]}}, ("served", None)),
        ({}, {"rawOutput": {"rows": 3}}, ('{\n  "rows": 3\n}', None)),
        ({}, {"rawOutput": {"exit_code": 0}}, (None, 0)),
        (
            {"_meta": {"terminal_output_delta": {"data": "a"}}},
            {"_meta": {"terminal_output_delta": {"data": "a"}, "terminal_exit": {"exit_code": 1}}},
            ("aa", 1),
        ),
    ],
)
async def test_a_result_is_found_wherever_the_agent_puts_it(first, last, result):
    fake = await Fake().in_turn()
    fake.update("tool_call", toolCallId="t", title="look", status="in_progress", **first)
    ended = fake.update("tool_call_update", toolCallId="t", status="completed", **last)[-1]
    assert (ended.output, ended.exit_code) == result


async def test_token_counts_that_grow_are_still_each_runs_own():
    fake, turns = await Fake().open(), [(1000, 10), (5100, 30), (9000, 35)]
    for sent, received in turns:
        await fake.agent.prompt("run", ["Go"])
        fake.ends(usage={"inputTokens": sent, "outputTokens": received, "totalTokens": sent + received})
    assert [tuple(used.values()) for used in usages(fake.bodies)] == turns


@pytest.mark.parametrize(
    ("text", "is_command"), [("/srv/app/main.py fails", False), ("/init now", True), ("/compact", True)]
)
async def test_opencode_is_not_left_to_ignore_what_only_looks_like_a_command(text, is_command):
    fake = await Fake("opencode").open()
    fake.update("available_commands_update", availableCommands=[{"name": "init"}])
    await fake.agent.prompt("run", [text])
    (sent,) = fake.prompts()
    assert (sent.startswith("/"), sent.endswith(text)) == (is_command, True)


async def test_paths_are_made_absolute_and_the_diff_that_was_approved_stays():
    fake = await Fake().in_turn()
    diff = {"type": "diff", "path": "a.txt", "oldText": "a\nb\n", "newText": "a\nc\n"}
    started, _approval = fake.asks(content=[diff], locations=[{"path": "a.txt", "line": 2}])
    assert started.locations == [{"path": A_TXT, "line": 2}]
    assert started.diffs[0]["path"] == A_TXT
    fragment = diff | {"oldText": "b", "newText": "c"}
    (ended,) = fake.update("tool_call_update", toolCallId="t", status="completed", content=[fragment])
    assert (type(ended), ended.diffs) == (ToolCompleted, None)


async def test_leftovers_stay_with_their_run_and_a_reused_id_is_a_new_call():
    fake = await Fake().in_turn()
    fake.update("tool_call", toolCallId="t", title="old")
    await fake.agent.interrupt("run")
    fake.ends(stopReason="cancelled")
    assert fake.chunk("late")[0].run_id == "run"
    await fake.agent.prompt("next", ["Go"])
    assert fake.update("tool_call_update", toolCallId="t", status="completed") == []
    fake.update("tool_call", toolCallId="t", title="new")
    assert [call.title for call in fake.of("next", ToolStarted)] == ["new"]


async def test_plans_notices_and_compaction_are_passed_on():
    fake = await Fake("qwen").in_turn()
    fake.update(
        "plan", entries=[{"content": "a", "status": "completed"}, {"content": "b", "status": "pending"}]
    )
    fake.update("notice", severity="warning", title="Slow", description="Very")
    fake.update("compaction_update", compactionId="c", status="completed")
    plan, notice, _compacted = only(fake.bodies, PlanUpdated, Notice, ContextCompacted)
    assert plan.steps == [{"text": "a", "status": "completed"}, {"text": "b", "status": "pending"}]
    assert (notice.level, notice.text) == ("warning", "Slow\nVery")


async def test_an_interrupt_cancels_open_and_later_requests_and_an_error_then_is_no_failure():
    fake = await Fake().in_turn()
    _started, approval = fake.asks(0)
    await fake.agent.interrupt("another run")
    assert fake.requests("session/cancel") == []
    await fake.agent.interrupt("run")
    fake.asks(1)
    fake.agent.answer(approval.approval_id, ApprovalAnswer("allow", "allow_once"))
    assert fake.replies() == [CANCELLED, CANCELLED]
    assert len(fake.requests("session/cancel")) == 1
    assert fake.ends(error={"code": -32603, "message": "aborted"})[-1].status == "interrupted"


@pytest.mark.parametrize(("decision", "cancels"), [("deny", 0), ("cancel", 1)])
async def test_a_refusal_needs_no_option(decision, cancels):
    fake = await Fake().in_turn()
    _started, approval = fake.asks(option_kinds=["allow_once"])
    fake.agent.answer(approval.approval_id, ApprovalAnswer(decision))
    assert (fake.replies(), len(fake.requests("session/cancel"))) == ([CANCELLED], cancels)
    assert fake.update("tool_call_update", toolCallId="t", status="completed")[0].status == "denied"


async def test_a_request_that_is_withdrawn_or_before_any_turn_is_not_left_waiting():
    fake = await Fake().open()
    assert only(fake.asks(1), Notice)[0].code == "request.refused"
    await fake.agent.prompt("run", ["Go"])
    _started, approval = fake.asks(0)
    withdrawn = fake.hears({"method": "$/cancel_request", "params": {"requestId": 0}})
    assert withdrawn == [ApprovalResolved(approval.approval_id, "cancelled", run_id="run")]
    assert fake.replies() == [CANCELLED, CANCELLED]


@pytest.mark.parametrize(
    ("mode", "kind", "path", "is_allowed"),
    [
        ("ask", "edit", "a.txt", False),
        ("acceptEdits", "edit", "a.txt", True),
        ("acceptEdits", "edit", None, False),
        ("acceptEdits", "edit", "../a.txt", False),
        ("acceptEdits", "edit", "link/a.txt", False),
        ("acceptEdits", "edit", ".git/hooks/pre-commit", False),
        ("acceptEdits", "edit", ".gemini/settings.json", False),
        ("acceptEdits", "execute", "a.txt", False),
        ("full", "execute", None, True),
        ("full", "switch_mode", None, False),
    ],
)
async def test_the_mode_allows_only_what_it_promises(tmp_path, mode, kind, path, is_allowed):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    fake = await Fake("gemini", mode, cwd=tmp_path).in_turn()
    bodies = fake.asks(kind=kind, locations=[{"path": path}] if path else [])
    assert (fake.replies(), len(only(bodies, ApprovalRequested))) == (
        ([ALLOWED], 0) if is_allowed else ([], 1)
    )


async def test_allowing_all_edits_is_a_change_of_mode_that_the_user_can_take_back():
    fake = await Fake("gemini").in_turn()
    edit = {"kind": "edit", "locations": [{"path": "a.txt"}]}
    options = [{"optionId": "proceed_always", "name": "Always", "kind": "allow_always"}]
    params = {"toolCall": {"toolCallId": "first", **edit}, "options": options}
    _started, approval = fake.hears({"id": 9, "method": "session/request_permission", "params": params})
    assert approval.options[0]["mode"] == "acceptEdits"
    fake.agent.answer(approval.approval_id, ApprovalAnswer("allowSession", "proceed_always"))
    assert fake.chunk("Done.")[0] == SessionUpdated(mode="acceptEdits")
    await fake.agent.configure(AgentOptions(None, {"mode": "ask"}))
    assert only(fake.asks(**edit), ApprovalRequested)


async def test_a_long_command_has_a_short_title_and_is_whole_in_its_approval():
    fake = await Fake("gemini").in_turn()
    script = "cat <<END\n" + "word\n" * 100
    started, approval = fake.asks(toolCallId="run_shell_command__1", kind="execute", title=script)
    assert (started.title[:19], len(started.title)) == ("cat <<END word word", 200)
    assert approval.title == started.input["command"] == script


async def test_a_sub_agents_call_is_of_the_kind_agent():
    fake = await Fake("qwen").in_turn()
    (started,) = fake.update("tool_call", toolCallId="t", kind="other", _meta={"toolName": "agent"})
    assert started.kind == "agent"


@pytest.mark.parametrize(
    ("fields", "answers", "content"),
    [({}, {"action": ["accept"]}, {}), ({"n": {"type": "integer", "enum": [1, 2]}}, {"n": ["2"]}, {"n": 2})],
)
async def test_a_form_with_no_fields_or_with_numbers_to_choose_can_be_accepted(fields, answers, content):
    fake = await Fake().in_turn()
    form = {"mode": "form", "message": "Sure?", "requestedSchema": {"properties": fields}}
    (asked,) = fake.hears({"id": 0, "method": "elicitation/create", "params": form})
    assert [question["id"] for question in asked.questions] == list(answers)
    fake.agent.answer(asked.input_id, answers)
    assert fake.replies() == [{"action": "accept", "content": content}]


async def test_a_form_is_questions_and_nothing_that_repeats_them_is_kept_raw():
    fake = await Fake().in_turn()
    fake.update("tool_call", toolCallId="t", title="ask")
    fields = {"age": {"type": "integer"}, "size": {"type": "string", "enum": ["small", "large"]}}
    form = {"mode": "form", "message": "Who?", "toolCallId": "t", "requestedSchema": {"properties": fields}}
    (asked,) = fake.hears({"id": 0, "method": "elicitation/create", "params": form})
    assert [(question["id"], question["freeText"]) for question in asked.questions] == [
        ("age", True),
        ("size", False),
    ]
    fake.agent.answer(asked.input_id, {"age": ["7"], "size": ["large"]})
    fake.update("tool_call_update", toolCallId="t", status="completed", content=output("large"))
    fake.chunk("large", "user_message_chunk")
    assert "large" not in repr(fake.kept_raw)

    fake.hears({"id": 1, "method": "elicitation/create", "params": {"mode": "url", "message": "Go"}})
    accepted, refused = fake.replies()
    assert accepted == {"action": "accept", "content": {"age": 7, "size": "large"}}
    assert refused["code"] == METHOD_NOT_FOUND


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"code": 429, "message": "Slow down"}, "provider.rateLimited"),
        (
            {"code": -32603, "message": "Internal error", "data": {"details": "429 No"}},
            "provider.rateLimited",
        ),
        ({"code": -32000, "message": "Who are you?"}, "provider.unauthenticated"),
        ({"code": -32603, "message": "Line 401 is wrong"}, "provider.failed"),
        ({"code": -32603, "message": "write: Disk quota exceeded"}, "provider.failed"),
        ({"code": -32603, "message": "You exceeded your current quota"}, "provider.rateLimited"),
        ({"code": -32603, "message": "Rate limit reached for openai/gpt-5"}, "provider.rateLimited"),
        ({"code": -32603, "message": "You've hit your usage limit."}, "provider.rateLimited"),
        ({"code": -32603, "message": "invalid x-api-key"}, "provider.unauthenticated"),
        ({"code": 400, "message": "API key not valid. Please pass another."}, "provider.unauthenticated"),
        ({"code": 400, "message": "Invalid schema for function 'get_api_key'"}, "provider.failed"),
        ({"code": 400, "message": "Unknown parameter: 'rate_limit'"}, "provider.failed"),
        ({"code": -32603, "message": "Unterminated quotation in authentication.py"}, "provider.failed"),
    ],
)
async def test_a_failure_has_the_code_that_fits(error, code):
    fake = await Fake().in_turn()
    assert fake.ends(error=error)[-1].error["code"] == code


async def test_cost_is_what_the_run_added_to_the_total():
    fake = await Fake().open()
    for run_id, total in [("one", 0.25), ("two", 0.75), ("free", 0.75)]:
        await fake.agent.prompt(run_id, ["Go"])
        fake.update("usage_update", used=1, size=2, cost={"amount": total, "currency": "USD"})
        fake.ends(stopReason="max_tokens")
    assert usages(fake.bodies) == [{"costUsd": 0.25}, {"costUsd": 0.5}, None]
    assert fake.bodies[-1].stop_reason == "maxTokens"


async def test_silence_is_reported_once_unless_a_tool_explains_it(nursery, autojump_clock):
    fake = await Fake("qwen").in_turn()
    nursery.start_soon(fake.agent.watch_silence)
    fake.update("tool_call", toolCallId="t", title="build")
    await trio.sleep(5 * SILENT_TURN_SECONDS)
    assert only(fake.bodies, Notice) == []
    fake.update("tool_call_update", toolCallId="t", status="completed")
    await trio.sleep(5 * SILENT_TURN_SECONDS)
    assert [notice.code for notice in fake.of("run", Notice)] == ["provider.silent"]


@pytest.mark.parametrize("ending", ["silence", "interrupt", "prompt"])
async def test_a_turn_that_the_agent_begins_is_background_work_that_ends(nursery, autojump_clock, ending):
    fake = await Fake().in_turn()
    nursery.start_soon(fake.agent.watch_silence)
    fake.ends()
    await trio.sleep(5 * SILENT_TURN_SECONDS)
    fake.chunk("The build")
    fake.held = [" is done."]
    assert only(fake.bodies, BackgroundEnded) == []
    match ending:
        case "silence":
            await trio.sleep(3 * SILENT_TURN_SECONDS)
        case "interrupt":
            await fake.agent.interrupt(BACKGROUND)
        case "prompt":
            await fake.agent.prompt("next", ["Go"])
    message, end = fake.bodies[-2:]
    assert (message.run_id, message.text, end) == (BACKGROUND, "The build is done.", BackgroundEnded())


async def test_a_denied_call_that_is_never_closed_holds_no_background_run_open(nursery, autojump_clock):
    fake = await Fake().in_turn()
    nursery.start_soon(fake.agent.watch_silence)
    fake.ends()
    _started, approval = fake.asks()
    await trio.sleep(5 * SILENT_TURN_SECONDS)
    assert only(fake.bodies, BackgroundEnded) == []
    fake.agent.answer(approval.approval_id, ApprovalAnswer("deny"))
    await trio.sleep(3 * SILENT_TURN_SECONDS)
    assert fake.bodies[-1] == BackgroundEnded()


async def test_what_follows_interrupted_background_work_opens_no_run():
    fake = await Fake().in_turn()
    fake.ends()
    fake.chunk("Working")
    await fake.agent.interrupt(BACKGROUND)
    assert [body for body in fake.chunk(" on") if body.declared] == []


@pytest.mark.parametrize("is_first", [True, False])
async def test_a_title_that_only_echoes_what_we_added_to_a_prompt_is_not_taken(is_first):
    fake = await Fake().open()
    parts = [Resource("file:///notes.txt", "notes.txt", "Quince,\nmedlar."), "Read this."]
    await fake.agent.prompt("run", parts if is_first else parts[::-1])
    echo = " ".join(" ".join(block["text"].split()) for block in fake.sent[-1]["params"]["prompt"])

    assert fake.update("session_info_update", title=echo) == []
    assert [body.title for body in fake.update("session_info_update", title="Read this")] == ["Read this"]


async def test_a_warning_before_the_first_prompt_is_a_notice():
    fake = await Fake().open()
    assert fake.update("notice", severity="warning", title="No sandbox") == [
        Notice("warning", "provider.message", "No sandbox")
    ]


@pytest.mark.parametrize(
    "message", ["Cannot read /src/quota/api_key.py", "MCP server docs: 401 Unauthorized"]
)
async def test_words_in_a_path_or_from_an_mcp_server_do_not_name_the_failure(message):
    fake = await Fake().in_turn()
    assert fake.ends(error={"code": -32603, "message": message})[-1].error["code"] == "provider.failed"


async def test_any_agents_usual_terminal_commands_are_refused_unless_it_lists_them():
    fake = await Fake().open()
    fake.update("available_commands_update", availableCommands=[{"name": "compact"}])
    await refuse_if_terminal_only(fake.agent, "Kimi", ["/compact"])
    with pytest.raises(EyrieError, match="/clear works only in Kimi's own terminal"):
        await refuse_if_terminal_only(fake.agent, "Kimi", ["/clear"])
