"""A small home with something of everything: how it is made, saved and described."""

import io
import json
import shutil
from contextlib import closing
from pathlib import Path

import apsw.shell
import trio

from eyrie_trio.protocol import Timeline, events
from eyrie_trio.server.config import Config
from eyrie_trio.store.db.database import open_database
from eyrie_trio.testing import Ask, Background, Crash, Question, Say, Tool, Wait
from eyrie_trio.testing.kit import open_kit_on
from tests.support.kit import Emit, first

RELEASED = Path(__file__).with_name("released")
IMAGE = b"\x89PNG a sample"


def open_home_in(folder):
    return open_kit_on(folder, Config(), lambda now: open_database(str(folder / "home/eyrie.db"), now=now))


async def describe(kit):
    """All that a client can see of the home."""
    client = kit.client
    sessions = (await client.session.list(include_archived=True))["items"]
    return {
        "projects": (await client.project.list())["items"],
        "tasks": (await client.task.list())["items"],
        "labels": (await client.label.list())["items"],
        "sessions": {session["id"]: await _describe_session(kit, session) for session in sessions},
        "search": (await client.search.query("parser", include_archived=True))["items"],
    }


async def _describe_session(kit, session):
    runs = (await kit.client.run.list(session["id"]))["items"]
    return {
        "session": session,
        "runs": runs,
        "timeline": Timeline(await kit.events(session, "settled")).items,
        "rawLines": [len((await kit.client.debug.raw(session["id"], run["id"]))["items"]) for run in runs],
    }


async def save(folder, sample):
    sample.mkdir(parents=True)
    async with open_home_in(folder) as kit:
        await _fill(kit, sample)
        await kit.restart()
        (sample / "expected.json").write_text(json.dumps(await describe(kit), ensure_ascii=False) + "\n")
    for name in ("agent-events", "uploads"):
        shutil.copytree(folder / "home" / name, sample / "home" / name)
    with closing(apsw.Connection(str(folder / "home/eyrie.db"))) as connection:
        (sample / "eyrie.sql").write_text(_dump(connection))


def _dump(connection):
    apsw.shell.Shell(db=connection, stdout=(output := io.StringIO())).process_command(".dump")
    # Its header comments name the machine and the user.
    statements = [line for line in output.getvalue().splitlines() if not line.startswith("--")]
    first_pragmas = [
        f"PRAGMA {name}={connection.pragma(name)};" for name in ("auto_vacuum", "application_id")
    ]
    return "\n".join([*first_pragmas, *statements, ""])


async def _fill(kit, sample):
    client = kit.client
    project = await client.project.create("Parser", trusted=True)
    parent = await client.task.create(project["id"], "Release", priority=2)
    task = await client.task.create(project["id"], "Fix the parser", parent_id=parent["id"], working_dir="/")
    await client.task.add_label(
        task["id"], (await client.label.create(project["id"], "bug", color="red"))["id"]
    )
    await client.provider.add("mine", kind="scripted", config={"args": ["--fast"]})
    session = await client.session.create("scripted", task_id=task["id"], session_config={"mode": "plan"})

    await _play_interactive_turn(kit, session)
    await client.session.export(session["id"], str(sample / "session.eyrie"))
    await client.session.archive((await client.session.fork(session["id"]))["id"])
    await kit.turn(session, Background(Tool("serve", "listening", seconds=5)), Wait(1))
    await trio.sleep(10)
    await client.turn.start(session["id"], kit.script(Say("Cut ", "short", complete=False), Wait(1), Crash()))
    await client.queue.add(session["id"], "Then run the tests")
    await trio.sleep(10)


async def _play_interactive_turn(kit, session):
    client, session_id = kit.client, session["id"]
    upload = await client.upload.create(session_id, IMAGE, "image/png")
    script = kit.script(
        Say("Hmm.", role="reasoning"),
        Emit(events.MessageDelta("assistant", "Abandoned"), events.MessageRetracted("assistant")),
        Emit(events.PlanUpdated([{"text": "Look", "status": "completed"}]), events.ContextUpdated(10, 100)),
        Ask("grep parser", "parser.py"),
        Question("Token?", secret=True),
        Say("The parser ", "handles 存储.", every=0.3),
    )
    parts = [{"type": "text", "text": script}, {"type": "image", "uploadId": upload["id"]}]
    await client.turn.start(session_id, parts=parts, idempotency_key="first")
    approval = await first(kit, session, "approval.requested")
    await client.approval.respond(session_id, approval["approvalId"], "allow")
    request = await first(kit, session, "input.requested")
    await client.input.respond(session_id, request["inputId"], {"answer": ["hunter2"]})
    await first(kit, session, "run.completed")
