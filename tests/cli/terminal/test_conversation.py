"""`eyrie run` with no prompt, on a terminal."""

from tests.support.daemon import eventually

NOTE = "eyrie-demo.txt"
READY = "Ctrl-D leaves"


def prompts(eyrie):
    timeline = eyrie.json("session", "show")["timeline"]
    return [item["text"] for item in timeline if item["type"] == "message.user"]


def test_lines_are_edited_pasted_and_recalled_in_one_session(eyrie):
    eyrie("run", "-p", "demo", "earlier")
    with eyrie.terminal("run", "-p", "demo") as terminal:
        terminal.wait_for(READY)
        terminal.type("dropped\x03ello\x01h\x05\x1b\rtwo\\\r\x1b[200~three\rfour\x1b[201~\r")
        terminal.wait_for("Hello!")
        terminal.type("/mode nonsense\r")
        terminal.wait_for("Error:")
        terminal.type("\x15/mode plan\r")
        terminal.wait_for("Now demo, plan.")
        terminal.type("\x12earl")
        terminal.wait_for("earlier")
        terminal.type("\r\r")
        terminal.wait_for("Hello again!")
        terminal.type("\x04")
        assert terminal.finish() == 0
    assert prompts(eyrie) == ["hello\ntwo\nthree\nfour", "earlier"]
    assert "Come back with: eyrie run -s" in terminal.text


def test_ctrl_c_stops_the_turn_and_what_was_queued_waits_for_enter(eyrie):
    with eyrie.terminal("run", "-p", "demo") as terminal:
        terminal.wait_for(READY)
        terminal.type("slow\r")
        terminal.wait_for("2. Still")
        terminal.type("next\r")
        terminal.wait_for("Queued: next")
        terminal.type("\x03")
        terminal.wait_for("The queue waits")
        assert prompts(eyrie) == ["slow"]
        terminal.type("\r")
        terminal.wait_for("Hello")
        terminal.type("/exit\r")
        assert terminal.finish() == 0
    assert prompts(eyrie) == ["slow", "next"]


def test_a_prompt_typed_straight_after_ctrl_c_is_not_held(eyrie):
    with eyrie.terminal("run", "-p", "demo") as terminal:
        terminal.wait_for(READY)
        terminal.type("slow\r")
        terminal.wait_for("2. Still")
        terminal.type("\x03instead\r")
        terminal.wait_for("Hello")
    assert prompts(eyrie) == ["slow", "instead"]


def test_a_waiting_approval_survives_leaving_and_is_taken_up_again(eyrie):
    with eyrie.terminal("run", "-p", "demo") as terminal:
        terminal.wait_for(READY)
        terminal.type("write\r")
        terminal.wait_for("Your choice")
        terminal.type("\x04")
        assert terminal.finish() == 0
    eyrie.new_session()  # As an editor leaves one.
    with eyrie.terminal("run", "-c") as terminal:
        terminal.wait_for("Your choice")
        assert terminal.text.count("+The eyrie demo agent wrote this file.") == 1
        terminal.type("y\n")
        terminal.wait_for("I created")
        terminal.type("\x04")
        assert terminal.finish() == 0
    assert (eyrie.work / NOTE).exists()


def test_an_approval_does_not_take_the_line_that_is_being_typed(eyrie):
    session_id = eyrie.new_session()
    with eyrie.terminal("run", "-s", session_id) as terminal:
        terminal.wait_for(READY)
        terminal.type("read")
        terminal.wait_for("read")
        eyrie("session", "start-turn", "write")
        terminal.wait_for("The agent is waiting")
        terminal.type("y\r")
        terminal.wait_for("Your choice")
        eventually(lambda: eyrie.json("session", "show")["queue"]["items"])
        assert not (eyrie.work / NOTE).exists()
        terminal.type("\x03")
        terminal.wait_for("Interrupted.")
        eyrie("stop")
        assert terminal.finish() == 0
    assert eyrie.json("session", "show")["queue"]["items"][0]["text"] == "ready"


def test_leaving_at_once_leaves_nothing(eyrie):
    with eyrie.terminal("run", "-p", "demo") as terminal:
        terminal.wait_for(READY)
        terminal.type("\x04")
        assert terminal.finish() == 0
    assert eyrie.json("session", "list") == eyrie.json("task", "list") == []


def test_a_prompt_for_a_busy_session_is_offered_a_place_in_the_queue(eyrie):
    eyrie.start_turn_until(eyrie.new_session(), "write", "approval.requested")
    assert "--queue" in eyrie("run", "-c", "refused", code=4).stderr
    eyrie("run", "-c", "--queue", "first")
    with eyrie.terminal("run", "-c", "second") as terminal:
        terminal.wait_for("Queue this prompt")
        terminal.type("\n")
        assert terminal.finish() == 0
    assert [each["text"] for each in eyrie.json("session", "show")["queue"]["items"]] == ["first", "second"]


def test_a_draft_is_printed_when_its_session_is_deleted_elsewhere(eyrie):
    session_id = eyrie.new_session()
    with eyrie.terminal("run", "-s", session_id) as terminal:
        terminal.wait_for(READY)
        terminal.type("precious")
        terminal.wait_for("precious")
        eyrie("rm", session_id)
        assert terminal.finish() == 3
    assert "precious" in terminal.text.partition("Not sent:")[2]


def test_the_agent_starts_as_it_opens_and_again_when_a_line_is_begun(eyrie):
    session_id = eyrie.new_session()
    eyrie("session", "close", session_id)
    with eyrie.terminal("run", "-s", session_id) as terminal:
        terminal.wait_for(READY)
        eventually(lambda: eyrie.json("session", "show")["status"] == "idle")
        eyrie("session", "close", session_id)
        terminal.type("h")
        eventually(lambda: eyrie.json("session", "show")["status"] == "idle")
    assert prompts(eyrie) == []
