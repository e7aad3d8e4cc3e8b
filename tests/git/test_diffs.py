import os

import pytest

from eyrie_trio.git import diffs as tree_diffs
from eyrie_trio.git.command import Git
from eyrie_trio.protocol.errors import EyrieError
from tests.support.board import git


def commit(repository, files):
    for name, content in files.items():
        (repository / name).write_bytes(content)
    git(repository, "add", "-A")
    git(repository, "commit", "-m", "Next")
    return Git(str(repository)), str(repository), "HEAD~", "HEAD"


async def test_each_file_gets_its_own_counts_and_diff_whatever_its_name(repository):
    (repository / "kept.txt").unlink()
    (repository / "kept.txt").symlink_to("edited.txt")
    (repository / "edited.txt").chmod(0o755)
    odd = ':a\t"b"\ndiff --git *'
    between = commit(repository, {odd: b"diff --git x\n", "image": b"\0\1", os.fsdecode(b"z\xff"): b"\xe9\n"})

    changes, has_more = await tree_diffs.changes_between(*between)
    diffs = await tree_diffs.diffs_between(*between)

    assert not has_more
    assert changes == [
        {"path": f"{repository}/{odd}", "kind": "add", "added": 1, "removed": 0},
        {"path": f"{repository}/edited.txt", "kind": "update", "added": 0, "removed": 0},
        {"path": f"{repository}/image", "kind": "add"},
        {"path": f"{repository}/kept.txt", "kind": "update", "added": 1, "removed": 1},
        {"path": f"{repository}/z\ufffd", "kind": "add", "added": 1, "removed": 0},
    ]
    assert diffs[0]["unified"].startswith('diff --git "a/:a\\t')
    assert diffs[0]["unified"].endswith("\n@@ -0,0 +1 @@\n+diff --git x\n")
    assert diffs[1]["unified"] == "diff --git a/edited.txt b/edited.txt\nold mode 100644\nnew mode 100755\n"
    assert [diff.get("lossy", False) for diff in diffs] == [False, False, True, False, True]
    assert "deleted file mode 100644" in diffs[3]["unified"]
    assert "new file mode 120000" in diffs[3]["unified"]
    assert diffs[4]["unified"].endswith("+\ufffd\n")
    assert await tree_diffs.diffs_between(*between, path=odd) == diffs[:1]
    assert await tree_diffs.diffs_between(*between, path=str(repository / "*")) == []
    with pytest.raises(EyrieError, match="must lie in"):
        await tree_diffs.diffs_between(*between, path="../elsewhere")


async def test_what_is_past_a_limit_is_marked(repository, monkeypatch):
    monkeypatch.setattr(tree_diffs, "CHANGED_FILES_MAX", 4)
    monkeypatch.setattr(tree_diffs, "DIFF_FILE_BYTES_MAX", 1000)
    monkeypatch.setattr(tree_diffs, "DIFF_BYTES_MAX", 1000)
    files = {"a": b"x\n" * 600, "b": b"x\n", "c": b"x\n" * 400, "d": b"x\n", "e": b"x\n"}
    between = commit(repository, files)

    changes, has_more = await tree_diffs.changes_between(*between)
    diffs = await tree_diffs.diffs_between(*between)

    assert (len(changes), has_more) == (4, True)
    assert [diff.get("truncated", False) for diff in diffs] == [True, False, True, True]


async def test_leaving_out_a_large_file_shifts_no_other_files_patch(repository, monkeypatch):
    monkeypatch.setattr(tree_diffs, "DIFF_FILE_BYTES_MAX", 100)
    commit(repository, {"a": bytes(200)})
    (repository / "a").unlink()
    (repository / "a").mkdir()
    between = commit(repository, {"a/b": b"inner\n", "c*": bytes(200), "cd": b"cd\n", "é [x]": bytes(200)})

    diffs = await tree_diffs.diffs_between(*between)

    assert [diff["unified"].rpartition("+")[2] for diff in diffs] == ["", "inner\n", "", "cd\n", ""]
