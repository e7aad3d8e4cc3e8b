import json
import time

import pytest


def test_a_prompt_waits_for_a_place_and_is_changed_held_and_resumed(eyrie):
    eyrie.home.mkdir(mode=0o700, exist_ok=True)
    (eyrie.home / "config.toml").write_text("running_max = 1")
    busy, session_id = eyrie.new_session(), eyrie.new_session()
    eyrie.start_turn_until(busy, "write", "approval.requested")
    assert "It waits for a free place" in eyrie("queue", "add", "-s", session_id, "first").stderr
    assert (
        "It waits to start" in eyrie("queue", "add", "-s", session_id, "second", "--not-before", "2h").stderr
    )
    assert "queued" in eyrie("session", "list").stdout
    waiting = json.loads(eyrie("call", "session.list", '{"hasQueue": true}').stdout)["items"]
    assert [session["id"] for session in waiting] == [session_id]
    one, other = [queued["id"] for queued in eyrie.json("queue", "list")]

    eyrie("queue", "update", other[:6], "hello", "--position", "0", "--not-before", "now")
    assert [queued["text"] for queued in eyrie.json("queue", "list")] == ["hello", "first"]
    eyrie("queue", "remove", one[:6])
    assert "eyrie queue list" in eyrie("queue", "remove", one, code=3).stderr
    for each in (session_id, busy):
        eyrie("session", "interrupt", each)
    assert "eyrie queue resume" in eyrie("queue", "list").stdout

    eyrie("queue", "resume", session_id)
    assert eyrie.events("tail", session_id, "--until-run-completed")[0]["text"] == "hello"
    assert "Nothing is queued" in eyrie("queue", "list").stderr


@pytest.mark.parametrize("bad", ["soon", "25:00", "9" * 30 + "d", "5"])
def test_a_bad_time_is_explained(eyrie, bad):
    assert "is not a time such as" in eyrie("queue", "add", "hello", "--not-before", bad, code=2).stderr


def test_a_time_is_a_delay_the_next_such_time_of_day_or_a_date(eyrie):
    session_id, now = eyrie.new_session(), time.time()
    for when in ("90m", time.strftime("%H:%M", time.localtime(now - 120)), "2100-01-01T00:00Z"):
        eyrie("queue", "add", "-s", session_id, "hello", "--not-before", when)

    delay, tomorrow, date = [queued["notBefore"] / 1000 for queued in eyrie.json("queue", "list")]
    assert delay == pytest.approx(now + 90 * 60, abs=120)
    assert tomorrow == pytest.approx(now + 24 * 3600, abs=2 * 3600)
    assert date == 4_102_444_800
