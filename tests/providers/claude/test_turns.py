"""Which run a line belongs to: steering, interrupts, sub-agents and background work."""

import pytest

from eyrie_trio.protocol.events import (
    BACKGROUND,
    ApprovalRequested,
    ApprovalResolved,
    MessageCompleted,
    MessageRetracted,
    RunCompleted,
    ToolCompleted,
    ToolStarted,
)
from eyrie_trio.protocol.signals import BackgroundEnded, Detached
from tests.providers.claude.replaying import Replay
from tests.support.transcripts import usages


def test_a_steer_that_gets_a_turn_of_its_own_keeps_the_run_open_and_adds_to_its_usage():
    replay = Replay("steer")
    assert replay.said()[:2] == [("run-1", "First reply."), ("run-1", "Second reply.")]
    assert usages(replay.bodies)[0]["outputTokens"] == 60


def test_a_steer_that_comes_too_late_is_answered_in_the_background():
    begun, reply, ended = Replay("steer").only(Detached, MessageCompleted, BackgroundEnded)[-3:]
    assert (type(begun), type(ended)) == (Detached, BackgroundEnded)
    assert (reply.run_id, reply.text) == (BACKGROUND, "Late reply.")


def test_a_steer_may_join_the_turn():
    assert Replay("steer_at_tool").said() == [("run-1", "Steered.")]


def test_interrupts_end_their_own_run_and_keep_what_was_streamed():
    replay = Replay("interrupts")
    assert [body.status for body in replay.only(RunCompleted)] == ["interrupted"] * 4 + ["completed"]
    assert replay.said() == [("text", "So far"), ("next", "Still here.")]
    assert replay.only(MessageRetracted) == []
    assert [body.status for body in replay.only(ApprovalResolved, ToolCompleted)] == ["cancelled"] * 2


def test_turns_end_without_lifecycle_or_state_lines():
    replay = Replay("blocks", skip=lambda line: line["type"] in ("command_lifecycle", "system"))
    assert [body.run_id for body in replay.only(RunCompleted)] == ["run-1", "run-2"]
    assert replay.said()[-1] == ("run-2", "Again.")


def test_a_sub_agents_work_lies_beneath_its_call():
    replay = Replay("sub_agent")
    agent, command = replay.only(ToolStarted)
    (approval,) = replay.only(ApprovalRequested)
    beneath = [command, approval, replay.only(MessageCompleted)[0]]
    assert {(body.run_id, body.parent_tool_call_id) for body in beneath} == {("run-1", agent.tool_call_id)}
    assert (agent.kind, agent.title, replay.only(ToolCompleted)[-1].output) == (
        "agent",
        "Side job",
        "Touched.",
    )
    assert replay.only(Detached) == []


def test_a_background_agents_call_stays_open_and_its_report_turn_is_background_work():
    replay = Replay("background_agent")
    call_id = replay.only(ToolStarted)[0].tool_call_id
    assert [body.tool_call_id for body in replay.only(Detached)] == [call_id]
    assert replay.only(ApprovalRequested)[0].run_id == BACKGROUND
    assert replay.said() == [
        ("run-1", "Started."),
        ("run-2", "Meanwhile."),
        (BACKGROUND, "Touched."),
        (BACKGROUND, "OK."),
    ]
    (done,) = [body for body in replay.only(ToolCompleted) if body.tool_call_id == call_id]
    assert (done.run_id, done.output) == (BACKGROUND, "Touched.")
    assert replay.only(BackgroundEnded) == replay.bodies[-1:]


def test_a_background_command_ends_with_what_it_printed():
    (done,) = Replay("background_command", files={".output": "finished\n"}).only(ToolCompleted)
    assert (done.run_id, done.status, done.output, done.exit_code) == (
        BACKGROUND,
        "completed",
        "finished\n",
        0,
    )


def test_stopped_work_is_cancelled_and_its_leftovers_are_nobodys():
    replay = Replay("background_stop")
    assert [body.status for body in replay.only(ApprovalResolved, ToolCompleted)] == ["cancelled"] * 3
    after = replay.bodies[replay.bodies.index(replay.only(BackgroundEnded)[0]) + 1 :]
    assert BACKGROUND not in {body.run_id for body in after}
    assert [body.text for body in after if body.run_id == "run-2" and hasattr(body, "text")] == ["Next."] * 2


@pytest.mark.parametrize("name", ["background_agent", "background_command", "background_stop"])
@pytest.mark.parametrize("lost", ["task_notification", "background_tasks_changed", "session_state_changed"])
def test_background_work_ends_even_if_one_kind_of_report_never_comes(name, lost):
    replay = Replay(name, skip=lambda line: line.get("subtype") == lost)
    assert type([body for body in replay.bodies if body.run_id == BACKGROUND][-1]) is BackgroundEnded


def test_the_result_of_a_turn_that_claude_began_does_not_end_the_users():
    replay = Replay("blocks")
    replay.feed({"type": "system", "subtype": "init"})
    replay.translator.turns.sent("mine", "run-3")
    replay.feed({"type": "command_lifecycle", "command_uuid": "mine", "state": "queued"})
    bodies = replay.feed({"type": "result", "origin": {"kind": "task-notification"}})
    assert [type(body) for body in bodies] == [BackgroundEnded]
    replay.feed({"type": "command_lifecycle", "command_uuid": "mine", "state": "started"})
    assert replay.feed({"type": "result", "user_message_uuids": ["mine"]})[-1].run_id == "run-3"
