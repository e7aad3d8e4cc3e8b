"""`file.search`, in a checkout and outside one."""

import os
from pathlib import Path

from eyrie_trio.board import file_search
from tests.support.board import git


async def searcher(kit, folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    session = await kit.client.session.create("scripted", cwd=str(folder))

    async def search(text, **params):
        found = await kit.client.file.search(session["id"], text, **params)
        paths = [Path(path).relative_to(session["cwd"]).as_posix() for path in found["items"]]
        return paths + ["…"] * found.get("truncated", False)

    return search


async def test_the_best_match_comes_first(git_kit, tmp_path):
    best_first = ["z/y/Main", "main.py", "a/main.py", "domain.py", "a/mains/b", "a/my_train", "ma/in"]
    search = await searcher(git_kit, tmp_path / "plain", *best_first, "niam", ".venv/main", "[a]^.md")

    assert await search("main") == best_first
    assert await search("MAIN", limit=2) == best_first[:2]
    assert await search("./a/main.") == ["a/main.py"]
    assert await search("[a]^") == ["[a]^.md"]
    assert await search(".*") == await search("../") == []
    assert len(await search("")) == 9


async def test_a_checkout_offers_new_files_but_no_ignored_or_deleted_ones(git_kit, repository):
    search = await searcher(git_kit, repository / "sub", "note kept", "note gone", "../note above")
    git(repository, "add", ".")
    (repository / "sub/note gone").unlink()
    (repository / ".gitignore").write_text("*.log\n")
    for name in ("note né", "note.log"):
        (repository / "sub" / name).touch()
    if os.uname().sysname == "Linux":
        (repository / "sub" / os.fsdecode(b"note\xff")).touch()

    assert await search("note") == ["note né", "note kept"]


async def test_a_search_that_did_not_see_every_file_says_so(git_kit, tmp_path, monkeypatch):
    monkeypatch.setattr(file_search, "SEARCHED_FILES_MAX", 2)
    search = await searcher(git_kit, tmp_path / "plain", *"abcd")

    assert await search("z") == ["…"]
