"""Finished items with no turn round them, as Codex's own history has them."""

import shlex

import pytest

from eyrie_trio.protocol.events import MessageCompleted, ToolCompleted, ToolStarted
from eyrie_trio.providers.codex.history import path_of
from eyrie_trio.providers.codex.items import finished_item, plain_command
from tests.providers.codex.replay import Replay
from tests.support.transcripts import WORK, only


@pytest.mark.parametrize("name", ["resume", "tools", "mcp"])
def test_a_finished_item_alone_says_what_its_stream_said(name):
    replay = Replay(name)
    items = [line["params"]["item"] for line, _ in replay.lines if line.get("method") == "item/completed"]
    alone = [body for item in items for body in finished_item(item, WORK)]
    streamed = only(replay.bodies, MessageCompleted, ToolStarted, ToolCompleted)
    for body in streamed:
        body.run_id, body.occurred_at = "", None
    assert alone == streamed


@pytest.mark.parametrize(
    ("item", "kind", "title"),
    [
        ({"type": "webSearch", "query": "trio"}, "fetch", "trio"),
        ({"type": "imageView", "path": "/a.png"}, "read", "View /a.png"),
        ({"type": "sleep", "durationMs": 1500}, "other", "Sleep for 1.5 s"),
        ({"type": "imageGeneration", "status": "completed"}, "other", "Generate an image"),
    ],
)
def test_codexs_other_tools(item, kind, title):
    started, completed = finished_item({"id": "call", **item}, WORK)
    assert (started.kind, started.title, completed.status) == (kind, title, "completed")


def test_a_searchs_results_and_why_no_image_was_made_are_the_calls_output():
    search = {"type": "webSearch", "results": [{"title": "Café"}]}
    image = {"type": "imageGeneration", "status": "failed", "failure": {"type": "usageLimitExceeded"}}
    outputs = [finished_item({"id": "call", **item}, WORK)[1].output for item in (search, image)]
    assert outputs == ['[{"title": "Café"}]', "usageLimitExceeded"]


def test_an_unknown_item_says_nothing():
    assert finished_item({"type": "hologram", "id": "call"}, WORK) == []


def test_output_that_only_quotes_the_mark_of_omission_is_whole():
    item = {
        "type": "commandExecution",
        "id": "call",
        "command": "cat",
        "aggregatedOutput": "... 9 bytes omitted ...",
    }
    assert finished_item(item, WORK)[1].truncated is None


@pytest.mark.parametrize("command", ["/repo/bash -c ls", "echo 'unclosed", "/bin/bash -lc a b"])
def test_only_a_shells_wrapping_is_taken_off_a_command(command):
    assert plain_command(command) == command
    assert plain_command("/bin/zsh -lc 'ls -l'") == "ls -l"


@pytest.mark.parametrize(
    "shell",
    [
        [r"C:\WINDOWS\System32\WindowsPowerShell\v1.0\powershell.exe"],
        [r"D:\Program Files\PowerShell\7\pwsh.exe", "-NoProfile"],
    ],
)
def test_only_the_systems_powershell_is_taken_off_a_command(shell):
    script = r"Get-Content 'src\a b.txt'"
    item = {"type": "commandExecution", "id": "call", "command": shlex.join([*shell, "-Command", script])}
    planted = shlex.join([r"C:\repo\pwsh.exe", *shell[1:], "-Command", script])

    assert finished_item(item, WORK)[0].title == script
    assert plain_command(planted) == planted


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("file:///src/my%20app", "/src/my app"),
        ("file:///C:/src/my%20app", r"C:\src\my app"),
        ("file:///c%3A/", "c:\\"),
        ("file://server/share/app", r"\\server\share\app"),
        (r"C:\src\100%25", r"C:\src\100%25"),
    ],
)
def test_a_stored_working_directory_is_spelled_as_its_system_does(uri, path):
    assert path_of(uri) == path


def test_titles_are_one_short_line_with_paths_from_the_working_directory():
    script = "cat <<END\n" + "word\n" * 100
    command, _ = finished_item({"type": "commandExecution", "id": "call", "command": script}, WORK)
    assert (command.title[:19], len(command.title)) == ("cat <<END word word", 200)
    assert command.input["command"] == script
    change = {"path": f"{WORK}/a.txt", "kind": {"type": "add"}, "diff": "a"}
    edit, _ = finished_item({"type": "fileChange", "id": "call", "changes": [change]}, WORK)
    assert edit.title == "Edit a.txt"
