import pytest
import trio

from eyrie_trio.protocol.events import ApprovalRequested, ToolCompleted, ToolStarted
from eyrie_trio.testing import Ask, Crash, Question, Say, Wait
from eyrie_trio.testing.steps import Step
from tests.support.invariants import check_log
from tests.support.kit import Emit, first, manager_of, only, refused, rig_of, types

OPTIONS = [
    {"id": "edit", "decision": "allow", "label": "Allow, and accept edits", "mode": "acceptEdits"},
    {"id": "once", "decision": "allow", "label": "Allow"},
    {"id": "ever", "decision": "allowAlways", "label": "Always"},
]


async def asked(kit, *steps, event_type="approval.requested"):
    session = await kit.session()
    await kit.client.turn.start(session["id"], kit.script(*steps))
    return session, await first(kit, session, event_type)


async def ended(kit, session):
    await first(kit, session, "run.completed")
    events = await kit.events(session)
    check_log(events)
    return events


@pytest.mark.parametrize(("decision", "status"), [("allow", "completed"), ("deny", "denied")])
async def test_the_first_answer_wins_and_is_logged_before_its_effect(eyrie_kit, decision, status):
    session, approval = await asked(eyrie_kit, Ask())
    assert (await eyrie_kit.client.session.get(session["id"]))["pendingRequests"] == 1
    async with eyrie_kit.connect() as other:
        await other.approval.respond(session["id"], approval["approvalId"], decision)
    with refused("resource.conflict"):
        await eyrie_kit.client.approval.respond(session["id"], approval["approvalId"], "allow")

    events = await ended(eyrie_kit, session)
    assert types(events)[-3:] == ["approval.resolved", "tool.completed", "run.completed"]
    assert (events[-3]["decision"], events[-2]["status"]) == (decision, status)


async def test_cancel_denies_and_stops_the_run(eyrie_kit):
    session, approval = await asked(eyrie_kit, Ask(), Wait())
    await eyrie_kit.client.approval.respond(session["id"], approval["approvalId"], "cancel")

    assert [event["status"] for event in (await ended(eyrie_kit, session))[-2:]] == ["denied", "interrupted"]


async def test_an_approval_whose_agent_died_is_cancelled_and_refuses_answers(eyrie_kit):
    session, _ = await asked(eyrie_kit, Emit(ApprovalRequested("a", "tool", "rm", OPTIONS)), Crash())

    assert only(await ended(eyrie_kit, session), "approval.resolved")[0]["status"] == "cancelled"
    async with eyrie_kit.connect() as other:
        for client in (eyrie_kit.client, other):
            with refused("resource.conflict"):
                await client.approval.respond(session["id"], "a", "allow")
    with refused("approval.notFound"):
        await eyrie_kit.client.approval.respond(session["id"], "b", "allow")


@pytest.mark.parametrize(
    ("answer", "logged"),
    [
        ({"decision": "allow"}, ("allow", "once")),
        ({"option_id": "ever"}, ("allowAlways", "ever")),
        ({"decision": "deny"}, ("deny", None)),
    ],
)
async def test_a_decision_picks_the_plainest_option(eyrie_kit, answer, logged):
    session, _ = await asked(eyrie_kit, Emit(ApprovalRequested("a", "tool", "rm", OPTIONS)), Wait())
    await eyrie_kit.client.approval.respond(session["id"], "a", **answer)

    resolved = await first(eyrie_kit, session, "approval.resolved")
    assert (resolved["decision"], resolved.get("optionId")) == logged


@pytest.mark.parametrize(
    "answer",
    [
        {},
        {"decision": "allowSession"},
        {"decision": "allowAlways"},
        {"option_id": "x"},
        {"decision": "deny", "option_id": "once"},
    ],
)
async def test_an_answer_that_was_not_offered_leaves_the_approval_pending(eyrie_kit, answer):
    session, approval = await asked(eyrie_kit, Emit(ApprovalRequested("a", "tool", "rm", OPTIONS)), Wait())
    with refused("validation.failed"):
        await eyrie_kit.client.approval.respond(session["id"], "a", **answer)

    assert (await eyrie_kit.client.session.snapshot(session["id"]))["approvals"] == [approval]


async def test_a_request_that_cannot_be_stored_is_denied_rather_than_left_waiting(eyrie_kit):
    class AskBadly(Step):
        async def _play(self, stage):
            verdict = await stage.request("a", ApprovalRequested("a", "tool", None, OPTIONS))
            await Say(verdict.decision)._play(stage)

    events = await eyrie_kit.turn(await eyrie_kit.session(), AskBadly())

    assert "title must be a string" in only(events, "notice")[0]["text"]
    assert only(events, "message.completed")[0]["text"] == "deny"


async def test_empty_answers_dismiss_a_question_and_unknown_ones_are_refused(eyrie_kit):
    session, request = await asked(eyrie_kit, Question("Colour?"), event_type="input.requested")
    for answers in ({"other": ["red"]}, {"answer": ["red", "blue"]}):
        with refused("validation.failed"):
            await eyrie_kit.client.input.respond(session["id"], request["inputId"], answers)
    await eyrie_kit.client.input.respond(session["id"], request["inputId"], {})

    assert only(await ended(eyrie_kit, session), "message.completed")[0]["text"] == "You said: nothing"


async def test_a_secret_reaches_the_agent_and_is_stored_nowhere_even_by_its_next_process(eyrie_kit):
    session, request = await asked(eyrie_kit, Question("Token?", secret=True), event_type="input.requested")
    await eyrie_kit.client.input.respond(session["id"], request["inputId"], {"answer": ["hunter2"]})
    events = await ended(eyrie_kit, session)
    await eyrie_kit.client.session.close(session["id"])
    call = ToolStarted("t", "sh", "execute", "login hunter2", {"id": ["hunter2"]})
    await eyrie_kit.turn(session, Emit(call, ToolCompleted("t", "completed", "hunter2!")))
    await trio.sleep(1)

    assert only(events, "input.resolved")[0]["answers"] == {"answer": ["[REDACTED]"]}
    assert only(events, "message.completed")[0]["text"] == "You said: [REDACTED]"
    rig = rig_of(eyrie_kit)
    stored = [rig.db.connection.serialize("main"), *(path.read_bytes() for path in rig.home.rglob("*.jsonl"))]
    assert len(stored) == 3
    assert not any(b"hunter2" in content for content in stored)


async def test_a_fork_masks_the_secrets_of_its_original(eyrie_kit):
    session, request = await asked(eyrie_kit, Question("Token?", secret=True), event_type="input.requested")
    await eyrie_kit.client.input.respond(session["id"], request["inputId"], {"answer": ["hunter2"]})
    await ended(eyrie_kit, session)
    events = await eyrie_kit.turn(await eyrie_kit.client.session.fork(session["id"]), Say("hunter2"))

    assert only(events, "message.completed")[0]["text"] == "[REDACTED]"


async def test_a_deleted_sessions_secrets_leave_the_daemons_memory(eyrie_kit):
    session, request = await asked(eyrie_kit, Question("Token?", secret=True), event_type="input.requested")
    await eyrie_kit.client.input.respond(session["id"], request["inputId"], {"answer": ["hunter2"]})
    await ended(eyrie_kit, session)
    fork = await eyrie_kit.client.session.fork(session["id"])

    for doomed in session, fork:
        assert "hunter2" in repr(manager_of(eyrie_kit)._memories)
        await eyrie_kit.client.session.delete(doomed["id"])
        await trio.sleep(1)
    assert manager_of(eyrie_kit)._memories == {}
