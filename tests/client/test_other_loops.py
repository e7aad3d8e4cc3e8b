"""The client under asyncio and in a plain script, against a real daemon."""

import _thread
import asyncio
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import pytest

from eyrie_trio.client import EyrieError, connect, connect_sync
from eyrie_trio.protocol.limits import UPLOAD_BYTES_MAX
from eyrie_trio.testing import Say, Wait, open_kit_sync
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
    with pytest.raises(RuntimeError, match="block has ended"):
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
        return sum(isinstance(each, asyncio.Event | asyncio.Future) for each in gc.get_objects())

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


def test_a_plain_script_imports_no_trio_and_starts_no_thread(tmp_path):
    program = """
import sys, threading
from eyrie_trio.client import connect_sync

threading.Thread.start = None
with connect_sync(home=sys.argv[1], shared=False) as eyrie:
    result = eyrie.run("write", provider_id="demo", cwd=sys.argv[2], on_approval=lambda _: "allow")
    print(result["status"], list(eyrie.follow_run(result["runId"]))[-1]["type"], "trio" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "home", tmp_path])
    assert printed.split() == [b"completed", b"run.completed", b"False"]


def test_a_plain_script_notices_a_daemon_that_left_while_it_was_not_reading(tmp_path):
    with open_kit_sync(tmp_path) as kit:
        session = kit.session()
        events = kit.client.follow(session["id"], view="full")
        seen = kit.turn(session, Say("One"))
        assert next(events) == seen[0]
        kit.restart()
        assert kit.client.session.get(session["id"])["id"] == session["id"]
        seen += kit.turn(session, Say("Two"))
        assert list(islice(events, len(seen) - 1)) == seen[1:]


def test_threads_may_share_a_blocking_client_while_one_of_them_follows(tmp_path):
    with open_kit_sync(tmp_path) as kit, ThreadPoolExecutor(5) as pool:
        changes, names = kit.client.follow_changes(), [str(number) for number in range(40)]
        assert next(changes) is None
        seen = pool.submit(lambda: {change["value"]["name"] for change in islice(changes, len(names))})
        assert [project["name"] for project in pool.map(kit.client.project.create, names)] == names
        assert seen.result() == set(names)


def test_threads_that_send_and_fetch_large_values_do_not_block_each_other(tmp_path):
    data = bytes(UPLOAD_BYTES_MAX)
    with connect_sync(home=tmp_path / "home", shared=False) as eyrie, ThreadPoolExecutor(8) as pool:
        session_id = eyrie.session.create("demo", cwd=tmp_path)["id"]
        send = partial(eyrie.upload.create, session_id, data, "application/zip")
        fetch = partial(eyrie.upload.get, session_id, send()["id"])
        calls = [pool.submit(call) for call in [fetch] * 5 + [send] * 3]
        assert [call.result()["mimeType"] for call in calls] == ["application/zip"] * 8


def test_ctrl_c_while_a_plain_script_waits_interrupts_the_turn_and_keeps_the_connection(tmp_path):
    def on_event(event):
        if event["seq"] == 1:
            threading.Timer(0.2, _thread.interrupt_main).start()

    with open_kit_sync(tmp_path) as kit:
        session = kit.session()
        connection = kit.client._driver._connection
        with pytest.raises(KeyboardInterrupt):
            kit.client.run(kit.script(Wait(600)), session_id=session["id"], on_event=on_event)
        assert kit.client.run.list(session["id"])["items"][0]["status"] == "interrupted"
        assert kit.client._driver._connection is connection
