import asyncio
import subprocess
import sys

import pytest
import trio

from eyrie_trio.testing import Ask, Say, Tool, Wait, agent, open_kit, open_kit_sync
from tests.support.doc_examples import code_blocks

# pytest-asyncio's `auto` mode gives every async test this mark.
WRONG_SET_UPS = """
import pytest

@pytest.mark.asyncio
async def test_on_asyncio(eyrie_kit): ...

def test_plain(eyrie_kit): ...
"""


def test_the_documented_tests_pass_in_a_project_of_their_own_and_a_wrong_set_up_gets_advice(tmp_path):
    for number, example in enumerate([*code_blocks("docs/testing.md", "python"), WRONG_SET_UPS]):
        (tmp_path / f"test_{number}.py").write_text(example)
    command = [sys.executable, "-m", "pytest", "-o", "markers=asyncio", "-rN"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert "5 passed, 2 errors in" in report, report
    assert report.count("write `async with open_kit(tmp_path) as kit:`") == 2


def test_a_plain_test_has_the_whole_kit(tmp_path):
    with open_kit_sync(tmp_path) as kit:
        session = kit.session()
        events = kit.turn(session, Say("Hello"))
        assert kit.agents_running == 1
        with kit.connect() as other:
            kit.restart(crash=True)
            assert list(other.follow_run(events[0]["runId"])) == events
        assert (kit.events(session), kit.agents_running) == (events, 0)


def test_an_asyncio_test_has_the_whole_kit(tmp_path):
    async def main():
        async with open_kit(tmp_path) as kit:
            session = await kit.session()
            events = await kit.turn(session, Say("Hello"))
            async with kit.connect() as other:
                await kit.restart()
                assert [event async for event in other.follow_run(events[0]["runId"])] == events
            assert (await kit.events(session), kit.agents_running) == (events, 0)

    asyncio.run(main())


def test_a_plain_test_whose_turn_cannot_end_fails_with_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "REAL_CLOCK_PATIENCE_SECONDS", 0.1)
    with (
        pytest.RaisesGroup(
            pytest.RaisesExc(AssertionError, match="approval.respond"), flatten_subgroups=True
        ),
        open_kit_sync(tmp_path) as kit,
    ):
        kit.turn(kit.session(), Ask())


async def test_a_sessions_whole_life_takes_no_thread_and_no_process(eyrie_kit, monkeypatch):
    def forbid(*_args, **_kwargs):
        raise AssertionError("a thread or a process was started")

    monkeypatch.setattr(trio.to_thread, "run_sync", forbid)
    monkeypatch.setattr(subprocess, "Popen", forbid)
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Say("findable"))
    await eyrie_kit.restart()
    assert len((await eyrie_kit.client.search.query("findable"))["items"]) == 1
    await eyrie_kit.client.session.delete(session["id"])
    await trio.sleep(1)

    assert (await eyrie_kit.client.debug.storage())["events"] == 0


async def test_a_clock_that_the_test_names_is_the_one_used(eyrie_kit, mock_clock):
    run = await eyrie_kit.client.turn.start((await eyrie_kit.session())["id"], eyrie_kit.script(Wait(5)))
    await trio.testing.wait_all_tasks_blocked()
    assert (await eyrie_kit.client.run.get(run["id"]))["status"] == "running"

    mock_clock.jump(5)
    await trio.testing.wait_all_tasks_blocked()
    assert (await eyrie_kit.client.run.get(run["id"]))["status"] == "completed"


@pytest.mark.parametrize(
    ("step", "advice"),
    [(Ask("rm -r build"), "rm -r build.*approval.respond"), (Wait(), "nothing interrupts it")],
)
async def test_a_turn_that_cannot_end_fails_the_test_with_a_message(
    tmp_path, autojump_clock, monkeypatch, step, advice
):
    monkeypatch.setattr(agent, "VIRTUAL_CLOCK_PATIENCE_SECONDS", 0.1)
    with pytest.RaisesGroup(pytest.RaisesExc(AssertionError, match=advice), flatten_subgroups=True):
        async with open_kit(tmp_path) as kit:
            await kit.turn(await kit.session(), step)


async def test_an_app_that_names_a_real_agent_gets_the_scripted_one(eyrie_kit):
    provider_id = (await eyrie_kit.client.initialize())["defaultProvider"]
    session = await eyrie_kit.client.session.create(provider_id, cwd=str(eyrie_kit.cwd))
    diff = {"path": "/a", "kind": "add", "unified": "+a\n"}
    events = await eyrie_kit.turn(session, Tool("Write a", diffs=[diff]))

    [call] = [event for event in events if event["type"] == "tool.started"]
    assert (call["providerId"], call["kind"], call["diffs"]) == ("claude-code", "edit", [diff])
