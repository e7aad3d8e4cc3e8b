"""Two small homes for each format: how they are made, saved and described.

One has something of everything in the log. The other, in `compacted/`, has packed events, compressed raw
files and snapshots.
"""

import io
import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import apsw.shell
import trio
from trio.testing import MockClock

from eyrie_trio.protocol import Timeline, events
from eyrie_trio.server.config import Config
from eyrie_trio.store.db.database import open_database
from eyrie_trio.testing import Ask, Background, Crash, Question, Say, Tool, Wait
from eyrie_trio.testing.kit import open_kit_on
from eyrie_trio.testing.steps import Step
from tests.support.board import git
from tests.support.kit import Emit, first
from tests.undo.support import Command

RELEASED = Path(__file__).with_name("released")
IMAGE = b"\x89PNG a sample"
# A checkout's files before the compacted sample's first turn, and after it.
BEFORE = {"edited.txt": b"before\n", "gone.txt": b"gone\n", "untracked.txt": b"a draft\n"}
AFTER = {"edited.txt": b"after\n", "new/data.bin": b"\0\1", "untracked.txt": b"a second draft\n"}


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


def save(sample):
    with tempfile.TemporaryDirectory() as folder:
        trio.run(_save, Path(folder), sample, _fill, clock=MockClock(autojump_threshold=0))
    with tempfile.TemporaryDirectory() as folder:  # Snapshots wait for git, so they need the real clock.
        trio.run(_save, Path(folder), sample / "compacted", _fill_and_compact)


async def _save(folder, sample, fill):
    sample.mkdir(parents=True)
    async with open_home_in(folder) as kit:
        await fill(kit, sample)
        await kit.restart()
        (sample / "expected.json").write_text(json.dumps(await describe(kit), ensure_ascii=False) + "\n")
    for name in ("agent-events", "uploads", "file-snapshots"):
        if (folder / "home" / name).exists():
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


class _MakeFiles(Step):
    """Leaves exactly these files in the checkout."""

    def __init__(self, top, files):
        self._top, self._files = top, files

    async def _play(self, stage):
        await Command(lambda: set_files(self._top, self._files))._play(stage)


def set_files(top, files):
    for name in {*BEFORE, *AFTER} - files.keys():
        (top / name).unlink(missing_ok=True)
    for name, data in files.items():
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_bytes(data)


async def _fill_and_compact(kit, _sample):
    git(kit.cwd, "init")
    set_files(kit.cwd, BEFORE)
    git(kit.cwd, "add", "edited.txt", "gone.txt")
    git(kit.cwd, "commit", "-m", "First")
    session = await kit.session()
    log = "".join(f"line {number} of the parser's log\n" for number in range(100))
    await kit.turn(session, _MakeFiles(kit.cwd, AFTER), Tool("cat log", log), Say("The parser is done."))
    regretted = await kit.turn(session, _MakeFiles(kit.cwd, AFTER | {"edited.txt": b"wrong\n"}), Say("Oops."))
    await kit.client.session.rewind(session["id"], regretted[0]["runId"])
    await kit.client.session.close(session["id"])
    await kit.client.storage.compact()
