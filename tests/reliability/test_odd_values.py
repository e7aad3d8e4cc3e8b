"""An odd value costs at most its own line: not a later one, nor the answer that an agent is waiting for."""

import json
from contextlib import suppress

import pytest

from eyrie_trio.protocol.events import BACKGROUND, MessageCompleted, RunCompleted, ToolCompleted
from eyrie_trio.providers.common.jsonrpc import JsonRpc
from tests.providers.acp.fake import Fake
from tests.providers.claude import replaying
from tests.providers.codex.replay import translator_for
from tests.reliability.damage import ACCEPTED, COMPLETED, NESTED, ODD_VALUES, STARTED, notification, oddities
from tests.support.transcripts import only

RESULT = {"type": "result", "total_cost_usd": 0.5}


def after_odd(translate, *lines):
    """As the reader of lines does, it goes on after one that raises."""
    for line in lines:
        with suppress(Exception):
            translate(line)


def stored_ending(bodies):
    [ending] = only(bodies, RunCompleted)
    return RunCompleted.declared.to_wire(ending)


def claude_in_turn():
    sent = []
    claude = replaying.translator_for(sent.append)
    claude.turns.sent("prompt", "run")
    return claude, sent


def reply_to(request, response):
    return {
        "type": "control_response",
        "response": {"request_id": request["request_id"], "response": response},
    }


def codex_in_turn():
    codex = translator_for(JsonRpc(lambda _line: None))
    codex.lifecycle.thread_id = "thread"
    codex.prompt("run", ["Go"])
    codex.translate(ACCEPTED)
    codex.translate(STARTED)
    return codex


def test_a_claude_run_keeps_its_error_whatever_its_usage():
    counts = {"inputTokens": 1, "cacheReadInputTokens": 1, "outputTokens": 1, "costUSD": 0.5}
    older = {"usage": {"input_tokens": 1, "output_tokens": 1}, "total_cost_usd": 0.5}
    for usage in (*oddities({"model_usage_since_last_result": {"opus": counts}}), *oddities(older)):
        if isinstance(usage, dict):
            claude, _sent = claude_in_turn()
            bodies = claude.translate(usage | {"type": "result", "is_error": True, "result": "No."})

            assert stored_ending(bodies)["error"]["message"] == "No.", usage


def test_a_claude_command_ends_whatever_the_settings_after_it():
    for settings in oddities({"applied": {"model": "sonnet", "effort": "high"}}):
        claude, sent = claude_in_turn()
        claude.settings.observe_model("opus")
        claude.settings.command = ["/model"]
        claude.translate(RESULT)

        assert stored_ending(claude.translate(reply_to(sent[-1], settings)))["status"] == "completed"


def test_a_claude_reply_that_cannot_be_read_counts_as_a_refusal_and_is_not_kept_raw():
    claude, sent = claude_in_turn()
    errors = []
    claude.control.ask("get_settings", then=lambda reply, error: errors.append(error or reply["key"]) or [])
    bodies = claude.translate(reply_to(sent[-1], {"token": "secret"}))

    assert (errors, [body.keeps_raw for body in bodies]) == (["its reply could not be read"], [False])


def test_a_claude_request_of_any_shape_is_answered():
    for request in (*ODD_VALUES, *({"subtype": odd} for odd in ODD_VALUES)):
        claude, sent = claude_in_turn()
        claude.translate({"type": "control_request", "request_id": "r", "request": request})

        assert [line["response"]["subtype"] for line in sent] == ["error"], request


def test_a_request_too_deep_to_quote_in_an_answer_is_refused():
    claude, sent = claude_in_turn()
    request = {"subtype": "can_use_tool", "tool_name": "ExitPlanMode", "input": {"more": NESTED}}
    claude.translate({"type": "control_request", "request_id": "r", "request": request})
    acp = Fake()
    acp.asks(rawInput=NESTED)

    assert (sent[0]["response"]["subtype"], acp.replies()[0]["code"]) == ("error", -32602)


def test_claudes_background_work_can_be_stopped_after_a_task_with_odd_ids():
    started = {"type": "system", "subtype": "task_started"}
    for odd in ODD_VALUES:
        claude, _sent = claude_in_turn()
        after_odd(claude.translate, started | {"task_id": odd})
        claude.translate(started | {"task_id": "task", "tool_use_id": odd})

        assert "task" in claude.tasks.background_of(BACKGROUND), odd


def test_an_odd_time_costs_a_codex_line_nothing():
    item = {"type": "agentMessage", "id": "m", "text": "Hi"}
    for odd in ODD_VALUES:
        line = notification("item/completed", turnId="turn", item=item) | {"emittedAtMs": odd}
        [message] = codex_in_turn().translate(line)

        assert MessageCompleted.declared.to_wire(message)["text"] == "Hi", odd


def test_a_codex_run_ends_after_odd_usage():
    counts = {"inputTokens": 1, "totalTokens": 2}
    for usage in oddities({"total": counts, "last": counts}):
        codex = codex_in_turn()
        after_odd(codex.translate, notification("thread/tokenUsage/updated", turnId="turn", tokenUsage=usage))

        assert stored_ending(codex.translate(COMPLETED))["status"] == "completed", usage


def test_a_rate_limited_codex_run_ends_after_an_odd_quota():
    turn = {"id": "turn", "error": {"message": "No.", "codexErrorInfo": "usageLimitExceeded"}}
    for window in oddities({"usedPercent": 100, "resetsAt": 1}):
        codex = codex_in_turn()
        after_odd(codex.translate, notification("account/rateLimits/updated", rateLimits={"primary": window}))
        ending = stored_ending(codex.translate(notification("turn/completed", turn=turn)))

        assert ending["error"]["code"] == "provider.rateLimited", window


def test_a_codex_turn_without_an_id_holds_no_work_open():
    for odd in (None, True, 0.5, ""):
        codex = codex_in_turn()
        codex.translate(COMPLETED)
        after_odd(codex.translate, notification("turn/started", turn={"id": odd}))

        assert not codex.lifecycle.is_working, odd


async def test_an_acp_run_keeps_its_stop_reason_whatever_its_usage():
    for odd in ODD_VALUES:
        for earlier, last in (({}, odd), ({"totalTokens": odd}, 1)):
            fake = await Fake().in_turn()
            fake.chunk("Hi", _meta={"usage": earlier})
            bodies = fake.ends(usage={"inputTokens": last, "outputTokens": 1})

            assert stored_ending(bodies)["stopReason"] == "endTurn", odd


@pytest.mark.parametrize("provider", ["opencode", "qwen"])
async def test_an_acp_call_completes_after_an_odd_start(provider):
    fake = await Fake(provider).in_turn()
    name = fake.profile.todo_tool
    start = {"title": name, "rawInput": {"todos": [{"content": "a"}]}, "_meta": {"toolName": name}}
    for number, odd in enumerate(it for it in oddities(start) if isinstance(it, dict)):
        call = {"toolCallId": str(number)}
        line = {
            "method": "session/update",
            "params": {"update": {"sessionUpdate": "tool_call", **odd, **call}},
        }
        after_odd(fake.agent.receive, line)
        line["params"]["update"] = {"sessionUpdate": "tool_call_update", "status": "completed", **call}

        assert only(fake.agent.receive(line), ToolCompleted), json.dumps(odd)
