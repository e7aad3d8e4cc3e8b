"""Text, reasoning, usage, errors and local commands."""

import pytest

from eyrie_trio.protocol.events import (
    ContextCompacted,
    ContextUpdated,
    MessageCompleted,
    MessageDelta,
    MessageRetracted,
    Notice,
    RunCompleted,
    SessionUpdated,
)
from eyrie_trio.protocol.signals import Checkpoint, Used
from eyrie_trio.providers.claude.results import ending
from tests.providers.claude.replaying import Replay
from tests.support.transcripts import DIALECT_TESTS, load, only, usages

TRANSCRIPTS = sorted(path.stem for path in (DIALECT_TESTS / "claude/transcripts").iterdir())


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_every_body_is_valid_and_every_run_ends_once(name):
    replay = Replay(name)
    for body in replay.bodies:
        if body.declared:
            body.declared.to_wire(body)
    calls = [line for direction, line in load("claude", name) if direction == "call"]
    begun = [run_id for method, run_id, *_ in calls if method in ("prompt", "control")]
    assert [body.run_id for body in replay.only(RunCompleted)] == begun


def test_each_blocks_deltas_are_tied_to_its_completion_even_after_an_empty_block():
    replay = Replay("blocks")
    streamed = {}
    for delta in replay.only(MessageDelta):
        streamed.setdefault((delta.role, delta.item_id), []).append(delta.text)
    assert list(streamed.values()) == [["Let me ", "think."], ["First ", "block."], ["Second."], ["Again."]]
    completed = {(body.role, body.item_id): body.text for body in replay.only(MessageCompleted)}
    assert completed == {item: "".join(chunks) for item, chunks in streamed.items()}
    assert [role for role, _ in completed] == ["reasoning", "assistant", "assistant", "assistant"]
    assert replay.only(MessageRetracted) == []


def test_text_that_broke_off_is_retracted_before_its_retry():
    first, retracted, *retry = Replay("stream_cut").only(MessageDelta, MessageRetracted, MessageCompleted)
    assert (first.text, retracted) == ("Half ", MessageRetracted("assistant", first.item_id, run_id="run-1"))
    assert retry[-1].text == "Half and whole."
    assert first.item_id not in {body.item_id for body in retry}


def test_a_retry_that_is_not_streamed_replaces_the_text_too():
    events = iter(range(1000))
    replay = Replay("stream_cut", skip=lambda line: line["type"] == "stream_event" and next(events) > 2)
    first, retracted, completed = replay.only(MessageDelta, MessageRetracted, MessageCompleted)
    assert retracted.item_id == first.item_id != completed.item_id


def test_a_line_that_supersedes_another_retracts_it():
    replay = Replay()
    replay.translator.turns.sent("prompt", "run-1")
    message = {"id": "message", "content": [{"type": "text", "text": "Hm."}]}
    replay.feed({"type": "assistant", "uuid": "old", "message": message})
    retracted, completed = replay.feed(
        {"type": "assistant", "uuid": "new", "message": message, "supersedes": ["old"]}
    )
    assert (retracted, completed.item_id) == (MessageRetracted("assistant", "old", run_id="run-1"), "new")


def test_usage_is_for_each_run_alone():
    usage = {"inputTokens": 120, "outputTokens": 30, "cachedTokens": 20, "costUsd": 0.001004}
    assert usages(Replay("blocks").bodies) == [usage, usage]


@pytest.mark.parametrize("name", ["sub_agent", "background_agent", "interrupts", "stream_cut"])
def test_early_counts_come_before_a_result_which_then_replaces_them(name):
    replay = Replay(name)
    early = [bodies for line, bodies in replay.lines if line["type"] != "result"]
    assert any(body.usage for bodies in early for body in only(bodies, Used))
    reported = [
        it for line, _ in replay.lines for it in line.get("model_usage_since_last_result", {}).values()
    ]
    for ours, theirs in {"outputTokens": "outputTokens", "costUsd": "costUSD"}.items():
        total = sum(body.usage.get(ours, 0) for body in replay.only(Used))
        assert total == pytest.approx(sum(each[theirs] for each in reported))


def test_without_a_figure_for_the_turn_the_running_total_is_not_taken_for_its_cost():
    replay = Replay()
    replay.translator.turns.sent("prompt", "run-1")
    result = {"type": "result", "total_cost_usd": 9.0, "usage": {"input_tokens": 5, "output_tokens": 0}}
    assert usages(replay.feed(result)) == [{"inputTokens": 5}]


def test_context_fill_is_reported_when_it_changes():
    assert Replay("blocks").only(ContextUpdated) == [ContextUpdated(120), ContextUpdated(120, 1_000_000)]


def test_the_checkpoint_is_the_turns_last_line():
    replay = Replay("blocks")
    uuids = [line["uuid"] for line, _ in replay.lines if line["type"] == "assistant"]
    assert [body.token for body in replay.only(Checkpoint)] == uuids[-2:]


def test_compaction_and_local_commands_do_not_move_the_checkpoint():
    assert len({body.token for body in Replay("commands").only(Checkpoint)}) == 1


def test_api_errors_give_a_notice_at_once_then_a_failed_run_with_its_code():
    replay = Replay("api_errors")
    assert [type(body) for body in replay.only(Notice, RunCompleted)] == [Notice, RunCompleted] * 3
    assert "401" in replay.only(Notice)[0].text
    errors = [body.error for body in replay.only(RunCompleted)]
    codes = ["provider.unauthenticated", "provider.rateLimited", "provider.failed"]
    assert [error["code"] for error in errors] == codes
    assert all("failed on purpose" in error["message"] for error in errors)
    assert replay.said() == []


@pytest.mark.parametrize(
    ("result", "api_error", "stop_reason"),
    [
        ({"subtype": "error_max_turns", "is_error": True}, None, "maxTurns"),
        ({"is_error": True}, "max_output_tokens", "maxTokens"),
        ({"is_error": True, "stop_reason": "refusal"}, "invalid_request", "refusal"),
    ],
)
def test_a_limit_or_a_refusal_is_a_stop_reason_and_no_failure(result, api_error, stop_reason):
    assert ending(result, api_error, None) == RunCompleted("completed", stop_reason)


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("Not logged in · Please run /login", "Not logged in"),
        ("Please run /login · API Error: 401", "API Error: 401"),
        ("Expired. Please run /login to sign in.", "Expired. Please run `claude auth login` to sign in."),
        ("No answer from https://gateway.test/login", "No answer from https://gateway.test/login"),
    ],
)
def test_a_failure_does_not_advise_a_command_of_claude_codes_own_terminal(said, shown):
    error = ending({"is_error": True, "result": said}, "authentication_failed", None).error
    assert error["message"] == f"{shown}\nRun `claude auth login`, or set ANTHROPIC_API_KEY."


def test_compaction_reports_its_sizes_and_says_nothing():
    replay = Replay("commands")
    (compacted,) = replay.only(ContextCompacted)
    assert compacted.before_tokens > 0
    assert replay.only(ContextUpdated)[-1].used_tokens == compacted.after_tokens
    assert "compact" not in dict(replay.said())


def test_local_commands_are_answered_and_their_changes_followed():
    replay = Replay("commands")
    assert "cost" in dict(replay.said())["usage"]
    first, model_change, after_clear = replay.only(SessionUpdated)
    assert first.model is None
    assert "haiku" in model_change.model
    assert after_clear.provider_session_id not in (None, first.provider_session_id)


@pytest.mark.parametrize("line", [{}, {"type": "new"}, {"type": "system", "subtype": "new"}])
def test_unknown_lines_mean_nothing(line):
    assert Replay().feed(line) == []
