"""Tool calls, diffs, to-do lists, approvals and questions."""

import json
import os

import pytest

from eyrie_trio.protocol.events import (
    ApprovalRequested,
    InputRequested,
    InputResolved,
    PlanUpdated,
    RunCompleted,
    SessionUpdated,
    ToolCompleted,
    ToolStarted,
)
from eyrie_trio.providers.claude.content import Todos
from eyrie_trio.providers.claude.tools import describe, proposed_diffs
from eyrie_trio.providers.contract import Agent
from tests.providers.claude.replaying import Replay
from tests.support.transcripts import A_TXT, WORK


def ask(mode, **request):
    replay = Replay(mode=mode)
    replay.translator.turns.sent("prompt", "run-1")
    request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "make"}, **request}
    replay.feed({"type": "control_request", "request_id": "ask", "request": request})
    return replay


def test_calls_have_kinds_titles_and_locations():
    calls = Replay("tools", mode="full").only(ToolStarted)
    assert [(call.kind, call.title) for call in calls] == [
        ("read", "Read a.txt"),
        ("edit", "Edit a.txt"),
        ("edit", "Write b.txt"),
        ("execute", "echo out; exit 3"),
        ("execute", "echo hi"),
    ]
    assert calls[0].locations == [{"path": A_TXT, "line": 1}]


@pytest.mark.parametrize(
    ("name", "arguments", "title"),
    [
        ("mcp__docs__find__all", {"path": "x"}, "docs: find__all"),
        ("Bash", {"command": ["not", "text"]}, "Bash"),
        ("Bash", {"command": "a\n" * 500}, "a " * 99 + "a…"),
    ],
)
def test_any_call_gets_a_short_title_on_one_line(name, arguments, title):
    call = describe("call", name, arguments, WORK)
    assert (call.title, call.locations) == (title, None)


def test_results_have_diffs_and_exit_codes():
    _read, edit, write, failed, passed = Replay("tools", mode="full").only(ToolCompleted)
    (diff,) = edit.diffs
    assert diff["unified"].endswith("@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n")
    assert (diff["oldText"], diff["newText"]) == ("one\ntwo\nthree\n", "one\n2\nthree\n")
    assert (write.diffs[0]["kind"], write.diffs[0]["newText"]) == ("add", "new\n")
    assert (failed.status, failed.exit_code, failed.output) == ("failed", 3, "out")
    assert (passed.status, passed.exit_code, passed.output) == ("completed", 0, "hi")


def test_an_approval_shows_what_a_write_would_overwrite():
    (diff,) = Replay("approvals", files={f"{os.sep}c": "precious\n"}).only(ApprovalRequested)[2].diffs
    assert (diff["kind"], diff["oldText"], diff["newText"]) == ("update", "precious\n", "c\n")


def test_a_file_too_large_to_show_gives_only_the_edit_and_is_never_called_new():
    def too_large(path):
        raise ValueError(path)

    edit = describe("call", "Edit", {"file_path": "big", "old_string": "a", "new_string": "b"}, WORK)
    assert proposed_diffs(edit, too_large)[0]["unified"].endswith("-a\n+b\n")
    assert proposed_diffs(describe("call", "Write", {"file_path": "big"}, WORK), too_large) is None


def test_task_tools_become_the_plan_and_no_tool_calls():
    replay = Replay("todos")
    plans = [body.steps for body in replay.only(PlanUpdated)]
    assert plans[1] == [{"text": "Read", "status": "pending"}, {"text": "Write", "status": "pending"}]
    assert plans[-1] == [{"text": "Read", "status": "inProgress"}]
    assert replay.only(ToolStarted, ToolCompleted) == []


def test_todo_write_replaces_the_plan():
    arguments = {"todos": [{"content": "Read", "status": "completed"}]}
    assert Todos().apply("TodoWrite", arguments, {}) == [
        PlanUpdated([{"text": "Read", "status": "completed"}])
    ]


def test_allowing_a_command_for_the_session_changes_no_file_and_no_mode():
    grants = Replay("approvals").replies[0]["response"]["updatedPermissions"]
    assert [(grant["type"], grant["destination"]) for grant in grants] == [
        ("addRules", "session"),
        ("addDirectories", "session"),
    ]


def test_decisions_reach_the_agent_and_show_on_the_calls():
    replay = Replay("approvals")
    # The last reads like any interrupt. The log, which has seen the answer, marks it as denied.
    statuses = [body.status for body in replay.only(ToolCompleted)]
    assert statuses == ["completed", "denied", "completed", "cancelled"]
    assert replay.replies[1]["response"] == {"behavior": "deny", "message": "Not that.", "interrupt": False}
    assert replay.replies[3]["response"]["interrupt"] is True
    assert replay.only(RunCompleted)[0].status == "interrupted"


def test_allowing_edits_for_the_session_says_that_it_changes_the_mode():
    replay = Replay("approvals")
    assert replay.only(ApprovalRequested)[2].options[1]["mode"] == "acceptEdits"
    assert replay.only(SessionUpdated)[-1].mode == "acceptEdits"


def test_with_nothing_to_remember_there_is_no_option_for_the_session():
    (approval,) = ask("ask", permission_suggestions=[]).bodies
    assert [option["decision"] for option in approval.options] == ["allow", "deny", "cancel"]


def test_approving_a_plan_sets_the_chosen_mode():
    replay = Replay("plan")
    assert [body.kind for body in replay.only(ApprovalRequested)] == ["tool", "plan", "plan"]
    assert [body.mode for body in replay.only(SessionUpdated) if body.mode] == ["plan", "full"]
    assert replay.replies[-1]["response"]["behavior"] == "allow"


def test_full_access_allows_a_command_unasked():
    replay = ask("full")
    assert (replay.bodies, replay.replies[0]["response"]["behavior"]) == ([], "allow")


@pytest.mark.parametrize("reason", ["rule", "hook", "safetyCheck"])
def test_full_access_still_asks_where_a_rule_or_a_check_insists(reason):
    replay = ask("full", decision_reason_type=reason)
    assert (len(replay.only(ApprovalRequested)), replay.replies) == (1, [])


def test_full_access_still_shows_a_plan():
    (approval,) = ask("full", tool_name="ExitPlanMode", input={"plan": "# Plan"}).bodies
    assert (approval.kind, approval.text) == ("plan", "# Plan")


def test_an_unknown_request_gets_an_error():
    replay = ask("ask", subtype="something_new")
    assert (replay.bodies[-1].code, replay.replies[0]["subtype"]) == ("request.refused", "error")


def test_an_ask_that_cannot_be_read_is_not_left_waiting():
    replay = Replay()
    replay.translator.turns.sent("prompt", "run-1")
    replay.feed({"type": "control_request", "request_id": "ask", "request": {"subtype": "can_use_tool"}})
    assert (replay.bodies[-1].code, replay.replies[0]["subtype"]) == ("request.refused", "error")


def test_questions_are_asked_answered_and_withdrawn():
    replay = Replay("question")
    first, second, withdrawn = replay.only(InputRequested, InputResolved)
    (question,) = first.questions
    assert (question["text"], question["header"], question["multiple"]) == ("Which sizes?", "Sizes", True)
    assert question["options"][0] == {"id": "S", "label": "S", "description": "Size S"}
    assert replay.replies[0]["response"]["updatedInput"]["answers"] == {"Which sizes?": "S, Enormous"}
    assert (withdrawn.input_id, withdrawn.status) == (second.input_id, "cancelled")


@pytest.mark.parametrize(("answers", "action"), [({"action": ["accept"]}, "accept"), ({}, "decline")])
def test_a_page_that_an_mcp_server_wants_visited_is_shown_and_confirmed(answers, action):
    replay = ask("full", subtype="elicitation", message="Sign in.", url="https://example.com")
    assert replay.bodies[0].questions[0]["text"] == "Sign in.\nhttps://example.com"
    Agent.answer(replay.translator, "ask", answers)
    assert replay.replies[0]["response"]["action"] == action


def test_no_line_that_repeats_a_question_or_its_answer_is_kept_raw():
    lines = Replay("question").lines
    kept = json.dumps([line for line, bodies in lines if all(body.keeps_raw for body in bodies)])
    for private in ("Which sizes?", "Enormous"):
        assert private in json.dumps([line for line, _ in lines])
        assert private not in kept
