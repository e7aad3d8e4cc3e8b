"""What mypy says of an app. Each line that ends with a comment is a mistake, and must get that error."""

import re
import subprocess
import sys

from eyrie_trio.protocol import event_shapes
from tests.support.doc_examples import code_blocks

APP = """
from typing import assert_type

from eyrie_trio.client import Client, RunResult, SyncClient, Timeline
from eyrie_trio.protocol.event_shapes import ApprovalRequestedEvent, InputRequestedEvent, MessageItem
from eyrie_trio.protocol.shapes import Decision, Event, Run, Session
from eyrie_trio.testing import Say, open_kit_sync


def decide(event: ApprovalRequestedEvent) -> Decision:
    return "allow" if event["title"] == "ls" else "deny"


async def decide_later(event: ApprovalRequestedEvent) -> Decision:
    return "deny"


async def on_a_loop(eyrie: Client) -> None:
    result = await eyrie.run("Hi", provider_id="demo", cwd=".", model="m", on_approval=decide_later)
    assert_type(result, RunResult)
    assert_type(await eyrie.run.get(result["runId"]), Run)
    await eyrie.run("Hi", provider_id="demo", modle="m")  # call-arg
    async for event in eyrie.follow_run(result["runId"]):
        assert_type(event["sessionSeq"], int)
        event["txet"]  # typeddict-item
        event["text"]  # typeddict-item
        if event["type"] == "message.delta":
            assert_type(event["text"], str)
        if event["type"] == "message.detla":  # comparison-overlap
            pass
    snapshot = await eyrie.session.snapshot("id")
    assert_type(snapshot["approvals"][0], ApprovalRequestedEvent)
    snapshot["page"]["events"][0]["txet"]  # typeddict-item
    for item in Timeline(snapshot["page"]["events"]).items:
        if item["type"] == "message":
            assert_type(item, MessageItem)
            item["output"]  # typeddict-item
        elif item["type"] == "tool" and item["status"] == "running":
            assert_type(item["output"], str)


def in_a_script(eyrie: SyncClient) -> None:
    assert_type(eyrie.session.create("demo", cwd=".", model="m"), Session)
    assert_type(next(eyrie.each(eyrie.session.list)), Session)
    assert_type(next(eyrie.each(eyrie.request.list)), ApprovalRequestedEvent | InputRequestedEvent)
    assert_type(next(eyrie.follow("id")), Event)
    assert_type(eyrie.run("Hi", session_id="id", on_approval=decide, on_event=print), RunResult)
    eyrie.run("Hi", session_id="id", on_approval=lambda event: "allow")
    eyrie.run("Hi", session_id="id", on_question=decide)  # arg-type
    eyrie.run("Hi", session_id="id")["txet"]  # typeddict-item
    eyrie.session.craete("demo")  # attr-defined
    eyrie.sesion  # attr-defined
    eyrie.session.get()  # call-arg
    eyrie.approval.respond("id", "id", "yes")  # arg-type


with open_kit_sync(".") as kit:
    assert_type(kit.turn(kit.session(), Say("Hi")), list[Event])
    kit.session(modle="m")  # call-arg
"""


def test_mypy_finds_each_mistake_and_passes_the_rest_and_the_documented_programs(tmp_path):
    for number, program in enumerate([APP, *code_blocks("docs/python.md", "python")]):
        (tmp_path / f"app{number}.py").write_text(program)
    strictness = ["--strict", "--allow-untyped-defs", "--allow-untyped-calls"]
    command = [sys.executable, "-m", "mypy", "--config-file=", *strictness, "."]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    lines = enumerate(APP.splitlines(), 1)
    mistakes = {(f"app0.py:{number}", line.split("# ")[1]) for number, line in lines if "# " in line}
    assert set(re.findall(r"^(\S+): error: .*\[([\w-]+)\]$", report, re.M)) == mistakes, report


def test_a_running_program_can_import_only_the_declared_types():
    names = ["ToolItem", "TypedEvent", "ToolRequest", "ToolStartedItem", "AprovalRequestedEvent", "Literal"]
    assert [name for name in names if hasattr(event_shapes, name)] == names[:3]
