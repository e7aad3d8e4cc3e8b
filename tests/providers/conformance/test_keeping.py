"""What lasts, what is mended and what leaves no trace, whichever agent it is."""

import shutil

import pytest

from tests.providers.conformance.conversation import ADAPTER, Conversation, not_on_oldest_opencode
from tests.support.agents import write_agent_settings
from tests.support.daemon import Daemon, Refused
from tests.support.mock_model import Fail, Run, Say

pytestmark = pytest.mark.real_agent

# For each kind: a message of its own, a request that it answers, and the one that starts a turn.
NATIVE = {
    "claude-code": ("result", "get_context_usage", "user"),
    "codex": ("turn/completed", "thread/read", "turn/start"),
    "acp": ("agent_message_chunk", None, "session/prompt"),
}


@pytest.fixture
def conversation(sandbox, provider_id):
    with Daemon.in_sandbox(sandbox) as daemon:
        yield Conversation.begin(sandbox, daemon, provider_id)


@pytest.fixture
def provider(conversation, provider_id):
    return conversation.session.daemon.call("provider.get", providerId=provider_id)


def agents_files(sandbox):
    files = (path for path in sandbox.home.rglob("*") if path.is_file())
    return [path for path in files if sandbox.eyrie_home not in path.parents]


@pytest.mark.not_on("opencode", "qwen", reason="acp/test_real_agents.py has a throwaway session of each.")
def test_a_throwaway_session_remembers_while_it_lasts_and_is_in_no_history(conversation, provider):
    daemon, sandbox = conversation.session.daemon, conversation.sandbox
    if not provider["capabilities"].get("ephemeral"):
        with pytest.raises(Refused, match=r"provider\.unsupported"):
            daemon.session(provider["id"], sandbox.work, ephemeral=True)
        return
    session = daemon.session(provider["id"], sandbox.work, ephemeral=True)
    session.turn("The word is quince.")
    script = sandbox.script(Say("Quince."))
    session.turn(script)
    assert sandbox.requests(script)[0].mentions("The word is quince.")
    assert [it["id"] for it in daemon.call("session.list")["items"]] == [conversation.session.id]

    session.call("session.close")
    with pytest.raises(Refused, match=r"session\.notFound"):
        session.call("session.get")
    daemon.stop()
    if provider["id"] == ADAPTER:  # It only archives what it is asked to delete.
        assert list(sandbox.home.glob(".codex/sessions/**/*.jsonl")) == []
        return
    # An agent's diagnostic log is not a history, and older ones quote prompts there.
    kept = [path for path in agents_files(sandbox) if not path.name.startswith("logs_")]
    assert [path for path in kept if b"The word is quince." in path.read_bytes()] == []


@pytest.mark.not_on("gemini", "opencode", "opencode@oldest", "qwen", reason="codex-acp stands for ACP.")
def test_the_native_door_passes_the_agents_own_messages_but_starts_no_turn(conversation, provider):
    session, (message, request, turn_start) = conversation.session, NATIVE[provider["kind"]]
    assert "native" not in session.call("session.update", native={"events": [message]})
    if request:
        assert session.call("session.native", method=request)["result"]
    with pytest.raises(Refused, match=rf"validation\.failed.*{turn_start}"):
        session.call("session.native", method=turn_start)

    outcome = conversation.turn(Say("Through the door."))
    logged = [event for event in outcome.events if event["type"] == "native"]
    assert {event["method"] for event in logged} == {message}
    assert all(event["params"] for event in logged)
    assert outcome.texts("assistant") == ["Through the door."]
    session.check()


@pytest.mark.not_on(
    "gemini", "opencode", "opencode@oldest", reason="acp/test_real_agents.py has their grants."
)
def test_what_was_allowed_for_the_session_outlasts_a_close_and_nothing_else_is(conversation, provider_id):
    run = conversation.start(Run("touch granted"), Say("Done."))
    offered = [option["decision"] for option in conversation.wait_for(run, "approval.requested")["options"]]
    can_grant = "allowSession" in offered
    conversation.answer(run, "allowSession" if can_grant else "allow")
    conversation.finish(run)
    (conversation.work / "granted").unlink()
    conversation.session.call("session.close")

    other = Conversation(
        conversation.sandbox, conversation.session.daemon.session(provider_id, conversation.work)
    )
    for each, command, is_asked in [
        (conversation, "touch granted", not can_grant),
        (conversation, "rm granted", True),
        (other, "touch granted", True),
    ]:
        run = each.start(Run(command), Say("Done."))
        assert bool(each.first(run, "approval.requested")) == is_asked
        if is_asked:
            each.answer(run, "allow")
        each.finish(run)
        assert (conversation.work / "granted").exists() == command.startswith("touch")
        each.session.check()


@not_on_oldest_opencode
def test_a_lost_history_takes_a_transcript_and_a_refused_key_a_new_process(conversation):
    session, sandbox = conversation.session, conversation.sandbox

    def notices_on_recalling(earlier, prompt):
        outcome = conversation.finish(session.start(prompt))
        assert outcome.status == "completed"
        assert any(it.mentions(prompt) and it.mentions(earlier) for it in sandbox.requests())
        return {event["code"] for event in outcome.events if event["type"] == "notice"}

    session.call("session.update", env={"CLAUDE_CODE_MAX_RETRIES": "0"})  # Or it tries the key for minutes.
    session.turn("The word is quince.")
    session.call("session.close")
    for entry in set(sandbox.home.iterdir()) - {sandbox.eyrie_home}:
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    write_agent_settings(sandbox.home, sandbox.url)
    assert {"context.lost", "context.transcript"} <= notices_on_recalling(
        "The word is quince.", "Which word?"
    )

    holding_the_old_key = {process.pid for process in sandbox.processes()} - {session.daemon.process.pid}
    assert (
        conversation.turn(Fail(401, "Invalid API key.")).ending["error"]["code"] == "provider.unauthenticated"
    )
    provider_id = session.call("session.get")["providerId"]
    assert session.daemon.call("provider.get", providerId=provider_id)["auth"]["status"] == "required"
    assert "context.lost" not in notices_on_recalling("The word is quince.", sandbox.script(Say("Quince.")))
    assert session.daemon.call("provider.get", providerId=provider_id)["auth"]["status"] == "ok"
    assert holding_the_old_key.isdisjoint(process.pid for process in sandbox.processes())
    session.check()
