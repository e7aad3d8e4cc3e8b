"""Versions meeting over one home, and files that change under a daemon."""

import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest
import trio

from eyrie_trio import __version__, host
from eyrie_trio.client import connect
from eyrie_trio.installation import LIBRARIES, ON_DEMAND
from tests.support.agents import CHECKOUT
from tests.support.daemon import Daemon, Refused, Session, eventually
from tests.support.fake_agent import add_fake_agent
from tests.support.system import EYRIE, IS_WINDOWS

FIRST_RELEASE = "2d5040a"


def install_copy(folder, version=__version__):
    shutil.copytree(CHECKOUT / "eyrie_trio", folder / "eyrie_trio")
    (folder / "eyrie_trio/__init__.py").write_text(f"__version__ = {version!r}\n")
    return folder


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-release")
    files = subprocess.check_output(["git", "archive", FIRST_RELEASE, "eyrie_trio"], cwd=CHECKOUT)
    with tarfile.open(fileobj=io.BytesIO(files)) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def older(tmp_path):
    return install_copy(tmp_path / "older", "0.1.9")


def serve(home, installed, *flags):
    argv = [sys.executable, "-P", "-m", "eyrie_trio", "serve", *flags]
    return home.enter_context(Daemon(argv, home.env | {"PYTHONPATH": str(installed)}))


def version_of(daemon):
    return daemon.call("initialize")["version"]


def begin_waiting_turn(daemon, home):
    session = daemon.session("demo", home.work)
    run = session.start("write")
    return session, run, session.wait_for("approval.requested")["approvalId"]


def test_an_idle_older_daemon_gives_way_before_newer_clients_are_answered(shared_home, older):
    old = serve(shared_home, older, "--shared")
    session = old.session("demo", shared_home.work)
    events = session.turn("hello")

    newcomers = [shared_home.relay(), shared_home.relay(), shared_home.plain()]

    assert [version_of(each) for each in newcomers] == [__version__] * 3
    assert len(Session(newcomers[0], session.id).stored()) == len(events)
    old.drain()
    assert old.notifications[-1]["params"]["reason"] == "shutdown"
    assert version_of(serve(shared_home, older, "--shared")) == __version__


def test_a_sidecar_does_not_take_the_home_between_an_older_daemon_and_its_successor(shared_home):
    with shared_home.plain() as earlier:
        version_of(earlier)

    with closing(host.try_lock(shared_home.path / "eyrie.successor")):
        pid = shared_home.plain().call("initialize")["pid"]

    assert shared_home.relay().call("initialize")["pid"] == pid


def test_an_older_daemon_that_is_slow_to_stop_is_not_taken_for_a_busy_one(shared_home, tmp_path):
    old = serve(shared_home, install_copy(tmp_path / "older", "0.1.9"), "--shared")
    add_fake_agent(old, start="import atexit; atexit.register(time.sleep, 2.8)")
    old.session("fake", shared_home.work).turn("say('Hello.')")

    assert version_of(shared_home.relay()) == __version__


def test_a_busy_older_daemon_finishes_its_turns_and_gives_way_though_the_newer_client_left(
    shared_home, older
):
    session, run, approval_id = begin_waiting_turn(serve(shared_home, older, "--shared"), shared_home)
    session.call("queue.add", text="hello")

    newer = shared_home.relay()
    assert version_of(newer) != __version__
    newer.stop()
    [old_daemon] = shared_home.daemons()
    session.call("approval.respond", approvalId=approval_id, decision="allow")

    assert session.finish(run)[-1]["status"] == "completed"
    eventually(lambda: set(shared_home.daemons()) - {old_daemon})
    runs = shared_home.relay().call("run.list", sessionId=session.id)["items"]
    assert [each["status"] for each in runs] == ["completed", "completed"]


@pytest.mark.parametrize("until_shutdown", [False, True])
async def test_a_follower_resumes_on_the_newer_daemon(shared_home, older, until_shutdown):
    session, _run, approval_id = begin_waiting_turn(serve(shared_home, older, "--shared"), shared_home)

    async def prompt_the_next_daemon():
        await trio.to_thread.run_sync(session.daemon.process.wait)
        await trio.to_thread.run_sync(lambda: Session(shared_home.relay(), session.id).turn("hello"))

    async with connect(env=shared_home.env) as eyrie, trio.open_nursery() as nursery:
        nursery.start_soon(prompt_the_next_daemon)
        numbers, endings = [], []
        async for event in eyrie.follow(session.id, view="full", until_shutdown=until_shutdown):
            numbers.append(event["sessionSeq"])
            if event["type"] == "approval.requested":
                await eyrie.approval.respond(session.id, approval_id, decision="allow")
            endings += [event["status"]] if event["type"] == "run.completed" else []
            if len(endings) == 2:
                break

    assert (endings, eyrie.info["version"]) == (["completed", "completed"], __version__)
    assert numbers == list(range(1, len(numbers) + 1))


@pytest.mark.parametrize("flags", [[], ["--shared"]], ids=["sidecar", "shared"])
def test_the_first_release_says_why_it_cannot_use_a_migrated_home(shared_home, first_release, flags):
    for installed in (first_release, CHECKOUT):
        with serve(shared_home, installed) as daemon:
            daemon.session("demo", shared_home.work)

    with pytest.raises(Refused, match=r"storage\.failed.*has format \d.*Upgrade eyrie-trio"):
        version_of(serve(shared_home, first_release, *flags))
    assert len(shared_home.relay().call("session.list")["items"]) == 2


def test_a_daemon_too_old_to_hand_over_is_left_running_until_it_is_stopped(shared_home, first_release):
    old = serve(shared_home, first_release, "--shared")
    old.session("demo", shared_home.work)

    with pytest.raises(Refused, match=r"home\.busy.*Run `eyrie stop`"):
        version_of(shared_home.relay())
    assert version_of(old) == "0.1.0"
    subprocess.run([EYRIE, "stop"], env=shared_home.env, check=True)

    assert len(shared_home.relay().call("session.list")["items"]) == 1


def test_stopping_when_idle_cuts_no_turn_short_and_starts_no_daemon(shared_home, older):
    session, run, approval_id = begin_waiting_turn(serve(shared_home, older, "--shared"), shared_home)

    argv = [EYRIE, "stop", "--when-idle"]
    with subprocess.Popen(argv, env=shared_home.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as stop:
        assert b"as soon as no run is open" in stop.stderr.readline()
        session.daemon.session("demo", shared_home.work).turn("hello")
        assert stop.poll() is None
        session.call("approval.respond", approvalId=approval_id, decision="allow")
        assert b"Stopped the daemon" in stop.stdout.read()

    assert session.finish(run)[-1]["status"] == "completed"
    assert not shared_home.daemons()


@pytest.mark.parametrize("is_removed", [False, True], ids=["replaced", "removed"])
def test_a_daemon_outlives_its_files(shared_home, tmp_path, is_removed):
    installed = install_copy(tmp_path / "installed")
    daemon = serve(shared_home, installed)
    version_of(daemon)
    for file in installed.rglob("*.py"):
        file.write_text("raise SystemExit('another version')\n")
    if is_removed:
        shutil.rmtree(installed)

    session = daemon.session("demo", shared_home.work)
    assert session.turn("hello")[-1]["status"] == "completed"
    session.call("session.export", path=str(tmp_path / "session.eyrie"))
    session.call("session.export", path=str(tmp_path / "session.md"), format="markdown")
    daemon.call("session.import", path=str(tmp_path / "session.eyrie"))
    assert len(daemon.call("provider.list")["items"]) > 3

    assert daemon.stop() == 0
    assert installed.exists() != is_removed
    assert not (shared_home.path / "eyrie.code").exists()


def test_the_tool_relay_is_the_daemons_own_version(tmp_path):
    script = """if True:
        import pathlib, shutil, subprocess, sys
        from eyrie_trio.installation import keeping_code
        with keeping_code(pathlib.Path("spare").absolute()):
            shutil.rmtree("eyrie_trio")
            from eyrie_trio.providers.common.tool_server import relay_server
            server = relay_server("tools", pathlib.Path("nowhere").absolute())
            done = subprocess.run([server["command"], *server["args"]], capture_output=True)
            print(*done.args, done.stdout, done.stderr)
    """
    said = subprocess.check_output([sys.executable, "-c", script], cwd=install_copy(tmp_path), text=True)

    assert str(tmp_path / "spare") in said
    assert "no longer running" in said


def test_every_library_that_a_daemon_imports_late_is_loaded_early():
    early = ", ".join(["eyrie_trio.server.startup", *LIBRARIES])
    script = f"import sys, json, {early}; print(json.dumps([*sys.modules]))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", script]))

    other_host = "_posix" if IS_WINDOWS else "(_windows|_posix/macos)"
    elsewhere = re.compile(f"eyrie_trio/(acp|cli|client|testing|host/{other_host}|providers/demo/program)")
    imported = {
        name
        for file in (CHECKOUT / "eyrie_trio").rglob("*.py")
        if not elsewhere.search(file.as_posix())
        for name in re.findall(r"^ *(?:from (?=\S+ import )|import )([\w.]+)", file.read_text("utf-8"), re.M)
    }
    imported -= {"fcntl", "resource", "termios"} if IS_WINDOWS else {"_winapi", "msvcrt"}  # Not on this host.
    assert {name for name in imported if not name.startswith(("eyrie_trio", *ON_DEMAND))} <= set(loaded)
    assert not set(ON_DEMAND) & set(loaded)
