import asyncio
from contextlib import asynccontextmanager

import pytest
import trio

from eyrie_trio.client import EyrieError, Tool, connect_over
from eyrie_trio.client.blocking import open_sync_client
from eyrie_trio.client.iterators import EventFollower
from eyrie_trio.client.portal import StreamLink, entered
from eyrie_trio.testing import CallTool, Wait, open_kit
from tests.support.kit import first, only, rig_of

OBJECT = {"type": "object"}


def add(arguments):
    """Adds."""
    return {"sum": arguments["a"] + arguments["b"]}


def results(events):
    return [(call["status"], call["output"]) for call in only(events, "tool.completed")]


async def test_a_tool_is_declared_and_its_result_or_its_error_reaches_the_model(eyrie_kit):
    async def huge(_arguments):
        return "x" * 5_000_000

    session = await eyrie_kit.session()
    await eyrie_kit.client.serve_tools(session["id"], [Tool("add", OBJECT, add), Tool("huge", OBJECT, huge)])
    events = await eyrie_kit.turn(
        session, CallTool("add", {"a": 1, "b": 2}), CallTool("add"), CallTool("huge")
    )

    declared = (await eyrie_kit.client.session.get(session["id"]))["tools"]
    assert declared[0] == {"name": "add", "description": "Adds.", "inputSchema": OBJECT}
    assert results(events)[:2] == [("completed", '{"sum": 3}'), ("failed", "KeyError: 'a'")]
    assert "output must have a length" in results(events)[2][1]


async def test_an_app_that_has_restarted_answers_the_call_that_was_waiting(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(CallTool("add", {"a": 1, "b": 1})))
    await first(eyrie_kit, session, "clientTool.requested")
    async with eyrie_kit.connect() as restarted:
        await restarted.serve_tools(session["id"], [Tool("add", OBJECT, add)])

        assert (await first(eyrie_kit, session, "tool.completed"))["output"] == '{"sum": 2}'


async def test_an_interrupt_cancels_the_function_and_serving_again_replaces_it(eyrie_kit):
    ended = []

    async def wait(_arguments):
        try:
            await trio.sleep_forever()
        finally:
            ended.append(trio.current_time())

    session = await eyrie_kit.session()
    for _ in range(2):
        await eyrie_kit.client.serve_tools(session["id"], [Tool("wait", OBJECT, wait)])
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(CallTool("wait")))
    await trio.sleep(5)
    await eyrie_kit.client.turn.interrupt(session["id"])
    await trio.sleep(5)

    assert ended == [5]


@pytest.fixture
def scripted(tmp_path):
    """A transport to a daemon that runs in the client's own thread, and whose agent calls `where`."""

    @asynccontextmanager
    async def open_stream():
        async with open_kit(tmp_path) as kit, rig_of(kit).open_stream() as stream:
            rig_of(kit).provider.script_for = lambda _prompt: [CallTool("where")]
            yield stream

    return open_stream


def test_under_asyncio_the_function_runs_on_the_apps_loop(scripted, tmp_path):
    async def main():
        loop = asyncio.get_running_loop()

        async def where(_arguments):
            await asyncio.sleep(0)
            return asyncio.get_running_loop() is loop

        async with connect_over(scripted) as eyrie:
            session = await eyrie.session.create("scripted", cwd=tmp_path)
            await eyrie.serve_tools(session["id"], [Tool("where", OBJECT, where)])
            return [event async for event in eyrie.follow_run(await eyrie.turn.start(session["id"], "Go"))]

    assert results(asyncio.run(main())) == [("completed", "true")]


def test_in_a_plain_script_the_function_may_use_the_client(scripted, tmp_path):
    with open_sync_client(lambda: entered(scripted(), StreamLink)) as eyrie:
        session = eyrie.session.create("scripted", cwd=tmp_path)
        eyrie.serve_tools(
            session["id"], [Tool("where", OBJECT, lambda _: eyrie.session.get(session["id"])["cwd"])]
        )
        events = list(eyrie.follow_run(eyrie.turn.start(session["id"], "Go")))

    assert results(events) == [("completed", str(tmp_path))]


def test_in_a_plain_script_the_function_may_be_async(scripted, tmp_path):
    with open_sync_client(lambda: entered(scripted(), StreamLink)) as eyrie:
        session = eyrie.session.create("scripted", cwd=tmp_path)
        eyrie.serve_tools(session["id"], [Tool("where", OBJECT, lambda _: asyncio.sleep(0, "here"))])
        events = list(eyrie.follow_run(eyrie.turn.start(session["id"], "Go")))

    assert results(events) == [("completed", "here")]


async def test_one_client_runs_a_call_once_and_another_takes_over_when_it_closes(eyrie_kit):
    attempts = []

    async def pay(_arguments, call):
        attempts.append(call["attempt"])
        await trio.sleep(60)
        return call["sessionId"]

    session, tools = await eyrie_kit.session(), [Tool("pay", OBJECT, pay)]
    async with eyrie_kit.connect() as window:
        await window.serve_tools(session["id"], tools)
        await window.turn.start(session["id"], eyrie_kit.script(CallTool("pay")))
        await trio.sleep(5)
        await window.serve_tools(session["id"], tools)
        await eyrie_kit.client.serve_tools(session["id"], tools)
        await trio.sleep(5)
        assert attempts == [1]

    assert (await first(eyrie_kit, session, "tool.completed"))["output"] == session["id"]
    assert attempts == [1, 2]


@pytest.mark.parametrize("called_at", [1, 100])
async def test_a_call_is_run_once_and_answered_across_a_long_outage(eyrie_kit, called_at):
    calls, links = [], []

    @asynccontextmanager
    async def open_stream():
        if 10 <= trio.current_time() < 600:
            raise OSError("No route to host")
        async with rig_of(eyrie_kit).open_stream() as stream:
            links.append(stream)
            yield stream

    async def slow(_arguments, call=None):  # An optional second argument is not given.
        calls.append(call)
        await trio.sleep(60)
        return "done"

    session = await eyrie_kit.session()
    async with connect_over(open_stream) as serving:
        await serving.serve_tools(session["id"], [Tool("slow", OBJECT, slow)])
        await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait(called_at), CallTool("slow")))
        await trio.sleep_until(10)
        await links[0].aclose()
        await trio.sleep_until(700)

    assert results(await eyrie_kit.events(session)) == [("completed", "done")]
    assert calls == [None]


async def test_run_leaves_a_call_to_the_client_that_serves_its_tool(eyrie_kit):
    session, prompt = await eyrie_kit.session(), eyrie_kit.script(*[CallTool("add", {"a": 1, "b": 1})] * 20)
    async with eyrie_kit.connect() as serving:
        await serving.serve_tools(session["id"], [Tool("add", OBJECT, add)])
        await eyrie_kit.client.run(prompt, session_id=session["id"])

    assert results(await eyrie_kit.events(session)) == [("completed", '{"sum": 2}')] * 20


async def test_a_call_of_a_tool_that_was_withdrawn_during_the_turn_fails(eyrie_kit):
    client, session = eyrie_kit.client, await eyrie_kit.session()
    await client.serve_tools(session["id"], [Tool("add", OBJECT, add)])
    await client.turn.start(session["id"], eyrie_kit.script(Wait(5), CallTool("add")))
    await trio.sleep(1)
    await client.serve_tools(session["id"], [])

    assert "No program carries out" in (await first(eyrie_kit, session, "tool.completed"))["output"]


async def test_serving_again_works_after_an_error_has_ended_the_serving(eyrie_kit, monkeypatch, caplog):
    async def fail(_follower):
        raise EyrieError("internal", "The log cannot be read.")

    session, tools = await eyrie_kit.session(), [Tool("add", OBJECT, add)]
    with monkeypatch.context() as patch:
        patch.setattr(EventFollower, "_advance", fail)
        await eyrie_kit.client.serve_tools(session["id"], tools)
        await trio.sleep(1)
    assert "no longer served" in caplog.text
    await eyrie_kit.client.serve_tools(session["id"], tools)

    assert results(await eyrie_kit.turn(session, CallTool("add", {"a": 1, "b": 1})))[0][0] == "completed"
