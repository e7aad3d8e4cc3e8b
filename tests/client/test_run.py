"""`run`, under Trio on the virtual clock, and then under asyncio and in a plain script."""

import asyncio
import threading
from pathlib import Path

import pytest
import trio

from eyrie_trio import client
from eyrie_trio.protocol.events import FilesChanged, MessageCompleted
from eyrie_trio.testing import Ask, CallTool, Fail, Output, Question, Say, Wait, open_kit, open_kit_sync
from tests.support.kit import Emit, refused

DOUBLE = client.Tool("double", {"type": "object"}, lambda arguments: arguments["n"] * 2)


def run(kit, *steps, **options):
    where = {} if "session_id" in options else {"provider_id": "scripted", "cwd": kit.cwd}
    return kit.client.run(kit.script(*steps), **where | options)


async def run_statuses(kit, session):
    return [each["status"] async for each in kit.client.each(kit.client.run.list, session["id"])]


def tool_endings(events):
    return [(it["status"], it.get("output")) for it in events if it["type"] == "tool.completed"]


async def test_the_result_has_the_last_message_that_is_the_agents_own_answer(eyrie_kit):
    files = [{"path": "/a", "kind": "add"}]
    aside = MessageCompleted("assistant", "Aside", parent_tool_call_id="call")
    steps = [Say("First"), Say("La", "st"), Say("Hmm", role="reasoning"), Emit(aside, FilesChanged(files))]
    result = await run(eyrie_kit, *steps, Output({"n": 1}), output_schema={"type": "object"}, title="Mine")

    [session] = (await eyrie_kit.client.session.list())["items"]
    assert session["title"] == "Mine"
    assert result == {
        "status": "completed",
        "text": "Last",
        "output": {"n": 1},
        "stopReason": "endTurn",
        "usage": {},
        "files": files,
        "sessionId": session["id"],
        "runId": session["lastRunId"],
    }


@pytest.mark.parametrize(("cwd", "folder"), [(None, ""), (".", ""), ("sub", "sub"), ("sub/..", "")])
async def test_a_new_session_works_in_or_under_the_current_directory(eyrie_kit, monkeypatch, cwd, folder):
    here = Path(eyrie_kit.cwd).resolve()
    (here / "sub").mkdir()
    monkeypatch.chdir(here)
    result = await run(eyrie_kit, cwd=cwd)
    assert (await eyrie_kit.client.session.get(result["sessionId"]))["cwd"] == str(here / folder)


async def test_without_callbacks_every_request_is_refused(eyrie_kit):
    events, session = [], await eyrie_kit.session(tools=[DOUBLE.declaration()])
    steps = [Ask(), CallTool("double"), Question("Which?")]
    result = await run(eyrie_kit, *steps, session_id=session["id"], on_event=events.append)

    assert result["text"] == "You said: nothing"
    assert [status for status, _ in tool_endings(events)] == ["denied", "failed"]
    assert events == await eyrie_kit.events(session)


async def test_callbacks_and_tools_answer_whether_plain_or_async(eyrie_kit):
    async def on_approval(event):
        return "allow" if event["title"] == "ls" else {"option_id": "deny"}

    events = []
    result = await run(
        eyrie_kit,
        *[Ask("ls", "a"), Ask("rm"), CallTool("double", {"n": 2}), Question("Which?")],
        on_approval=on_approval,
        on_question=lambda _event: {"answer": ["blue"]},
        on_event=events.append,
        tools=[DOUBLE],
    )

    assert result["text"] == "You said: blue"
    assert tool_endings(events) == [("completed", "a"), ("denied", None), ("completed", "4")]


async def test_a_tool_that_the_client_serves_is_left_to_its_server(eyrie_kit):
    events, session = [], await eyrie_kit.session()
    await eyrie_kit.client.serve_tools(session["id"], [DOUBLE])
    await run(eyrie_kit, CallTool("double", {"n": 3}), session_id=session["id"], on_event=events.append)

    assert tool_endings(events) == [("completed", "6")]


async def test_a_failure_is_a_result(eyrie_kit):
    async def crash(_event):
        await eyrie_kit.restart(crash=True)
        return "allow"

    results = [
        await run(eyrie_kit, Fail("provider.rateLimited")),
        await run(eyrie_kit, Say("No object"), output_schema={"type": "object"}),
        await run(eyrie_kit, Ask(), on_approval=crash),
    ]

    assert [it["status"] for it in results] == ["failed"] * 3
    codes = ["provider.rateLimited", "provider.failed", "daemon.crashed"]
    assert [it["error"]["code"] for it in results] == codes


@pytest.mark.parametrize("callback", ["on_approval", "on_event"])
async def test_a_callback_that_raises_interrupts_the_turn(eyrie_kit, callback):
    session = await eyrie_kit.session()
    with pytest.raises(ZeroDivisionError):
        await run(eyrie_kit, Ask(), Wait(), session_id=session["id"], **{callback: lambda _event: 1 / 0})

    assert await run_statuses(eyrie_kit, session) == ["interrupted"]


async def test_a_timeout_around_the_whole_connection_interrupts_the_turn(eyrie_kit):
    session = await eyrie_kit.session()
    with trio.move_on_after(5):
        async with eyrie_kit.connect() as other:
            await other.run(eyrie_kit.script(Wait()), session_id=session["id"])

    assert await run_statuses(eyrie_kit, session) == ["interrupted"]


async def test_a_callback_is_cancelled_when_another_client_answers(eyrie_kit):
    async def on_approval(event):
        await eyrie_kit.client.approval.respond(event["sessionId"], event["approvalId"], "allow")
        await trio.sleep(1)
        raise AssertionError("The callback went on.")

    assert (await run(eyrie_kit, Ask(), Wait(5), on_approval=on_approval))["status"] == "completed"


async def test_an_answer_that_is_lost_with_its_connection_is_sent_again(eyrie_kit):
    def on_approval(_event):
        eyrie_kit.client._driver.hang_up()
        return "allow"

    assert (await run(eyrie_kit, Ask(), Say("Done"), on_approval=on_approval))["text"] == "Done"


async def test_a_repeat_with_the_same_key_gives_the_same_result_and_asks_nothing(eyrie_kit):
    asked = []
    take = {"provider_id": "scripted", "cwd": eyrie_kit.cwd, "idempotency_key": "key"}
    take |= {"text": eyrie_kit.script(Ask()), "on_approval": lambda event: asked.append(event) or "allow"}

    assert await eyrie_kit.client.run(**take) == await eyrie_kit.client.run(**take)
    assert len(asked) == 1


async def test_no_useless_session_is_left(eyrie_kit):
    eyrie = eyrie_kit.client
    with refused("validation.failed"):
        await eyrie.run("Hello")
    with refused("validation.failed"):
        await eyrie.run(provider_id="scripted", cwd=eyrie_kit.cwd)
    result = await run(eyrie_kit, Say("Once"), ephemeral=True)
    with refused("session.notFound"):
        await eyrie.session.get(result["sessionId"])
    assert (await eyrie.session.list())["items"] == (await eyrie.task.list())["items"] == []

    with refused("validation.failed"):
        await eyrie.run(provider_id="scripted", cwd=eyrie_kit.cwd, idempotency_key="key")
    assert len((await eyrie.session.list())["items"]) == 1


async def test_a_run_is_followed_by_its_id(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Say("One"))
    events = await eyrie_kit.turn(session, Say("Two"))

    assert [event async for event in eyrie_kit.client.follow_run(events[0]["runId"])] == events
    with refused("run.notFound"):
        await anext(eyrie_kit.client.follow_run("unknown"))


def test_in_a_plain_script_callbacks_run_in_its_thread_and_ctrl_c_interrupts(tmp_path):
    def on_approval(event):
        assert threading.current_thread() is threading.main_thread()
        if event["title"] == "stop":
            raise KeyboardInterrupt
        return "allow"

    async def on_question(_event):
        return {"answer": [kit.client.info["version"]]}

    with open_kit_sync(tmp_path) as kit:
        events, steps = [], [Ask("ls", "a"), CallTool("double", {"n": 2}), Question("Which?")]
        callbacks = {"on_approval": on_approval, "on_question": on_question, "on_event": events.append}
        result = run(kit, *steps, tools=[DOUBLE], **callbacks)
        with pytest.raises(KeyboardInterrupt):
            run(kit, Ask("stop"), session_id=result["sessionId"], on_approval=on_approval)

        assert result["text"] == f"You said: {kit.client.info['version']}"
        assert tool_endings(events) == [("completed", "a"), ("completed", "4")]
        assert list(kit.client.follow_run(result["runId"])) == events
        assert kit.client.run.list(result["sessionId"])["items"][-1]["status"] == "interrupted"


def test_under_asyncio_callbacks_run_on_its_loop_and_a_timeout_interrupts(tmp_path):
    async def on_approval(_event):
        await asyncio.sleep(0)
        return "allow"

    async def expire(limit):
        limit.reschedule(0)
        await asyncio.Event().wait()

    async def main():
        async with open_kit(tmp_path) as kit:
            events, session = [], await kit.session()
            take = {"session_id": session["id"], "on_event": events.append}
            steps = [Ask("ls", "a"), CallTool("double", {"n": 2})]
            await run(kit, *steps, on_approval=on_approval, tools=[DOUBLE], **take)
            assert tool_endings(events) == [("completed", "a"), ("completed", "4")]
            with pytest.raises(pytest.fail.Exception):
                await run(kit, Ask(), on_approval=lambda _event: pytest.fail("No"), **take)
            timeout = asyncio.timeout(None)
            with pytest.raises(TimeoutError):
                async with timeout:
                    await run(kit, Ask(), on_approval=lambda _event: expire(timeout), **take)
            return await run_statuses(kit, session)

    assert asyncio.run(main()) == ["completed", "interrupted", "interrupted"]
