"""What a session's options do, on every agent whose `capabilities` promise them. The others refuse."""

import json

import pytest

from tests.providers.conformance.conversation import LONG_SLEEP, Conversation, not_on_oldest_opencode
from tests.support.daemon import Daemon, Refused, Session, eventually
from tests.support.mock_model import Call, Run, Say, Write

pytestmark = pytest.mark.real_agent

SCHEMA = {
    "type": "object",
    "properties": {"word": {"type": "string"}},
    "required": ["word"],
    "additionalProperties": False,
}
LOOKUP = {"name": "lookup", "description": "Looks a word up.", "inputSchema": SCHEMA}
refused_by_acp = pytest.mark.not_on(
    "gemini", "opencode", "opencode@oldest", "qwen", reason="codex-acp shows how ACP refuses it."
)
not_on_oldest_codex = pytest.mark.not_on(
    "codex@oldest", reason="codex/test_real_options.py tries this option on it."
)
not_on_opencode_or_qwen = pytest.mark.not_on(
    "opencode", "opencode@oldest", "qwen", reason="acp/test_real_agents.py tries this option on each."
)


@pytest.fixture
def conversation(sandbox, provider_id):
    """Each case has a session of its own, since most options take a new process anyway."""
    with Daemon.in_sandbox(sandbox) as daemon:
        conversation = Conversation.begin(sandbox, daemon, provider_id)
        yield conversation
        conversation.session.call("turn.interrupt")
        conversation.session.check()


def can(conversation, capability):
    provider_id = conversation.session.call("session.get")["providerId"]
    return conversation.session.daemon.call("provider.get", providerId=provider_id)["capabilities"].get(
        capability
    )


def offers(conversation, capability, method="session.update", **params):
    """Makes the call, which must be refused just if the agent lacks the capability."""
    if can(conversation, capability):
        return conversation.session.call(method, **params)
    with pytest.raises(Refused, match=r"provider\.unsupported"):
        conversation.session.call(method, **params)
    return None


def request_of(conversation):
    script = conversation.sandbox.script(Say("Heard."))
    assert conversation.finish(conversation.session.start(script)).status == "completed"
    return conversation.sandbox.requests(script)[-1]


@pytest.mark.not_on("qwen", reason="It gets its instructions as Gemini CLI does.")
@not_on_oldest_codex
@not_on_oldest_opencode
def test_instructions_and_env_hold_over_a_resume_and_a_fork_and_reach_no_other_session(
    conversation, provider_id
):
    session, sandbox = conversation.session, conversation.sandbox
    session.call("session.update", sessionConfig={"mode": "full"})
    session.call("session.update", instructions="Speak like a pirate.", env={"FRUIT": "quince-7"})
    assert request_of(conversation).mentions("like a pirate")
    session.call("session.close")
    fork = Conversation(sandbox, Session(session.daemon, session.call("session.fork")["id"]))
    other = Conversation.begin(sandbox, session.daemon, provider_id)
    other.session.call("session.update", sessionConfig={"mode": "full"})

    for each, has_them in [(conversation, True), (fork, True), (other, False)]:
        script = sandbox.script(Run("printenv FRUIT > fruit"), Say("Done."))
        each.finish(each.session.start(script))
        assert sandbox.requests(script)[0].mentions("like a pirate") == has_them
        assert (conversation.work / "fruit").read_text() == ("quince-7\n" if has_them else "")
    assert "quince-7" not in repr([session.call("session.get"), session.stored()])

    session.call("session.update", instructions="Speak like a judge.")
    assert request_of(conversation).mentions("like a judge")


@not_on_oldest_codex
@not_on_opencode_or_qwen
def test_a_further_folder_is_edited_like_the_project_until_it_is_taken_away(conversation):
    session, folder = conversation.session, conversation.sandbox.home / "library"
    folder.mkdir()
    if not offers(conversation, "additionalDirs", additionalDirs=[str(folder)]):
        return
    session.call("session.update", sessionConfig={"mode": "acceptEdits"})
    run = conversation.start(Write(folder / "a.txt", "apple\n"), Say("Written."))
    assert conversation.first(run, "approval.requested") is None

    session.call("session.update", clear=["additionalDirs"])
    run = conversation.start(Write(folder / "b.txt", "banana\n"), Say("Very well."))
    if conversation.first(run, "approval.requested"):
        conversation.answer(run, "deny")
    conversation.finish(run)
    assert [path.name for path in folder.iterdir()] == ["a.txt"]


@pytest.mark.parametrize("reason", ["maxTurns", "budget"])
@not_on_oldest_codex
@refused_by_acp
def test_a_limit_ends_each_run_that_reaches_it_and_no_other(conversation, reason):
    session, sandbox = conversation.session, conversation.sandbox
    session.call("session.update", sessionConfig={"mode": "full"})
    if reason == "maxTurns":
        is_offered = offers(conversation, "limits", limits={"maxTurns": 2})
    else:
        cost = (
            conversation.turn(Say("Yes.")).ending["usage"]["costUsd"] if can(conversation, "costLimit") else 1
        )
        is_offered = offers(conversation, "costLimit", limits={"maxCostUsd": cost * 1.5})
    if not is_offered:
        return
    for _ in range(2):
        # Codex goes on until the daemon has seen the count, so what lies past the limit takes a while.
        script = sandbox.script(*[Run(f"sleep {int(number > 2)}; echo {number}") for number in range(8)])
        outcome = conversation.finish(session.start(script))
        assert (outcome.status, outcome.ending["stopReason"]) == ("completed", reason)
        assert 2 <= len(sandbox.requests(script)) < 8
        assert conversation.turn(Say("Yes.")).ending["stopReason"] == "endTurn"
        session.call("session.close")


@not_on_opencode_or_qwen
def test_a_clients_tool_is_a_stored_request_that_is_answered_once_or_cancelled(conversation, provider_id):
    session, sandbox = conversation.session, conversation.sandbox
    if not offers(conversation, "tools", tools=[LOOKUP]):
        return
    # Gemini CLI and Qwen Code start no MCP server otherwise.
    session.daemon.call("project.update", projectId=session.call("session.get")["projectId"], trusted=True)
    names = {"codex": "lookup", "gemini": "mcp_eyrie_lookup", "opencode": "eyrie_lookup"}
    name = names.get(provider_id, "mcp__eyrie__lookup")
    script = sandbox.script(Call(name, {"word": "eyrie"}), Say("Found."))
    run = session.start(script)
    call = conversation.wait_for(run, "clientTool.requested")
    assert (call["name"], call["input"]) == ("lookup", {"word": "eyrie"})
    assert session.call("session.get")["pendingRequests"] == 1
    session.call("clientTool.respond", callId=call["callId"], output="An eagle's nest.")
    with pytest.raises(Refused):
        session.call("clientTool.respond", callId=call["callId"], output="Too late.")
    assert conversation.finish(run).texts("assistant") == ["Found."]
    assert sandbox.requests(script)[-1].mentions("An eagle's nest.")

    session.call("session.close")
    run = conversation.start(Call(name, {"word": "owl"}), Say("Found."))
    conversation.wait_for(run, "clientTool.requested")
    session.call("turn.interrupt")
    assert conversation.wait_for(run, "clientTool.resolved")["status"] == "cancelled"
    assert conversation.finish(run).status == "interrupted"
    conversation.assert_next_turn_is_clean()


@not_on_oldest_codex
@refused_by_acp
def test_a_turn_with_a_schema_ends_with_its_output_and_the_next_is_free(conversation, provider_id):
    output = {"word": "eyrie"}
    reply = Call("StructuredOutput", output) if provider_id == "claude-code" else Say(json.dumps(output))
    script = conversation.sandbox.script(reply)
    if not (run := offers(conversation, "outputSchema", "turn.start", text=script, outputSchema=SCHEMA)):
        return
    assert conversation.finish(run).ending["output"] == output
    conversation.assert_next_turn_is_clean()

    run = conversation.session.start(
        conversation.sandbox.script(Say("I would rather not.")), outputSchema=SCHEMA
    )
    ending = conversation.finish(run).ending
    assert (ending["status"], "output" in ending) == ("failed", False)


@refused_by_acp
def test_stopping_one_background_job_leaves_the_other(conversation, provider_id):
    session, command = conversation.session, " ".join(LONG_SLEEP)
    if not can(conversation, "stopTool"):
        offers(conversation, "stopTool", "tool.stop", toolCallId="any")
        return
    session.call("session.update", sessionConfig={"mode": "full"})
    job = {
        "claude-code": Call("Bash", {"command": command, "run_in_background": True}),
        "codex": Call("exec_command", {"cmd": command, "yield_time_ms": 250}),
    }[provider_id]
    first, second = conversation.turn(job, job, Say("Started.")).items("tool")
    eventually(lambda: len(conversation.long_commands()) == 2)

    session.call("tool.stop", toolCallId=first["toolCallId"])
    assert session.wait_for("tool.completed", toolCallId=first["toolCallId"])["status"] == "cancelled"
    eventually(lambda: len(conversation.long_commands()) == 1)
    ended = [event["toolCallId"] for event in session.stored() if event["type"] == "tool.completed"]
    assert second["toolCallId"] not in ended
