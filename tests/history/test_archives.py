import hashlib
import json
import os
import zipfile

import pytest

from eyrie_trio.protocol import EyrieError, limits
from eyrie_trio.protocol.events import MessageCompleted, MessageRetracted, PlanUpdated, SessionUpdated
from eyrie_trio.testing import open_kit
from eyrie_trio.testing.steps import Ask, Background, Say, Tool, Wait
from tests.history.support import PNG, count, last_agent, say, settle, show_image, timeline, transcript_given
from tests.support.kit import Emit, first, only, refused, rig_of


@pytest.fixture
async def empty(tmp_path, autojump_clock):
    async with open_kit(tmp_path / "empty") as kit:
        yield kit


@pytest.fixture
async def session(kit):
    session = await kit.session()
    await show_image(kit, session)
    await kit.turn(
        session,
        Emit(MessageCompleted("assistant", "Oops", "x"), MessageRetracted("assistant", "x")),
        Emit(PlanUpdated([{"text": "Store it", "status": "pending"}]), SessionUpdated(mode="full")),
        Tool("ls", "a.txt"),
        Background(Tool("serve", seconds=5)),
        Say("存", "储", every=1),
    )
    await settle()
    return session


@pytest.fixture
async def archive(kit, session, tmp_path):
    await kit.client.session.export(session["id"], str(tmp_path / "a.eyrie"))
    return tmp_path / "a.eyrie"


def rewrite(path, change, *, reseal=False):
    """Changes the entries, by name. With `reseal` the digests are made to agree."""
    with zipfile.ZipFile(path) as zipped:
        entries = {name: zipped.read(name) for name in zipped.namelist()}
    change(entries)
    if reseal:
        manifest = json.loads(entries.pop("manifest.json"))
        manifest["sha256"] = {name: hashlib.sha256(data).hexdigest() for name, data in entries.items()}
        entries["manifest.json"] = json.dumps(manifest)
    with zipfile.ZipFile(path, "w") as zipped:
        for name, data in entries.items():
            zipped.writestr(name, data)


def rewrite_events(path, change):
    def apply(entries):
        events = [json.loads(line) for line in entries["events.jsonl"].splitlines()]
        change(events)
        entries["events.jsonl"] = "\n".join(map(json.dumps, events)).encode()

    rewrite(path, apply, reseal=True)


async def assert_refused_whole(kit, path, reason, code="validation.failed"):
    with refused(code, reason):
        await kit.client.session.import_(str(path))
    await settle()
    assert [count(kit, table) for table in ("projects", "tasks", "sessions", "events")] == [0, 0, 0, 0]
    assert not list(rig_of(kit).home.glob("uploads/*"))


async def test_an_empty_home_gets_the_same_timeline_and_images_and_can_go_on(kit, empty, session, archive):
    imported = await empty.client.session.import_(str(archive))
    items = await timeline(empty, imported)
    assert items == await timeline(kit, session)
    assert items[0]["parts"][0]["data"] == PNG
    assert (imported["cwd"], imported["title"]) == (session["cwd"], "[image: image/png]")
    assert (await empty.client.search.query("存储"))["items"][0]["sessionId"] == imported["id"]

    await say(empty, imported, "Go on")
    assert last_agent(empty).launch.resume is None
    assert "[assistant]\n存储" in transcript_given(empty)


async def test_an_import_has_new_ids_and_never_takes_its_mode_from_the_archive(kit, session, archive):
    imported = await kit.client.session.import_(str(archive), task_id=session["taskId"])
    assert (imported["taskId"], imported["sessionConfig"]) == (session["taskId"], {"mode": "ask"})
    assert "providerSessionId" not in imported
    old, new = [{event["runId"] for event in await kit.events(each)} for each in (session, imported)]
    assert len(old) == len(new)
    assert not old & new


async def test_an_archive_keeps_metadata_and_instructions(kit, empty, tmp_path):
    kept = {"metadata": {"card": {"id": 7}}, "instructions": "Be brief."}
    exported = await kit.client.session.export((await kit.session(**kept))["id"], str(tmp_path / "a"))
    assert (await empty.client.session.import_(exported["path"])).items() >= kept.items()


async def test_an_archive_holds_no_secret_of_an_mcp_server(kit, session):
    server = {"name": "db", "command": "db-mcp", "env": {"TOKEN": "hunter2"}}
    await kit.client.session.update(session["id"], mcp_servers=[server])
    await say(kit, session, "Use the server")
    exported = await kit.client.session.export(session["id"], str(kit.cwd / "a"))
    with zipfile.ZipFile(exported["path"]) as zipped:
        content = b"".join(map(zipped.read, zipped.namelist()))
    assert (b"Use the server" in content, b"hunter2" in content) == (True, False)


async def test_a_run_that_was_open_at_the_export_arrives_interrupted(kit, empty, tmp_path, autojump_clock):
    session = await kit.session()
    await kit.client.turn.start(session["id"], kit.script(Ask("rm x")))
    await first(kit, session, "approval.requested")
    autojump_clock.autojump_threshold = 60  # Or the agent loses patience while the file is being synced.
    exported = await kit.client.session.export(session["id"], str(tmp_path / "a"))
    imported = await empty.client.session.import_(exported["path"])
    autojump_clock.autojump_threshold = 0
    assert (imported["status"], imported["lastRunStatus"]) == ("idle", "interrupted")
    assert only(await timeline(empty, imported), "approval")[0]["status"] == "cancelled"


async def test_a_session_with_no_events_travels_too(kit, empty, tmp_path):
    exported = await kit.client.session.export((await kit.session())["id"], str(tmp_path / "a"))
    imported = await empty.client.session.import_(exported["path"])
    assert (await empty.turn(imported, Wait(1)))[-1]["status"] == "completed"
    assert transcript_given(empty) is None


async def test_a_directory_that_is_not_here_must_be_replaced(kit, empty, archive):
    kit.cwd.rmdir()
    await assert_refused_whole(empty, archive, "Give a cwd", "workingDir.missing")
    assert (await empty.client.session.import_(str(archive), cwd=str(empty.cwd)))["cwd"] == str(empty.cwd)


@pytest.mark.parametrize("form", ["archive", "markdown"])
async def test_an_export_never_overwrites(kit, session, form):
    (kit.cwd / "mine").write_text("keep")
    with refused("resource.conflict", "never overwrites"):
        await kit.client.session.export(session["id"], str(kit.cwd / "mine"), format=form)
    assert [path.read_text() for path in kit.cwd.iterdir()] == ["keep"]


async def test_a_failed_export_leaves_no_file(kit, session):
    next(rig_of(kit).home.glob("uploads/*/*")).unlink()
    with refused("storage.failed", "upload"):
        await kit.client.session.export(session["id"], str(kit.cwd / "a"))
    assert not list(kit.cwd.iterdir())


async def test_paths_are_absolute_and_name_plain_files(kit, session):
    os.mkfifo(kit.cwd / "pipe")
    for path in ("relative", str(kit.cwd / "none/a")):
        with refused("validation.failed", "path"):
            await kit.client.session.export(session["id"], path)
    for path in ("relative", str(kit.cwd), str(kit.cwd / "pipe")):
        with refused("validation.failed", "path"):
            await kit.client.session.import_(path)


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
async def test_a_cut_archive_is_refused(empty, archive, share):
    archive.write_bytes(archive.read_bytes()[: int(archive.stat().st_size * share)])
    await assert_refused_whole(empty, archive, "cut short")


async def test_no_changed_byte_imports_anything_else_or_faults(kit, empty, session, archive):
    whole, expected, refusals = archive.read_bytes(), await timeline(kit, session), set()
    for position in range(0, len(whole), 7):
        archive.write_bytes(whole[:position] + bytes([whole[position] ^ 0xFF]) + whole[position + 1 :])
        try:
            assert await timeline(empty, await empty.client.session.import_(str(archive))) == expected
        except EyrieError as error:
            refusals.add(error.code)
    assert refusals - {"limit.exceeded"} == {"validation.failed"}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda e: e.update({"events.jsonl": e["events.jsonl"].replace(b"a.txt", b"b.txt")}), "altered"),
        (lambda e: e.update({name: b"other" for name in e if name.startswith("uploads/")}), "altered"),
        (lambda e: e.pop("session.json"), "altered"),
        (lambda e: e.pop("manifest.json"), "has no manifest"),
        (lambda e: e.update({"manifest.json": b'{"format": "eyrie-session", "version": 2}'}), "newer"),
    ],
)
async def test_an_altered_or_newer_archive_is_refused(empty, archive, change, reason):
    rewrite(archive, change)
    await assert_refused_whole(empty, archive, reason)


@pytest.mark.parametrize(
    "name", ["../escaped", "uploads/../../escaped", "{}/escaped", "uploads\\..\\escaped"]
)
async def test_an_entry_that_names_a_path_outside_is_refused(empty, archive, tmp_path, name):
    rewrite(archive, lambda entries: entries.update({name.format(tmp_path): b"x"}), reseal=True)
    await assert_refused_whole(empty, archive, "path outside")
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda events: events.pop(5), "event 6 is missing"),
        (lambda events: events.append([]), "must be a map"),
        (lambda events: events[0].update(text=1), "in event 1, text must be a string"),
        (lambda events: events[0].update(createdAt=-1), "createdAt"),
        (lambda events: events[0]["parts"][0].update(uploadId="../../lock"), "has no uploads/"),
        (lambda events: events[0]["parts"][0].pop("mimeType"), "mimeType"),
        (lambda events: events[0].update(type="later.type"), "outside any run"),
        (lambda events: events[1].update(kind="control"), "starts wrongly"),
        (lambda events: events.__delitem__(slice(1, None)), "never starts"),
        (lambda events: only(events, "tool.completed")[-1].update(toolCallId="x"), "does not follow"),
        (lambda events: only(events, "tool.completed")[-1].update(openedSeq=1), "does not follow"),
    ],
)
async def test_a_log_that_no_daemon_wrote_is_refused(empty, archive, change, reason):
    rewrite_events(archive, change)
    await assert_refused_whole(empty, archive, reason)


async def test_an_event_of_a_later_version_is_kept(empty, archive):
    rewrite_events(
        archive, lambda events: only(events, "plan.updated")[0].update(type="later.type", more=[1])
    )
    events = await empty.events(await empty.client.session.import_(str(archive)))
    assert only(events, "later.type")[0]["more"] == [1]


async def test_a_field_of_a_later_version_survives_import_fork_and_export(empty, archive, tmp_path):
    later = {"title": 1, "more": {"deep": [None]}, "none": None}

    def places(events):
        return [events[0], events[0]["parts"][0], only(events, "plan.updated")[0]["steps"][0]]

    rewrite_events(archive, lambda events: [place.update(later) for place in places(events)])
    fork = await empty.client.session.fork((await empty.client.session.import_(str(archive)))["id"])
    await empty.client.session.export(fork["id"], str(tmp_path / "again.eyrie"))
    again = await empty.client.session.import_(str(tmp_path / "again.eyrie"))

    assert all(place.items() >= later.items() for place in places(await empty.events(again)))
    assert (await empty.client.search.query("存储"))["items"]


@pytest.mark.parametrize("limit", ["ARCHIVE_BYTES_MAX", "ARCHIVE_ENTRIES_MAX", "ARCHIVE_EVENT_BYTES_MAX"])
async def test_an_archive_over_a_limit_is_refused(empty, archive, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    await assert_refused_whole(empty, archive, "at most", "limit.exceeded")


async def test_an_event_with_too_many_values_is_refused_but_text_is_one_value(empty, archive, monkeypatch):
    def later(more):
        rewrite_events(archive, lambda events: events[-2].update(more=more))

    monkeypatch.setattr(limits, "ARCHIVE_VALUES_MAX", 100)
    later([[]] * 100)
    await assert_refused_whole(empty, archive, "100 values", "limit.exceeded")
    later('\\",[{' * 100)
    await empty.client.session.import_(str(archive))


async def test_attached_files_and_tools_images_travel_with_forks_and_archives(kit, empty, tmp_path):
    session = await kit.session()
    upload = await kit.client.upload.create(session["id"], b"%PDF", "application/pdf")
    script = {"type": "text", "text": kit.script(Tool("screenshot", images=[PNG]))}
    await say(kit, session, parts=[{"type": "file", "uploadId": upload["id"]}, script])
    fork = await kit.client.session.fork(session["id"])
    await kit.client.session.delete(session["id"])
    await settle()
    exported = await kit.client.session.export(fork["id"], str(tmp_path / "a"))
    imported = await empty.client.session.import_(exported["path"])

    events = await empty.events(imported)
    named = [events[0]["parts"][0], *only(events, "tool.completed")[0]["images"]]
    uploads = [await empty.client.upload.get(imported["id"], each["uploadId"]) for each in named]
    assert [(each["mimeType"], each["data"]) for each in uploads] == [
        ("application/pdf", b"%PDF"),
        ("image/png", PNG),
    ]
