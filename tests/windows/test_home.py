"""A home's lock and its named pipe."""

import ctypes
import os
import shutil
import subprocess
from contextlib import closing

import pytest
import trio

from eyrie_trio import host
from eyrie_trio.host._windows import api
from tests.support.daemon import EYRIE, Daemon, Session, bare_environment, eventually


def test_two_clients_share_a_daemon_that_outlives_the_first(shared_home):
    first, second = shared_home.relay(), shared_home.relay()
    assert first.call("initialize")["pid"] == second.call("initialize")["pid"]
    session = first.session("demo", shared_home.work)
    run = session.start("slow")
    follower = Session(second, session.id)
    follower.wait_for("message.delta")
    first.kill()
    follower.call("turn.interrupt")

    assert follower.finish(run)[-1]["status"] == "interrupted"
    follower.check()


def test_the_installed_command_takes_a_turn_and_prints_utf_8(tmp_path):
    def eyrie(*arguments):
        env = bare_environment(tmp_path)
        return subprocess.run([EYRIE, *arguments], input=b"", env=env, cwd=tmp_path, stdout=subprocess.PIPE)

    try:
        assert "中文" in eyrie("run", "--provider", "demo", "中文", "--json").stdout.decode()
    finally:
        assert eyrie("stop").returncode == 0


def test_a_running_daemon_keeps_its_lock_and_makes_its_address_again(shared_home):
    pid = shared_home.relay().call("initialize")["pid"]
    with pytest.raises(PermissionError):
        (shared_home.path / "lock").unlink()
    (shared_home.path / "socket").unlink()
    eventually((shared_home.path / "socket").exists)

    assert shared_home.relay().call("initialize")["pid"] == pid


def test_a_sidecar_leaves_nothing_open(tmp_path):
    with Daemon.at(tmp_path) as daemon:
        daemon.session("demo", tmp_path).turn("hello")
    shutil.rmtree(tmp_path / ".eyrie")

    assert daemon.process.returncode == 0


async def test_a_pipe_carries_large_writes_and_can_be_closed_one_way(tmp_path):
    sent = os.urandom(3_000_000)

    async def send(stream):
        await stream.send_all(sent)
        await stream.send_eof()

    with closing(host.Listener(tmp_path / "socket")) as listener:
        async with host.connect_to(tmp_path / "socket") as client, trio.open_nursery() as nursery:
            nursery.start_soon(send, client)
            async with await listener.accept() as server:
                assert b"".join([chunk async for chunk in server]) == sent
                await server.send_all(b"thanks")
            assert [chunk async for chunk in client] == [b"thanks"]
    assert list(tmp_path.iterdir()) == []


async def test_a_pipe_admits_only_its_user_and_a_client_trusts_only_its_users_pipe(tmp_path, monkeypatch):
    answer, text = ctypes.create_string_buffer(1024), ctypes.c_wchar_p()
    with closing(host.Listener(tmp_path / "socket")) as listener:
        api.query_security(listener._instance, 0x4, answer, len(answer), ctypes.byref(ctypes.c_ulong()))
        describe = ctypes.windll.advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW
        assert describe(answer, 1, 0x4, ctypes.byref(text), None)
        assert [entry.rpartition(";")[2] for entry in text.value.split("(")[1:]] == [f"{api.this_user()})"]

        monkeypatch.setattr(api, "this_user", lambda: "S-1-5-21-1-2-3-4")
        assert host.connect_to(tmp_path / "socket") is None


async def test_a_copy_of_a_home_does_not_lead_to_the_originals_daemon(tmp_path):
    (tmp_path / "home").mkdir()
    with closing(host.Listener(tmp_path / "home/socket")):
        shutil.copytree(tmp_path / "home", tmp_path / "copy")

        assert host.connect_to(tmp_path / "copy/socket") is None
