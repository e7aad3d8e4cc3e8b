"""Approvals and questions: whatever the editor does or lacks, no turn of its own is left waiting."""

import pytest
import trio

from eyrie_trio.protocol import events
from eyrie_trio.testing import Ask, Background, Question, Wait
from eyrie_trio.testing.steps import Step
from tests.acp.editor import open_editor, text_of
from tests.support.kit import Emit, first


class Choose(Step):
    def __init__(self, *more, **fields):
        options = [{"id": "e", "label": "Eagle", "description": "Big"}, {"id": "o", "label": "Owl"}, *more]
        flags = {"multiple": False, "freeText": True, "secret": False}
        self._question = {"id": "bird", "text": "Which?", "options": options, **flags, **fields}

    async def _play(self, stage):
        await stage.request("q", events.InputRequested("q", [self._question]))


async def logged(kit, editor, event_type):
    with trio.fail_after(60):
        return await first(kit, {"id": editor.session_id}, event_type)


def statuses(editor):
    return [it["status"] for it in editor.updates("tool_call", "tool_call_update") if "status" in it]


async def test_an_approval_is_a_permission_request_about_its_call(editor):
    prompt = await editor.start(Ask("rm x", "gone"))
    request = await editor.asked()
    await editor.choose(request, "allow")

    assert await editor.finish(prompt) == "end_turn"
    assert request["params"]["toolCall"]["toolCallId"] == editor.updates("tool_call")[0]["toolCallId"]
    assert [it["kind"] for it in request["params"]["options"]] == [
        "allow_once",
        "allow_always",
        "reject_once",
    ]
    assert statuses(editor) == ["in_progress", "pending", "in_progress", "completed"]


@pytest.mark.parametrize(
    "reply",
    [
        {"result": {"outcome": {"outcome": "selected", "optionId": "deny"}}},
        {"result": {"outcome": {"outcome": "selected", "optionId": "never offered"}}},
        {"result": {"outcome": {"outcome": "cancelled"}}},
        {"result": None},
        {"error": {"code": -32601, "message": "No."}},
    ],
)
async def test_any_answer_but_an_allow_option_refuses(eyrie_kit, editor, reply):
    prompt = await editor.start(Ask())
    await editor.write(id=(await editor.asked())["id"], **reply)

    assert await editor.finish(prompt) == "end_turn"
    assert (await logged(eyrie_kit, editor, "tool.completed"))["status"] == "denied"
    assert statuses(editor)[-1] == "failed"


async def test_a_cancel_needs_no_answer_to_the_open_request(editor):
    prompt = await editor.start(Ask())
    await editor.asked()
    await editor.cancel()

    assert await editor.finish(prompt) == "cancelled"


async def test_an_answer_from_another_client_withdraws_the_request(eyrie_kit, editor):
    prompt = await editor.start(Ask(seconds=5))
    request = await editor.asked()
    approval = await logged(eyrie_kit, editor, "approval.requested")

    await eyrie_kit.client.approval.respond(editor.session_id, approval["approvalId"], "allow")

    assert (await editor.asked("$/cancel_request"))["params"] == {"requestId": request["id"]}
    await editor.choose(request, "deny")
    assert await editor.finish(prompt) == "end_turn"
    assert statuses(editor)[-1] == "completed"


async def test_background_work_can_ask_with_no_prompt_open(eyrie_kit, editor):
    await editor.turn(Background(Wait(5), Ask()))
    await editor.choose(await editor.asked(), "allow")

    assert (await logged(eyrie_kit, editor, "approval.resolved"))["decision"] == "allow"


@pytest.mark.parametrize("method", ["session/load", "session/resume"])
async def test_a_pending_approval_is_asked_again_after_reopening(eyrie_kit, editor, method):
    prompt = await editor.start(Ask("old"), Ask("new"))
    await editor.choose(await editor.asked(), "allow")
    await editor.asked()

    async with open_editor(eyrie_kit) as later:
        await later.reopen(method, editor.session_id)
        request = await later.asked()
        assert request not in later.before_reply
        assert request["params"]["toolCall"]["title"] == "new"
        await later.choose(request, "allow")
        assert await editor.finish(prompt) == "end_turn"


@pytest.mark.parametrize("step", [Ask(), Question("Name?")])
async def test_another_clients_request_is_not_refused_for_it(eyrie_kit, editor, step):
    await eyrie_kit.client.turn.start(editor.session_id, eyrie_kit.script(step))
    if isinstance(step, Ask):
        await editor.write(id=(await editor.asked())["id"], error={"code": -32603, "message": "No turn."})
    await trio.sleep(60)

    assert (await eyrie_kit.client.session.get(editor.session_id))["pendingRequests"] == 1


@pytest.mark.parametrize(
    ("step", "reply", "answers"),
    [
        (Choose(), {"action": "accept", "content": {"choice0": "o"}}, {"bird": ["o"]}),
        (Choose(), {"action": "accept", "content": {"choice0": "o", "text0": "Wren"}}, {"bird": ["Wren"]}),
        (
            Choose(multiple=True),
            {"action": "accept", "content": {"choice0": ["e", "o", 7]}},
            {"bird": ["e", "o"]},
        ),
        (Question("Name?"), {"action": "accept", "content": {"text0": "Ada"}}, {"answer": ["Ada"]}),
        (Choose(), {"action": "decline"}, {}),
        (Choose(), {"action": "accept", "content": {"text0": "Refused by the daemon: \ud800"}}, {}),
    ],
)
async def test_a_question_is_a_form_where_the_editor_has_them(eyrie_kit, step, reply, answers):
    async with open_editor(eyrie_kit, elicitation={"form": {}}) as editor:
        await editor.new()
        prompt = await editor.start(step)
        form = await editor.asked("elicitation/create")
        await editor.write(id=form["id"], result=reply)

        assert await editor.finish(prompt) == "end_turn"
        assert reply.get("content", {}).keys() <= form["params"]["requestedSchema"]["properties"].keys()
        assert (await logged(eyrie_kit, editor, "input.resolved"))["answers"] == answers


@pytest.mark.parametrize(("label", "answers"), [("Owl", {"bird": ["o"]}), ("Skip", {})])
async def test_without_forms_each_choice_is_a_button(eyrie_kit, editor, label, answers):
    prompt = await editor.start(Choose())
    request = await editor.asked()
    buttons = {option["name"]: option["optionId"] for option in request["params"]["options"]}
    await editor.choose(request, buttons[label])

    assert [it["kind"] for it in request["params"]["options"]] == ["allow_once", "allow_once", "reject_once"]
    assert request["params"]["toolCall"]["content"][0]["content"]["text"] == "- **Eagle** Big\n- **Owl**"
    assert await editor.finish(prompt) == "end_turn"
    assert (await logged(eyrie_kit, editor, "input.resolved"))["answers"] == answers


async def test_every_choice_can_be_made_in_an_editor_that_has_one_key_for_each_kind(eyrie_kit):
    async with open_editor(eyrie_kit, name="CodeCompanion.nvim") as editor:
        await editor.new()
        prompt = await editor.start(Choose({"id": "w", "label": "Wren"}))
        for key in ("reject_once", "reject_once", "allow_once"):
            request = await editor.asked()
            (button,) = [option for option in request["params"]["options"] if option["kind"] == key]
            await editor.choose(request, button["optionId"])

        assert await editor.finish(prompt) == "end_turn"
        assert (await logged(eyrie_kit, editor, "input.resolved"))["answers"] == {"bird": ["w"]}


async def test_the_key_that_rejects_only_denies(editor):
    options = [{"id": name, "decision": name, "label": name} for name in ("allow", "deny", "cancel")]
    await editor.start(Emit(events.ApprovalRequested("a", "tool", "rm x", options)), Wait(60))

    assert [it["optionId"] for it in (await editor.asked())["params"]["options"]] == ["allow", "deny"]


@pytest.mark.parametrize(
    ("step", "offered"),
    [(Question("Name?"), {}), (Question("Name?", secret=True), {"elicitation": {"form": {}}})],
)
async def test_a_question_that_cannot_be_put_is_shown_and_dismissed(eyrie_kit, step, offered):
    async with open_editor(eyrie_kit, **offered) as editor:
        await editor.new()

        assert await editor.turn(step) == "end_turn"
        assert editor.updates("tool_call")[0]["content"][0]["content"]["text"] == "Name?"
        assert "next message" in text_of(editor.updates(), "agent_thought_chunk")
        assert editor.text == "You said: nothing"
