"""The agents' own files, in shapes that the real programs are slow or unable to write on demand."""

import json
import os
import subprocess

import pytest

from tests.support.daemon import EYRIE, Daemon, Refused, Session, bare_environment
from tests.support.kit import only

THREAD = "01a2af03-75ae-7080-b525-33b2293d1242"


@pytest.fixture
def daemon(tmp_path):
    with Daemon.at(tmp_path) as daemon:
        yield daemon


def write(path, entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


def claude_file(home, name, *entries, cwd=None, folder=".claude"):
    entries = [{"cwd": str(cwd or home), **entry} for entry in entries]
    return write(home / folder / f"projects/p/{name}.jsonl", entries)


def user(uuid, parent, text, **fields):
    return {"type": "user", "uuid": uuid, "parentUuid": parent, "message": {"content": text}, **fields}


def assistant(uuid, parent, text):
    return user(uuid, parent, [{"type": "text", "text": text}], type="assistant")


def codex_file(home, *entries, **meta):
    entries = [("session_meta", {"cwd": str(home), **meta}), *entries]
    path = home / f".codex/sessions/2026/01/01/rollout-2026-01-01T00-00-00-{THREAD}.jsonl"
    return write(path, [{"type": kind, "payload": payload} for kind, payload in entries])


def imported(daemon, provider, name):
    session = Session(
        daemon, daemon.call("history.import", providerId=provider, providerSessionId=name)["id"]
    )
    session.check()
    return session.stored()


def texts(events):
    return [event["text"] for event in events if event["type"].startswith("message.")]


def test_the_list_is_newest_first_in_pages_and_has_only_conversations(daemon, tmp_path):
    for number in range(3):
        path = claude_file(
            tmp_path, f"c{number}", user("a", None, f"Task {number}"), cwd=tmp_path / str(number)
        )
        os.utime(path, (0, 1000 + number))
    claude_file(tmp_path, "empty", {"type": "mode"}, user("a", None, "<command-name>/clear</command-name>"))

    page = daemon.call("history.list", providerId="claude-code", limit=2)
    rest = daemon.call("history.list", providerId="claude-code", cursor=page["nextCursor"])
    assert [each["title"] for each in page["items"]] == ["Task 2", "Task 1"]
    oldest = {
        "providerSessionId": "c0",
        "cwd": str(tmp_path / "0"),
        "title": "Task 0",
        "updatedAt": 1_000_000,
    }
    assert (
        rest
        == daemon.call("history.list", providerId="claude-code", cwd=oldest["cwd"])
        == {"items": [oldest]}
    )


def test_the_providers_own_environment_says_where_its_files_are(daemon, tmp_path):
    claude_file(tmp_path, "c", user("a", None, "At work"), folder="work")
    config = {"env": {"CLAUDE_CONFIG_DIR": str(tmp_path / "work")}}
    daemon.call("provider.add", providerId="work", kind="claude-code", config=config)
    assert daemon.call("history.list", providerId="claude-code") == {"items": []}
    assert texts(imported(daemon, "work", "c")) == ["At work"]


@pytest.mark.parametrize(
    ("provider", "name", "code"),
    [
        ("demo", "c", "provider.unsupported"),
        ("claude-code", "none", "conversation.notFound"),
        ("claude-code", "../p/c", "conversation.notFound"),
        ("claude-code", "c", "workingDir.missing"),
    ],
)
def test_an_import_that_cannot_be_says_why(daemon, tmp_path, provider, name, code):
    claude_file(tmp_path, "c", user("a", None, "Hi"), cwd=tmp_path / "gone")
    with pytest.raises(Refused, match=code):
        daemon.call("history.import", providerId=provider, providerSessionId=name)


def test_racing_imports_give_one_session(daemon, tmp_path):
    claude_file(tmp_path, "c", user("a", None, "Hi"))
    requests = [
        daemon.send("history.import", providerId="claude-code", providerSessionId="c") for _ in range(3)
    ]
    assert len({daemon.result(request)["id"] for request in requests}) == 1
    assert len(daemon.call("task.list")["items"]) == 1


def test_claude_turns_that_were_taken_back_and_its_own_notes_are_left_out(daemon, tmp_path):
    steer = {"type": "queued_command", "commandMode": "prompt", "prompt": "Quicker"}
    claude_file(
        tmp_path,
        "c",
        user("u1", None, "One", timestamp="2025-01-01T00:00:00Z"),
        assistant("a1", "u1", "1"),
        user("u2", "a1", "Taken back"),
        assistant("a2", "u2", "2"),
        user("u3", "a1", "Three"),
        user("note", "u3", "A note to the model", isMeta=True),
        {"type": "attachment", "uuid": "s", "parentUuid": "note", "attachment": steer},
        assistant("a3", "s", "3"),
        {"type": "system", "subtype": "compact_boundary", "uuid": "b", "logicalParentUuid": "a3"}
        | {"compactMetadata": {"preTokens": 9}},
        user("sum", "b", "A summary", isCompactSummary=True),
        user("u4", "sum", "<command-name>/model</command-name><command-args>big</command-args>"),
    )
    events = imported(daemon, "claude-code", "c")
    assert texts(events) == ["One", "1", "Three", "Quicker", "3", "/model big"]
    assert (len(only(events, "run.started")), len(only(events, "context.compacted"))) == (3, 1)
    assert events[0]["createdAt"] == 1_735_689_600_000


def test_a_legacy_codex_file_keeps_its_tool_calls(daemon, tmp_path):
    call = {"type": "function_call", "name": "exec_command", "call_id": "c", "arguments": '{"cmd": "ls x"}'}
    output = "Wall time: 0.0 seconds\nProcess exited with code 2\nOutput:\nno x"
    codex_file(
        tmp_path,
        ("event_msg", {"type": "user_message", "message": "List", "images": []}),
        ("response_item", call),
        ("response_item", {"type": "function_call_output", "call_id": "c", "output": output}),
        ("event_msg", {"type": "agent_message", "message": "None."}),
        ("event_msg", {"type": "task_complete", "turn_id": "t"}),
        history_mode="legacy",
    )
    events = imported(daemon, "codex", THREAD)
    (done,) = only(events, "tool.completed")
    assert (done["title"], done["status"], done["exitCode"], done["output"]) == ("ls x", "failed", 2, "no x")
    assert texts(events) == ["List", "None."]


def test_a_legacy_call_is_kept_with_its_images_and_whatever_its_arguments(daemon, tmp_path):
    image = {"type": "input_image", "image_url": "data:image/png;base64,cG5n"}
    work = []
    for number, arguments in enumerate(['{"path": "a', "[]", '{"command": ["/bin/sh", "-c", "a\\nb"]}']):
        call_id = {"call_id": str(number)}
        work += [
            ("response_item", {"type": "function_call", "name": "look", "arguments": arguments, **call_id}),
            ("response_item", {"type": "function_call_output", "output": [image], **call_id}),
        ]
    codex_file(tmp_path, *legacy_turn("Look", *work))
    events = imported(daemon, "codex", THREAD)
    assert [(call["title"], call["input"]) for call in only(events, "tool.started")] == [
        ("look", '{"path": "a'),
        ("look", []),
        ("a b", {"command": "a\nb"}),
    ]
    assert [len(done["images"]) for done in only(events, "tool.completed")] == [1, 1, 1]


def test_an_imported_codex_edit_has_a_relative_title_like_a_live_one(daemon, tmp_path):
    changes = {str(tmp_path / "src/a.txt"): {"type": "add", "content": "a\n"}}
    edit = {"type": "FileChange", "id": "call", "status": "completed", "changes": changes}
    codex_file(
        tmp_path,
        ("event_msg", {"type": "user_message", "message": "Hi"}),
        ("event_msg", {"type": "item_completed", "item": edit}),
        history_mode="paginated",
    )
    started = [event for event in imported(daemon, "codex", THREAD) if event["type"] == "tool.started"]
    assert [event["title"] for event in started] == [f"Edit src{os.sep}a.txt"]


def test_a_file_that_a_windows_editor_saved_is_read_whole(daemon, tmp_path):
    path = codex_file(tmp_path, ("event_msg", {"type": "user_message", "message": "Hi"}))
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    events = imported(daemon, "codex", THREAD)
    assert (texts(events), only(events, "notice")) == (["Hi"], [])


def test_a_codex_sub_agents_thread_is_not_listed(daemon, tmp_path):
    codex_file(tmp_path, ("event_msg", {"type": "user_message", "message": "Hi"}), source={"subagent": {}})
    assert daemon.call("history.list", providerId="codex") == {"items": []}


def test_a_codex_file_whose_beginning_is_gone_is_not_passed_off_as_whole(daemon, tmp_path):
    base = {"thread_id": THREAD.replace("0", "1"), "end_byte_offset": 10}
    codex_file(tmp_path, ("event_msg", {"type": "user_message", "message": "Hi"}), history_base=base)
    with pytest.raises(Refused, match="which is missing"):
        imported(daemon, "codex", THREAD)


def test_the_command_says_how_many_entries_it_skipped(tmp_path):
    claude_file(tmp_path, "c", user("a", None, "Hi"), {"type": "hologram"})
    argv = [EYRIE, "history", "import", "claude-code", "--all"]
    done = subprocess.run(argv, env=bare_environment(tmp_path), capture_output=True, text=True, check=True)
    assert "Skipped 1 entry of c.jsonl" in done.stderr


def listed(daemon, provider):
    (conversation,) = daemon.call("history.list", providerId=provider)["items"]
    return conversation


def call(uuid, parent, name, arguments):
    block = {"type": "tool_use", "id": uuid, "name": name, "input": arguments}
    return user(uuid, parent, [block], type="assistant")


def result(call_id, text, *, is_error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
    return user(f"{call_id}-result", call_id, [block], **fields)


def queue(operation, content=None):
    return {"type": "queue-operation", "operation": operation, "content": content}


def test_a_conversation_has_the_name_that_the_user_gave_it_and_says_which_session_it_is(daemon, tmp_path):
    names = [{"type": "custom-title", "customTitle": name} for name in ("First", "Mine")]
    claude_file(tmp_path, "c", user("a", None, "Hi"), *names, {"type": "ai-title", "aiTitle": "Made up"})
    codex_file(tmp_path, ("event_msg", {"type": "user_message", "message": "Hi"}))
    index = [(THREAD, "First"), (THREAD, "Mine"), ("other", THREAD)]
    write(tmp_path / ".codex/session_index.jsonl", [{"id": key, "thread_name": name} for key, name in index])

    for provider, name in (("claude-code", "c"), ("codex", THREAD)):
        assert (listed(daemon, provider)["title"], "sessionId" in listed(daemon, provider)) == ("Mine", False)
        session = daemon.call("history.import", providerId=provider, providerSessionId=name)
        assert (session["title"], listed(daemon, provider)["sessionId"]) == ("Mine", session["id"])


def test_a_conversation_whose_folder_is_gone_goes_where_it_is_told(daemon, tmp_path):
    for name in "cd":
        claude_file(tmp_path, name, user("a", None, "Hi"), cwd=tmp_path / "gone")
    first = daemon.call("history.import", providerId="claude-code", providerSessionId="c", cwd=str(tmp_path))
    second = daemon.call(
        "history.import", providerId="claude-code", providerSessionId="d", taskId=first["taskId"]
    )
    assert (first["cwd"], second["cwd"], second["taskId"]) == (str(tmp_path), str(tmp_path), first["taskId"])


@pytest.mark.parametrize(
    ("opening", "title", "prompt"),
    [
        (user("u", None, "<command-name>/review</command-name>"), "/review", "/review"),
        (user("u", None, "<bash-input>ls</bash-input>"), "!ls", "!ls"),
        (user("u", None, "So far…", isCompactSummary=True), "Untitled", "So far…"),
        (user("u", None, "A note to the model", isMeta=True), "Untitled", ""),
        (
            user("u", None, "<ide_selection>a\nb</ide_selection>\nFix <b>it</b>"),
            "Fix <b>it</b>",
            "Fix <b>it</b>",
        ),
    ],
)
def test_a_claude_conversation_may_begin_with_anything(daemon, tmp_path, opening, title, prompt):
    claude_file(tmp_path, "c", opening, assistant("a", "u", "Done."))
    assert listed(daemon, "claude-code")["title"] == title
    assert texts(imported(daemon, "claude-code", "c")) == [prompt, "Done."]


def test_claude_messages_typed_during_a_turn_come_once_each(daemon, tmp_path):
    attached = {"type": "queued_command", "commandMode": "prompt", "prompt": "New style"}
    opened = {"type": "text", "text": "<ide_opened_file>The user opened a.py</ide_opened_file>"}
    claude_file(
        tmp_path,
        "c",
        *(
            queue("enqueue", "Go"),
            queue("dequeue"),
            user("u", None, [opened, {"type": "text", "text": "Go"}]),
        ),
        *(queue("enqueue", "Edited again"), queue("popAll", "Edited again")),
        *(queue("enqueue", "<task-notification>x</task-notification>"), queue("enqueue", "Old style")),
        *(queue("remove"), queue("remove"), queue("enqueue", "New style"), queue("remove", "New style")),
        {"type": "attachment", "uuid": "s", "parentUuid": "u", "attachment": attached},
        assistant("a", "s", "Done."),
        {"type": "pr-link", "prNumber": 1},
    )
    events = imported(daemon, "claude-code", "c")
    assert texts(events) == ["Go", "Old style", "New style", "Done."]
    assert (len(only(events, "run.started")), only(events, "notice")) == (1, [])


def test_claude_questions_keep_their_answers_and_refused_calls_are_denied(daemon, tmp_path):
    options = [{"label": "A"}, {"label": "B"}]
    questions = [{"question": text, "options": options, "multiSelect": True} for text in ("One?", "Two?")]
    claude_file(
        tmp_path,
        "c",
        user("u", None, "Go"),
        call("q", "u", "AskUserQuestion", {"questions": questions}),
        result("q", "Answered", toolUseResult={"answers": {"One?": "A, B", "Two?": "No, thanks"}}),
        *(call(name, "q-result", "Bash", {"command": "rm x"}) for name in ("old", "new", "broken")),
        result("old", "The user doesn't want to proceed with this tool use.", is_error=True),
        result("new", "Not now", is_error=True, toolDenialKind="permission-rule"),
        result("broken", "Exit code 1\nPermission denied", is_error=True),
    )
    events = imported(daemon, "claude-code", "c")
    assert only(events, "input.resolved")[0]["answers"] == {"q1": ["A", "B"], "q2": ["No, thanks"]}
    assert [done["status"] for done in only(events, "tool.completed")] == ["denied", "denied", "failed"]


def legacy_turn(text, *work, is_marked=True):
    prompt = ("event_msg", {"type": "user_message", "message": text})
    entries = [prompt, *work, ("event_msg", {"type": "agent_message", "message": "Done."})]
    marks = [[("event_msg", {"type": kind})] * is_marked for kind in ("task_started", "task_complete")]
    return [*marks[0], *entries, *marks[1]]


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_legacy_codex_file_has_its_searches_and_no_turn_that_was_rolled_back(daemon, tmp_path, is_marked):
    action = {"type": "search", "query": "trio"}
    search = [("response_item", {"type": "web_search_call", "status": "completed", "action": action})]
    search += [("event_msg", {"type": "web_search_end", "call_id": "w", "query": "trio"})] * is_marked
    back = ("event_msg", {"type": "thread_rolled_back", "num_turns": 1})
    from_editor = "# Context from my IDE setup:\n\n## Active file: a.py\n\n## My request for Codex:\nOne"
    one, two, three, four = (
        legacy_turn(text, *search, is_marked=is_marked) for text in (from_editor, "Two", "Three", "Four")
    )
    codex_file(tmp_path, *one, *two, *three, back, back, *four)

    events = imported(daemon, "codex", THREAD)
    assert texts(events) == ["One", "Done.", "Four", "Done."]
    assert [done["title"] for done in only(events, "tool.completed")] == ["trio", "trio"]
    assert [end["status"] for end in only(events, "run.completed")] == ["completed", "completed"]
    assert only(events, "notice") == []


def test_a_codex_prompt_after_an_unfinished_turn_that_was_rolled_back_is_kept(daemon, tmp_path):
    back = ("event_msg", {"type": "thread_rolled_back", "num_turns": 1})
    codex_file(tmp_path, *legacy_turn("One")[:-1], back, *legacy_turn("Two", is_marked=False))
    assert texts(imported(daemon, "codex", THREAD)) == ["Two", "Done."]


def test_a_codex_entry_of_an_unknown_kind_rolls_no_turn_back(daemon, tmp_path):
    odd = ("unknown", {"type": "thread_rolled_back", "num_turns": 1})
    codex_file(tmp_path, *legacy_turn("One"), odd, *legacy_turn("Two"))
    assert texts(imported(daemon, "codex", THREAD)) == ["One", "Done.", "Two", "Done."]


def test_an_image_from_a_tool_is_imported_as_an_upload(daemon, tmp_path):
    image = {"type": "image", "source": {"type": "base64", "data": "cG5n", "media_type": "image/png"}}
    read = call("r", "u", "Read", {"file_path": "a.png"})
    claude_file(tmp_path, "c", user("u", None, "Look"), read, result("r", [image]))
    (done,) = only(imported(daemon, "claude-code", "c"), "tool.completed")
    upload = daemon.call("upload.get", sessionId=done["sessionId"], uploadId=done["images"][0]["uploadId"])
    assert upload["data"] == b"png"


def test_the_command_imports_one_whose_folder_is_gone_into_another(tmp_path):
    claude_file(tmp_path, "c", user("a", None, "Hi"), cwd=tmp_path / "gone")
    argv = [EYRIE, "history", "import", "claude-code", "c", "--cwd", str(tmp_path), "--json"]
    done = subprocess.run(argv, env=bare_environment(tmp_path), capture_output=True, text=True, check=True)
    assert [session["cwd"] for session in json.loads(done.stdout)] == [str(tmp_path)]


def test_a_codex_file_with_only_the_models_own_messages_is_imported(daemon, tmp_path):
    said = [
        ("user", "<environment_context>…"),
        ("developer", "Rules"),
        ("user", "Hi"),
        ("assistant", "Hello"),
    ]
    items = [{"type": "message", "role": role, "content": [{"text": text}]} for role, text in said]
    codex_file(tmp_path, *(("response_item", item) for item in items))
    assert listed(daemon, "codex")["title"] == "Hi"
    assert texts(imported(daemon, "codex", THREAD)) == ["Hi", "Hello"]
