import json
import shutil
from contextlib import closing

import apsw
import pytest
import trio

from eyrie_trio.maintenance.compactor import AGE_SECONDS
from eyrie_trio.protocol import Timeline
from eyrie_trio.store.db.database import open_database
from eyrie_trio.store.db.schema import MIGRATIONS
from eyrie_trio.testing import Say
from tests.store.sample_home import AFTER, BEFORE, IMAGE, RELEASED, describe, open_home_in, set_files
from tests.support.bare_log import zero_a_page
from tests.support.board import git
from tests.support.invariants import check_log
from tests.support.kit import only, rig_of
from tests.undo.support import files_of


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def sample(request, tmp_path):
    """The sample of one format, laid out as a home. A format with none needs `tools/save-sample-home`."""
    return lay_out(RELEASED / str(request.param), request.param, tmp_path)


@pytest.fixture(params=range(2, len(MIGRATIONS) + 1))
def compacted_sample(request, tmp_path):
    """Format 1 had neither compaction nor snapshots."""
    return lay_out(RELEASED / str(request.param) / "compacted", request.param, tmp_path)


def lay_out(sample, version, folder):
    shutil.copytree(sample / "home", folder / "home")
    with closing(apsw.Connection(str(folder / "home/eyrie.db"))) as connection:
        connection.execute((sample / "eyrie.sql").read_text(encoding="utf-8")).fetchall()
        assert connection.pragma("user_version") == version
    return sample


def as_released(found, expected):
    """`found`, less any fields that later versions have added."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {name: as_released(found[name], expected[name]) for name in expected if name in found}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(as_released, found, expected))
    return found


async def check_reads_as_released(kit, sample):
    described, expected = await describe(kit), json.loads((sample / "expected.json").read_bytes())
    for each in (described, expected):  # Sessions' hits of the same second have no order among them.
        each["search"].sort(key=lambda hit: hit["sessionId"])
    assert as_released(described, expected) == expected


async def test_a_released_home_reads_the_same_and_goes_on(sample, tmp_path, autojump_clock):
    async with open_home_in(tmp_path) as kit:
        await check_reads_as_released(kit, sample)

        [session] = (await kit.client.session.list())["items"]
        image = only(await kit.events(session), "message.user")[0]["parts"][1]
        assert (await kit.client.upload.get(session["id"], image["uploadId"]))["data"] == IMAGE
        await kit.client.session.close(session["id"])
        assert (await kit.turn(session, Say("Still here.")))[-1]["status"] == "completed"
        check_log(await kit.events(session))


async def test_a_released_queue_goes_on_under_a_limit_on_runs(sample, tmp_path, autojump_clock):
    async with open_home_in(tmp_path) as kit:
        rig_of(kit).config = rig_of(kit).config._replace(running_max=1)
        await kit.restart()
        [session] = (await kit.client.session.list())["items"]
        assert session["queue"]["items"]
        assert (await kit.client.queue.resume(session["id"]))["queue"]["items"] == []


@pytest.mark.parametrize("archived_at", [None, 1])
async def test_a_released_automatic_prompt_is_sent_unless_archived(tmp_path, archived_at, autojump_clock):
    lay_out(RELEASED / "2", 2, tmp_path)
    with closing(apsw.Connection(str(tmp_path / "home/eyrie.db"))) as connection:
        session = {"id": connection.execute("SELECT id FROM sessions WHERE visibility = 'shown'").get}
        due = "UPDATE sessions SET resumes_at = 1, archived_at = ? WHERE id = ?"
        connection.execute(due, (archived_at, session["id"]))
    async with open_home_in(tmp_path) as kit:
        await kit.client.session.restore(session["id"])
        await trio.sleep(60)

        prompts = only(await kit.events(session), "message.user")
        assert any(prompt.get("automatic") for prompt in prompts) == (archived_at is None)


async def test_a_released_home_reads_the_same_once_compacted(sample, tmp_path, autojump_clock):
    async with open_home_in(tmp_path) as kit:
        await trio.sleep(2 * AGE_SECONDS)
        assert {file.suffix for file in tmp_path.glob("home/agent-events/*/*")} == {".xz"}
        await check_reads_as_released(kit, sample)


async def test_released_packed_events_and_compressed_raw_files_read_the_same(compacted_sample, tmp_path):
    async with open_home_in(tmp_path) as kit:
        assert rig_of(kit).db.execute("SELECT 1 FROM events WHERE substr(body, 1, 1) = x'c1'").fetchall()
        assert {file.suffix for file in tmp_path.glob("home/agent-events/*/*")} == {".xz"}
        await check_reads_as_released(kit, compacted_sample)


async def test_a_released_snapshot_gives_its_diff_and_is_undone(compacted_sample, tmp_path):
    async with open_home_in(tmp_path) as kit:
        git(kit.cwd, "init")
        set_files(kit.cwd, AFTER)
        [session] = (await kit.client.session.list())["items"]
        await kit.client.session.update(session["id"], cwd=str(kit.cwd))
        run_id = (await kit.events(session))[0]["runId"]

        [diff] = await kit.client.run.diff(run_id, path=str(kit.cwd / "edited.txt"))
        assert diff["unified"].endswith("-before\n+after\n")
        await kit.client.session.rewind(session["id"], run_id)
        assert files_of(kit.cwd) == {name: (data, False) for name, data in BEFORE.items()}


@pytest.mark.parametrize("sample", [1], indirect=True)
@pytest.mark.parametrize("is_damaged", [False, True])
async def test_a_released_index_is_made_anew(sample, tmp_path, autojump_clock, is_damaged):
    if is_damaged:
        zero_a_page(tmp_path / "home/eyrie.db", "search_index_data")
    async with open_home_in(tmp_path) as kit:
        for query in ("handles", "存储", "储."):
            hits = (await kit.client.search.query(query))["items"]
            assert {hit["snippet"] for hit in hits} == {"The parser handles 存储."}


async def test_a_released_archive_imports(sample, eyrie_kit):
    session = await eyrie_kit.client.session.import_(str(sample / "session.eyrie"), cwd=str(eyrie_kit.cwd))

    messages = [
        item["text"] for item in Timeline(await eyrie_kit.events(session)).items if item["type"] == "message"
    ]
    assert messages == ["Hmm.", "You said: [REDACTED]", "The parser handles 存储."]


def test_a_released_home_migrates_to_the_schema_of_a_new_one(sample, tmp_path):
    def schema_of(path):
        with closing(open_database(str(path))) as db:
            comes_with_use = "name GLOB 'search_index_[0-9]*'"
            return set(db.execute(f"SELECT name, sql FROM sqlite_schema WHERE NOT {comes_with_use}"))

    assert schema_of(tmp_path / "home/eyrie.db") == schema_of(tmp_path / "new.db")


async def test_a_released_forks_copied_runs_are_not_counted_again(sample, tmp_path, autojump_clock):
    with closing(apsw.Connection(str(tmp_path / "home/eyrie.db"))) as connection:
        connection.execute("""UPDATE runs SET usage = '{"outputTokens": 1}'""")
        original, fork = [row[0] for row in connection.execute("SELECT id FROM sessions ORDER BY key")]
    async with open_home_in(tmp_path) as kit:
        runs, copied = [(await kit.client.run.list(each))["items"] for each in (original, fork)]
        usages = [(await kit.client.session.get(each)).get("usage") for each in (original, fork)]

    assert ({run.get("inherited") for run in runs}, {run.get("inherited") for run in copied}) == (
        {None},
        {True},
    )
    assert usages == [{"outputTokens": len(runs)}, None]


@pytest.mark.parametrize("version", [1, 2])
async def test_an_earlier_homes_usage_enters_the_ledger_once(version, tmp_path, autojump_clock):
    lay_out(RELEASED / str(version), version, tmp_path)
    with closing(apsw.Connection(str(tmp_path / "home/eyrie.db"))) as connection:
        connection.execute("""UPDATE runs SET usage = '{"outputTokens": 1, "costUsd": 0.5}'""")
        original = connection.execute("SELECT id FROM sessions ORDER BY key LIMIT 1").get
    async with open_home_in(tmp_path) as kit:
        runs = len((await kit.client.run.list(original))["items"])
        totals = (await kit.client.usage.list(group_by=["provider", "model"]))["items"]

    assert totals == [
        {"provider": "scripted", "runs": runs, "usage": {"outputTokens": runs, "costUsd": runs / 2}}
    ]
