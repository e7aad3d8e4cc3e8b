"""The pinned programs, judged by the files and by what reaches the model."""

import time

import pytest

from tests.providers.conformance.conversation import Conversation, escalated
from tests.support.board import git
from tests.support.daemon import Daemon
from tests.support.kit import only
from tests.support.mock_model import Call, Run, Say, Wait, Write
from tests.undo.support import commit, files_of, write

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


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_the_users_edits_a_moved_file_and_a_merge_outlast_the_rewind(sandbox, repository, agent):
    sandbox.require(agent)
    work, gate = sandbox.work, sandbox.work.parent / "gate"
    git(work, "clone", str(repository), ".")
    write(repository, {"theirs": b"colleague"})
    commit(repository)
    git(work, "fetch")
    write(work, {"lines": b"1\n2\n3\n4\n", "data.log/survey.csv": b"only copy\n"})
    line = "echo agent >> lines; mv data.log/survey.csv .; git merge origin/main; touch new"

    with Daemon.in_sandbox(sandbox) as daemon:
        conversation = Conversation(sandbox, daemon.session(agent, work))
        run = conversation.start(
            escalated(Run(line)) if agent == "codex" else Run(line), Say("So", Wait(gate))
        )
        conversation.wait_for(run, "approval.requested")
        write(work, {"lines": b"user\n1\n2\n3\n4\n", "waited": b"user"})
        conversation.answer(run, "allow")
        conversation.wait_for(run, "tool.completed")
        time.sleep(0.05)  # A file's time comes from a coarse clock.
        write(work, {"late": b"user"})
        gate.touch()
        (changed,) = conversation.finish(run).items("files.changed")
        expected = files_of(work) | {"lines": (b"user\n1\n2\n3\n4\n", False)}
        result = conversation.session.call("session.rewind", beforeRunId=run["id"])

    assert [file["path"] for file in changed["files"]] == [f"{work}/lines", f"{work}/new"]
    assert {f"{work}/survey.csv", f"{work}/theirs"} <= {file["path"] for file in result["kept"]}
    assert expected.pop("new")
    assert files_of(work) == expected
    assert expected.keys() >= {"waited", "late", "survey.csv", "theirs"}


def test_claude_codes_edits_to_ignored_files_and_in_its_own_worktree_are_named(sandbox, repository):
    sandbox.require("claude-code")
    work = sandbox.work
    git(work, "clone", str(repository), ".")

    with Daemon.in_sandbox(sandbox) as daemon:
        session = daemon.session("claude-code", work, sessionConfig={"mode": "full"})
        conversation = Conversation(sandbox, session)
        one = conversation.turn(Write("a.log/env", "1"), Call("EnterWorktree", {"name": "x"}), Say("Moved."))
        two = conversation.turn(Run("touch new"), Say("Done."))

    folder = f"{work}/.claude/worktrees/x"
    assert one.items("files.changed")[0]["uncovered"] == [folder, f"{work}/a.log/env"]
    assert two.items("files.changed")[0]["uncovered"] == [folder]
    assert [notice["code"] for notice in two.items("notice")] == ["snapshot.elsewhere"]
