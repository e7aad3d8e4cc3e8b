"""Real agents work through a queue of tasks under a policy, after their client has been killed."""

import pytest

from tests.support.daemon import Daemon, Session, eventually
from tests.support.kit import only
from tests.support.mock_model import Run, Say
from tests.support.mock_model.dialect import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS

pytestmark = pytest.mark.real_agent

PROVIDERS = ["claude-code", "codex", "claude-code", "codex", "claude-code"]
POLICY = {"allow": [{"command": "touch *"}], "deny": [{"command": "git push *"}], "otherwise": "deny"}


def test_five_tasks_finish_two_at_a_time_with_no_client(sandbox):
    for provider_id in PROVIDERS:
        sandbox.require(provider_id)
    sandbox.eyrie_home.mkdir(mode=0o700)
    (sandbox.eyrie_home / "config.toml").write_text("running_max = 2\n")

    with Daemon.in_sandbox(sandbox, "--shared") as client:
        ids = [client.session(provider_id, sandbox.work, policy=POLICY).id for provider_id in PROVIDERS]
        for number, session_id in enumerate(ids):
            push = [Run("touch pushed && git push")] if number == 3 else []
            script = sandbox.script(*push, Run(f"touch done-{number}"), Say("Done."))
            client.call("queue.add", sessionId=session_id, text=script)
        assert client.call("session.get", sessionId=ids[-1])["queue"]
        client.kill()
    eventually(lambda: len(list(sandbox.work.glob("done-*"))) == len(ids))

    with Daemon.in_sandbox(sandbox, "--shared") as client:
        sessions = [Session(client, session_id) for session_id in ids]
        assert {session.wait_for("run.completed")["status"] for session in sessions} == {"completed"}
        runs = [run for session in sessions for run in session.call("run.list")["items"]]
        decisions = [only(session.stored(), "approval.resolved") for session in sessions]
        [total] = client.call("usage.list")["items"]

    at_once = [
        sum(each["startedAt"] <= run["startedAt"] < each["completedAt"] for each in runs) for run in runs
    ]
    assert max(at_once) == 2
    denials = [[each["by"] for each in made if each["decision"] == "deny"] for made in decisions]
    assert denials == [[], [], [], ["policy"], []]
    assert not (sandbox.work / "pushed").exists()
    served = len(sandbox.requests())
    assert total["runs"] == len(ids)
    assert [total["usage"][f"{kind}Tokens"] for kind in ("input", "cached", "output")] == [
        served * INPUT_TOKENS,
        served * CACHED_TOKENS,
        served * OUTPUT_TOKENS,
    ]
