"""The client under asyncio and in a plain script, against a real daemon."""

import asyncio
import gc
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import trio

from eyrie_trio.client import EyrieError, connect, connect_sync
from tests.support.invariants import check_log
from tests.support.kit import refused


def portals():
    return [thread for thread in threading.enumerate() if thread.name == "eyrie"]


def test_a_plain_script_has_the_same_names_and_may_give_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with connect_sync(home=tmp_path / "home", shared=False) as eyrie:
        session = eyrie.session.create("demo", cwd=Path("."))
        events = list(eyrie.follow_run(eyrie.turn.start(session["id"], "hello")))
        exported = eyrie.session.export(session["id"], Path("out.eyrie"))
        with refused("session.notFound"):
            next(eyrie.follow("unknown"))
        assert eyrie.info["home"] == str(tmp_path / "home")

    check_log(events)
    assert (session["cwd"], exported["path"]) == (str(tmp_path), str(tmp_path / "out.eyrie"))
    with pytest.raises(trio.ClosedResourceError):
        eyrie.session.get(session["id"])


def test_each_reads_every_page_in_a_plain_script_and_under_asyncio(tmp_path):
    async def main():
        async with connect(home=tmp_path / "home", shared=False) as eyrie:
            return [project async for project in eyrie.each(eyrie.project.list, limit=2)]

    with connect_sync(home=tmp_path / "home", shared=False) as eyrie:
        for name in "abc":
            eyrie.project.create(name)
        projects = list(eyrie.each(eyrie.project.list, limit=2))
    assert sorted(project["name"] for project in projects) == ["a", "b", "c"]
    assert asyncio.run(main()) == projects


def test_under_asyncio_a_timeout_loses_nothing_and_a_follower_outlives_the_daemon(tmp_path):
    async def main():
        async with connect(home=tmp_path / "home", shared=False) as eyrie:
            session = await eyrie.session.create("demo", cwd=tmp_path)
            follower, events = eyrie.follow(session["id"], view="full"), []
            for turns in (1, 2):
                await eyrie.turn.start(session["id"], "hello")
                while [event["type"] for event in events].count("run.completed") < turns:
                    with suppress(TimeoutError):
                        events.append(await asyncio.wait_for(anext(follower), 0.002))
                first_pid = eyrie.info["pid"]
                await eyrie.daemon.shutdown()
                while eyrie.info["pid"] == first_pid:
                    with suppress(TimeoutError):
                        events.append(await asyncio.wait_for(anext(follower), 0.05))
            await follower.aclose()
            assert [event async for event in follower] == []
            return events

    check_log(asyncio.run(main()))


def test_a_daemon_that_cannot_start_says_why_on_any_loop_and_leaves_no_thread(tmp_path):
    async def main():
        async with connect(command=[tmp_path / "missing"]):
            pass

    with pytest.raises(EyrieError, match="could not be reached"):
        asyncio.run(main())
    with (
        pytest.raises(EyrieError, match="could not be reached"),
        connect_sync(command=[tmp_path / "missing"]),
    ):
        pass
    for thread in portals():
        thread.join(10)
    assert portals() == []


def test_under_asyncio_waiting_on_a_quiet_follower_piles_nothing_up_and_tasks_may_share_it(tmp_path):
    def events_alive():
        gc.collect()
        return sum(type(each) is asyncio.Event for each in gc.get_objects())

    async def main():
        async with connect(home=tmp_path / "home", shared=False) as eyrie:
            changes = eyrie.follow_changes()
            assert await anext(changes) is None
            before = events_alive()
            for _ in range(50):
                with suppress(TimeoutError):
                    await asyncio.wait_for(anext(changes), 0.001)
            assert events_alive() - before < 5
            both = asyncio.gather(anext(changes), anext(changes))
            await eyrie.project.create("One")
            await asyncio.sleep(0.3)
            await eyrie.project.create("Two")
            return {change["value"]["name"] for change in await both}

    assert asyncio.run(main()) == {"One", "Two"}
