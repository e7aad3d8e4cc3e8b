"""Merging the base in, pushing, deleting a branch, and keeping all that apart from the turns."""

import pytest
import trio

from eyrie_trio.testing import CallTool, Say, Wait
from tests.support.board import (
    add_hook,
    changes_in,
    commit_files,
    git,
    new_task,
    new_worktree,
    subscribed,
    write_files,
)
from tests.support.kit import first, only, refused

TOOLS = [{"name": "land", "description": "Lands the work.", "inputSchema": {"type": "object"}}]


@pytest.fixture
async def work(git_kit, repository):
    git(repository, "config", "user.name", "User")
    git(repository, "config", "user.email", "user@example.com")
    worktree, folder = await new_worktree(git_kit, repository, branch="work")
    return git_kit.client.worktree, worktree["id"], folder


@pytest.fixture
def remote(repository):
    bare = repository.with_name("remote.git")
    git(repository, "init", "--bare", str(bare))
    git(repository, "remote", "add", "origin", str(bare))
    return bare


def diverge(repository, folder):
    commit_files(repository, {"edited.txt": "theirs\n", "new.txt": "new\n"})
    commit_files(folder, {"edited.txt": "ours\n"})


async def refusal(request):
    with refused("resource.conflict") as caught:
        await request
    return caught.value.data["reason"], caught.value.data["paths"]


async def test_a_sync_merges_whatever_the_settings_and_keeps_uncommitted_work(work, repository):
    worktree, worktree_id, folder = work
    git(repository, "config", "merge.ff", "only")
    git(repository, "config", "branch.work.mergeOptions", "--squash")
    commit_files(repository, {"new.txt": "new\n"})
    commit_files(folder, {"edited.txt": "ours\n"})
    write_files(folder, {"kept.txt": "mine\n"})
    status = await worktree.sync(worktree_id)
    assert (status["behind"], status["uncommitted"], "merging" in status) == (0, 1, False)
    assert git(folder, "log", "-1", "--format=%H %s") == f"{status['head']} Merge main into work"
    assert await worktree.sync(worktree_id) == status


@pytest.mark.parametrize("name", ["edited.txt", "new.txt", "secret.log", "staged.txt"])
async def test_a_sync_overwrites_nothing_that_is_uncommitted_or_ignored(work, repository, name):
    worktree, worktree_id, folder = work
    commit_files(repository, dict.fromkeys(["edited.txt", "new.txt", "secret.log"], "theirs\n"))
    commit_files(folder, {"kept.txt": "ours\n"})
    write_files(folder, {name: "mine\n"})
    if name == "staged.txt":
        git(folder, "add", name)
    assert await refusal(worktree.sync(worktree_id)) == ("inTheWay", [str(folder / name)])
    assert (folder / name).read_text() == "mine\n"


async def test_a_conflict_is_committed_only_once_its_markers_are_gone(work, repository):
    worktree, worktree_id, folder = work
    example = "<<<<<<< HEAD\nThe file shows what markers look like.\n"
    commit_files(repository, {"edited.txt": f"{example}\n\n\ntheirs\n"})
    commit_files(folder, {"edited.txt": f"{example}\n\n\nours\n"})
    conflicts = [str(folder / "edited.txt")]
    status = await worktree.sync(worktree_id)
    assert (status["merging"], status["conflicts"]) == (True, conflicts)
    assert await refusal(worktree.commit(worktree_id, "Merge")) == ("conflicts", conflicts)
    assert await refusal(worktree.sync(worktree_id)) == ("unfinished", conflicts)
    write_files(folder, {"edited.txt": f"{example}both\n"})
    await worktree.commit(worktree_id, "Merge")
    status = await worktree.status(worktree_id)
    assert (status["behind"], status["uncommitted"], status.keys() & {"merging", "conflicts"}) == (
        0,
        0,
        set(),
    )


async def test_staging_a_file_does_not_hide_its_markers(work, repository):
    worktree, worktree_id, folder = work
    diverge(repository, folder)
    conflicts = (await worktree.sync(worktree_id))["conflicts"]
    git(folder, "add", "--all")
    assert (await worktree.status(worktree_id))["conflicts"] == conflicts
    assert await refusal(worktree.commit(worktree_id, "Merge")) == ("conflicts", conflicts)


@pytest.mark.parametrize("way", ["separator", "ancestor", "short markers", "moved"])
async def test_a_marker_is_found_whatever_its_kind_length_or_file(work, repository, way):
    worktree, worktree_id, folder = work
    if way == "short markers":
        commit_files(folder, {".gitattributes": "* conflict-marker-size=4\n"})
    diverge(repository, folder)
    await worktree.sync(worktree_id)
    file = folder / "edited.txt"
    if way == "moved":
        file = file.rename(folder / "moved.txt")
    elif marker := {"separator": "=======", "ancestor": "||||||| base"}.get(way):
        file.write_text(f"ours\n{marker}\ntheirs\n")
    assert await refusal(worktree.commit(worktree_id, "Merge")) == ("conflicts", [str(file)])


async def test_the_underlined_titles_of_both_sides_are_no_markers(work, repository):
    worktree, worktree_id, folder = work
    ours, theirs = "Install\n=======\n", "License\n=======\n"
    commit_files(repository, {"edited.txt": theirs})
    commit_files(folder, {"edited.txt": ours})
    assert (await worktree.sync(worktree_id))["merging"]
    write_files(folder, {"edited.txt": ours + theirs})
    await worktree.commit(worktree_id, "Merge")
    assert git(folder, "show", "HEAD:edited.txt") == (ours + theirs).strip()


async def test_a_binary_conflict_needs_a_choice_and_a_deleted_file_does_not(work, repository):
    worktree, worktree_id, folder = work
    commit_files(repository, {"image": "\0theirs", "kept.txt": "theirs\n"})
    (folder / "kept.txt").unlink()
    commit_files(folder, {"image": "\0ours"})
    assert len((await worktree.sync(worktree_id))["conflicts"]) == 2
    (folder / "kept.txt").unlink()
    write_files(folder, {"later.txt": "later\n"})
    assert await refusal(worktree.commit(worktree_id, "Merge")) == ("conflicts", [str(folder / "image")])
    await worktree.commit(worktree_id, "Merge", paths=["image"])
    assert (git(folder, "show", "HEAD:image"), git(folder, "status", "-s")) == ("\0ours", "?? later.txt")


async def test_an_abort_keeps_other_work_and_saves_what_it_takes_back(work, repository):
    worktree, worktree_id, folder = work
    diverge(repository, folder)
    write_files(folder, {"kept.txt": "mine\n", "notes.txt": "mine\n"})
    before = await worktree.status(worktree_id)
    await worktree.sync(worktree_id)
    git(folder, "add", "--all")
    write_files(folder, {"edited.txt": "half resolved\n", "new.txt": "edited\n"})
    assert await worktree.sync(worktree_id, abort=True) == before
    assert git(repository, "show", f"refs/eyrie/aborted/{worktree_id}:edited.txt") == "half resolved"
    assert await refusal(worktree.sync(worktree_id, abort=True)) == ("notMerging", [])


async def test_work_that_was_squashed_does_not_conflict_with_itself(work, repository):
    worktree, worktree_id, folder = work
    commit_files(folder, {"edited.txt": "first\n"})
    await worktree.merge(worktree_id, squash=True)
    commit_files(folder, {"edited.txt": "second\n"})
    status = await worktree.sync(worktree_id)
    assert (status["behind"], "merging" in status) == (0, False)
    await worktree.merge(worktree_id, squash=True)
    assert (repository / "edited.txt").read_text() == "second\n"


async def test_hooks_run_only_in_a_trusted_project_and_a_refusal_leaves_no_merge(
    work, git_kit, repository, remote
):
    worktree, worktree_id, folder = work
    commit_files(folder, {"edited.txt": "ours\n"})
    commit_files(repository, {"one.txt": "1\n"})
    for name in ("pre-merge-commit", "post-merge", "pre-push"):
        add_hook(repository, name, f"touch '{repository}/ran.log'; echo Refused >&2; exit 1")
    await worktree.sync(worktree_id)
    await worktree.push(worktree_id)
    assert not (repository / "ran.log").exists()
    [project] = (await git_kit.client.project.list())["items"]
    await git_kit.client.project.update(project["id"], trusted=True)
    commit_files(repository, {"two.txt": "2\n"})
    before = await worktree.status(worktree_id)
    for request in (worktree.sync, worktree.push):
        with refused("git.failed", "Refused"):
            await request(worktree_id)
    assert await worktree.status(worktree_id) == before


async def test_a_push_sets_the_upstream_and_never_forces(work, repository, remote):
    worktree, worktree_id, folder = work
    git(repository, "config", "remote.origin.push", "+refs/heads/*:refs/heads/*")
    commit_files(folder, {"edited.txt": "ours\n"})
    pushed = await worktree.push(worktree_id)
    assert pushed == {"remote": "origin", "branch": "work", "commit": git(folder, "rev-parse", "HEAD")}
    git(folder, "commit", "--amend", "-m", "Rewritten")
    status = await worktree.status(worktree_id)
    assert (status["upstream"], status["unpushed"]) == ("origin/work", 1)
    with refused("git.failed", "rejected"):
        await worktree.push(worktree_id)
    assert (
        git(remote, "for-each-ref", "--format=%(objectname) %(refname:short)") == f"{pushed['commit']} work"
    )
    for name in ("--force", str(remote)):
        with refused("validation.failed", "remote must name"):
            await worktree.push(worktree_id, remote=name)


async def test_a_push_counts_in_a_clone_that_fetches_only_one_branch(work, repository, remote):
    worktree, worktree_id, folder = work
    git(repository, "remote", "set-branches", "origin", "main")
    for text in ("first\n", "second\n"):
        await worktree.push(worktree_id)
        commit_files(folder, {"edited.txt": text})
        status = await worktree.status(worktree_id)
        assert (status["upstream"], status["unpushed"]) == ("origin/work", 1)
    await worktree.push(worktree_id)
    assert await worktree.remove(worktree_id, delete_branch=True) == {"deletedBranch": "work"}


async def test_a_push_asks_nobody_for_a_password(work, repository):
    worktree, worktree_id, _folder = work
    add_hook(repository, "ask", f"touch '{repository}/asked'")
    git(repository, "config", "core.askPass", str(repository / ".git/hooks/ask"))

    async def demand_a_password(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n")

    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    git(repository, "remote", "add", "web", f"http://127.0.0.1:{listener.socket.getsockname()[1]}/a.git")
    git(repository, "config", "remote.web.proxy", "")
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, demand_a_password, [listener])
        with refused("git.failed", "(?i)username|password"):
            await worktree.push(worktree_id)
        nursery.cancel_scope.cancel()
    assert not (repository / "asked").exists()


@pytest.mark.parametrize("way", ["merge", "squash", "squash and sync", "squash elsewhere", "push"])
async def test_a_branch_is_deleted_only_once_its_work_is_elsewhere(work, git_kit, repository, remote, way):
    worktree, worktree_id, folder = work
    git(repository, "branch", "release")
    commit_files(folder, {"edited.txt": "ours\n"})
    await new_worktree(git_kit, repository, base_ref="work")  # Another task's branch does not count.
    assert await refusal(worktree.remove(worktree_id, delete_branch=True)) == ("notLanded", [])
    if way == "push":
        await worktree.push(worktree_id)
    else:
        await worktree.merge(worktree_id, squash="squash" in way, into="release" if "else" in way else None)
    if "sync" in way:
        await worktree.sync(worktree_id)
    assert await worktree.remove(worktree_id, delete_branch=True) == {"deletedBranch": "work"}
    assert git(repository, "branch", "--list", "work") == ""


async def test_a_branch_stays_if_the_teardown_commits_to_it(work, git_kit, repository):
    worktree, worktree_id, _folder = work
    repo_id = (await worktree.get(worktree_id))["repoId"]
    await git_kit.client.repo.update(repo_id, teardown="git commit --allow-empty -m Late")
    assert "deletedBranch" not in await worktree.remove(worktree_id, delete_branch=True)
    assert git(repository, "log", "-1", "--format=%s", "work") == "Late"


async def test_a_turn_at_work_refuses_each_change_and_subscribers_hear_of_the_others(work, git_kit, remote):
    worktree, worktree_id, folder = work
    write_files(folder, {"edited.txt": "half"})
    session = await git_kit.client.session.create("scripted", cwd=str(folder))
    await git_kit.client.turn.start(session["id"], git_kit.script(Wait()))
    changes = [lambda it: worktree.commit(it, "Work"), worktree.sync, worktree.merge]
    for change in changes:
        assert await refusal(change(worktree_id)) == ("runOpen", [])
    await git_kit.client.turn.interrupt(session["id"])
    async with subscribed(git_kit) as wire:
        for change in (*changes, worktree.push):
            await change(worktree_id)
            assert worktree_id in [each["id"] for each in changes_in(await wire.read_all())]


@pytest.mark.parametrize("waits_for_a_tool", [False, True])
async def test_no_turn_starts_or_goes_on_in_the_middle_of_a_commit(
    work, git_kit, repository, waits_for_a_tool
):
    worktree, worktree_id, folder = work
    client = git_kit.client
    session = await client.session.create("scripted", cwd=str(folder), tools=TOOLS)
    await client.project.update(session["projectId"], trusted=True)
    add_hook(repository, "pre-commit", "touch begun.log; sleep 0.5")
    write_files(folder, {"edited.txt": "ours\n"})
    if waits_for_a_tool:
        await client.turn.start(session["id"], git_kit.script(CallTool("land"), Say("Done")))
        call = await first(git_kit, session, "clientTool.requested")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(worktree.commit, worktree_id, "Landed")
        while not (folder / "begun.log").exists():  # noqa: ASYNC110 (only the hook can tell)
            await trio.sleep(0.01)
        if waits_for_a_tool:
            await client.client_tool.respond(session["id"], call["callId"], "OK")
        else:
            await client.turn.start(session["id"], "Hello")
        await first(git_kit, session, "message.completed")
        assert git(folder, "log", "-1", "--format=%s") == "Landed"


async def test_a_rewind_waits_for_a_commit_that_is_under_way(work, git_kit, repository):
    worktree, worktree_id, folder = work
    session = await git_kit.client.session.create("scripted", cwd=str(folder))
    await git_kit.client.project.update(session["projectId"], trusted=True)
    events = await git_kit.turn(session, Say("Hello"))
    add_hook(repository, "pre-commit", "touch begun.log; sleep 1")
    write_files(folder, {"edited.txt": "ours\n"})
    async with trio.open_nursery() as nursery:
        nursery.start_soon(worktree.commit, worktree_id, "Landed")
        while not (folder / "begun.log").exists():  # noqa: ASYNC110 (only the hook can tell)
            await trio.sleep(0.01)
        await git_kit.client.session.rewind(session["id"], events[0]["runId"])
        assert git(folder, "log", "-1", "--format=%s") == "Landed"


@pytest.mark.parametrize("abort", [False, True])
async def test_a_sync_during_a_client_tool_is_not_the_agents_edit(work, git_kit, repository, abort):
    worktree, worktree_id, folder = work
    client = git_kit.client
    diverge(repository, folder)
    if abort:
        await worktree.sync(worktree_id)
    session = await client.session.create("scripted", cwd=str(folder), tools=TOOLS)
    run = await client.turn.start(session["id"], git_kit.script(CallTool("land")))
    call = await first(git_kit, session, "clientTool.requested")
    write_files(folder, {"kept.txt": "by the call\n"})
    await worktree.sync(worktree_id, abort=abort)
    synced = (folder / "edited.txt").read_text()
    await client.client_tool.respond(session["id"], call["callId"], "OK")
    [changed] = only([event async for event in client.follow_run(run)], "files.changed")
    assert [file["path"] for file in changed["files"]] == [str(folder / "kept.txt")]
    await client.session.rewind(session["id"], run["id"])
    assert [(folder / name).read_text() for name in ("kept.txt", "edited.txt")] == ["kept\n", synced]


async def test_a_repeated_key_gives_the_same_task_and_worktree_even_at_once(git_kit, repository):
    client, made = git_kit.client, []
    project_id, repo = (await new_task(git_kit))["projectId"], await client.repo.create(str(repository))
    task = await client.task.create(project_id, "Once", idempotency_key="task")
    assert await client.task.create(project_id, "Once", idempotency_key="task") == task

    async def create():
        made.append((await client.worktree.create(task["id"], repo["id"], idempotency_key="tree"))["id"])

    async with trio.open_nursery() as nursery:
        nursery.start_soon(create)
        nursery.start_soon(create)
    await git_kit.restart()
    await create()
    assert made == made[:1] * 3
    with refused("resource.conflict", "different request"):
        await client.worktree.create(task["id"], repo["id"], branch="other", idempotency_key="tree")
