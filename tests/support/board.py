"""Boards and throwaway git repositories for the workspace's tests."""

import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

from trio.testing import wait_all_tasks_blocked

from eyrie_trio.store.db.database import open_database
from eyrie_trio.testing.kit import open_kit_on
from tests.support.kit import Wire, rig_of

BOARD_TABLES = ("projects", "tasks", "sessions", "labels", "worktrees", "runs", "events", "uploads")


def kit_on_disk(folder, config):
    return open_kit_on(folder, config, lambda now: open_database(str(folder / "home/eyrie.db"), now=now))


async def new_task(kit, title="Task", **params):
    """In a project of its own."""
    project = await kit.client.project.create("Project")
    return await kit.client.task.create(project["id"], title, **params)


async def new_subtask(kit, parent, title="Subtask", **params):
    return await kit.client.task.create(parent["projectId"], title, parent_id=parent["id"], **params)


async def new_session(kit, task, **params):
    return await kit.client.session.create("scripted", task_id=task["id"], **params)


def ids(listing):
    return [item["id"] for item in listing["items"]]


def tables_with_rows(db):
    return {table for table in BOARD_TABLES if db.execute(f"SELECT 1 FROM {table}").fetchall()}


async def leftovers(kit):
    """The tables that still have rows once the reaper has done all it can."""
    await wait_all_tasks_blocked()
    return tables_with_rows(rig_of(kit).db)


async def until_reaped(kit, *, backlog=0):
    """For tests on the real clock, where the reaper may be waiting for git."""
    while (await kit.client.debug.storage())["backlog"] > backlog:
        await wait_all_tasks_blocked(0.01)


def git(folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", "-C", str(folder), *identity, "-c", "maintenance.auto=false", *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def new_repository(folder):
    folder.mkdir()
    git(folder, "init", "--initial-branch=main")
    for name, text in {"kept.txt": "kept\n", "edited.txt": "before\n", ".gitignore": "*.log\n"}.items():
        (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    return folder


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit_files(folder, files):
    """Also all else that is uncommitted."""
    write_files(folder, files)
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "-m", "Work")


def add_submodule(repository, name="lib"):
    library = new_repository(Path(git(repository, "rev-parse", "--absolute-git-dir"), f"source-of-{name}"))
    git(repository, "config", "--global", "protocol.file.allow", "always")
    git(repository, "submodule", "add", str(library), name)
    git(repository, "commit", "-m", "Add a submodule")
    return repository / name


def add_hook(repository, name, script):
    hook = repository / ".git/hooks" / name
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\n{script}\n")
    hook.chmod(0o755)


async def new_worktree(kit, repository, title="Task", **params):
    task, repo = await new_task(kit, title), await kit.client.repo.create(str(repository))
    worktree = await kit.client.worktree.create(task["id"], repo["id"], **params)
    return worktree, Path(worktree["path"])


def assert_no_worktree(kit, repository):
    assert list(rig_of(kit).home.glob("worktrees/*")) == []
    assert "worktrees" not in tables_with_rows(rig_of(kit).db)
    assert git(repository, "worktree", "list", "--porcelain").count("worktree ") == 1


@asynccontextmanager
async def subscribed(kit, **params):
    async with rig_of(kit).open_stream() as stream:
        wire = Wire(stream)
        await wire.send("changes.subscribe", **params)
        await wire.read_all()
        yield wire


def changes_in(messages):
    return [change for message in messages for change in message.get("params", {}).get("changes", [])]
