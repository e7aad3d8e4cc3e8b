"""Random turns in random repositories. Taking them back must give what a plain copy of the folder holds.

With a user at work beside the agent, it must cost the user nothing, and each success must be true.
"""

import os
import random
import re
import subprocess
from contextlib import suppress
from functools import partial
from itertools import count

import pytest
import trio

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.testing import open_kit
from eyrie_trio.undo.snapshot import Cache
from tests.support.board import git
from tests.undo.support import (
    Command,
    Meanwhile,
    commit,
    drop_all_history,
    files_of,
    remove,
    stamps_of,
    turn,
    undo,
    write,
)

NAMES = ["a", "b.txt", "d", "d/a", "d/e", "d/e/f.txt", "é x", '-"q"\n*', "g/h/i"]
CONTENTS = [b"", b"a\nb\n", b"a\r\nb\r\n", b"a\r\nb\nc", b"\0\xff\r\n", b"$Id$\n", b"secret\n"]
SETTINGS = [
    {},
    {"core.autocrlf": "true"},
    {"core.autocrlf": "input", "core.splitIndex": "true"},
    {"filter.rot.clean": "tr a-z n-za-m", "filter.rot.smudge": "tr a-z n-za-m", "feature.manyFiles": "true"},
]
ATTRIBUTES = ["", "* text=auto eol=crlf\n", "*.txt ident\na filter=rot\n"]


def edit_at_random(top, rng):
    for _ in range(rng.randint(1, 6)):
        path, action = top / rng.choice(NAMES), rng.choice(["write", "write", "remove", "link", "chmod"])
        for folder in reversed(path.relative_to(top).parents):
            if (top / folder).is_symlink() or (top / folder).is_file():
                remove(top / folder)
        is_file = path.is_file() and not path.is_symlink()
        if action == "chmod" and is_file:
            path.chmod(path.stat().st_mode ^ 0o111)
            continue
        if action != "write" or not is_file:
            remove(path)
        if action != "remove":
            path.parent.mkdir(parents=True, exist_ok=True)
        if action == "link":
            path.symlink_to(rng.choice(["d", "nowhere", ".."]))
        elif action != "remove":
            path.write_bytes(rng.choice(CONTENTS))


@pytest.mark.parametrize("seed", range(int(os.environ.get("EYRIE_TEST_SEEDS", 12))))
async def test_rewinding_gives_the_folder_as_it_was_and_never_writes_to_git(blobs, repository, seed):
    rng, cache, top = random.Random(seed), Cache(), repository
    for key, value in SETTINGS[seed % len(SETTINGS)].items():
        git(top, "config", key, value)
    (top / ".gitattributes").write_text(ATTRIBUTES[seed % len(ATTRIBUTES)])
    for _ in range(3):
        edit_at_random(top, rng)
    commit(top)
    edit_at_random(top, rng)

    copies, records = [], []
    for _ in range(3):
        rng.choice([lambda: commit(top), lambda: git(top, "add", "-A"), lambda: None])()
        copies.append(files_of(top))
        untouched = stamps_of(top / ".git")
        records.append(await turn(blobs, top, lambda: edit_at_random(top, rng), cache))
        differing = {name for name, _file in copies[-1].items() ^ files_of(top).items()}
        assert {change.name for change in records[-1].changes} == differing
        assert stamps_of(top / ".git") == untouched

    drop_all_history(top)
    untouched, latest, first = stamps_of(top / ".git"), files_of(top), rng.randrange(3)
    plan = await undo(blobs, top, *records[first:])
    assert files_of(top) == copies[first]
    await undo(blobs, top, plan.record)
    assert files_of(top) == latest
    assert stamps_of(top / ".git") == untouched


class TwoWriters:
    """Each edit leaves a word of its own, so the files tell whose work they hold."""

    def __init__(self, top, rng):
        self.top, self.rng, self.numbers = top, rng, count()
        self.just_edited = set()  # By the user, too lately for the daemon to be sure of having seen it.
        write(top, {name: b"".join(b"line %d\n" % n for n in range(40)) for name in "abcd"})
        commit(top)
        git(top, "switch", "-c", "other")
        self.edit("user", "d")
        commit(top)
        git(top, "switch", "main")

    def edit(self, who, name):
        path = self.top / name
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        lines.insert(self.rng.randint(0, len(lines)), f"{who}{next(self.numbers)}\n")
        path.write_text("".join(lines))

    def agent(self):
        self.edit("agent", self.rng.choice(sorted({*"abcdxyz"} - self.just_edited)))
        if self.rng.random() < 0.2:
            self.edit("racing", "v")  # The user, in the middle of the command.

    def user(self):
        action, before = self.rng.choice(["edit"] * 4 + ["commit", "switch", "merge"]), files_of(self.top)
        with suppress(subprocess.CalledProcessError):  # Git refuses if that would cost uncommitted work.
            if action == "edit":
                self.edit("user", self.rng.choice("abcdxu"))
            elif action == "commit":
                git(self.top, "commit", "-am", "The user's")
            else:
                git(self.top, *(["switch", "-"] if action == "switch" else ["merge", "--ff-only", "other"]))
        self.just_edited |= {name for name, _file in before.items() ^ files_of(self.top).items()}

    def steps(self):
        def step():
            if self.rng.random() < 0.4:
                return Meanwhile(self.user)
            return Command(self.agent, asks=self.rng.random() < 0.5)

        return [step() for _ in range(4)]

    def words(self, who):
        files = files_of(self.top).items()
        return {(name, word) for name, (data, _) in files for word in re.findall(rf"{who}\d+", data.decode())}


@pytest.mark.parametrize("seed", range(int(os.environ.get("EYRIE_TEST_SEEDS", 6))))
async def test_a_rewind_never_costs_a_second_actors_work_and_its_success_is_true(tmp_path, repository, seed):
    both = TwoWriters(repository, random.Random(seed))
    async with open_kit(tmp_path) as kit:
        session_id = (await kit.client.session.create("scripted", cwd=str(repository)))["id"]
        runs = []
        for _ in range(2):
            both.just_edited.clear()
            runs.append(await kit.client.turn.start(session_id, kit.script(*both.steps())))
            async for event in kit.client.follow(session_id, after_seq=runs[-1]["afterSeq"]):
                if event["type"] == "approval.requested":
                    await trio.sleep(0.02)
                    both.user()
                    both.just_edited.clear()
                    await kit.client.approval.respond(session_id, event["approvalId"], decision="allow")
                elif event["type"] == "run.completed":
                    break
            both.user()

        before, users = files_of(repository), both.words("user")
        rewind, left = partial(kit.client.session.rewind, session_id, runs[0]["id"]), set()
        result = None
        while result is None:
            try:
                result = await rewind(paths=await changed(kit, runs, left) if left else None)
            except EyrieError as error:
                if error.data["reason"] not in ("laterWork", "headMoved"):
                    raise
                assert files_of(repository) == before
                left |= set(error.data["paths"])

        named = {os.path.basename(path) for path in [*left, *(k["path"] for k in result.get("kept", ()))]}
        differing = {name for name, _file in before.items() ^ files_of(repository).items()}
        assert both.words("user") == users
        assert {name for name, _word in both.words("agent")} <= named
        assert {os.path.basename(file["path"]) for file in result["files"]} == differing
        await kit.client.session.rewind(session_id, result["runId"], conversation=False)
        assert files_of(repository) == before


async def changed(kit, runs, but):
    return sorted({diff["path"] for run in runs for diff in await kit.client.run.diff(run["id"])} - but)
