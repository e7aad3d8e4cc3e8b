"""Logins and usage limits of the real Codex, through `eyrie serve`."""

import json
import time

import pytest

from tests.providers.codex.real import edit_config, of_type
from tests.support.mock_model import Fail, Headers, Say

pytestmark = [pytest.mark.real_agent, pytest.mark.usefixtures("each_version")]


def quota(percent, resets_at, **more):
    values = {"primary-used-percent": percent, "primary-window-minutes": 300, "primary-reset-at": resets_at}
    return Headers({f"x-codex-{name}": str(value) for name, value in (values | more).items()})


def test_a_new_login_is_used_from_the_next_turn(daemon, sandbox):
    def log_in(key):
        (sandbox.home / ".codex/auth.json").write_text(json.dumps({"OPENAI_API_KEY": key}))

    edit_config(sandbox, lambda text: text.replace('env_key = "MOCK_API_KEY"', "requires_openai_auth = true"))
    auth = daemon.call("provider.get", providerId="codex")["auth"]
    assert (auth["status"], auth["command"]) == ("required", "codex login")
    log_in("revoked")
    assert daemon.call("provider.get", providerId="codex", refresh=True)["account"] == {"label": "API key"}

    session = daemon.session("codex", sandbox.work)
    assert session.turn(sandbox.script(Fail(401)))[-1]["error"]["code"] == "provider.unauthenticated"
    log_in("fresh")
    assert session.turn("Again.")[-1]["status"] == "completed"
    assert (sandbox.requests()[0].key, sandbox.requests()[-1].key) == ("revoked", "fresh")


def test_limits_are_news_paying_is_a_warning_and_a_refusal_says_when_it_resets(daemon, sandbox):
    session, reset = daemon.session("codex", sandbox.work), int(time.time()) + 3600
    limit = {"id": "codex/primary", "name": "5-hour limit", "usedPercent": 40, "resetsAt": reset * 1000}
    prompt = sandbox.script([quota(40, reset), Say("Hello.")])
    assert [event["limits"] for event in of_type(session.turn(prompt), "limits.updated")] == [[limit]]
    assert of_type(session.turn(prompt), "limits.updated") == []
    assert daemon.call("provider.get", providerId="codex")["limits"] == [limit]

    credits = {"credits-has-credits": "true", "credits-unlimited": "false"}
    paid = session.turn(sandbox.script([quota(100, reset, **credits), Say("Paid.")]))
    assert [notice["code"] for notice in of_type(paid, "notice")] == ["provider.overage"]

    refusal = sandbox.script([quota(100, reset + 60), Fail(429, kind="usage_limit_reached")])
    error = session.turn(refusal)[-1]["error"]
    assert (error["code"], error["data"]) == ("provider.rateLimited", {"resetsAt": (reset + 60) * 1000})


def test_a_login_that_follows_the_warming_is_used_by_the_first_turn(daemon, sandbox):
    edit_config(sandbox, lambda text: text.replace('env_key = "MOCK_API_KEY"', "requires_openai_auth = true"))
    session = daemon.session("codex", sandbox.work)
    session.call("session.warm")
    (sandbox.home / ".codex/auth.json").write_text(json.dumps({"OPENAI_API_KEY": "fresh"}))
    assert session.turn("Hello.")[-1]["status"] == "completed"
    assert sandbox.requests()[-1].key == "fresh"
