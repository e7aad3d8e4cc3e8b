"""What is left in the database's file after a delete, and after damage to the search index."""

from contextlib import closing

import apsw
import pytest
from trio.testing import wait_all_tasks_blocked

from eyrie_trio.server.config import Config
from eyrie_trio.testing import Say
from tests.support.bare_log import zero_a_page
from tests.support.board import kit_on_disk

SECRET = "swordfish 机密档案"


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in (folder / "home").glob("eyrie.db*"))


async def titled(kit, title):
    return await kit.client.session.create("scripted", cwd=str(kit.cwd), title=title)


async def hits(kit, text):
    return len((await kit.client.search.query(text))["items"])


async def test_nothing_of_a_deleted_session_stays_in_the_file(tmp_path, autojump_clock):
    async with kit_on_disk(tmp_path, Config()) as kit:
        kept, doomed = await kit.session(), await titled(kit, SECRET)
        for number in range(40):
            await kit.turn(kept, *(Say(f"kept {number} {line} " * 20) for line in range(10)))
            if number == 3:
                await kit.turn(doomed, Say(SECRET), Say(f"{SECRET} " * 2000))
            await hits(kit, "kept")
        assert await hits(kit, SECRET)
        assert "机密档".encode()[3:] in stored_bytes(tmp_path)

        await kit.client.session.delete(doomed["id"])
        await wait_all_tasks_blocked()
        assert (await kit.client.debug.storage())["backlog"] == 0
        assert (await kit.client.task.get(doomed["taskId"]))["title"] == kit.cwd.name
        assert await hits(kit, "kept 3 7")
    # The index keeps only what follows the start that a trigram shares with the one before it.
    assert [part for part in ("swordfish", "密档", "档案") if part.encode() in stored_bytes(tmp_path)] == []


async def test_a_task_keeps_a_title_while_it_is_the_users_or_a_forks(eyrie_kit):
    client = eyrie_kit.client
    renamed, copied = await titled(eyrie_kit, "Mine"), await eyrie_kit.session()
    await client.task.update(renamed["taskId"], title="My own words")
    await eyrie_kit.turn(copied)
    title = (await client.session.get(copied["id"]))["title"]
    await client.task.update(copied["taskId"], title=title)
    fork = await client.session.fork(copied["id"])

    titles = []
    for session in (renamed, copied, fork):
        await client.session.delete(session["id"])
        titles.append((await client.task.get(session["taskId"]))["title"])
    assert titles == ["My own words", title, eyrie_kit.cwd.name]


@pytest.mark.parametrize("first", ["search", "delete"])
@pytest.mark.parametrize(
    "name",
    [
        *(f"search_index_{part}" for part in ("0_data", "0_idx", "0_docsize", "0_config", "parts")),
        *("search_texts", "sqlite_autoindex_search_texts_1"),
    ],
)
async def test_a_damaged_search_index_is_rebuilt(tmp_path, autojump_clock, name, first):
    async with kit_on_disk(tmp_path, Config()) as kit:
        kept, doomed = await kit.session(), await kit.session()
        await kit.turn(kept, Say("kept"))
        await kit.turn(doomed, Say(SECRET))
        found = await hits(kit, "kept")
    zero_a_page(tmp_path / "home/eyrie.db", name)

    async with kit_on_disk(tmp_path, Config()) as kit:
        if first == "search":
            assert await hits(kit, "kept") == found > 0
        await kit.client.session.delete(doomed["id"])
        await wait_all_tasks_blocked()
        assert (await kit.client.debug.storage())["backlog"] == 0
        assert await hits(kit, "kept") == found
    assert b"swordfish" not in stored_bytes(tmp_path)
    with closing(apsw.Connection(str(tmp_path / "home/eyrie.db"))) as connection:
        assert connection.pragma("integrity_check") == "ok"
