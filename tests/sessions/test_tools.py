"""Client tools, grants that outlast a process, what tools return, and stopping one job."""

import trio

from eyrie_trio.protocol import Timeline
from eyrie_trio.protocol.events import ToolCompleted, ToolStarted
from eyrie_trio.testing import Ask, Background, CallTool, Hang, Question, Tool, Wait
from tests.support.invariants import check_log
from tests.support.kit import Emit, first, only, refused, rig_of


async def started(kit, *steps, until):
    session = await kit.session()
    await kit.client.turn.start(session["id"], kit.script(*steps))
    return session, await first(kit, session, until)


async def test_any_client_can_answer_a_call_from_the_snapshot_and_the_first_wins(eyrie_kit):
    session, _ = await started(eyrie_kit, CallTool("open", {"path": "a"}), until="clientTool.requested")
    async with eyrie_kit.connect() as reloaded:
        snapshot = await reloaded.session.snapshot(session["id"])
        [call] = snapshot["clientTools"]
        assert (call["name"], call["input"], snapshot["session"]["pendingRequests"]) == (
            "open",
            {"path": "a"},
            1,
        )
        await reloaded.client_tool.respond(session["id"], call["callId"], "No such file", is_error=True)
    with refused("resource.conflict"):
        await eyrie_kit.client.client_tool.respond(session["id"], call["callId"], "late")
    with refused("clientTool.notFound"):
        await eyrie_kit.client.client_tool.respond(session["id"], "other", "lost")

    result = await first(eyrie_kit, session, "tool.completed")
    assert (result["status"], result["output"]) == ("failed", "No such file")


async def test_an_interrupt_cancels_a_call(eyrie_kit):
    session, _ = await started(eyrie_kit, CallTool("open"), until="clientTool.requested")
    await eyrie_kit.client.turn.interrupt(session["id"])

    events = await eyrie_kit.events(session)
    check_log(events)
    assert [item["status"] for item in Timeline(events).items if item["type"] == "clientTool"] == [
        "cancelled"
    ]


async def test_what_is_allowed_for_a_session_outlasts_its_process_and_goes_no_further(eyrie_kit):
    client = eyrie_kit.client
    session, asked = await started(eyrie_kit, Ask("make"), until="approval.requested")
    await client.approval.respond(session["id"], asked["approvalId"], "allowSession")
    await first(eyrie_kit, session, "run.completed")
    await eyrie_kit.restart()
    assert only(await eyrie_kit.turn(session, Ask("make")), "approval.requested") == []

    fork = await client.session.fork(session["id"])
    await client.session.update(session["id"], cwd=str(eyrie_kit.cwd.parent))
    for elsewhere in (fork, session):
        await eyrie_kit.turn(elsewhere)
        assert rig_of(eyrie_kit).provider.agents[-1].launch.grants == []


async def test_a_grant_that_repeats_a_secret_answer_is_not_stored(eyrie_kit):
    client, steps = eyrie_kit.client, (Question("Key?", secret=True), Ask("login hunter2"))
    session, question = await started(eyrie_kit, *steps, until="input.requested")
    await client.input.respond(session["id"], question["inputId"], {"answer": ["hunter2"]})
    asked = await first(eyrie_kit, session, "approval.requested")
    await client.approval.respond(session["id"], asked["approvalId"], "allowSession")

    assert b"hunter2" not in rig_of(eyrie_kit).db.connection.serialize("main")


async def test_an_edited_input_is_logged_and_goes_only_with_an_allow(eyrie_kit):
    session, asked = await started(eyrie_kit, Ask("rm -r /"), until="approval.requested")
    respond, edited = eyrie_kit.client.approval.respond, {"command": "rm -r build"}
    with refused("validation.failed", "input"):
        await respond(session["id"], asked["approvalId"], "deny", input=edited)
    await respond(session["id"], asked["approvalId"], "allow", input=edited)

    assert (await first(eyrie_kit, session, "approval.resolved"))["input"] == edited


async def test_a_tools_images_become_uploads_and_a_broken_one_a_notice(eyrie_kit):
    broken = Emit(
        ToolStarted("t", "shot", "other", "Shot"),
        ToolCompleted("t", "completed", pictures=[("a", "image/png")]),
    )
    session = await eyrie_kit.session()
    events = await eyrie_kit.turn(session, Tool(images=[b"PNG"]), broken)

    [image] = only(events, "tool.completed")[0]["images"]
    upload = await eyrie_kit.client.upload.get(session["id"], image["uploadId"])
    assert (upload["data"], image["mimeType"]) == (b"PNG", "image/png")
    assert [notice["code"] for notice in only(events, "notice")] == ["image.skipped"]


async def test_a_file_reaches_the_agent_as_text_if_it_is_and_the_log_has_no_path(eyrie_kit):
    client, session = eyrie_kit.client, await eyrie_kit.session()
    files = {"a.csv": (b"\xef\xbb\xbfa,b", "text/csv"), "b.pdf": (b"%PDF", "application/pdf")}
    parts = [
        {"type": "file", "uploadId": (await client.upload.create(session["id"], *file))["id"], "name": name}
        for name, file in files.items()
    ]
    await client.turn.start(session["id"], parts=parts)
    await trio.sleep(1)

    [[table, pdf]] = rig_of(eyrie_kit).provider.agents[0].prompts
    assert (table.text, pdf.text, pdf.data) == ("a,b", None, b"%PDF")
    prompt = (await eyrie_kit.events(session))[0]
    assert (prompt["text"], pdf.path in str(prompt)) == ("[file: a.csv]\n[file: b.pdf]", False)


async def test_one_job_is_stopped_and_the_rest_go_on(eyrie_kit):
    jobs = [Background(Wait(), title=title) for title in ("server", "watcher")]
    session, _ = await started(eyrie_kit, *jobs, Tool("build", seconds=99), until="run.started")
    await trio.sleep(1)
    server, _watcher, build = (
        call["toolCallId"] for call in only(await eyrie_kit.events(session), "tool.started")
    )
    await eyrie_kit.client.tool.stop(session["id"], server)

    calls = [item for item in Timeline(await eyrie_kit.events(session)).items if item["type"] == "tool"]
    assert [call["status"] for call in calls] == ["cancelled", "running", "running"]
    for call_id, code in [(server, "tool.notFound"), (build, "resource.conflict")]:
        with refused(code):
            await eyrie_kit.client.tool.stop(session["id"], call_id)


async def test_a_job_that_will_not_stop_fails_the_request_in_time(eyrie_kit):
    session, job = await started(eyrie_kit, Background(Hang(), title="deaf"), until="tool.started")
    await trio.sleep(1)
    with refused("provider.failed", "did not answer"):
        await eyrie_kit.client.tool.stop(session["id"], job["toolCallId"])


async def test_a_call_has_one_claim_which_lapses_with_its_connection(eyrie_kit):
    session, _ = await started(eyrie_kit, CallTool("open"), until="clientTool.requested")
    named = session["id"], (await first(eyrie_kit, session, "clientTool.requested"))["callId"]
    async with eyrie_kit.connect() as window:
        assert await window.client_tool.claim(*named) == {"attempt": 1}
        for client in (window, eyrie_kit.client):
            with refused("resource.conflict"):
                await client.client_tool.claim(*named)
    assert (await first(eyrie_kit, session, "clientTool.released"))["callId"] == named[1]

    async with eyrie_kit.connect() as window:
        assert await window.client_tool.claim(*named) == {"attempt": 2}
        await eyrie_kit.client.client_tool.respond(*named, "An answer needs no claim.")
    await first(eyrie_kit, session, "run.completed")
    with refused("resource.conflict"):
        await eyrie_kit.client.client_tool.claim(*named)

    events = await eyrie_kit.events(session)
    assert len(only(events, "clientTool.released")) == 1
    calls = [item for item in Timeline(events).items if item["type"].startswith("clientTool")]
    assert [call["status"] for call in calls] == ["resolved"]
