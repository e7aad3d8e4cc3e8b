import json
import os
import re

import pytest
from jsonschema import Draft202012Validator

from eyrie_trio.client import connect
from eyrie_trio.protocol import EyrieError
from eyrie_trio.protocol.events import EVENT_TYPES
from eyrie_trio.protocol.methods import METHODS
from eyrie_trio.protocol.schema import json_schema
from tools.codegen import ROOT
from tools.codegen.vectors import LOGS

SCHEMA = json.loads(json.dumps(json_schema()))


def allows(part, value):
    return Draft202012Validator({"$defs": SCHEMA["$defs"], **part}).is_valid(value)


def test_every_part_is_valid_json_schema():
    parts = [method[side] for method in SCHEMA["methods"].values() for side in ("params", "result")]
    Draft202012Validator.check_schema({**SCHEMA, "anyOf": parts})
    assert SCHEMA["methods"].keys() == METHODS.keys()
    assert SCHEMA["events"].keys() == EVENT_TYPES.keys()


def test_a_page_holds_events_each_with_its_envelope_and_its_own_fields():
    def is_page(*events):
        page = {"events": list(events), "afterSeq": 0, "throughSeq": 1, "lastSeq": 1}
        return allows(SCHEMA["methods"]["events.list"]["result"], page)

    assert is_page(*(event for log in LOGS.values() for event in log if event["type"] in EVENT_TYPES))
    delta = LOGS["completed message"][0]
    for needed in ("type", "sessionSeq", "openedSeq", "text"):
        assert not is_page({name: value for name, value in delta.items() if name != needed})


def test_every_notice_code_in_the_source_is_declared():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "eyrie_trio").rglob("*.py"))
    used = re.findall(r'Notice\(\s*"\w+",\s*"([\w.]+)"', source)

    assert used
    assert {*used} - {*SCHEMA["$defs"]["NoticeCode"]["enum"]} == set()


def test_a_list_is_typed_by_its_entity():
    result = SCHEMA["methods"]["repo.list"]["result"]
    assert allows(result, {"items": [{"id": "r", "path": "/r", "revision": 1, "createdAt": 1}]})
    assert not allows(result, {"items": [{"id": "r"}]})


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("turn.start", {"sessionId": "s", "parts": [{"type": "image", "uploadId": "u"}]}),
        ("session.create", {"providerId": "demo", "sessionConfig": {"mode": "ask", "fast": True}}),
        ("events.subscribe", {"sessionId": "s", "windowMs": 16}),
    ],
)
def test_the_schema_and_the_daemon_accept_the_same_parameters(method, params):
    assert METHODS[method].parse(params)
    assert allows(SCHEMA["methods"][method]["params"], params)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("turn.start", {}),
        ("turn.start", {"sessionId": ""}),
        ("turn.start", {"sessionId": "s", "txt": "Hello"}),
        ("turn.start", {"sessionId": "s", "parts": [{"type": "video"}]}),
        ("session.create", {"providerId": "demo", "sessionConfig": {"mode": 1}}),
        ("events.subscribe", {"sessionId": "s", "windowMs": 15}),
        ("events.subscribe", {"sessionId": "s", "view": "some"}),
    ],
)
def test_the_schema_and_the_daemon_refuse_the_same_parameters(method, params):
    with pytest.raises(EyrieError, match=r"must|is required|is not known"):
        METHODS[method].parse(params)
    assert not allows(SCHEMA["methods"][method]["params"], params)


async def test_what_a_real_daemon_sends_fits_the_schema(tmp_path):
    env = {"PATH": os.defpath, "HOME": str(tmp_path)}
    async with connect(home=tmp_path / "home", shared=False, env=env) as eyrie:

        async def call(method, **params):
            result = await eyrie.call(method, params)
            Draft202012Validator({"$defs": SCHEMA["$defs"], **SCHEMA["methods"][method]["result"]}).validate(
                result
            )
            return result

        session_id = (await call("session.create", providerId="demo", cwd=str(tmp_path)))["id"]
        async for event in eyrie.follow_run(
            await call("turn.start", sessionId=session_id, text="write, ask")
        ):
            if event["type"] == "approval.requested":
                await call("session.snapshot", sessionId=session_id)
                await call(
                    "approval.respond", sessionId=session_id, approvalId=event["approvalId"], decision="allow"
                )
            elif event["type"] == "input.requested":
                await call("input.respond", sessionId=session_id, inputId=event["inputId"], answers={})

        for method in ("initialize", "provider.list", "session.list", "task.list", "project.list"):
            await call(method)
        page = await call("events.list", sessionId=session_id, view="full")
        assert {"tool.completed", "approval.resolved", "input.resolved"} <= {
            e["type"] for e in page["events"]
        }
