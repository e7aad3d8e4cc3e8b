"""The pinned programs, judged by the files and by what reaches the model."""

import pytest

from tests.providers.conformance.conversation import Conversation
from tests.snapshots.support import files_of, write
from tests.support.daemon import Daemon
from tests.support.kit import only
from tests.support.mock_model import Run, Say, Write
from tests.workspace.helpers import git

pytestmark = pytest.mark.real_agent


@pytest.mark.parametrize("agent", ["claude-code", "codex", "opencode"])
def test_edits_and_commands_are_seen_and_taken_back_and_the_agent_forgets_them(sandbox, repository, agent):
    sandbox.require(agent)
    work = sandbox.work
    git(work, "clone", str(repository), ".")
    write(work, {"edited.txt": b"the user's\r\n"})
    at_first = files_of(work)

    with Daemon.in_sandbox(sandbox) as daemon:
        session = daemon.session(agent, work, sessionConfig={"mode": "full"})
        conversation = Conversation(sandbox, session)

        def remembered():
            """Also whether it took a transcript."""
            prompt = sandbox.script(Say("Noted."))
            events = session.turn(prompt)
            assert events[-1]["status"] == "completed"
            words = [word for word in ("Aardvark", "Baboon") if sandbox.requests(prompt)[-1].mentions(word)]
            return words, any(notice["code"] == "context.transcript" for notice in only(events, "notice"))

        one = conversation.turn(Write("new.txt", "apple\n"), Say("Aardvark."))
        after_one = files_of(work)
        two = conversation.turn(Run("echo more >> edited.txt && rm kept.txt"), Say("Baboon."))
        changes = [turn.items("files.changed")[0]["files"] for turn in (one, two)]
        assert [[(file["path"], file["kind"]) for file in files] for files in changes] == [
            [(f"{work}/new.txt", "add")],
            [(f"{work}/edited.txt", "update"), (f"{work}/kept.txt", "delete")],
        ]
        assert daemon.call("run.diff", runId=two.ending["runId"])[0]["unified"].endswith("+more\n")

        session.call("session.rewind", beforeRunId=two.ending["runId"])
        assert files_of(work) == after_one
        assert remembered() == (["Aardvark"], agent == "opencode")
        assert remembered() == (["Aardvark"], False)
        session.call("session.rewind", beforeRunId=one.ending["runId"])
        assert files_of(work) == at_first
        assert remembered() == ([], False)
        session.check()
