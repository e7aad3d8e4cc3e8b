import base64

import pytest
import trio

from eyrie_trio.acp.updates import WITHDRAWN
from eyrie_trio.protocol import events
from eyrie_trio.protocol.limits import EDITOR_OUTPUT_CHARS_MAX
from eyrie_trio.testing import Ask, Background, Crash, Fail, Hang, Say, Tool, Wait
from tests.acp.editor import RpcError, open_editor, text_of
from tests.support.kit import Emit


def shown(update):
    return [item.get("content", item) for item in update["content"]]


async def test_text_streams_once_and_all_of_it_precedes_the_reply(editor):
    assert (
        await editor.turn(Say("Hm.", role="reasoning"), Say("One ", "two", every=0.1), Say("!")) == "end_turn"
    )

    chunks = editor.updates("agent_message_chunk", among=editor.before_reply)
    assert [chunk["content"]["text"] for chunk in chunks] == ["One ", "two", "!"]
    assert chunks[0]["messageId"] == chunks[1]["messageId"] != chunks[2]["messageId"]
    assert text_of(editor.updates(), "agent_thought_chunk") == "Hm."
    assert editor.updates("user_message_chunk") == []


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (events.MessageCompleted("assistant", "a b c", "m"), "a b c"),
        (events.MessageCompleted("assistant", "a b", "m"), "a b "),
        (events.MessageCompleted("assistant", None, "m"), "a b "),
        (events.MessageCompleted("assistant", "z", "m"), f"a b {WITHDRAWN}z"),
        (events.MessageRetracted("assistant", "m"), f"a b {WITHDRAWN}"),
    ],
)
async def test_an_ending_adds_only_what_the_deltas_did_not_say(editor, ending, expected):
    await editor.turn(Emit(events.MessageDelta("assistant", "a b ", "m")), Wait(1), Emit(ending))

    assert editor.text == expected


@pytest.mark.parametrize(("ours", "theirs"), [("maxTokens", "max_tokens"), ("refusal", "refusal")])
async def test_an_overflow_or_a_refusal_is_a_stop_reason_and_its_cause_is_shown(editor, ours, theirs):
    ending = events.RunCompleted("failed", ours, {"code": "provider.failed", "message": "Too much."})

    assert await editor.turn(Emit(ending)) == theirs
    assert editor.text.strip() == "Too much."


async def test_a_tools_image_is_shown_with_its_call(editor):
    await editor.turn(
        Emit(events.ToolStarted("t", "Read", "read", "Read")),
        Emit(events.ToolCompleted("t", "completed", pictures=[("YQ==", "image/png")])),
    )

    assert shown(editor.updates("tool_call_update")[-1]) == [
        {"type": "image", "data": "YQ==", "mimeType": "image/png"}
    ]


async def test_a_pdf_is_attached_as_a_file_and_named_in_a_load(eyrie_kit, editor):
    pdf = {"uri": "file:///a%20b.pdf", "mimeType": "application/pdf", "blob": "YQ=="}
    await editor.call("session/prompt", prompt=[{"type": "resource", "resource": pdf}])

    async with open_editor(eyrie_kit) as later:
        await later.reopen("session/load", editor.session_id)
    assert text_of(later.updates(), "user_message_chunk") == "[file: a b.pdf]"


async def test_a_line_counted_from_the_end_is_left_out(editor):
    places = [{"path": "/a", "line": -1}, {"path": "/b", "line": 2}]
    await editor.turn(Emit(events.ToolStarted("t", "Read", "read", "Read", locations=places)))

    assert editor.updates("tool_call")[0]["locations"] == [{"path": "/a"}, places[1]]


async def test_a_sub_agent_speaks_in_its_call_and_not_in_the_answer(editor):
    await editor.turn(
        Emit(events.ToolStarted("t", "Agent", "agent", "Explore")),
        Emit(events.MessageCompleted("assistant", "Looking.", parent_tool_call_id="t")),
        Emit(events.ToolCompleted("t", "completed")),
    )

    assert editor.text == ""
    assert shown(editor.updates("tool_call_update")[-1]) == [{"type": "text", "text": "Looking."}]


async def test_tool_output_is_throttled_bounded_and_fenced(editor):
    lines = [
        step for _ in range(100) for step in (Emit(events.ToolDelta("t", "```" * 400 + "\n")), Wait(0.01))
    ]
    await editor.turn(Emit(events.ToolStarted("t", "sh", "execute", "yes")), *lines, Wait(1))

    texts = [shown(update)[0]["text"] for update in editor.updates("tool_call_update")]
    assert 3 <= len(texts) <= 7
    fence = "`" * 1201
    assert texts[-1].startswith(f"{fence}\n…")
    assert len(texts[-1]) == EDITOR_OUTPUT_CHARS_MAX + 2 * len(fence) + 2


async def test_diffs_stay_beside_the_output_and_a_reused_id_is_a_new_call(editor):
    whole = {"path": "/a", "kind": "add", "unified": "+x\n", "newText": "x\n"}
    partial = {"path": "/b", "kind": "update", "unified": "-x\n+y\n"}
    call = Emit(
        events.ToolStarted("t", "Edit", "edit", "Edit", diffs=[whole, partial]),
        events.ToolCompleted("t", "failed", "ok", exit_code=3),
    )
    await editor.turn(call, call)

    first, second = editor.updates("tool_call_update")
    assert first["toolCallId"] != second["toolCallId"]
    assert shown(second) == [
        {"type": "diff", "path": "/a", "oldText": None, "newText": "x\n"},
        {"type": "text", "text": "```diff\n-x\n+y\n```"},
        {"type": "text", "text": "```\nok\n```"},
        {"type": "text", "text": "Exit code 3."},
    ]


async def test_plans_context_and_notices_use_what_the_editor_offers(eyrie_kit, editor):
    step = Emit(
        events.PlanUpdated([{"text": "Look", "status": "inProgress"}]),
        events.ContextUpdated(5, 10),
        events.Notice("warning", "retry", "Retrying."),
    )
    async with open_editor(eyrie_kit, session={"notices": {}}) as modern:
        await modern.new()
        await modern.turn(step)
    await editor.turn(step)

    assert modern.updates("plan", "usage_update", "notice") == [
        {
            "sessionUpdate": "plan",
            "entries": [{"content": "Look", "priority": "medium", "status": "in_progress"}],
        },
        {"sessionUpdate": "usage_update", "used": 5, "size": 10},
        {"sessionUpdate": "notice", "severity": "warning", "title": "Retrying."},
    ]
    assert (editor.updates("notice"), editor.text) == ([], "")
    assert "Retrying." in text_of(editor.updates(), "agent_thought_chunk")


@pytest.mark.parametrize("step", [Wait(), Hang(), Tool(seconds=3600)])
@pytest.mark.parametrize("seconds", [None, 1])
async def test_a_cancel_at_any_moment_ends_the_prompt_as_cancelled(editor, step, seconds):
    prompt = await editor.start(step)
    if seconds:
        await trio.sleep(seconds)
    await editor.cancel()

    assert await editor.finish(prompt) == "cancelled"
    assert await editor.turn(Say("Again.")) == "end_turn"


async def test_a_stop_reason_is_passed_on(editor):
    assert await editor.turn(Emit(events.RunCompleted("completed", "maxTokens")), Wait(1)) == "max_tokens"


@pytest.mark.parametrize(
    ("step", "error"), [(Fail("provider.unauthenticated", "Log in."), "-32000: Log in."), (Crash(), "-32603")]
)
async def test_a_failed_turn_is_an_error_and_the_next_one_works(editor, step, error):
    with pytest.raises(RpcError, match=error):
        await editor.turn(step)

    assert await editor.turn(Say("Back.")) == "end_turn"
    assert editor.text == "Back."


@pytest.mark.parametrize("crash", [False, True])
async def test_the_editor_outlives_the_daemon(eyrie_kit, editor, crash):
    prompt = await editor.start(Say("Half"), Wait())
    await editor.until(lambda: editor.text)
    await eyrie_kit.restart(crash=crash)

    reply = await editor.take(lambda message: message.get("id") == prompt)
    if crash:
        assert reply["error"]["data"] == {"code": "daemon.crashed"}
    else:
        assert reply["result"] == {"stopReason": "cancelled"}
    assert await editor.turn(Say(" whole")) == "end_turn"
    assert editor.text == "Half whole"


async def test_background_work_is_shown_after_the_reply_and_can_be_cancelled(eyrie_kit, editor):
    assert await editor.turn(Background(Wait(5), Tool("build", seconds=3600))) == "end_turn"
    await editor.until(lambda: "build" in [call["title"] for call in editor.updates("tool_call")])

    await editor.cancel()

    await editor.until(lambda: editor.updates("tool_call_update"))
    assert (await eyrie_kit.client.run.list(editor.session_id))["items"][-1]["status"] == "interrupted"


async def test_a_prompt_waits_for_another_clients_turn_which_is_shown_too(eyrie_kit, editor):
    theirs = eyrie_kit.script(Wait(5), Say("First. "), Fail(message="Broke."))
    await eyrie_kit.client.turn.start(editor.session_id, theirs)

    prompts = [await editor.start(Wait(1), Say("Mine.")) for _ in range(2)]

    assert [await editor.finish(prompt) for prompt in prompts] == ["end_turn"] * 2
    assert text_of(editor.updates(), "user_message_chunk") == theirs
    assert editor.text == "First. \n\nBroke.\n\nMine.Mine."


async def test_a_prompt_that_can_never_start_is_refused(eyrie_kit, editor):
    await eyrie_kit.client.session.archive(editor.session_id)

    with pytest.raises(RpcError, match="archived"):
        await editor.turn(Say("Hello."))


async def test_deleting_the_session_answers_its_prompt(eyrie_kit, editor):
    prompt = await editor.start(Say("Hello."), Wait())
    await editor.until(lambda: editor.text)
    await eyrie_kit.client.session.delete(editor.session_id)

    reply = await editor.take(lambda message: message.get("id") == prompt)
    assert reply.get("result") == {"stopReason": "cancelled"} or reply["error"]["code"] == -32002


async def test_a_session_is_named_after_the_words_and_not_the_attachment(editor):
    link = {"type": "resource_link", "uri": "file:///a.py", "name": "a.py"}
    await editor.call("session/prompt", prompt=[link, {"type": "text", "text": "Tidy this"}])

    [update] = await editor.until(lambda: editor.updates("session_info_update"))
    assert update["title"] == "Tidy this"


async def test_attachments_become_parts_and_come_back_on_load(eyrie_kit, editor):
    image = {"type": "image", "data": base64.b64encode(b"pixels").decode(), "mimeType": "image/png"}
    link = {"type": "resource_link", "uri": "file:///a.py", "name": "a.py"}
    embedded = {"type": "resource", "resource": {"uri": "file:///b.py", "text": "unsaved"}}
    blob = {"type": "resource", "resource": {"uri": "x:", "blob": image["data"], "mimeType": "image/png"}}
    await editor.call("session/prompt", prompt=[image, link, embedded, blob])

    async with open_editor(eyrie_kit) as later:
        await later.reopen("session/load", editor.session_id)

    by_address = {"type": "resource_link", "uri": "file:///b.py", "name": "file:///b.py"}
    assert [it["content"] for it in later.updates("user_message_chunk")] == [image, link, by_address, image]


def terminal_parts(editor, name):
    return [update["_meta"][name] for update in editor.updates() if name in update.get("_meta", {})]


@pytest.mark.parametrize(
    ("deltas", "ending", "drawn", "code", "status"),
    [
        (["a\n", "b\n"], {"output": "a\nb\nc\n"}, "a\nb\nc\n", 0, "completed"),
        ([], {"output": "no", "exit_code": 3}, "no\nExit code 3.", 3, "failed"),
        (["a\n", "b\n"], {"output": "a", "truncated": True}, "a\nb\n", 0, "completed"),
        (["draft"], {"output": "final"}, "draft\x1bcfinal", 0, "completed"),
        (["a\n"], {"status": "cancelled"}, "a\nCancelled.", None, "failed"),
        (["\x1b[31mred\x1b", "]52;c;eA=="], {}, "\x1b[31mred]52;c;eA==", 0, "completed"),
    ],
)
async def test_a_command_is_a_terminal_where_the_editor_has_them(
    eyrie_kit, deltas, ending, drawn, code, status
):
    async with open_editor(eyrie_kit, _meta={"terminal_output": True}) as editor:
        await editor.new()
        await editor.turn(
            Emit(events.ToolStarted("t", "shell", "execute", "make")),
            *(step for text in deltas for step in (Emit(events.ToolDelta("t", text)), Wait(1))),
            Emit(events.ToolCompleted("t", **{"status": "completed", **ending})),
        )

    [terminal], last = terminal_parts(editor, "terminal_info"), editor.updates("tool_call_update")[-1]
    assert "".join(part["data"] for part in terminal_parts(editor, "terminal_output")) == drawn
    assert terminal_parts(editor, "terminal_exit") == [terminal | {"exit_code": code, "signal": None}]
    assert last["content"] == [{"type": "terminal", "terminalId": terminal["terminal_id"]}]
    assert last["status"] == status


async def test_a_terminal_gives_way_to_its_approval_and_is_drawn_again_on_a_load(eyrie_kit):
    async with open_editor(eyrie_kit, _meta={"terminal_output": True}) as editor:
        await editor.new()
        prompt = await editor.start(Ask("ls", "a.txt"))
        await editor.choose(request := await editor.asked(), "allow")
        await editor.finish(prompt)
        await editor.reopen("session/load", editor.session_id)

    assert request["params"]["toolCall"]["content"] == []
    assert [part["data"] for part in terminal_parts(editor, "terminal_output")] == ["a.txt", "a.txt"]
