import json

import pytest
import trio

from eyrie_trio.cli.commands.sessions import is_unused
from eyrie_trio.cli.lookup import pick
from eyrie_trio.client import EyrieError
from eyrie_trio.testing import Background, Wait


def test_a_turn_is_started_approved_and_read_from_separate_commands(eyrie):
    session_id = eyrie.new_session("--title", "Notes")
    eyrie.start_turn_until(session_id, "write", "approval.requested")
    assert "waiting" in eyrie("session", "list").stdout
    eyrie("session", "start-turn", session_id, "again", code=4)
    listed, request_id, *_ = eyrie("inbox").stdout.splitlines()[1].split()
    eyrie("session", "approve", listed[:5], request_id)
    assert "Nothing waits" in eyrie("inbox").stderr
    followed = eyrie("tail", session_id, "--until-run-completed").stdout
    assert "I created `eyrie-demo.txt`" in followed
    assert eyrie("session", "show", session_id).stdout.endswith(followed)
    assert "waiting for no approval" in eyrie("session", "approve", session_id, code=4).stderr


def test_prune_shows_the_old_sessions_and_spares_those_at_work(eyrie):
    old, busy = eyrie.new_session("--title", "Old"), eyrie.new_session()
    eyrie("session", "archive", old)
    eyrie.start_turn_until(busy, "write", "approval.requested")
    assert eyrie.json("session", "prune", "--older-than", "30d", "--yes") == []
    assert "such as 30d" in eyrie("session", "prune", "--older-than", "30", code=2).stderr
    assert "Old" in eyrie("session", "prune", "--older-than", "0s", code=2).stdout
    assert "Deleted 1 session." in eyrie("session", "prune", "--older-than", "0s", "--yes").stderr
    assert [each["id"] for each in eyrie.json("session", "list", "--archived")] == [busy]


async def test_prune_spares_a_session_until_its_background_work_ends(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Background(Wait(10)))
    for seconds, expected in (5, False), (10, True):
        await trio.sleep(seconds)
        assert is_unused(await eyrie_kit.client.session.get(session["id"]), float("inf")) == expected


def test_a_question_is_answered_by_its_label(eyrie):
    session_id = eyrie.new_session()
    eyrie.start_turn_until(session_id, "ask", "input.requested")
    assert "question" in eyrie("inbox").stdout
    assert "Give 1 answer" in eyrie("session", "answer", session_id, "a", "b", code=2).stderr
    eyrie("session", "answer", session_id, "owl")
    assert "You chose **Owl**" in eyrie("tail", session_id, "--until-run-completed").stdout


def test_tail_takes_a_range_and_waits_for_the_latest_run(eyrie):
    session_id = eyrie.new_session()
    eyrie("run", "-s", session_id, "ask")
    eyrie("session", "start-turn", session_id, "slow")
    eyrie("session", "interrupt", session_id)
    taken = eyrie.events("tail", session_id, "--after", "1", "--take", "2")
    assert [event["sessionSeq"] for event in taken] == [2, 3]
    events = eyrie.events("tail", session_id, "--until-run-completed")
    assert [e["status"] for e in events if e["type"] == "run.completed"] == ["completed", "interrupted"]
    assert [line["rawSeq"] for line in eyrie.events("raw", session_id, "1")][:2] == [1, 2]


def test_a_session_is_closed_archived_restored_and_deleted(eyrie):
    session_id = eyrie.new_session()
    assert eyrie.json("session", "close", session_id)["status"] == "closed"
    eyrie("session", "archive", session_id)
    assert eyrie.json("session", "list") == []
    assert "archivedAt" not in eyrie.json("session", "restore", session_id[:6])
    eyrie("session", "delete", session_id)
    failure = json.loads(eyrie("session", "show", session_id, "--json", code=3).stderr)
    assert failure["error"]["code"] == "session.notFound"


def test_escapes_in_a_title_are_shown_in_tables_and_messages(eyrie):
    title = "a\x1b]0;b\x07\x9b[red]\nc"
    session_id = eyrie.new_session("--title", title)
    assert "a␛]0;b␇\\u009b[red] c" in eyrie("session", "list").stdout
    listed = eyrie("session", "list", "--json").stdout
    assert json.loads(listed)[0]["title"] == title
    assert "\x9b" not in listed
    assert "a␛]0;b␇" in eyrie("session", "delete", session_id).stdout


def test_a_prefix_must_name_one_entity():
    items = [{"id": "ab1", "name": "web"}, {"id": "ab2", "name": "ab"}, {"id": "ac3", "name": "api"}]
    assert [pick("project", name, items)["id"] for name in ("ac", "web", "ab")] == ["ac3", "ab1", "ab2"]
    with pytest.raises(EyrieError, match="matches 3 projects: ab1, ab2, ac3"):
        pick("project", "a", items)
    with pytest.raises(EyrieError, match="No project matches"):
        pick("project", "", items[:1])


def test_a_killed_editors_empty_session_takes_no_place_in_the_list(eyrie):
    mine, left = eyrie.new_session(), eyrie.new_session()
    eyrie("call", "session.update", json.dumps({"sessionId": left, "metadata": {"eyrie.acpPids": []}}))

    listed = eyrie("ls", "--limit", "1").stdout
    assert (mine[:8] in listed, left[:8] in listed) == (True, False)


def test_a_policys_rules_are_replaced_or_removed_with_clear(eyrie):
    eyrie("session", "create", "-p", "demo", "--allow", "make *")

    replaced = eyrie.json("session", "update", "--clear", "policy", "--allow", "ls *")
    assert replaced["policy"] == {"allow": [{"command": "ls *"}]}
    assert "policy" not in eyrie.json("session", "update", "--clear", "policy")
