"""Every method of the table, asked about what was deleted and is not yet reaped."""

from collections.abc import Mapping
from typing import get_origin

import pytest
import trio

from eyrie_trio.maintenance.reaper import Reaper
from eyrie_trio.protocol import EyrieError
from eyrie_trio.protocol.methods import METHODS
from eyrie_trio.testing import Ask, Question
from tests.support.board import new_repository, new_session, new_subtask, new_task
from tests.support.kit import first, rig_of

ENTITY_OF = {
    "projectId": "project",
    "taskId": "task",
    "parentId": "task",
    "beforeTaskId": "task",
    "labelId": "label",
    "repoId": "repo",
    "worktreeId": "worktree",
    "sessionId": "session",
    "runId": "run",
    "sinceRunId": "run",
}
# These are looked up within the method's `sessionId`, if it has one, and so go with it.
WITHIN_SESSION = {
    "sinceRunId",
    "runId",
    "throughRunId",
    "beforeRunId",
    "uploadId",
    "approvalId",
    "inputId",
    "callId",
    "toolCallId",
    "queuedId",
}
NEVER_TOMBSTONED = {"providerId", "providerSessionId", "subscriptionId", "clientMessageId", "optionId"}
ARCHIVE = "session.archive"

GONE_WITH = {
    "project": {"project", "task", "label", "worktree", "session", "run"},
    "task": {"task", "worktree", "session", "run"},
    "session": {"session", "run"},
    "label": {"label"},
    "worktree": {"worktree"},
    "repo": {"repo"},
}


async def populate(kit, repository):
    """Ids of one of everything, by parameter, and the task above that task."""
    client = kit.client
    parent = await new_task(kit)
    task = await new_subtask(kit, parent)
    repo = await client.repo.create(str(repository))
    unused_repo = await client.repo.create(str(new_repository(repository.with_name(task["id"]))))
    worktree = await client.worktree.create(task["id"], repo["id"])
    label = await client.label.create(task["projectId"], "bug")
    session = await new_session(kit, task)
    run = await client.turn.start(session["id"], kit.script(Question("Why?"), Ask()))
    input_id = (await first(kit, session, "input.requested"))["inputId"]
    await client.input.respond(session["id"], input_id, {})
    known = {
        **dict.fromkeys(["taskId", "parentId", "beforeTaskId"], task["id"]),
        **dict.fromkeys(["runId", "throughRunId", "beforeRunId", "sinceRunId"], run["id"]),
        "projectId": task["projectId"],
        "labelId": label["id"],
        "repoId": unused_repo["id"],
        "worktreeId": worktree["id"],
        "sessionId": session["id"],
        "inputId": input_id,
        **dict.fromkeys(["callId", "toolCallId"], "call"),
        "approvalId": (await first(kit, session, "approval.requested"))["approvalId"],
        "uploadId": (await client.upload.create(session["id"], b"png", "image/png"))["id"],
        "queuedId": (await client.queue.add(session["id"], "Later"))["queue"]["items"][0]["id"],
    }
    return known, parent


async def never_pass(*_):
    await trio.sleep_forever()


def id_params(method):
    names = {field.name for field in method.params.values() if field.name.endswith("Id")}
    unknown = names - ENTITY_OF.keys() - WITHIN_SESSION - NEVER_TOMBSTONED
    assert not unknown, f"{method.name}: say in ENTITY_OF what {unknown} names"
    return (names - WITHIN_SESSION if "sessionId" in names else names) & ENTITY_OF.keys()


def sample_params(method, known, tmp_path):
    """What the method requires, valid as far as its types say."""
    samples = {
        **known,
        "providerId": "scripted",
        "workingDir": str(tmp_path),
        "path": str(tmp_path / ARCHIVE),
    }
    params = {}
    for field in method.params.values():
        if field.required:
            by_type = b"data" if field.hint is bytes else {} if get_origin(field.hint) is Mapping else "text"
            params[field.name] = samples.get(field.name, by_type)
    return params


@pytest.mark.parametrize("deleted", GONE_WITH)
async def test_every_method_answers_not_found_before_the_reaper_has_run(
    git_kit, repository, tmp_path, monkeypatch, deleted
):
    gone, parent = await populate(git_kit, repository)
    alive, _ = await populate(git_kit, repository)
    await git_kit.client.session.export(alive["sessionId"], str(tmp_path / ARCHIVE))
    db = rig_of(git_kit).db
    sessions_before = set(db.execute("SELECT id FROM sessions"))
    monkeypatch.setattr(Reaper, "_pass", never_pass)
    await git_kit.client.call(
        "worktree.remove" if deleted == "worktree" else f"{deleted}.delete",
        {f"{deleted}Id": parent["id"] if deleted == "task" else gone[f"{deleted}Id"]},
    )

    answers, expected = {}, {}
    for method in METHODS.values():
        for name in id_params(method):
            if ENTITY_OF[name] in GONE_WITH[deleted]:
                own = {key: gone[key] for key in WITHIN_SESSION} if name == "sessionId" else {}
                params = {**sample_params(method, alive | own, tmp_path), name: gone[name]}
                expected[method.name, name] = f"{ENTITY_OF[name]}.notFound"
                try:
                    answers[method.name, name] = await git_kit.client.call(method.name, params)
                except EyrieError as error:
                    answers[method.name, name] = error.code if gone[name] in error.message else error.message

    assert expected
    assert answers == expected
    assert set(db.execute("SELECT id FROM sessions")) >= sessions_before
