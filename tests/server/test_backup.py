"""Copying a running home, and opening the copy."""

from contextlib import closing

from trio.testing import wait_all_tasks_blocked

from eyrie_trio.server.config import Config
from eyrie_trio.store.db.database import open_database
from eyrie_trio.store.tables.agents import ProcessRoster
from eyrie_trio.testing import Say, Wait
from tests.support.board import git, kit_on_disk, new_worktree, until_reaped
from tests.support.kit import first, refused, rig_of


async def test_a_backup_of_a_busy_home_opens_whole_and_starts_nothing(tmp_path):
    target = tmp_path.resolve() / "copy/home"
    target.parent.mkdir()
    async with kit_on_disk(tmp_path / "original", Config()) as kit:
        (rig_of(kit).home / "config.toml").write_text("idle_seconds = 5")
        (rig_of(kit).home / "an app's file").touch()
        done, busy = await kit.session(), await kit.session(auto_continue=["restart"])
        await kit.turn(done, Say("Hello"))
        upload = await kit.client.upload.create(done["id"], b"png", "image/png")
        await kit.client.storage.compact()
        await kit.client.turn.start(busy["id"], kit.script(Say(*"word " * 5000, every=0.001), Wait()))
        await kit.client.queue.add(busy["id"], "Later")
        await first(kit, busy, "message.delta")
        backup = await kit.client.storage.backup(str(target))
        events = {session["id"]: await kit.events(session) for session in (done, busy)}
        raw = await kit.client.debug.raw(done["id"], events[done["id"]][0]["runId"])
    size = sum(file.stat().st_size for file in target.rglob("*") if file.is_file())
    assert backup == {"path": str(target), "bytes": size}
    assert {each.name for each in target.iterdir()} == {"eyrie.db", "config.toml", "agent-events", "uploads"}
    async with kit_on_disk(target.parent, Config()) as kit:
        await wait_all_tasks_blocked(0.05)
        assert await kit.events(done) == events[done["id"]]
        assert await kit.client.debug.raw(done["id"], events[done["id"]][0]["runId"]) == raw
        assert (await kit.client.upload.get(done["id"], upload["id"]))["data"] == b"png"
        [run] = (await kit.client.run.list(busy["id"]))["items"]
        assert run["error"]["code"] == "daemon.crashed"
        assert (await kit.client.session.get(busy["id"]))["queue"]["held"]


async def test_a_backup_needs_a_new_folder_outside_the_home_and_leaves_nothing_if_it_fails(
    tmp_path, monkeypatch
):
    async with kit_on_disk(tmp_path, Config()) as kit:
        with refused("resource.conflict", "never overwrites"):
            await kit.client.storage.backup(str(kit.cwd))
        for path in ("relative", kit.cwd / "missing/copy", rig_of(kit).home / "copy"):
            with refused("validation.failed", "^path"):
                await kit.client.storage.backup(str(path))
        (rig_of(kit).home / "config.toml").mkdir()
        with refused("storage.failed", "could not be written"):
            await kit.client.storage.backup(str(kit.cwd / "copy"))
        assert list(kit.cwd.iterdir()) == []


async def test_a_backup_knows_neither_the_originals_worktrees_nor_its_processes(
    git_kit, repository, tmp_path
):
    worktree, folder = await new_worktree(git_kit, repository)
    session = await git_kit.client.session.create("scripted", task_id=worktree["taskId"])
    ProcessRoster(rig_of(git_kit).db).announce("a tag")
    (tmp_path / "copy").mkdir()
    backup = await git_kit.client.storage.backup(str(tmp_path / "copy/home"))
    assert "Worktrees are left out" in backup["warnings"][0]
    with closing(open_database(str(tmp_path / "copy/home/eyrie.db"))) as copy:
        assert ProcessRoster(copy).remembered() == []
    async with kit_on_disk(tmp_path / "copy", Config()) as kit:
        assert (await kit.client.worktree.list())["items"] == []
        await kit.client.turn.start(session["id"], "Hello")
        assert (await first(kit, session, "run.completed"))["error"]["code"] == "workingDir.missing"
        await kit.client.task.delete(worktree["taskId"])
        await until_reaped(kit)
    assert git(folder, "status", "--short") == ""
    assert (await git_kit.client.worktree.status(worktree["id"]))["branch"] == worktree["branch"]
