import os
import subprocess

import pytest

from tests.providers.conformance.conversation import Conversation
from tests.support.daemon import Daemon, Session
from tests.support.mock_model import Run, Say

pytestmark = pytest.mark.real_agent


def assert_goes_on_in(conversation, folder, remembering):
    script = conversation.sandbox.script(Run("pwd > where.txt"), Say("Here."))
    assert conversation.finish(conversation.session.start(script)).status == "completed"
    assert conversation.sandbox.requests(script)[0].mentions(remembering)
    assert (folder / "where.txt").read_text() == f"{folder}\n"


@pytest.mark.parametrize("agent", ["claude-code", "codex", "opencode"], scope="module")
def test_the_conversation_follows_a_moved_home_and_a_new_folder(sandbox, provider_id):
    for command in (
        ["init"],
        ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-mx"],
    ):
        subprocess.run(["git", *command], cwd=sandbox.work, env=sandbox.env, check=True, capture_output=True)
    with Daemon.in_sandbox(sandbox) as daemon:
        before = Conversation.begin(sandbox, daemon, provider_id)
        task_id = before.session.call("session.get")["taskId"]
        repo = daemon.call("repo.create", path=str(sandbox.work))
        path = daemon.call("worktree.create", taskId=task_id, repoId=repo["id"])["path"]
        before.session.call("session.update", cwd=path, sessionConfig={"mode": "full"})
        before.session.turn("The word is quince.")

    moved = sandbox.work.with_name("moved-home")
    os.rename(sandbox.env["EYRIE_HOME"], moved)
    sandbox.env["EYRIE_HOME"] = str(moved)
    with Daemon.in_sandbox(sandbox) as daemon:
        after = Conversation(sandbox, Session(daemon, before.session.id))
        assert_goes_on_in(after, moved / "worktrees" / os.path.basename(path), "The word is quince.")
        after.session.call("session.update", cwd=str(sandbox.work))
        assert_goes_on_in(after, sandbox.work, "The word is quince.")
        after.session.check()
