"""What a UI can count on in a turn, whichever agent takes it."""

import time

import pytest

from tests.support.daemon import Refused, eventually
from tests.support.images import png
from tests.support.mock_model import Fail, Run, Say, Think, Wait, Write
from tests.support.mock_model.dialect import INPUT_TOKENS, OUTPUT_TOKENS

pytestmark = pytest.mark.real_agent

PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"


def test_text_arrives_whole_with_the_usage_of_its_own_run(conversation):
    for _ in range(2):
        outcome = conversation.turn(Say("Grüße, ", "世界\u2028", "and 🦅."))
        assert outcome.texts("assistant") == ["Grüße, 世界\u2028and 🦅."]
        assert (outcome.status, outcome.ending["stopReason"]) == ("completed", "endTurn")
        usage = outcome.ending["usage"]
        assert (usage["inputTokens"], usage["outputTokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)


def test_reasoning_is_a_message_of_its_own_before_the_reply(conversation):
    outcome = conversation.turn([Think("A short reply will do."), Say("Yes.")])
    said = [(item["role"], item["text"]) for item in outcome.items("message")]
    assert said[-2:] == [("reasoning", "A short reply will do."), ("assistant", "Yes.")]


def test_an_allowed_edit_is_shown_first_and_made_after(conversation):
    path = conversation.work / "allowed.txt"
    run = conversation.start(Write(path, "apple\n"), Say("Written."))
    (diff,) = conversation.wait_for(run, "approval.requested")["diffs"]
    assert (diff["path"], diff["kind"]) == (str(path), "add")
    assert "+apple\n" in diff["unified"]
    assert not path.exists()

    approval = conversation.answer(run, "allow")
    outcome = conversation.finish(run)
    assert path.read_text() == "apple\n"
    (tool,) = outcome.items("tool")
    assert (tool["toolCallId"], tool["kind"], tool["status"]) == (approval["toolCallId"], "edit", "completed")
    assert (outcome.status, outcome.texts("assistant")) == ("completed", ["Written."])


def test_an_allowed_command_runs_and_its_output_is_logged(conversation):
    command = "touch ran; sleep 0.5; echo sum-$((6 * 7))"  # The oldest Codex may miss what is said at once.
    gate = conversation.sandbox.home / "has-run"
    run = conversation.start(Run(command), Say("Ran", Wait(gate), "."))
    approval = conversation.answer(run, "allow")
    conversation.wait_for(
        run, "tool.completed"
    )  # Codex may report that after a reply as quick as the mock's.
    gate.touch()
    (tool,) = conversation.finish(run).items("tool")
    assert (conversation.work / "ran").exists()
    assert (tool["kind"], tool["status"]) == ("execute", "completed")
    assert tool["title"] == tool["input"]["command"] == approval["title"] == command
    assert tool["output"].strip() == "sum-42"


@pytest.mark.parametrize("step", [Write("denied", "banana\n"), Run("touch denied")], ids=["edit", "command"])
def test_a_denied_tool_changes_nothing(conversation, step):
    run = conversation.start(step, Say("Very well."))
    conversation.answer(run, "deny")
    outcome = conversation.finish(run)
    assert not (conversation.work / "denied").exists()
    assert [tool["status"] for tool in outcome.items("tool")] == ["denied"]
    assert [(it["status"], it["decision"]) for it in outcome.items("approval")] == [("resolved", "deny")]
    assert outcome.status == "completed"


def test_an_interrupt_in_text_keeps_what_was_said(conversation):
    run = conversation.start(Say("Once upon a time.\n\n", hang=True))
    conversation.wait_for(run, "message.delta")
    conversation.session.call("turn.interrupt")
    outcome = conversation.finish(run)
    assert outcome.status == "interrupted"
    assert [text.strip() for text in outcome.texts("assistant")] == ["Once upon a time."]
    conversation.assert_next_turn_is_clean()


@pytest.mark.parametrize("seconds", [0, 1])  # Codex lets go of a command that outlasts its first moment.
def test_an_interrupt_in_a_command_ends_its_process(conversation, seconds):
    run = conversation.start_long_command()
    time.sleep(seconds)
    conversation.session.call("turn.interrupt")
    outcome = conversation.finish(run)
    assert outcome.status == "interrupted"
    assert [tool["status"] for tool in outcome.items("tool")] == ["cancelled"]
    eventually(lambda: not conversation.long_commands())
    conversation.assert_next_turn_is_clean()


def test_an_interrupt_during_an_approval_cancels_it(conversation):
    run = conversation.start(Write("unanswered", "cherry\n"), Say("Written."))
    conversation.wait_for(run, "approval.requested")
    conversation.session.call("turn.interrupt")
    outcome = conversation.finish(run)
    assert outcome.status == "interrupted"
    assert [item["status"] for item in outcome.items("approval") + outcome.items("tool")] == ["cancelled"] * 2
    conversation.assert_next_turn_is_clean()
    assert not (conversation.work / "unanswered").exists()


def test_an_image_reaches_the_model_and_no_event_holds_its_path(conversation):
    session, sandbox = conversation.session, conversation.sandbox
    upload = session.call("upload.create", data=png(), mimeType="image/png")
    script = sandbox.script(Say("A red square."))
    parts = [{"type": "text", "text": script}, {"type": "image", "uploadId": upload["id"]}]
    outcome = conversation.finish(session.start(parts=parts))
    assert outcome.texts("assistant") == ["A red square."]
    assert len(sandbox.requests(script)[-1].images) == 1
    assert outcome.events[0]["parts"][1] == {**parts[1], "mimeType": "image/png"}
    assert str(sandbox.eyrie_home) not in repr(session.stored())


def test_an_api_error_fails_the_run_with_its_cause(conversation):
    outcome = conversation.turn(Fail(400, "The moon is in the wrong phase."))
    assert (outcome.status, outcome.ending["error"]["code"]) == ("failed", "provider.failed")
    assert "The moon is in the wrong phase." in outcome.ending["error"]["message"]
    assert conversation.session.call("session.get")["status"] == "idle"
    conversation.assert_next_turn_is_clean()


def test_an_attached_file_reaches_the_model_and_an_image_that_cannot_is_refused(conversation):
    session, sandbox = conversation.session, conversation.sandbox

    def attached(kind, data, mime_type, **name):
        upload = session.call("upload.create", data=data, mimeType=mime_type)
        return {"type": kind, "uploadId": upload["id"], **name}

    script = sandbox.script(Say("Read."))
    notes = attached("file", "Grüße, quince".encode(), "text/plain", name="notes.txt")
    paper = attached("file", PDF, "application/pdf", name="paper.pdf")
    outcome = conversation.finish(session.start(parts=[notes, paper, {"type": "text", "text": script}]))
    assert outcome.texts("assistant") == ["Read."]
    request = sandbox.requests(script)[0]
    assert request.mentions("Grüße, quince")
    assert request.mentions("paper.pdf") or request.mentions("application/pdf")
    assert str(sandbox.eyrie_home) not in repr(session.stored())
    with pytest.raises(Refused, match=r"provider\.unsupported"):
        session.start(parts=[attached("image", b"<svg/>", "image/svg+xml")])
