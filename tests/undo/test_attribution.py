"""A rewind takes back what the agent did, and nothing of the user's or of git's."""

import math
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import msgpack
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.testing import open_kit
from eyrie_trio.testing.steps import Background, Hang, Say, Step, Tool, Wait
from eyrie_trio.undo.attribution import ChangeTracker
from eyrie_trio.undo.records import Record
from tests.support.board import git, new_repository
from tests.support.kit import first, only, refused
from tests.undo.support import Command, Meanwhile, commit, files_of, turn, undo, write

LINES = b"".join(b"%d\n" % number for number in range(1, 10))


class Desk:
    """A session in a checkout."""

    def __init__(self, kit, top, session):
        self.kit, self.top, self.session = kit, top, session

    def writes(self, files, **options):
        return Command(lambda: write(self.top, files), **options)

    def shell(self, line, *, is_shown=True):
        def run():
            subprocess.run(["sh", "-ec", line], cwd=self.top, check=True, capture_output=True)

        return Command(run, text=line if is_shown else "./script")

    async def start(self, *steps):
        self.run = await self.kit.client.turn.start(self.session["id"], self.kit.script(*steps))

    async def finish(self):
        """The names in the turn's `files.changed`: those that it lists, and those that it does not cover."""
        await first(self.kit, self.session, "run.completed", runId=self.run["id"])
        events = only(await self.kit.events(self.session), "files.changed")
        event = next((each for each in events if each["runId"] == self.run["id"]), {"files": []})
        return self.names(file["path"] for file in event["files"]), self.names(event.get("uncovered", ()))

    async def turn(self, *steps):
        await self.start(*steps)
        return await self.finish()

    async def approve_after(self, act):
        asked = await first(self.kit, self.session, "approval.requested")
        await trio.sleep(0.02)
        act()
        await self.kit.client.approval.respond(self.session["id"], asked["approvalId"], decision="allow")

    async def undo(self, **options):
        """The names in `kept`."""
        result = await self.kit.client.session.rewind(self.session["id"], self.run["id"], **options)
        return self.names(file["path"] for file in result.get("kept", ()))

    async def refusal(self):
        before = files_of(self.top)
        with refused("resource.conflict") as caught:
            await self.undo()
        assert files_of(self.top) == before
        return caught.value.data["reason"], self.names(caught.value.data.get("paths", ()))

    def names(self, paths):
        return [os.path.relpath(path, self.top) for path in paths]

    def read(self, name):
        return (self.top / name).read_bytes() if (self.top / name).exists() else None


@pytest.fixture
async def desk(tmp_path, repository):
    write(repository, {"lines": LINES})
    commit(repository)
    git(repository, "config", "user.name", "Test")
    git(repository, "config", "user.email", "test@example.com")
    async with open_kit(tmp_path) as kit:
        yield Desk(kit, repository, await kit.client.session.create("scripted", cwd=str(repository)))


def replace(top, old, new):
    write(top, {"lines": (top / "lines").read_bytes().replace(old, new)})


# The user's edits


async def test_edits_while_an_approval_waits_stay_even_in_a_file_that_the_agent_changes(desk):
    def user():
        replace(desk.top, b"5", b"user")
        write(desk.top, {"mine": b"new"})
        (desk.top / "kept.txt").unlink()

    await desk.start(Command(lambda: replace(desk.top, b"9", b"agent"), asks=True))
    await desk.approve_after(user)

    assert await desk.finish() == (["lines"], [])
    assert "+user" not in (await desk.kit.client.run.diff(desk.run["id"]))[0]["unified"]
    assert await desk.undo() == []
    assert [*map(desk.read, ["lines", "mine", "kept.txt"])] == [LINES.replace(b"5", b"user"), b"new", None]


async def test_the_agents_edits_on_both_sides_of_the_users_come_out(desk):
    await desk.start(
        Command(lambda: replace(desk.top, b"1", b"one")),
        Command(lambda: replace(desk.top, b"9", b"nine"), asks=True),
    )
    await first(desk.kit, desk.session, "approval.requested")
    with refused("approval.notFound"):  # Any answer waits for a look, so the first edit has been seen.
        await desk.kit.client.approval.respond(desk.session["id"], "none", decision="allow")
    await desk.approve_after(lambda: replace(desk.top, b"5", b"user"))
    await desk.finish()

    assert (await desk.undo(), desk.read("lines")) == ([], LINES.replace(b"5", b"user"))


async def test_edits_while_the_model_writes_stay(desk):
    files, _ = await desk.turn(
        Meanwhile(lambda: write(desk.top, {"early": b"user", "kept.txt": b"user"})),
        desk.writes({"new": b"agent"}),
        Meanwhile(lambda: write(desk.top, {"late": b"user"})),
    )

    assert files == ["new"]
    assert set(await desk.undo()) <= {"early", "kept.txt", "late"}
    assert [*map(desk.read, ["early", "kept.txt", "late", "new"])] == [b"user", b"user", b"user", None]


async def test_an_edit_while_the_model_is_silent_stays_in_a_file_that_the_agent_then_changes(
    desk, monkeypatch
):
    looked, look = trio.Event(), ChangeTracker.look

    async def look_and_tell(tracker):
        found = await look(tracker)
        if found.changes:
            looked.set()
        return found

    class Silence(Step):
        async def _play(self, _stage):
            replace(desk.top, b"5", b"user")
            await looked.wait()
            await trio.sleep(0.07)

    monkeypatch.setattr(ChangeTracker, "look", look_and_tell)
    await desk.turn(Silence(), Command(lambda: replace(desk.top, b"9", b"agent")))
    await desk.undo()

    assert desk.read("lines") == LINES.replace(b"5", b"user")


async def test_an_edit_tool_answers_only_for_its_own_files_and_a_reading_tool_for_none(desk):
    files, _ = await desk.turn(
        desk.writes({"during a read": b"user"}, kind="read"),
        desk.writes({"new": b"agent", "other": b"user"}, kind="edit", paths=[desk.top / "new"]),
    )

    assert files == ["new"]
    assert "other" in await desk.undo()
    assert [*map(desk.read, ["during a read", "other", "new"])] == [b"user", b"user", None]


async def test_a_job_from_an_earlier_turn_counts_except_while_an_approval_waits(desk):
    await desk.turn(Background(Wait(), title="watch"))
    await desk.start(Meanwhile(lambda: write(desk.top, {"built": b"job"})), desk.writes({}, asks=True))
    await desk.approve_after(lambda: write(desk.top, {"mine": b"user"}))

    assert await desk.finish() == (["built"], [])


# Files of which there is no copy


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("mv data.log/survey.csv .", "survey.csv"),
        ("mv data.log data", "data/survey.csv"),
        ("mv ../spec.md .", "spec.md"),
        ("mv ../spec.md . && echo more >> spec.md", "spec.md"),
        ("mv ../spec.md kept.txt", "kept.txt"),
        ("cp -p ../spec.md . && rm ../spec.md", "spec.md"),  # As a move from another disk is.
        ("mv env.log env && echo more >> env", "env"),
        ("mv env.log env && cat env > t && echo more >> t && mv t env", "env"),
    ],
)
async def test_a_file_that_was_moved_in_stays(desk, line, name):
    write(
        desk.top, {"data.log/survey.csv": b"only copy", "env.log": b"only copy", "../spec.md": b"only copy"}
    )

    files, uncovered = await desk.turn(desk.shell(f"{line}; echo > new", is_shown="mv t" in line))

    assert (files, name in uncovered) == (["new"], True)
    assert name in await desk.undo()
    assert desk.read(name).startswith(b"only copy")
    assert desk.read("new") is None


@pytest.mark.parametrize(("later", "name"), [("echo more >> env", "env"), ("mv env other", "other")])
@pytest.mark.parametrize("is_shown", [True, False])
async def test_a_file_that_was_moved_in_stays_if_a_later_call_changes_it(desk, later, name, is_shown):
    write(desk.top, {"env.log": b"only copy"})
    await trio.sleep(0.02)

    await desk.turn(desk.shell("mv env.log env; cp env bak", is_shown=is_shown), Wait(0.3), desk.shell(later))

    assert name in await desk.undo()
    assert desk.read(name).startswith(b"only copy")


async def test_a_file_that_one_call_made_and_another_moved_goes(desk):
    before = files_of(desk.top)

    await desk.turn(desk.shell("echo a | tee a b"), Wait(0.3), desk.shell("mv a c; chmod +x b"))

    assert (await desk.undo(), files_of(desk.top)) == ([], before)


async def test_files_that_were_moved_within_the_checkout_go_back(desk):
    write(desk.top, {"untracked": b"mine\n", "folder/a": b"a"})
    before = files_of(desk.top)

    await desk.turn(desk.shell("git mv lines l; mv untracked u; mv folder f; echo more | tee -a l u"))

    assert (await desk.undo(), files_of(desk.top)) == ([], before)


async def test_what_has_no_earlier_copy_is_named(desk):
    write(desk.top, {"env.log": b"1", "deep.log/env": b"1", "same.log": b"1", "gone.log/a": b"1"})
    edits = {"deep.log/env": b"2", "../outside": b"2"}

    changed = await desk.turn(
        desk.writes(edits, kind="edit", paths=[desk.top / name for name in edits]),
        desk.shell("echo 2 >> env.log; git init -q made; echo > made/a; rm -r gone.log"),
    )

    names = ["../outside", "deep.log/env", "env.log", "gone.log", "made"]
    assert changed == ([], names)
    assert await desk.undo() == names


async def test_a_deleted_inner_repository_does_not_keep_other_files_from_coming_back(desk):
    new_repository(desk.top / "vendor")

    assert await desk.turn(desk.shell("rm -rf vendor lines")) == (["lines"], ["vendor"])
    assert (await desk.undo(), desk.read("lines")) == (["vendor"], LINES)


@pytest.mark.parametrize("is_the_agents", [True, False])
async def test_a_file_that_is_moved_over_another_and_edited_stays_unless_the_turn_made_it(
    desk, is_the_agents
):
    write(desk.top, {"survey.log": b"only copy\n"})
    await trio.sleep(0.02)
    made = "echo made > made.log; mv made.log" if is_the_agents else "mv survey.log"

    await desk.turn(desk.shell(f"{made} lines; echo 1 >> lines"), Wait(0.3), desk.shell("echo 2 >> lines"))

    assert ("lines" in await desk.undo()) != is_the_agents
    assert desk.read("lines").startswith(LINES if is_the_agents else b"only copy\n")


# What git brings


def colleague(top):
    git(top, "switch", "-c", "theirs")
    write(top, {"theirs": b"colleague"})
    replace(top, b"1", b"colleague")
    commit(top)
    git(top, "switch", "-")


MOVES = ["merge theirs", "merge --no-ff --no-edit theirs", "merge --no-ff --no-commit theirs"]
MOVES += ["pull -q . theirs", "rebase theirs", "reset --keep theirs", "switch theirs"]
MOVES += ["merge --squash theirs", "pull -q --squash . theirs"]


@pytest.mark.parametrize("move", MOVES)
async def test_what_git_brings_in_a_turn_is_not_the_agents_edit(desk, move):
    colleague(desk.top)

    assert await desk.turn(desk.shell(f"git {move}; echo > new")) == (["new"], [])
    assert await desk.undo() == ["lines", "theirs"]
    assert [*map(desk.read, ["theirs", "new"])] == [b"colleague", None]


@pytest.mark.parametrize("has_reflog", [True, False])
@pytest.mark.parametrize("is_in_the_turn", [True, False])
async def test_a_merge_into_a_file_of_the_turns_refuses_the_rewind(desk, is_in_the_turn, has_reflog):
    colleague(desk.top)
    if not has_reflog:
        git(desk.top, "config", "core.logAllRefUpdates", "false")
        shutil.rmtree(desk.top / ".git/logs")
    merge = "; git merge --no-edit theirs" * is_in_the_turn
    await desk.turn(desk.shell(f"echo agent | tee -a lines new; git add .; git commit -qm Work{merge}"))
    if not is_in_the_turn:
        await desk.undo(dry_run=True)  # A plain commit refuses nothing.
    git(desk.top, "merge", "--no-edit", "theirs")

    reason, names = await desk.refusal()
    assert (reason, "lines" in names) == ("headMoved", True)
    await desk.undo(files=False)


async def test_commits_and_moves_that_leave_the_turns_files_alone_refuse_nothing(desk):
    colleague(desk.top)
    await desk.turn(desk.shell("echo agent >> kept.txt; git commit -qam Work"))
    for line in ["commit --amend -m Better", "rebase theirs", "commit --allow-empty -m Mine", "reset HEAD~2"]:
        git(desk.top, *line.split())

    await desk.undo()

    assert [*map(desk.read, ["kept.txt", "theirs"])] == [b"kept\n", b"colleague"]


async def test_work_that_a_worktree_lands_during_a_command_stays(desk):
    client = desk.kit.client
    task = await client.task.create((await client.project.create("Project"))["id"], "Task")
    worktree = await client.worktree.create(task["id"], (await client.repo.create(str(desk.top)))["id"])
    write(Path(worktree["path"]), {"landed": b"task"})
    await client.worktree.commit(worktree["id"], "Work")
    await desk.start(desk.writes({"new": b"agent"}), Tool(output="Working", seconds=math.inf))
    await first(desk.kit, desk.session, "tool.delta")
    await client.worktree.merge(worktree["id"])
    await client.turn.interrupt(desk.session["id"])

    assert await desk.undo() == ["landed"]
    assert [*map(desk.read, ["landed", "new"])] == [b"task", None]


# Other sessions and requests


@pytest.mark.parametrize(("kind", "folder"), [("read", "."), ("execute", "."), ("execute", "..")])
async def test_another_session_shares_a_turn_only_if_it_could_have_written(desk, kind, folder):
    other = await desk.kit.client.session.create("scripted", cwd=str(desk.top / folder))
    await desk.kit.client.turn.start(
        other["id"], desk.kit.script(Command(lambda: None, kind=kind, asks=True), Hang())
    )
    asked = await first(desk.kit, other, "approval.requested")
    await desk.start(desk.writes({"new": b"agent"}), Say("Hm."), Wait())
    await first(desk.kit, desk.session, "message.completed")
    await desk.kit.client.approval.respond(other["id"], asked["approvalId"], decision="allow")
    await desk.kit.client.turn.interrupt(desk.session["id"])

    if kind == "read":
        assert (await desk.undo(), desk.read("new")) == ([], None)
    else:
        assert await desk.refusal() == ("shared", ["new"])


@pytest.mark.parametrize("obstacle", [None, "laterWork", "noCheckout"])
async def test_a_prompt_sent_with_a_rewind_waits_for_it_and_shares_its_fate(desk, obstacle):
    await desk.turn(desk.writes({"new": b"agent"}))
    if obstacle == "laterWork":
        write(desk.top, {"new": b"user"})
    elif obstacle:
        shutil.rmtree(desk.top / ".git")
    reasons = []

    async def send(request):
        try:
            await request()
        except EyrieError as error:
            reasons.append(error.data["reason"])

    async with trio.open_nursery() as nursery:
        nursery.start_soon(send, partial(desk.kit.client.session.rewind, desk.session["id"], desk.run["id"]))
        await wait_all_tasks_blocked()
        nursery.start_soon(send, partial(desk.start, Say("Again.")))

    runs = (await desk.kit.client.run.list(desk.session["id"]))["items"]
    assert sorted(reasons) == ([obstacle, "rewindRefused"] if obstacle else [])
    assert [(run["kind"], "rewound" in run) for run in runs] == (
        [("turn", False)] if obstacle else [("turn", True), ("control", False), ("turn", False)]
    )


async def test_a_record_as_version_0_2_stored_it_is_undone(blobs, repository):
    before = files_of(repository)
    record = await turn(blobs, repository, lambda: write(repository, {"edited.txt": b"after"}))

    await undo(blobs, repository, Record.unpack(msgpack.packb(msgpack.unpackb(record.pack())[:4])))

    assert files_of(repository) == before
