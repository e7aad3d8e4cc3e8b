"""The translator on what the pinned Codex really said."""

import json

import pytest

from eyrie_trio.protocol.events import (
    BACKGROUND,
    ApprovalRequested,
    ApprovalResolved,
    ContextCompacted,
    ContextUpdated,
    ControlCompleted,
    InputRequested,
    InputResolved,
    MessageCompleted,
    MessageDelta,
    MessageRetracted,
    Notice,
    PlanUpdated,
    RunCompleted,
    SessionUpdated,
    ToolCompleted,
    ToolDelta,
    ToolStarted,
)
from eyrie_trio.protocol.signals import BackgroundEnded, Checkpoint, Detached
from tests.providers.codex.replay import Replay
from tests.support.mock_model import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS
from tests.support.transcripts import WORK, load, scenarios_of, usages

SCENARIOS = list(scenarios_of("codex"))


def usage_of(requests):
    each = {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS, "cachedTokens": CACHED_TOKENS}
    return {name: count * requests for name, count in each.items()}


def texts(bodies):
    return [body.text for body in bodies]


def statuses(bodies):
    return [body.status for body in bodies]


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_run_ends_once_and_every_call_is_closed(name):
    replay = Replay(name)
    calls = [line for direction, line in load("codex", name) if direction == "call"]
    begun = [run_id for method, run_id, *_ in calls if method in ("prompt", "control")]
    assert [ending.run_id for ending in replay.all(RunCompleted)] == begun
    started, completed = replay.all(ToolStarted), replay.all(ToolCompleted)
    assert sorted(call.tool_call_id for call in started) == sorted(call.tool_call_id for call in completed)
    for body in replay.bodies:
        if body.declared:
            assert body.declared.to_wire(body)["type"] == body.declared.name


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_line_that_repeats_a_prompt_or_a_question_is_kept_raw(name):
    calls = [line for direction, line in load("codex", name) if direction == "call"]
    prompts = [json.dumps(rest[0][0]) for method, _, *rest in calls if method in ("prompt", "steer")]
    lines = Replay(name).lines
    kept = json.dumps([line for line, bodies in lines if all(body.keeps_raw for body in bodies)])
    assert prompts[0] in json.dumps([line for line, _bodies in lines])
    assert [echo for echo in [*prompts, "Which", "enteredReviewMode"] if echo in kept] == []


def test_text_and_reasoning_stream_and_then_complete():
    said = Replay("resume").of("run-1", MessageDelta, MessageCompleted)
    assert [(type(body), body.role, body.text) for body in said] == [
        (MessageDelta, "reasoning", "Be "),
        (MessageDelta, "reasoning", "brief."),
        (MessageCompleted, "reasoning", "Be brief."),
        (MessageDelta, "assistant", "Hel"),
        (MessageDelta, "assistant", "lo."),
        (MessageCompleted, "assistant", "Hello."),
    ]
    assert all(body.occurred_at for body in said)


def test_usage_is_each_runs_own_even_after_a_resume():
    replay = Replay("resume")
    assert usages(replay.bodies) == [usage_of(1), usage_of(2)]
    fill = replay.all(ContextUpdated)[0]
    assert fill.used_tokens == INPUT_TOKENS + OUTPUT_TOKENS < fill.max_tokens


def test_a_fresh_thread_is_named_only_once_it_can_be_resumed():
    naming = [line for line, bodies in Replay("resume").lines if SessionUpdated in map(type, bodies)]
    assert naming[0]["params"]["item"]["type"] == "userMessage"
    assert naming[1]["result"]["thread"]["id"] == naming[0]["params"]["threadId"]


def test_a_checkpoint_with_the_turns_id_comes_just_before_the_end():
    line, (checkpoint, ending) = Replay("tools").lines[-1]
    assert (type(checkpoint), type(ending)) == (Checkpoint, RunCompleted)
    assert checkpoint.token == line["params"]["turn"]["id"]


def test_a_commands_whole_output_replaces_its_lossy_deltas():
    replay = Replay("tools")
    failing, reading = replay.all(ToolStarted)[:2]
    assert (failing.kind, failing.title) == ("execute", "echo early; sleep 0.5; echo late; exit 3")
    assert (reading.kind, reading.locations) == ("read", [{"path": f"{WORK}/old.txt"}])
    assert "late\n" in "".join(texts(replay.all(ToolDelta)))
    ended = replay.all(ToolCompleted)[0]
    assert (ended.status, ended.exit_code, ended.output, ended.truncated) == (
        "failed",
        3,
        "early\nlate\n",
        None,
    )


def test_file_changes_have_real_unified_diffs():
    changes = [call for call in Replay("tools").all(ToolStarted) if call.diffs]
    old, added, moved = f"{WORK}/old.txt", f"{WORK}/added.txt", f"{WORK}/moved.txt"
    diffs = [(call.kind, call.diffs[0]) for call in changes]
    assert [(kind, diff["kind"], diff["unified"].replace("\\", "/")) for kind, diff in diffs] == [
        ("edit", "add", f"--- /dev/null\n+++ {added}\n@@ -0,0 +1 @@\n+new\n"),
        ("edit", "update", f"--- {old}\n+++ {old}\n@@ -1,2 +1,2 @@\n one\n-two\n+three\n"),
        ("move", "update", f"--- {old}\n+++ {moved}\n@@ -1,2 +1,2 @@\n-one\n+zero\n three\n"),
        ("delete", "delete", f"--- {added}\n+++ /dev/null\n@@ -1 +0,0 @@\n-new\n"),
    ]


def test_the_to_do_list_and_the_proposed_plan():
    [plan] = Replay("tools").all(PlanUpdated)
    assert plan.steps == [{"text": "Read", "status": "completed"}, {"text": "Fix", "status": "inProgress"}]
    [proposal] = Replay("questions").all(MessageCompleted)
    assert (proposal.role, proposal.text) == ("plan", "1. Read\n2. Fix\n")


def test_approvals_name_their_call_and_are_answered_in_codexs_words():
    replay = Replay("approvals")
    asked = replay.of("run-1", ApprovalRequested)
    calls = replay.of("run-1", ToolStarted)
    assert [approval.tool_call_id for approval in asked] == [call.tool_call_id for call in calls]
    assert asked[0].options[-1] == {
        "id": "allowAlways",
        "decision": "allowAlways",
        "label": "Always allow touch a",
    }
    assert asked[2].diffs[0]["newText"] == "sea\n"
    always = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": ["touch", "a"]}}
    assert [reply["decision"] for reply in replay.replies()] == [always, "decline", "cancel"]
    assert statuses(replay.of("run-1", ToolCompleted)) == ["completed", "denied", "cancelled"]
    assert statuses(replay.of("run-1", ApprovalResolved, RunCompleted)) == ["interrupted"]


def test_an_interrupt_withdraws_the_approval_and_owns_up_to_the_lost_steer():
    replay = Replay("approvals")
    assert statuses(replay.of("run-2", ApprovalResolved, RunCompleted)) == ["cancelled", "interrupted"]
    assert [notice.code for notice in replay.of("run-2", Notice)] == ["input.skipped"]


def test_permissions_are_refused_or_granted_as_asked():
    replay = Replay("permissions")
    asked = replay.all(ApprovalRequested)[1]
    assert (asked.text, asked.input["network"]) == ("To fetch.", {"enabled": True})
    assert replay.replies() == [{"permissions": {}}, {"permissions": asked.input, "scope": "session"}]


def test_questions_are_answered_or_dismissed():
    replay = Replay("questions")
    [plain], [secret] = (asked.questions for asked in replay.all(InputRequested))
    assert [option["id"] for option in plain["options"]] == ["Red", "Blue"]
    assert (plain["text"], plain["freeText"], plain["secret"]) == ("Which colour?", True, False)
    assert secret["secret"]
    assert replay.replies() == [{"answers": {"colour": {"answers": ["Blue"]}}}, {"answers": {}}]


def test_a_question_in_passing_is_answered_by_a_message_or_lapses_with_its_turn():
    replay = Replay("questions_in_passing")
    assert replay.requests("turn/start")[1]["input"] == [{"type": "text", "text": "Which?\nBlue"}]
    assert [(body.run_id, body.status) for body in replay.all(InputResolved)] == [("run-2", "cancelled")]
    assert replay.of("run-2", MessageCompleted)[0].text == "Which?\n- Red\n- Blue"


def test_mcp_tools_with_their_errors_and_approvals():
    replay = Replay("mcp")
    calls, ends = replay.all(ToolStarted), replay.all(ToolCompleted)
    assert calls[0].name == "mcp__stub__greet"
    assert [(end.status, end.output) for end in ends[:2]] == [
        ("completed", "greet: hello"),
        ("failed", "fail: hello"),
    ]
    assert [asked.tool_call_id for asked in replay.all(ApprovalRequested)] == [
        end.tool_call_id for end in ends[2:4]
    ]
    assert replay.replies()[:2] == [
        {"action": "decline"},
        {"action": "accept", "content": {}, "_meta": {"persist": "session"}},
    ]
    assert [notice.code for notice in replay.all(Notice)] == ["mcp.failed"]


def test_an_mcp_form_is_filled_in_with_values_of_its_own_types():
    replay = Replay("mcp")
    [form] = replay.all(InputRequested)
    options = {asked["id"]: [option["id"] for option in asked["options"]] for asked in form.questions}
    assert options == {"name": [], "age": [], "size": ["S", "L"], "agrees": ["true", "false"]}
    assert form.questions[0]["text"] == "Who?"
    assert replay.replies()[-1]["content"] == {"name": "Ada", "age": 36, "size": "L", "agrees": True}


def test_a_retry_retracts_the_text_that_it_will_say_again():
    replay = Replay("failures")
    first, retraction, *_ = replay.of("run-1", MessageDelta, MessageRetracted)
    assert (type(retraction), retraction.item_id) == (MessageRetracted, first.item_id)
    assert texts(replay.of("run-1", MessageCompleted)) == ["Half and whole."]


def test_the_first_retry_is_a_notice_with_its_cause():
    [notice] = Replay("failures").of("run-2", Notice)
    assert notice.code == "provider.retrying"
    assert "401" in notice.text


def test_failures_have_the_code_of_their_cause():
    endings = Replay("failures").all(RunCompleted)[1:]
    assert [ending.error["code"].removeprefix("provider.") for ending in endings] == [
        "unauthenticated",
        "rateLimited",
        "rateLimited",
        "failed",
        "failed",
    ]
    assert "maximum length" in endings[-1].error["message"]
    assert ({ending.status for ending in endings}, any(usages(Replay("failures").bodies)[1:])) == (
        {"failed"},
        False,
    )


def test_a_steer_closes_the_abandoned_text_and_one_that_is_too_late_is_background_work():
    replay = Replay("steer")
    assert texts(replay.of("run-1", MessageCompleted)) == [None, "Second."]
    answer, _ending = replay.of(BACKGROUND, MessageCompleted, BackgroundEnded)
    assert (answer.text, usages(replay.bodies)[-1]) == ("Third.", usage_of(1))
    assert replay.all(Notice) == []


def test_compact_and_review_are_runs_of_their_own():
    replay = Replay("controls")
    [compacted] = replay.of("run-2", ContextCompacted)
    assert compacted.before_tokens == INPUT_TOKENS + OUTPUT_TOKENS != compacted.after_tokens
    assert usages(replay.bodies)[1] == usage_of(1)
    assert [(body.run_id, body.command, body.result) for body in replay.all(ControlCompleted)] == [
        ("run-2", "compact", None),
        ("run-3", "review", {"review": "Fine."}),
    ]


def test_a_review_is_interrupted_by_its_second_id():
    replay = Replay("controls")
    started = [line["params"]["turn"] for line, _ in replay.lines if line.get("method") == "turn/started"][-1]
    assert replay.requests("turn/interrupt")[0]["turnId"] == started["id"] != started["rootTurnId"]
    assert statuses(replay.of("run-4", RunCompleted)) == ["interrupted"]


def test_an_interrupt_ends_only_its_own_commands_and_waits_for_them():
    replay = Replay("interrupts")
    assert statuses(replay.of("run-1", RunCompleted)) == ["interrupted"]
    assert statuses(replay.of("run-3", ToolCompleted, RunCompleted)) == ["cancelled", "interrupted"]
    items = [line["params"]["item"] for line, _ in replay.lines if line.get("method") == "item/started"]
    server, ticker = [item["processId"] for item in items if "processId" in item]
    ended = replay.requests("thread/backgroundTerminals/terminate")
    assert [params["processId"] for params in ended] == [ticker, server]
    assert [type(body) for body in replay.bodies[-2:]] == [ToolCompleted, BackgroundEnded]


def test_commands_that_outlive_their_turn_or_start_after_it_are_background_work():
    replay = Replay("background_commands")
    call, detached, _ending = replay.of("run-1", ToolStarted, Detached, RunCompleted)
    assert detached.tool_call_id == call.tool_call_id
    assert [end.output for end in replay.of(BACKGROUND, ToolCompleted)] == ["late\n", "stray\n"]
    assert len(replay.all(BackgroundEnded)) == 2


def test_a_sub_agents_work_lies_under_its_call_and_counts_for_the_run():
    replay = Replay("sub_agents")
    spawn = replay.all(ToolStarted)[0]
    assert (spawn.kind, spawn.title) == ("agent", "Sub-agent scout")
    beneath = [body for body in replay.bodies if body.parent_tool_call_id == spawn.tool_call_id]
    assert {type(body) for body in beneath} >= {ToolStarted, ApprovalRequested, MessageCompleted}
    assert [end.output for end in replay.all(ToolCompleted) if end.tool_call_id == spawn.tool_call_id] == [
        "Touched."
    ]
    assert usages(replay.bodies)[0] == usage_of(5)


def test_a_sub_agents_second_task_is_a_call_of_its_own_that_may_outlive_the_turn():
    replay = Replay("sub_agents")
    task = replay.all(ToolStarted)[-1]
    answer, completed, _ending = replay.of(BACKGROUND, MessageCompleted, ToolCompleted, BackgroundEnded)
    assert task.title == "Sub-agent scout"
    assert answer.parent_tool_call_id == completed.tool_call_id == task.tool_call_id
    assert usages(replay.bodies)[-1] == usage_of(1)


def test_an_interrupt_stops_sub_agents_and_their_commands():
    replay = Replay("older_sub_agents")
    parent, child = (params["threadId"] for params in replay.requests("turn/interrupt"))
    assert replay.requests("thread/backgroundTerminals/terminate")[0]["threadId"] == child != parent
    assert statuses(replay.all(ToolCompleted, RunCompleted)) == ["cancelled", "cancelled", "interrupted"]
    assert replay.all(Detached) == []
