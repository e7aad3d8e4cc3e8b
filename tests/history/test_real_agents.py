"""Forks and imports with the pinned programs, judged by what reaches the model."""

import json
import subprocess

import pytest

from eyrie_trio.protocol.fold import Timeline
from tests.history.support import PNG
from tests.support.daemon import Daemon, Session
from tests.support.kit import only
from tests.support.mock_model import Run, Say, Think, Write
from tests.support.sandbox import Sandbox

pytestmark = pytest.mark.real_agent

DIRECTLY = {
    "claude-code": ["claude", "--permission-mode=acceptEdits", "--print"],
    "codex": ["codex", "exec", "--skip-git-repo-check", "--sandbox=workspace-write"],
}


@pytest.fixture(params=DIRECTLY)
def provider(request, sandbox):
    sandbox.require(request.param)
    return request.param


@pytest.fixture
def daemon(sandbox):
    with Daemon.in_sandbox(sandbox) as daemon:
        yield daemon


def fork(session, **params):
    return Session(session.daemon, session.call("session.fork", **params)["id"])


def memory(sandbox, session, *words):
    """Takes a turn. Returns which of these words its model saw, and the codes of the turn's notices."""
    prompt = sandbox.script(Say("Noted."))
    events = session.turn(prompt)
    assert events[-1]["status"] == "completed"
    session.check()
    request = sandbox.requests(prompt)[-1]
    notices = [notice["code"] for notice in only(events, "notice") if notice["code"].startswith("context.")]
    return [word for word in words if request.mentions(word)], notices


def test_a_fork_at_the_first_of_two_turns_remembers_one(sandbox, daemon, provider):
    session = daemon.session(provider, sandbox.work)
    one = session.turn(sandbox.script(Say("Aardvark.")))
    session.turn(sandbox.script(Say("Baboon.")))
    words = "Aardvark", "Baboon", "Cheetah"

    child = fork(session, throughRunId=one[0]["runId"])
    assert memory(sandbox, child, *words) == (["Aardvark"], [])
    child.turn(sandbox.script(Say("Cheetah.")))
    assert memory(sandbox, fork(child), *words) == (["Aardvark", "Cheetah"], [])
    assert memory(sandbox, session, *words) == (["Aardvark", "Baboon"], [])


def test_a_fork_from_before_a_compaction_still_remembers(sandbox, daemon, provider):
    session = daemon.session(provider, sandbox.work)
    one = session.turn(sandbox.script(Say("Aardvark.")))
    session.turn(sandbox.script(Say("Baboon.")))
    session.finish(session.call("control.run", command="compact"))
    words, _notices = memory(sandbox, fork(session, throughRunId=one[0]["runId"]), "Aardvark", "Baboon")
    assert words == ["Aardvark"]


def test_a_fork_at_an_interrupted_turn_remembers_its_prompt_and_no_later_one(sandbox, daemon, provider):
    session = daemon.session(provider, sandbox.work)
    run = session.start("Aardvark? " + sandbox.script(Say("Hm", hang=True)))
    session.wait_for("message.delta", runId=run["id"])
    session.call("turn.interrupt")
    session.turn(sandbox.script(Say("Baboon.")))
    words, _notices = memory(sandbox, fork(session, throughRunId=run["id"]), "Aardvark", "Baboon")
    assert words == ["Aardvark"]


def test_a_fork_remembers_what_came_before_a_clear_only_if_it_is_from_before_it(sandbox, daemon):
    sandbox.require("claude-code")
    session = daemon.session("claude-code", sandbox.work)
    runs = [
        session.turn(prompt)[0]["runId"]
        for prompt in (sandbox.script(Say("Aardvark.")), "/clear", sandbox.script(Say("Baboon.")))
    ]
    remembered = [memory(sandbox, fork(session, throughRunId=run), "Aardvark", "Baboon")[0] for run in runs]
    assert remembered == [["Aardvark"], [], ["Baboon"]]


def test_a_session_moved_to_the_other_agent_gives_its_model_the_conversation(sandbox, daemon, provider):
    (other,) = DIRECTLY.keys() - {provider}
    sandbox.require(other)
    session = daemon.session(provider, sandbox.work, sessionConfig={"mode": "acceptEdits"})
    session.turn("Name an animal. " + sandbox.script(Run("echo Baboon"), Say("Aardvark.")))
    words = ["Name an animal", "Baboon", "Aardvark"]
    moved = fork(session, providerId=other)
    assert memory(sandbox, moved, *words) == (words, ["context.transcript"])
    assert memory(sandbox, moved, *words) == (words, [])


def converse_directly(sandbox, provider):
    """Returns the conversation's file."""
    script = sandbox.script([Think("Hm."), Write("a.txt", "apple\n")], Run("cat a.txt"), Say("Aardvark."))
    argv = sandbox.command([*DIRECTLY[provider], f"Write a file.\n{script}"])
    subprocess.run(argv, env=sandbox.env, cwd=sandbox.work, stdin=subprocess.DEVNULL, check=True)
    (path,) = [*sandbox.home.glob(".claude/projects/*/*.jsonl"), *sandbox.home.rglob("rollout-*.jsonl")]
    return path


def import_newest(daemon, provider):
    newest = daemon.call("history.list", providerId=provider)["items"][0]["providerSessionId"]
    return Session(daemon, daemon.call("history.import", providerId=provider, providerSessionId=newest)["id"])


def test_a_conversation_made_directly_is_listed_imported_and_continued(sandbox, daemon, provider):
    path = converse_directly(sandbox, provider)
    before = path.read_bytes(), path.stat().st_mtime_ns
    (listed,) = daemon.call("history.list", providerId=provider, cwd=str(sandbox.work))["items"]
    assert (listed["title"], listed["cwd"]) == ("Write a file.", str(sandbox.work))

    session = import_newest(daemon, provider)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    items = Timeline(session.stored()).items
    edit, command = only(items, "tool")
    assert (edit["status"], edit["diffs"][0]["newText"]) == ("completed", "apple\n")
    assert (command["title"], command["output"].strip(), command["exitCode"]) == ("cat a.txt", "apple", 0)
    assert [item["text"] for item in only(items, "message")] == ["Hm.", "Aardvark."]
    assert (only(items, "notice"), items[-1]["status"]) == ([], "completed")

    assert memory(sandbox, fork(session), "Aardvark") == (["Aardvark"], [])
    assert memory(sandbox, session, "Aardvark") == (["Aardvark"], [])
    again = daemon.call("history.import", providerId=provider, providerSessionId=listed["providerSessionId"])
    assert again["id"] == session.id


def test_torn_and_unknown_entries_are_counted_and_the_rest_imported(sandbox, daemon, provider):
    path = converse_directly(sandbox, provider)
    first, *rest = path.read_text().splitlines(keepends=True)
    strange = [json.dumps(entry) + "\n" for entry in ({"type": "hologram"}, {"type": "assistant"})]
    path.write_text("".join([first, *strange, *rest, rest[-1][:20]]))
    session = import_newest(daemon, provider)
    session.check()
    (notice,) = only(session.stored(), "notice")
    assert notice["code"] == "history.skipped"
    assert notice["text"].startswith("Skipped 3 entries")
    assert only(session.stored(), "message.completed")[-1]["text"] == "Aardvark."


def test_a_branched_conversation_is_imported_with_its_past_its_images_and_its_endings(
    sandbox, daemon, provider
):
    original = daemon.session(provider, sandbox.work)
    upload = original.call("upload.create", data=PNG, mimeType="image/png")
    prompt = {"type": "text", "text": sandbox.script(Say("Aardvark."))}
    one = original.turn(parts=[{"type": "image", "uploadId": upload["id"]}, prompt])
    original.turn(sandbox.script(Say("Baboon.")))
    child = fork(original, throughRunId=one[0]["runId"])
    run = child.start(sandbox.script(Say("Chee", hang=True)))
    child.wait_for("message.delta", runId=run["id"])
    child.call("session.close")
    assert import_newest(daemon, provider).id == child.id
    child.call("session.delete")

    session = import_newest(daemon, provider)
    events = session.stored()
    assert [ending["status"] for ending in only(events, "run.completed")] == ["completed", "interrupted"]
    assert only(events, "message.completed")[0]["text"] == "Aardvark."
    assert session.call("upload.get", uploadId=events[0]["parts"][0]["uploadId"])["data"] == PNG


@pytest.mark.parametrize("oldest", [False, True])
@pytest.mark.parametrize("provider", DIRECTLY)
def test_an_import_and_a_fork_go_on_in_another_folder(provider, oldest):
    with Sandbox(oldest=oldest) as sandbox, Daemon.in_sandbox(sandbox) as daemon:
        sandbox.require(provider)
        converse_directly(sandbox, provider)
        (listed,) = daemon.call("history.list", providerId=provider)["items"]
        for name in ("moved", "forked"):
            (sandbox.home / name).mkdir()
        made = daemon.call(
            "history.import",
            providerId=provider,
            providerSessionId=listed["providerSessionId"],
            cwd=str(sandbox.home / "moved"),
        )
        session = Session(daemon, made["id"])
        edit, _command = only(Timeline(session.stored()).items, "tool")
        assert (edit["diffs"][0]["newText"], only(session.stored(), "notice")) == ("apple\n", [])

        session.call("session.update", sessionConfig={"mode": "full"})
        for each, name in ((fork(session, cwd=str(sandbox.home / "forked")), "forked"), (session, "moved")):
            prompt = sandbox.script(Run("touch here"), Say("Done."))
            assert each.turn(prompt)[-1]["status"] == "completed"
            assert sandbox.requests(prompt)[-1].mentions("Aardvark")
            assert (sandbox.home / name / "here").exists()


def test_the_conversation_that_an_undo_left_is_not_imported_as_another_session(sandbox, daemon, provider):
    session = daemon.session(provider, sandbox.work)
    session.turn(sandbox.script(Say("Aardvark.")))
    undone = session.turn(sandbox.script(Say("Baboon.")))
    session.call("session.rewind", beforeRunId=undone[0]["runId"], files=False)
    assert memory(sandbox, fork(session), "Aardvark", "Baboon") == (["Aardvark"], [])
    session.turn(sandbox.script(Say("Cheetah.")))

    listed = daemon.call("history.list", providerId=provider)["items"]
    assert len(listed) == 3
    for each in listed:
        daemon.call("history.import", providerId=provider, providerSessionId=each["providerSessionId"])
    assert len(daemon.call("session.list")["items"]) == 2
