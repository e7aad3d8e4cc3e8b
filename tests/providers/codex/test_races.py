"""Orders of events that Codex can produce, but not on demand."""

import pytest

from eyrie_trio.protocol.events import (
    BACKGROUND,
    MessageCompleted,
    Notice,
    RunCompleted,
    ToolCompleted,
    ToolDelta,
    ToolStarted,
)
from eyrie_trio.protocol.signals import BackgroundEnded, Detached
from eyrie_trio.providers.common.jsonrpc import METHOD_NOT_FOUND, JsonRpc
from eyrie_trio.providers.contract import ApprovalAnswer
from tests.providers.codex.replay import agent_for, translator_for
from tests.support.transcripts import only

LIST = "thread/backgroundTerminals/list"
COMMAND = {"type": "commandExecution", "id": "call", "command": "sleep 9", "status": "inProgress"}
RUNNING = {"data": [{"itemId": "call", "processId": "7"}]}


class Codex:
    """Plays Codex's side. Each method returns what its line was translated to."""

    def __init__(self, **options):
        self.sent = []
        rpc = JsonRpc(self.sent.append)
        self.translator = translator_for(rpc, **options)
        self.agent = agent_for(rpc, self.translator)
        self.translator.thread_opened({"thread": {"id": "main"}})

    def begin(self, run_id="run", turn_id="turn"):
        self.translator.prompt(run_id, ["Go."])
        self.reply("turn/start", {"turn": {"id": turn_id}})
        self.start_turn(turn_id)

    def reply(self, method, result):
        assert self.sent[-1]["method"] == method
        return self.translator.translate({"id": self.sent[-1]["id"], "result": result})

    def notify(self, method, **params):
        params = {"threadId": "main", "turnId": "turn", **params}
        return self.translator.translate({"method": method, "params": params})

    def ask(self, method, **params):
        params = {"threadId": "main", "turnId": "turn", **params}
        return self.translator.translate({"id": 0, "method": method, "params": params})

    def start_turn(self, turn_id, thread_id="main", root=None):
        return self.notify("turn/started", threadId=thread_id, turn={"id": turn_id, "rootTurnId": root})

    def end_turn(self, turn_id="turn", status="completed"):
        return self.notify("turn/completed", turn={"id": turn_id, "status": status})


@pytest.fixture
def codex():
    return Codex()


def test_an_interrupt_waits_for_the_turn_to_have_started(codex):
    codex.translator.prompt("run", ["Go."])
    codex.translator.lifecycle.interrupt("run")
    codex.reply("turn/start", {"turn": {"id": "turn"}})
    assert len(codex.sent) == 1
    codex.start_turn("turn")
    assert codex.sent[-1]["method"] == "turn/interrupt"


def test_a_leftover_keeps_its_own_run(codex):
    codex.begin()
    codex.notify("item/started", item=COMMAND)
    codex.end_turn(status="interrupted")
    assert only(codex.reply(LIST, {"data": []}), RunCompleted)
    codex.begin("next", "next turn")
    [leftover] = codex.notify("item/commandExecution/outputDelta", itemId="call", delta="late")
    assert (type(leftover), leftover.run_id) == (ToolDelta, "run")


def test_a_command_announced_after_the_interrupt_is_ended_too(codex):
    codex.begin()
    codex.end_turn(status="interrupted")
    assert [body.run_id for body in codex.notify("item/started", item=COMMAND)] == ["run"]
    codex.reply(LIST, RUNNING)
    assert codex.sent[-1]["params"] == {"threadId": "main", "processId": "7"}


def test_a_command_that_never_ran_is_not_waited_for(codex):
    codex.begin()
    codex.notify("item/started", item=COMMAND)
    assert codex.end_turn() == []
    bodies = only(codex.reply(LIST, {"data": []}), ToolCompleted, Detached, RunCompleted)
    assert [body.status for body in bodies] == ["cancelled", "completed"]


def test_a_command_that_printed_is_waited_for_though_it_has_just_exited(codex):
    codex.begin()
    codex.notify("item/started", item=COMMAND)
    codex.notify("item/commandExecution/outputDelta", itemId="call", delta="done")
    codex.end_turn()
    assert only(codex.reply(LIST, {"data": []}), ToolCompleted) == []

    bodies = codex.notify("item/completed", item=COMMAND | {"status": "completed"})

    assert [body.status for body in only(bodies, ToolCompleted)] == ["completed"]
    assert only(bodies, BackgroundEnded)


def test_nothing_opens_a_background_run_once_the_work_has_ended(codex):
    codex.start_turn("turn")
    assert only(codex.end_turn(), BackgroundEnded)
    assert codex.notify("item/agentMessage/delta", itemId="text", delta="late") == ()
    assert codex.notify("item/completed", item={"type": "agentMessage", "id": "text", "text": "late"}) == []
    assert codex.notify("turn/plan/updated", plan=[]) == []


def test_a_prompt_takes_over_a_turn_that_codex_began_itself(codex):
    codex.start_turn("turn")
    assert codex.notify("item/agentMessage/delta", itemId="a", delta="Mine")[0].run_id == BACKGROUND
    codex.translator.prompt("run", ["Go."])
    assert only(codex.reply("turn/start", {"turn": {"id": "turn"}}), BackgroundEnded) == []
    assert codex.notify("item/agentMessage/delta", itemId="b", delta="Yours")[0].run_id == "run"
    assert [body.run_id for body in only(codex.end_turn(), RunCompleted, BackgroundEnded)] == [
        "run",
        BACKGROUND,
    ]


def test_a_run_stays_open_for_a_steer_that_crossed_its_turns_end(codex):
    codex.begin()
    codex.translator.steer(["More."])
    assert codex.end_turn() == []
    assert only(codex.reply("turn/start", {"turn": {"id": "second"}}), RunCompleted) == []
    assert [body.run_id for body in only(codex.end_turn("second"), RunCompleted)] == ["run"]


def test_a_refused_steer_is_a_notice_and_the_turn_goes_on(codex):
    codex.begin()
    codex.translator.steer(["More."])
    refusal = codex.translator.translate({"id": codex.sent[-1]["id"], "error": {"message": "too long"}})
    assert [notice.text for notice in only(refusal, Notice, RunCompleted)] == [
        "Codex refused the message: too long"
    ]
    assert [body.status for body in only(codex.end_turn(), Notice, RunCompleted)] == ["completed"]


def test_a_sub_agent_that_begins_after_the_interrupt_is_stopped(codex):
    codex.begin()
    codex.end_turn(status="interrupted")
    assert [body.run_id for body in codex.start_turn("child turn", "child", root="turn")] == ["run"]
    assert codex.sent[-1]["params"] == {"threadId": "child", "turnId": "child turn"}


def test_a_sub_agent_that_begins_after_its_parents_end_is_background_work(codex):
    codex.begin()
    codex.end_turn()
    call, _detached = codex.start_turn("child turn", "child", root="turn")
    assert (type(call), call.run_id) == (ToolStarted, BACKGROUND)
    completed, ending = codex.end_turn("child turn", "failed")
    assert (completed.status, type(ending)) == ("failed", BackgroundEnded)


def test_the_reason_for_a_denial_follows_as_a_message(codex):
    codex.begin()
    [asked] = codex.ask("item/commandExecution/requestApproval", itemId="call", command="rm x")
    codex.agent.answer(asked.approval_id, ApprovalAnswer("deny", message="Keep x."))
    assert codex.sent[-2]["params"]["input"] == [{"type": "text", "text": "Keep x."}]
    assert codex.sent[-1]["result"] == {"decision": "decline"}


def test_a_request_that_no_run_could_show_is_refused(codex):
    page = {"serverName": "stub", "mode": "url", "message": "Log in.", "url": "https://example.invalid"}
    assert only(codex.ask("mcpServer/elicitation/request", turnId=None, **page), Notice)
    assert codex.sent[-1]["result"] == {"action": "decline"}
    assert only(codex.ask("attestation/generate"), Notice)
    assert codex.sent[-1]["error"]["code"] == METHOD_NOT_FOUND


def test_parts_of_reasoning_are_set_apart_alike_in_deltas_and_completion(codex):
    codex.begin()
    deltas = [
        codex.notify("item/reasoning/summaryTextDelta", itemId="r", summaryIndex=0, delta="A"),
        codex.notify("item/reasoning/summaryTextDelta", itemId="r", summaryIndex=0, delta="a"),
        codex.notify("item/reasoning/summaryTextDelta", itemId="r", summaryIndex=1, delta="B"),
        codex.notify("item/reasoning/textDelta", itemId="r", contentIndex=1, delta="C"),
    ]
    item = {"type": "reasoning", "id": "r", "summary": ["Aa", "B"], "content": ["C"]}
    [completed] = only(codex.notify("item/completed", item=item), MessageCompleted)
    assert "".join(delta.text for [delta] in deltas) == completed.text == "Aa\n\nB\n\nC"
