"""The append alone: what each transaction leaves in the log, and tells the session."""

from contextlib import closing

import pytest

from eyrie_trio.protocol.events import (
    BACKGROUND,
    ApprovalRequested,
    ContextCompacted,
    ControlRequested,
    MessageCompleted,
    Notice,
    RunCompleted,
    SessionUpdated,
    ToolCompleted,
    ToolStarted,
)
from eyrie_trio.protocol.limits import AUTOMATIC_TURNS_MAX, OPEN_ITEMS_MAX
from eyrie_trio.protocol.requests import ApprovalAnswer
from eyrie_trio.protocol.signals import (
    AgentStopped,
    BackgroundEnded,
    Checkpoint,
    Detached,
    NoRaw,
    PromptGiven,
    Remember,
    Scheduled,
    Used,
)
from eyrie_trio.store.log import ancestry
from eyrie_trio.store.log.append import Claim, Interruption, begins_background_work
from eyrie_trio.store.log.auto_continue import take_prompt
from eyrie_trio.store.tables import agents, queue, sessions
from eyrie_trio.store.tables.queue import UserPrompt
from tests.support.bare_log import BareLog

DIED = {"code": "provider.crashed", "message": "It died."}
USAGE = {"inputTokens": 1, "outputTokens": 2}


@pytest.fixture
def log():
    with closing(BareLog()) as log:
        yield log


def call(name, **fields):
    return ToolStarted(name, "sh", "execute", name, **fields)


def approval(approval_id="a", title="Run it?", **fields):
    return ApprovalRequested(approval_id, "tool", title, [], **fields)


def in_background(log):
    """Leaves a background run open, with the call `job`. Returns its id."""
    run_id = log.append(call("job", run_id=BACKGROUND)).run.id
    assert log.news() == ["run.started background", "tool.started job"]
    return run_id


def test_a_claim_names_its_run_and_its_work(log):
    control = ControlRequested("rewind")
    with log.appending() as tx:
        run_id = tx.begin(control)
    assert (tx.outcome().claim, tx.has_ended_a_run) == (Claim(run_id, control), False)
    assert log.news() == ["control.requested", "run.started control"]


def test_the_queue_is_taken_from_only_when_no_turn_is_open(log):
    run_id, prompt = log.turn(), UserPrompt("Next")
    with log.appending() as tx:
        queued_id = queue.add(log.db, log.id, prompt)
        tx.begin_queued(None)
        assert tx.claim is None
        tx.append([RunCompleted("completed", run_id=run_id)])
        tx.begin_queued(None)

    assert log.events()[-2]["text"] == "Next"
    assert (tx.claim, tx.has_ended_a_run) == (Claim(tx.run.id, prompt, queued_id), True)


@pytest.mark.parametrize(("by", "ending"), [(None, "completed"), ("user", "interrupted user")])
def test_a_turn_takes_over_from_background_work_which_stays_open(log, by, ending):
    background_id = in_background(log)
    with log.appending(by and Interruption(background_id, by)) as tx:
        tx.begin(UserPrompt("Go"))

    assert log.news() == [f"run.completed {ending}", "message.user", "run.started turn"]
    assert tx.outcome().has_background_work


def test_an_ending_closes_the_newest_item_first_and_refuses_its_requests(log):
    run_id = log.turn(call("one"), approval(), call("two"))
    outcome = log.append(RunCompleted("failed", error=DIED, run_id=run_id))

    assert log.news() == [
        "tool.completed two cancelled",
        "approval.resolved cancelled",
        "tool.completed one cancelled",
        "run.completed failed provider.crashed",
    ]
    assert (outcome.run, outcome.failure) == (None, DIED)
    assert outcome.unanswerable == (("a", ApprovalAnswer("deny")),)


@pytest.mark.parametrize(
    ("status", "asked_of", "ending", "is_held"),
    [
        ("completed", "nobody", "completed", False),
        ("failed", "nobody", "failed", True),
        ("completed", "it", "completed", True),
        ("failed", "it", "interrupted shutdown", True),
        ("failed", "any", "interrupted shutdown", True),
        ("failed", "another", "failed", True),
    ],
)
def test_an_interrupt_outranks_a_failure_but_not_a_success(log, status, asked_of, ending, is_held):
    run_id = log.turn()
    with log.db.transaction():
        queue.add(log.db, log.id, UserPrompt("Next"))
    asked = Interruption({"it": run_id, "any": None}.get(asked_of, asked_of), "shutdown")
    log.append(RunCompleted(status, usage=USAGE, run_id=run_id), interruption=asked)

    assert (log.news(), log.events()[-1]["usage"]) == ([f"run.completed {ending}"], USAGE)
    assert log.session()["queue"]["held"] is is_held


@pytest.mark.parametrize(
    ("status", "ending"), [("completed",) * 2, ("interrupted",) * 2, ("failed",) * 2, ("odd", "failed")]
)
def test_a_run_ends_even_if_the_details_of_its_ending_are_invalid(log, status, ending):
    log.append(RunCompleted(status, usage="much", run_id=log.turn()))
    assert log.news() == ["notice warning event.invalid", f"run.completed {ending}"]


def test_only_a_turn_is_carried_on_after_a_shutdown(log):
    with log.db.transaction():
        sessions.change(log.db, log.id, options='{"autoContinue": ["restart"]}')
    stopping = Interruption(None, "shutdown")
    log.append(AgentStopped(run_id=log.turn()), interruption=stopping)
    assert "resumesAt" in log.session()["queue"]

    with log.appending() as tx:
        run_id = tx.begin(ControlRequested("compact"))
    log.append(AgentStopped(run_id=run_id), interruption=stopping)
    assert "resumesAt" not in log.session()["queue"]


@pytest.mark.parametrize("is_given", [False, True])
def test_a_turn_is_carried_on_with_a_transcript_unless_its_prompt_was_given(log, is_given):
    with log.db.transaction():
        sessions.change(log.db, log.id, options='{"autoContinue": ["restart"]}')
    run_id = log.turn(SessionUpdated(provider_session_id="known"), *[PromptGiven()] * is_given)
    log.append(AgentStopped(run_id=run_id), interruption=Interruption(None, "shutdown"))
    with log.db.transaction():
        assert take_prompt(log.db, log.id).is_automatic

    session = sessions.require(log.db, log.id)
    assert ancestry.owes_transcript(log.db, session, session.last_seq) is not is_given


def test_what_comes_too_late_is_counted_and_its_requests_are_refused(log):
    ended = log.turn()
    log.append(RunCompleted("completed", run_id=ended), ContextCompacted(), approval("b"))
    log.turn()
    late = [approval(run_id=ended), approval([], run_id=ended), RunCompleted("completed")]
    outcome = log.append(*late, RunCompleted("completed", run_id=BACKGROUND))

    assert (log.news(), log.db.counters.late_events_dropped) == ([], 6)
    assert [request_id for request_id, _refusal in outcome.unanswerable] == ["a"]


def test_an_invalid_event_becomes_a_notice_that_says_why(log):
    log.turn()
    outcome = log.append(
        approval(title=7), SessionUpdated(session_config={"\ud800": 1}), NoRaw(), call("fine")
    )

    assert log.news() == [*["notice warning event.invalid"] * 2, "tool.started fine"]
    assert "approval.requested event was skipped, because its title must" in log.events()[2]["text"]
    assert outcome.unanswerable == (("a", ApprovalAnswer("deny")),)


def test_between_runs_a_notice_waits_and_news_of_the_session_applies_at_once(log):
    log.append(Notice("info", "early", "Hello"), SessionUpdated(title="Named"))
    assert (log.news(), log.session()["title"]) == ([], "Named")

    with log.appending() as tx:
        tx.begin(UserPrompt("Go"))
    assert log.news() == ["message.user", "run.started turn", "notice info early"]


@pytest.mark.parametrize(
    "change", [{"mode": "plan"}, {"model": "big"}, {"session_config": {"effort": "low"}}]
)
def test_the_session_hears_when_the_agent_changes_its_own_options(log, change):
    assert log.append(SessionUpdated(title="Named")).has_changed_options is False
    assert log.append(SessionUpdated(**change)).has_changed_options is True


def test_a_secret_is_masked(log):
    log.turn()
    with log.appending(secrets={"hunter2"}) as tx:
        tx.append([MessageCompleted("assistant", "It is hunter2.")])
    assert log.events()[-1]["text"] == "It is [REDACTED]."


def test_past_the_limit_of_open_items_the_oldest_are_ended(log):
    log.turn(*(call(str(number)) for number in range(OPEN_ITEMS_MAX)))
    assert log.events()[-1]["type"] == "tool.started"
    log.append(call("one more"))

    ended = [f"tool.completed {number} cancelled" for number in range(OPEN_ITEMS_MAX // 2 + 1)]
    assert log.news() == ["tool.started one more", *ended, "notice warning items.tooMany"]


def test_a_detached_call_and_those_beneath_it_go_on_in_a_background_run(log):
    run_id = log.turn(call("job"), call("inner", parent_tool_call_id="job"), call("own"), Detached("job"))
    log.append(RunCompleted("completed", run_id=run_id))
    assert log.news() == ["tool.completed own cancelled", "run.completed completed", "run.started background"]

    log.append(ToolCompleted("job", "completed", run_id=BACKGROUND))
    log.append(RunCompleted("completed", run_id=log.turn()))
    assert log.news() == ["run.completed completed", "run.started background"]

    outcome = log.append(Used(USAGE), BackgroundEnded())
    assert log.news() == ["tool.completed inner cancelled", "run.completed completed"]
    assert (log.events()[-1]["usage"], outcome.has_background_work) == (USAGE, False)


def test_work_begins_with_a_detached_call_or_a_new_background_event():
    new = [Detached(), call("job", run_id=BACKGROUND)]
    others = [call("own"), ToolCompleted("job", "completed", run_id=BACKGROUND), NoRaw(run_id=BACKGROUND)]
    assert [body for body in new + others if begins_background_work(body)] == new


def test_only_new_work_opens_a_background_run(log):
    assert log.append(ToolCompleted("gone", "completed", run_id=BACKGROUND), BackgroundEnded()).run is None
    assert log.append(Detached(["invalid"])).run.kind == "background"
    assert log.append(BackgroundEnded()).run is None


def test_interrupted_background_work_is_said_to_be_cut_short(log):
    log.append(BackgroundEnded(), interruption=Interruption(in_background(log), "user"))
    assert log.news() == [
        "notice warning background.ended",
        "tool.completed job cancelled",
        "run.completed interrupted user",
    ]


@pytest.mark.parametrize(
    ("ending", "notices"),
    [(BackgroundEnded(), []), (AgentStopped(DIED, run_id="earlier"), ["notice warning background.ended"])],
)
def test_the_end_of_background_work_leaves_an_open_turn_alone(log, ending, notices):
    in_background(log)
    run_id = log.turn(call("own"))
    outcome = log.append(ending)

    assert log.news() == [*notices, "tool.completed job cancelled"]
    assert (outcome.run.id, outcome.has_background_work) == (run_id, False)


@pytest.mark.parametrize("kind", ["turn", "background"])
@pytest.mark.parametrize(
    ("error", "by", "ending", "status"),
    [
        (DIED, None, "failed provider.crashed", "error"),
        (DIED, "user", "interrupted user", "idle"),
        (None, None, "interrupted", "idle"),
    ],
)
def test_a_run_ends_with_its_agent_and_so_does_all_other_work(log, kind, error, by, ending, status):
    in_background(log)
    given = log.turn() if kind == "turn" else "earlier"
    assert log.append(Scheduled(True)).has_scheduled_work
    outcome = log.append(AgentStopped(error, run_id=given), interruption=by and Interruption(None, by))

    assert log.news() == [
        "notice warning schedule.ended",
        "notice warning background.ended",
        "tool.completed job cancelled",
        f"run.completed {ending}",
    ]
    assert (outcome.run, outcome.has_scheduled_work, log.session()["status"]) == (None, False, status)


def test_a_run_ends_with_its_agent_even_if_the_error_is_invalid(log):
    assert log.append(AgentStopped("invalid", run_id=log.turn())).run is None


def test_a_daemon_that_gives_up_on_a_session_says_that_its_schedule_is_lost(log):
    log.turn(Scheduled(True))
    with log.appending() as tx:
        tx.abort(DIED, "suspended")
    assert log.news() == ["notice warning schedule.ended", "run.completed failed provider.crashed"]


@pytest.mark.parametrize(("before", "after"), [("idle", "suspended"), ("closed", "closed")])
def test_an_idle_session_is_suspended_when_its_agent_stops(log, before, after):
    with log.db.transaction():
        sessions.change(log.db, log.id, status=before)
    revision, commits = log.session()["revision"], []
    log.db = log.db.with_listener(commits.append)
    log.append(Scheduled(True), AgentStopped())

    assert (log.session()["status"], log.session()["revision"] > revision) == (after, True)
    assert commits[0].revisions == {("session", log.id): log.session()["revision"]}
    assert not log.append().has_scheduled_work


def test_the_end_of_a_background_call_that_is_not_open_begins_no_run(log):
    outcome = log.append(ToolCompleted("job", "completed", run_id=BACKGROUND))
    assert (outcome.run, outcome.has_background_work, log.news()) == (None, False, [])


def test_a_session_that_stops_carrying_on_says_so_inside_its_last_turn(log):
    run_id = log.turn()
    with log.db.transaction():
        sessions.change(
            log.db, log.id, options='{"autoContinue": ["restart"]}', automatic_turns=AUTOMATIC_TURNS_MAX
        )
    log.append(AgentStopped(run_id=run_id), interruption=Interruption(None, "shutdown"))
    assert log.news() == ["notice warning autoContinue.stopped", "run.completed interrupted shutdown"]


def test_a_checkpoint_is_kept_only_for_the_open_run(log):
    log.append(Checkpoint("before any run"))
    run_id = log.turn()
    for checkpoint, kept in [
        (Checkpoint("a"), "a"),
        (Checkpoint("b", run_id=run_id), "b"),
        (Checkpoint("c", run_id="earlier"), "b"),
        (Checkpoint(7), "b"),
    ]:
        log.append(checkpoint)
        assert log.db.execute("SELECT checkpoint FROM runs").get == kept


def test_a_dialects_memo_is_kept(log):
    log.append(Remember("folder", "here"))
    assert agents.memo(log.db, sessions.require(log.db, log.id).key) == {"folder": "here"}
