"""A session's options, client tools, kept grants and the native door."""

import pytest
import trio

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import ApprovalRequested, ClientToolResolved, Native
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.acp import DIALECT
from eyrie_trio.providers.acp.agent import SILENT_TURN_SECONDS
from eyrie_trio.providers.contract import ApprovalAnswer, File, Resume, ToolAnswer
from tests.providers.acp.fake import Fake
from tests.support.transcripts import only

LOOKUP = {"name": "lookup", "description": "Looks up.", "inputSchema": {"type": "object"}}


def offering(fake, **session_capabilities):
    fake.results["initialize"]["agentCapabilities"] = {"sessionCapabilities": session_capabilities}
    fake.results["session/resume"] = {}
    return fake


async def test_instructions_go_ahead_of_the_first_prompt_that_is_heard_and_again_when_they_change():
    fake = await Fake(options={"instructions": "Be brief."}).open()
    fake.update("available_commands_update", availableCommands=[{"name": "init"}])
    for text, error in [("/init", None), ("Go", {"message": "No"}), ("Go", None), ("Go", None)]:
        await fake.agent.prompt("run", [text])
        fake.ends(error)
    assert ["Be brief." in prompt for prompt in fake.prompts()] == [False, True, True, False]

    for instructions, said in [("Be brief.", "Go"), ("Be long.", "Be long."), (None, "no longer apply")]:
        later = Fake(options={"instructions": instructions}, resume=Resume("s"), memo=fake.memo())
        (prompt,) = (await offering(later, resume={}).in_turn()).prompts()
        assert said in prompt
        assert "brief" not in prompt


async def test_an_agent_that_has_a_place_for_instructions_and_folders_gets_them_there():
    fake = Fake(options={"instructions": "Be brief.", "additional_dirs": ["/more"]})
    await offering(fake, systemPrompt={}, additionalDirectories={}).in_turn()
    params = fake.requests("session/new")[0]["params"]
    assert params["systemPrompt"] == {"mode": "append", "content": [{"type": "text", "text": "Be brief."}]}
    assert (params["additionalDirectories"], fake.prompts()) == (["/more"], ["Go"])

    for instructions, is_new in [("Be brief.", False), ("Be long.", True)]:
        later = Fake(options={"instructions": instructions}, resume=Resume("s"), memo=fake.memo())
        (prompt,) = (await offering(later, resume={}, systemPrompt={}).in_turn()).prompts()
        assert (instructions in prompt) == is_new


def test_a_folder_that_would_be_split_into_others_is_refused():
    with pytest.raises(EyrieError, match="comma"):
        Fake("gemini", options={"additional_dirs": ["/more,/"]})


async def test_a_pdf_is_embedded_and_every_file_is_named_by_its_path(tmp_path):
    fake, path = Fake(), tmp_path / "a"
    fake.results["initialize"]["agentCapabilities"] = {"promptCapabilities": {"embeddedContext": True}}
    files = [File("", "a", None, b"a", kind, str(path)) for kind in ("application/pdf", "application/zip")]
    await (await fake.open()).agent.prompt("run", files)
    *named, pdf = fake.requests("session/prompt")[0]["params"]["prompt"]
    assert pdf["resource"] == {"uri": path.as_uri(), "mimeType": "application/pdf", "blob": "YQ=="}
    assert [str(path) in block["text"] for block in named] == [True, True]


async def test_a_tools_image_is_kept_apart_from_its_text():
    fake = await Fake().in_turn()
    blocks = [{"type": "text", "text": "Seen."}, {"type": "image", "data": "YQ==", "mimeType": "image/png"}]
    content = [{"type": "content", "content": block} for block in blocks]
    ended = fake.update("tool_call", toolCallId="t", status="completed", content=content)[-1]
    assert (ended.output, ended.pictures) == ("Seen.", [("YQ==", "image/png")])


async def test_a_client_tool_needs_no_approval_and_its_call_waits_for_an_answer(nursery, autojump_clock):
    fake, sent = await Fake(options={"tools": [LOOKUP]}).in_turn(), []
    nursery.start_soon(fake.agent.watch_silence)

    def calls(request_id):
        params = {"name": "lookup", "arguments": {"key": "k"}, "_meta": {"progressToken": "p"}}
        return fake.agent.serve_tools(
            sent.append, {"id": request_id, "method": "tools/call", "params": params}
        )

    assert not only(fake.asks(name="mcp__eyrie__lookup"), ApprovalRequested)
    assert only(fake.asks(1, toolCallId="u", name="mcp__eyrie__other"), ApprovalRequested)
    (asked,) = calls(1)
    assert (asked.run_id, asked.name, asked.input, asked.tool_call_id) == ("run", "lookup", {"key": "k"}, "t")
    await trio.sleep(1.5 * SILENT_TURN_SECONDS)
    assert sent.pop()["method"] == "notifications/progress"
    fake.agent.answer(asked.call_id, ToolAnswer("Found."))
    assert sent.pop()["result"] == {"content": [{"type": "text", "text": "Found."}], "isError": False}

    (asked,) = calls(2)
    withdrawal = {"method": "notifications/cancelled", "params": {"requestId": 2}}
    resolved = ClientToolResolved(asked.call_id, "cancelled", run_id="run")
    assert fake.agent.serve_tools(sent.append, withdrawal) == [resolved]

    calls(3)
    await fake.agent.interrupt("run")
    assert calls(4) == []
    assert [(reply["id"], reply["result"]["isError"]) for reply in sent] == [(3, True), (4, True)]


async def test_a_kept_grant_answers_only_the_request_that_it_was_given_for():
    def asks(fake, command):
        options = [{"optionId": "always", "name": "Always", "kind": "allow_always"}]
        params = {"toolCall": {"toolCallId": command, "name": "bash", "title": command}, "options": options}
        return only(
            fake.hears({"id": 0, "method": "session/request_permission", "params": params}), ApprovalRequested
        )

    first = await Fake("opencode").in_turn()
    (approval,) = asks(first, "git status")
    grant = first.agent.pending[approval.approval_id].grant(ApprovalAnswer("allowSession"))
    later = await Fake("opencode", grants=[grant]).in_turn()
    assert asks(later, "git push")
    assert not asks(later, "git status")
    assert later.replies() == [{"outcome": {"outcome": "selected", "optionId": "always"}}]


async def test_the_native_door_lets_through_what_is_not_the_daemons_own():
    door = {"start": {"_meta": {"a": 1}}, "turn": {"_meta": {"b": 2}}, "events": ["_own/news", "plan"]}
    fake = await Fake(options={"native": door}).in_turn()
    assert [message["params"]["_meta"] for message in fake.sent[1:]] == [{"a": 1}, {"b": 2}]
    assert fake.hears({"method": "_own/news", "params": {"c": 3}}) == [Native("_own/news", {"c": 3})]
    assert [event.method for event in only(fake.update("plan", entries=[]), Native)] == ["plan"]
    assert only(fake.chunk("Hello."), Native) == []

    fake.results["_own/ask"] = {"d": 4}
    assert await fake.agent.call_native("_own/ask", {}) == {"d": 4}
    assert fake.sent[-1]["params"] == {"sessionId": "s"}
    with pytest.raises(EyrieError, match="session/prompt"):
        await fake.agent.call_native("session/prompt", {})


@pytest.mark.parametrize(
    ("door", "name"),
    [
        ({"args": ["--output-format=text"]}, "--output-format"),
        ({"start": {"cwd": "/"}}, "cwd"),
        ({"turn": {"prompt": []}}, "prompt"),
    ],
)
def test_a_native_option_that_is_the_daemons_own_is_refused_by_name(door, name):
    with pytest.raises(EyrieError, match=name):
        DIALECT.check_options(AgentOptions(native=door))
