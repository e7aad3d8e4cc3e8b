import subprocess
import sys

import trio

from eyrie_trio.testing import Say, Wait
from tests.support.doc_examples import code_blocks


def test_the_documented_tests_pass_in_a_project_of_their_own(tmp_path):
    [example] = code_blocks("docs/testing.md", "python")
    (tmp_path / "test_example.py").write_text(example)
    outcome = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)

    assert "3 passed" in outcome.stdout, outcome.stdout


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
