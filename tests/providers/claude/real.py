"""What the tests of the real Claude Code share."""

import json

import pytest

from tests.support.mock_model import Say

on_both_versions = pytest.mark.parametrize("sandbox", ["pinned", "oldest"], indirect=True)


def of_type(events, event_type):
    return [event for event in events if event["type"] == event_type]


def replies(events):
    return [event.get("text") for event in of_type(events, "message.completed")]


def respond(session, run, option_id):
    approval = session.wait_for("approval.requested", runId=run["id"])
    session.call("approval.respond", approvalId=approval["approvalId"], optionId=option_id)
    return session.finish(run)


def heard(sandbox, session, **params):
    """Runs a turn, and returns the request that it made of the model."""
    prompt = sandbox.script(Say("Heard."))
    assert session.turn(prompt, **params)[-1]["status"] == "completed"
    return sandbox.requests(prompt)[-1]


def background_run(session):
    return {"id": session.wait_for("run.started", kind="background")["runId"]}


def notices(events, code):
    return [event["text"] for event in of_type(events, "notice") if event["code"] == code]


def statuses(events):
    return [event["status"] for event in of_type(events, "tool.completed")]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def write_user_settings(sandbox, /, **settings):
    put(sandbox.home / ".claude/settings.json", settings)
