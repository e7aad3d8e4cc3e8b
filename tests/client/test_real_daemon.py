import sys
from contextlib import ExitStack

import psutil
import pytest
import trio

from eyrie_trio.client import EyrieError, connect
from eyrie_trio.server.relay import LAST_REPLIES_SECONDS
from tests.cli.shell import demo_shell
from tests.support.doc_examples import code_blocks


@pytest.fixture
def shell(tmp_path):
    with demo_shell(tmp_path) as shell:
        yield shell


async def start(eyrie, shell, prompt):
    session = await eyrie.session.create("demo", cwd=str(shell.work))
    return await eyrie.turn.start(session["id"], prompt)


async def test_any_run_is_followed_from_its_first_event_to_its_last(shell):
    async with connect(env=shell.env, shared=False) as eyrie:
        first = await start(eyrie, shell, "hello")
        live = [event async for event in eyrie.follow_run(first)]
        second = await eyrie.turn.start(first["sessionId"], "again")
        later = [event async for event in eyrie.follow_run(second)]
        assert [event async for event in eyrie.follow_run(first)] == live
        with pytest.raises(EyrieError, match="no run"):
            await anext(eyrie.follow_run({**first, "id": "absent"}))
    assert [event["sessionSeq"] for event in live + later] == list(range(1, len(live + later) + 1))
    assert not psutil.pid_exists(eyrie.info["pid"])


@pytest.mark.parametrize("shared", [True, False])
async def test_a_follower_outlives_a_killed_daemon(shell, shared):
    async with connect(env=shell.env, shared=shared) as eyrie:
        killed = eyrie.info["pid"]
        events = []
        async for event in eyrie.follow_run(await start(eyrie, shell, "write")):
            events.append(event)
            if event["type"] == "approval.requested":
                psutil.Process(killed).kill()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert events[-1]["error"]["code"] == "daemon.crashed"
    assert eyrie.info["pid"] != killed


async def test_leaving_does_not_wait_for_the_reply_to_a_cancelled_call(shell):
    with ExitStack() as afterwards, trio.move_on_after(LAST_REPLIES_SECONDS) as patience:
        async with connect(env=shell.env) as eyrie:
            daemon = psutil.Process(eyrie.info["pid"])
            daemon.suspend()
            afterwards.callback(daemon.resume)
            with trio.move_on_after(0.1):
                await eyrie.project.list()
    assert not patience.cancel_called


async def test_following_a_deleted_session_is_an_error(shell):
    async with connect(env=shell.env, shared=False) as eyrie:
        run = await start(eyrie, shell, "slow")
        events = eyrie.follow(run["sessionId"])
        await anext(events)
        await eyrie.session.delete(run["sessionId"])
        with pytest.raises(EyrieError) as raised:
            _ = [event async for event in events]
    assert raised.value.code == "session.notFound"


async def test_a_busy_home_is_refused_with_its_owner(shell):
    async with connect(env=shell.env, shared=False) as owner:
        with pytest.raises(EyrieError, match=str(owner.info["pid"])) as raised:
            async with connect(env=shell.env):
                pass
    assert raised.value.code == "home.busy"


async def test_modules_in_the_current_directory_are_not_imported(shell, monkeypatch):
    (shell.work / "trio.py").write_text("raise SystemExit('imported')")
    monkeypatch.chdir(shell.work)
    async with connect(home="relative", env=shell.env, shared=False) as eyrie:
        assert eyrie.info["home"] == str(shell.work / "relative")


@pytest.mark.parametrize(
    ("command", "explanation"),
    [
        (["/absent/program"], "No such file|WinError 2"),
        ([sys.executable, "-Sc", "raise SystemExit('Permission denied')"], "status 1.\nPermission denied"),
        ([sys.executable, "-uSc", "import sys; print('Welcome'); sys.stdin.buffer.read()"], "not 'Welcome"),
    ],
)
async def test_a_command_that_is_no_daemon_is_explained(shell, command, explanation):
    with pytest.raises(EyrieError, match=explanation):
        async with connect(command=command, env=shell.env):
            pass


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        ("Python client", "Hello!"),
        ("Running a turn", "I created"),
        ("Approvals and questions", "I created"),
        ("Plain scripts", "run.completed"),
        ("Tools", "Serving find_bird"),
        ("Changes", "project Docs"),
        ("Errors", "session.notFound"),
    ],
)
def test_the_example_in_the_docs_runs(shell, heading, expected):
    [example] = code_blocks("docs/python.md", "python", under=heading)
    assert expected in shell.run([sys.executable, "-c", example]).stdout
