"""What is Codex's own in how a session's options reach it. The conformance suite has the rest."""

import base64

import pytest

from tests.providers.codex.real import edit_config, is_running, of_type
from tests.providers.codex.steps import MCP_STUB, in_background, spawn
from tests.support.daemon import Refused, Session
from tests.support.images import png
from tests.support.mock_model import Call, Run, Say, Wait, Write

pytestmark = pytest.mark.real_agent

FULL = {"mode": "full"}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}


def tool(name):
    return {"name": name, "description": "Looks it up.", "inputSchema": SCHEMA}


def fork_of(session, events):
    return Session(session.daemon, session.call("session.fork", throughRunId=events[0]["runId"])["id"])


def notice_codes(events):
    return [notice["code"] for notice in of_type(events, "notice")]


def test_instructions_and_env_join_the_users_own_and_a_change_reaches_the_thread(
    daemon, sandbox, each_version
):
    policy = (
        '[shell_environment_policy]\ninherit = "core"\ninclude_only = ["MINE"]\nset = { MINE = "mine" }\n'
    )
    edit_config(sandbox, lambda text: f'developer_instructions = "Be brief."\n{text}{policy}')
    session = daemon.session(
        "codex", sandbox.work, sessionConfig=FULL, instructions="Rhyme.", env={"OURS": "ours"}
    )
    first = session.turn(sandbox.script(Run("echo $MINE $OURS >seen")))
    assert (sandbox.work / "seen").read_text() == "mine ours\n"
    assert sandbox.requests()[-1].mentions("Be brief.\n\nRhyme.")

    session.call("session.update", instructions="Whisper.")
    for _ in range(2):
        assert notice_codes(session.turn("Go on.")) == []
        assert repr(sandbox.requests()[-1].body).count("Whisper.") == 1
        session.call("session.close")
    fork_of(session, first).turn("Go on.")
    assert sandbox.requests()[-1].mentions("Whisper.")


def test_env_passes_the_users_filters(daemon, sandbox):
    edit_config(sandbox, lambda text: f'{text}[shell_environment_policy.filters]\nHOME = "include"\n')
    session = daemon.session("codex", sandbox.work, sessionConfig=FULL, env={"OURS": "ours"})
    [done] = of_type(session.turn(sandbox.script(Run("echo $OURS $HOME $MOCK_API_KEY"))), "tool.completed")
    assert done["output"] == f"ours {sandbox.home}\n"


def test_tools_hold_over_a_fork_and_other_tools_take_a_new_thread_with_a_transcript(
    daemon, sandbox, each_version
):
    def call(session, name, **answer):
        run = session.start(sandbox.script(Call(name, {"n": 7}), Say("Done.")))
        asked = session.wait_for("clientTool.requested", runId=run["id"])
        assert (asked["name"], asked["input"]) == (name, {"n": 7})
        session.call("clientTool.respond", callId=asked["callId"], output=f"{name} says 49", **answer)
        events = session.finish(run)
        [completed] = of_type(events, "tool.completed")
        assert completed["toolCallId"] == asked["toolCallId"]
        assert completed["status"] == ("failed" if answer else "completed")
        assert sandbox.requests()[-1].mentions(f"{name} says 49")
        return events

    session = daemon.session("codex", sandbox.work, tools=[tool("square")])
    first = call(session, "square")
    assert notice_codes(call(fork_of(session, first), "square", isError=True)) == []
    session.call("session.update", tools=[tool("square") | {"description": "Reworded for clarity."}])
    assert notice_codes(call(session, "square")) == []
    assert sandbox.requests()[-1].mentions("Reworded for clarity.")
    session.call("session.update", tools=[tool("cube")])
    assert "context.transcript" in notice_codes(call(session, "cube"))
    assert sandbox.requests()[-1].mentions("square says 49")
    for name in ("apply_patch", "wait", "tool_search"):
        with pytest.raises(Refused, match=name):
            session.call("session.update", tools=[tool(name)])


def test_more_folders_come_and_go_without_a_new_process(daemon, sandbox, each_version):
    (more := sandbox.home / "more").mkdir()
    session = daemon.session("codex", sandbox.work, sessionConfig={"mode": "acceptEdits"})
    session.turn(sandbox.script(in_background("sleep 4321; true")))
    for name, change in [("in", {"additionalDirs": [str(more)]}), ("out", {"clear": ["additionalDirs"]})]:
        session.call("session.update", **change)
        session.turn(sandbox.script(Run(f"touch {more}/{name}")))
    assert ([path.name for path in more.iterdir()], is_running(sandbox, "4321")) == (["in"], True)


def test_a_run_stops_at_its_limit_unless_it_ends_there_anyway(daemon, sandbox, each_version):
    session = daemon.session("codex", sandbox.work, sessionConfig=FULL, limits={"maxTurns": 2})
    ending = session.turn(
        sandbox.script(Run("touch 1"), Run("touch 2"), Run("sleep 600; touch 3"), Run("touch 4"))
    )[-1]
    assert (ending["status"], ending["stopReason"]) == ("completed", "maxTurns")
    assert sorted(path.name for path in sandbox.work.iterdir()) == ["1", "2"]
    assert session.turn(sandbox.script(Run("true"), Say("Done.")))[-1]["stopReason"] == "endTurn"
    with pytest.raises(Refused, match="unsupported"):
        session.call("session.update", limits={"maxCostUsd": 1.0})


def test_structured_output_survives_a_steer_and_prose_fails_the_run(daemon, sandbox, each_version):
    session = daemon.session("codex", sandbox.work)
    run = session.start(sandbox.script(Say("{", Wait(sandbox.work / "gate"), "}")), outputSchema=SCHEMA)
    session.wait_for("message.delta")
    session.call("turn.steer", text=sandbox.script(Say('{"n": 7}')))
    session.call("session.native", method="model/list")  # Answered after the steer was sent.
    (sandbox.work / "gate").touch()
    assert session.finish(run)[-1]["output"] == {"n": 7}
    assert sandbox.requests()[-1].body["text"]["format"]["schema"] == SCHEMA
    assert "outputSchema" in session.turn("Seven?", outputSchema=SCHEMA)[-1]["error"]["message"]
    assert "output" not in session.turn("Seven?")[-1]


def test_images_from_tools_become_uploads(daemon, sandbox, each_version):
    (sandbox.work / "red.png").write_bytes(png())
    server = MCP_STUB | {"env": {"GREETING": "hello", "PNG": base64.b64encode(png()).decode()}}
    session = daemon.session("codex", sandbox.work, sessionConfig=FULL, mcpServers=[server])
    greet = "mcp__stub.greet" if sandbox.oldest else "mcp__stub__greet"
    turn = session.turn(sandbox.script(Call("view_image", {"path": f"{sandbox.work}/red.png"}), Call(greet)))
    viewed, called = of_type(turn, "tool.completed")
    assert called["output"] == "greet: hello"
    for [image] in (viewed["images"], called["images"]):
        assert session.call("upload.get", uploadId=image["uploadId"])["data"] == png()


def test_an_image_that_is_not_what_its_type_says_is_a_notice(daemon, sandbox):
    session = daemon.session("codex", sandbox.work)
    upload = session.call("upload.create", data=b"<svg/>", mimeType="image/png")
    assert notice_codes(session.turn(parts=[{"type": "image", "uploadId": upload["id"]}])) == [
        "input.skipped"
    ]
    assert sandbox.requests()[-1].images == []


def test_one_job_is_stopped_and_the_rest_run_on(daemon, sandbox):
    session = daemon.session("codex", sandbox.work, sessionConfig=FULL)
    jobs = (
        in_background("sleep 4321; true"),
        in_background("sleep 5432; true"),
        spawn(sandbox.script(Wait(None))),
    )
    command, _other, agent = of_type(session.turn(sandbox.script(*jobs)), "tool.started")
    for job in (command, agent):
        session.call("tool.stop", toolCallId=job["toolCallId"])
        assert session.wait_for("tool.completed", toolCallId=job["toolCallId"])["status"] == "cancelled"
    assert (is_running(sandbox, "4321"), is_running(sandbox, "5432")) == (False, True)


def test_the_meter_shows_where_codex_compacts_and_a_rename_is_the_title(daemon, sandbox):
    native = {"start": {"config": {"model_auto_compact_token_limit": 50_000}}, "turn": {"summary": "concise"}}
    session = daemon.session("codex", sandbox.work, native=native)
    assert of_type(session.turn("Hello."), "context.updated")[-1]["maxTokens"] == 50_000
    assert sandbox.requests()[-1].body["reasoning"]["summary"] == "concise"
    session.call("session.native", method="thread/name/set", params={"name": "Quinces"})
    daemon.poll(lambda: session.call("session.get")["title"] == "Quinces")


def test_a_kept_grant_covers_only_its_own_file_and_no_escape_from_the_sandbox(daemon, sandbox):
    def is_asked(step):
        run = session.start(sandbox.script(step))
        kinds = ("approval.requested", "run.completed")
        first = daemon.wait_until(
            lambda: [it for it in session.live if it["runId"] == run["id"] and it["type"] in kinds]
        )[0]
        if "approvalId" in first:
            session.call("approval.respond", approvalId=first["approvalId"], decision="allowSession")
        session.finish(run)
        session.call("session.close")
        return "approvalId" in first

    session = daemon.session("codex", sandbox.work)
    steps = Write("a", "1\n"), Write("a", "2\n"), Write("b", "1\n"), Run("touch c")
    assert list(map(is_asked, steps)) == [True, False, True, True]
    session.call("session.update", sessionConfig={"mode": "acceptEdits"})
    outside = {"cmd": "rm -rf c", "sandbox_permissions": "require_escalated"}
    justified = Call("exec_command", outside | {"justification": "It is in the way."})
    steps = Run("rm -rf c"), Call("exec_command", outside), justified, justified
    assert list(map(is_asked, steps)) == [True, True, True, False]
    assert is_asked(Call("exec_command", outside | {"cmd": "touch c"}))
