"""No other line ends a turn, so its ending has to be read whatever the shape of its fields."""

import pytest

from eyrie_trio.protocol.events import RunCompleted
from eyrie_trio.providers.common.jsonrpc import JsonRpc
from tests.providers.acp.fake import Fake
from tests.providers.claude.replaying import Replay
from tests.providers.codex.replay import translator_for
from tests.reliability.damage import ACCEPTED, COMPLETED, ODD_VALUES, STARTED, notification, oddities
from tests.support.transcripts import load, only


def ended(bodies):
    return [ending.run_id for ending in only(bodies, RunCompleted)]


def test_claude_codes_result_ends_its_run():
    result = next(
        line for way, line in load("claude", "api_errors") if way == "out" and line["type"] == "result"
    )
    for field in [*result.keys() - {"type"}, "errors"]:
        for value in oddities(result.get(field)):
            replay = Replay()
            replay.translator.turns.sent("prompt", "run")
            replay.feed({**result, field: value})

            assert [ending.run_id for ending in replay.only(RunCompleted)] == ["run"], (field, value)


def codex_hears(*lines):
    codex = translator_for(JsonRpc(lambda _line: None))
    codex.lifecycle.thread_id = "thread"
    codex.prompt("run", ["Go"])
    return [body for line in lines for body in codex.translate(line)]


@pytest.mark.parametrize("status", ["completed", "interrupted", "failed"])
def test_codexs_completed_turn_ends_its_run(status):
    error = {"message": "No.", "codexErrorInfo": {"httpConnectionFailed": {"httpStatusCode": 401}}}
    turn = {"id": "turn", "status": status, "error": error, "items": [{"type": "agentMessage"}]}
    for odd in oddities(turn):
        if isinstance(odd, dict) and odd.get("id") in (" ", "id", "\0", "\udc80"):
            continue  # That names another turn.
        [ending] = only(
            codex_hears(ACCEPTED, STARTED, notification("turn/completed", turn=odd)), RunCompleted
        )

        assert ending.run_id == "run", odd
        assert ending.status != "failed" or isinstance(ending.error["message"], str), odd


@pytest.mark.parametrize("other", [{"turn": {"id": "other"}}, {"threadId": "other", "turn": None}])
def test_the_end_of_another_codex_turn_leaves_the_run_open(other):
    assert ended(codex_hears(ACCEPTED, STARTED, notification("turn/completed", **other))) == []


def test_a_codex_reply_that_comes_after_the_turn_ends_its_run():
    for odd in oddities(ACCEPTED["result"]):
        if odd not in [{"turn": {"id": name}} for name in ODD_VALUES if isinstance(name, str)]:
            assert ended(codex_hears(STARTED, COMPLETED, {"id": 1, "result": odd})) == ["run"], odd


def test_codexs_list_of_commands_left_running_ends_the_run():
    item = {"type": "commandExecution", "id": "call", "command": "ls", "cwd": "/", "commandActions": []}
    command = notification("item/started", turnId="turn", item=item)
    assert ended(codex_hears(ACCEPTED, STARTED, command, COMPLETED)) == []

    for odd in oddities({"data": [{"itemId": "call", "processId": "1"}]}):
        listed = {"id": 2, "result": odd}
        assert ended(codex_hears(ACCEPTED, STARTED, command, COMPLETED, listed)) == ["run"], odd


USAGE = {"inputTokens": 100, "outputTokens": 30, "totalTokens": 150, "cachedReadTokens": 20}


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        ("result", {"stopReason": "end_turn", "usage": USAGE}),
        ("error", {"code": -32603, "message": "Internal error", "data": {"details": "No."}}),
    ],
)
async def test_an_acp_agents_reply_ends_its_run(kind, reply):
    for odd in oddities(reply):
        fake = await Fake().in_turn()
        [prompt] = fake.requests("session/prompt")

        assert ended(fake.agent.receive({"id": prompt["id"], kind: odd})) == ["run"], odd
