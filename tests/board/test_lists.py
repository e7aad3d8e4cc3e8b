import os

import pytest
import trio

from eyrie_trio.store.db import rows
from eyrie_trio.store.tables import projects, tasks, visibility
from eyrie_trio.testing import Say
from tests.support.board import ids, new_session, new_task
from tests.support.kit import refused, rig_of

WORK = os.path.abspath("/work")


async def all_pages(kit, method, **params):
    page = await kit.client.call(method, params)
    found = ids(page)
    while "nextCursor" in page:
        page = await kit.client.call(method, {**params, "cursor": page["nextCursor"]})
        found += ids(page)
    return found


async def test_sessions_are_listed_by_latest_activity_across_pages(eyrie_kit):
    made = [await eyrie_kit.session() for _ in range(5)]
    await trio.sleep(1)
    await eyrie_kit.turn(made[1], Say("Hello"))
    await eyrie_kit.client.session.archive(made[3]["id"])
    shown = [made[index]["id"] for index in (1, 4, 2, 0)]
    assert await all_pages(eyrie_kit, "session.list", limit=2) == shown
    shown.insert(2, made[3]["id"])
    assert await all_pages(eyrie_kit, "session.list", limit=2, includeArchived=True) == shown


async def test_the_latest_activity_is_first_after_the_clock_goes_back(eyrie_kit):
    first, second, third = [await eyrie_kit.session() for _ in range(3)]
    an_hour_ago = rig_of(eyrie_kit).now() - 3_600_000
    rig_of(eyrie_kit).db.now = lambda: an_hour_ago
    await eyrie_kit.turn(first, Say("Hello"))
    assert await all_pages(eyrie_kit, "session.list") == [first["id"], third["id"], second["id"]]


async def test_sessions_are_filtered_by_task_project_and_directory(eyrie_kit, tmp_path):
    await eyrie_kit.session()
    task = await new_task(eyrie_kit, working_dir=str(tmp_path))
    session = await new_session(eyrie_kit, task)
    for wanted in ({"taskId": task["id"]}, {"projectId": task["projectId"]}, {"cwd": f"{tmp_path}/work/.."}):
        assert await all_pages(eyrie_kit, "session.list", **wanted) == [session["id"]]


async def test_a_page_goes_on_after_its_last_item_is_deleted(eyrie_kit):
    client = eyrie_kit.client
    made = [(await client.project.create(name))["id"] for name in "abc"]
    page = await client.project.list(limit=1)
    await client.project.delete(made[0])
    assert ids(await client.project.list(cursor=page["nextCursor"])) == made[1:]
    with refused("cursor.invalid"):
        await client.session.list(cursor=page["nextCursor"])


def add_sessions(db, project_id, count, *, archived):
    """Each with a task of its own, as `session.create` with a `cwd` makes them."""
    with db.transaction():
        for _ in range(count):
            task_id = tasks.insert(db, project_id, "Task")
            columns = {"provider_id": "scripted", "cwd": WORK}
            times = {"created_at": db.now(), "updated_at": rows.require(db, "task", task_id, "key")[0]}
            rows.insert(db, "session", task_id=task_id, project_id=project_id, **columns, **times)
            if archived:
                visibility.archive(db, "task", task_id)
    return task_id


@pytest.mark.parametrize("noun", ["session", "task"])
async def test_the_start_of_an_id_lists_what_starts_with_it(eyrie_kit, noun):
    db = rig_of(eyrie_kit).db
    with db.transaction():
        project_id = projects.insert(db, "Project")
    add_sessions(db, project_id, 40, archived=False)
    every_id = ids(await eyrie_kit.client.call(f"{noun}.list", {}))
    for prefix in [*"0123456789abcdef", every_id[0], "%", "_", "*", "'"]:
        found = ids(await eyrie_kit.client.call(f"{noun}.list", {"idPrefix": prefix}))
        assert found == [each for each in every_id if each.startswith(prefix)]


@pytest.mark.parametrize("include_archived", [False, True])
async def test_a_page_costs_the_same_however_much_the_home_holds(eyrie_kit, include_archived):
    db = rig_of(eyrie_kit).db
    with db.transaction():
        project_id = projects.insert(db, "Project")
    task_id = add_sessions(db, project_id, 10, archived=False)
    add_sessions(db, project_id, 10, archived=True)
    queries = [
        *(("session.list", it) for it in ({}, {"projectId": project_id}, {"cwd": WORK})),
        *(("task.list", it) for it in ({}, {"projectId": project_id}, {"status": "done"})),
        ("session.list", {"projectId": project_id, "taskId": task_id}),
        ("task.list", {"projectId": project_id, "parentId": task_id}),
        ("task.list", {"projectId": project_id, "status": "done"}),
        ("task.list", {"idPrefix": task_id[:8]}),
        ("session.list", {"idPrefix": ids(await eyrie_kit.client.session.list(task_id=task_id))[0][:8]}),
    ]

    async def instructions(method, params):
        steps = []
        db.connection.set_progress_handler(lambda: bool(steps.append(1)), 1)
        await eyrie_kit.client.call(method, {**params, "limit": 5, "includeArchived": include_archived})
        db.connection.set_progress_handler(None)
        return len(steps)

    small = [await instructions(*query) for query in queries]
    add_sessions(db, project_id, 300, archived=False)
    add_sessions(db, project_id, 300, archived=True)
    for query, before in zip(queries, small, strict=True):
        assert await instructions(*query) < before * 1.2, query


@pytest.mark.parametrize("cascade", [visibility.archive, visibility.tombstone])
async def test_a_cascade_takes_as_few_statements_however_many_rows_it_reaches(eyrie_kit, cascade):
    db = rig_of(eyrie_kit).db

    def statements(count):
        with db.transaction():
            project_id = projects.insert(db, "Project")
        add_sessions(db, project_id, count, archived=False)
        traced = []
        with db.transaction():
            db.connection.exec_trace = lambda *_: traced.append(1) or True
            cascade(db, "project", project_id)
            db.connection.exec_trace = None
        return len(traced)

    assert 0 < statements(2) == statements(50)
