"""Random turns in random repositories. Taking them back must give what a plain copy of the folder holds."""

import os
import random

import pytest

from eyrie_trio.snapshots.snapshot import Cache
from tests.snapshots.support import commit, drop_all_history, files_of, remove, stamps_of, turn, undo
from tests.workspace.helpers import git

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
