"""A command that only asks the daemon is quick because it imports none of the heavy libraries."""

import json
import sys

import click

from eyrie_trio.cli import app
from eyrie_trio.client import connect_sync

HEAVY = [
    "asyncio",
    "attr",
    "markdown_it",
    "prompt_toolkit",
    "rich.console",
    "rich.text",
    "subprocess",
    "trio",
]
# These follow an agent's work, or wait for other programs.
ON_TRIO = {"run", "tail", "doctor", "stop"}

# It runs each command, and names the first one that imports a heavy library.
PROGRAM = """
import contextlib, json, sys
from eyrie_trio.cli import app

heavy, places, commands = json.loads(sys.argv[1])
def check(culprit):
    assert not sys.modules.keys() & set(heavy), (culprit, sys.modules.keys() & set(heavy))
for place in places:
    app.eyrie.commands[place[0]].commands[place[1]] if place[1:] else app.eyrie.commands[place[0]]
    check(place)
for sys.argv[1:] in commands:
    try:
        app.eyrie()
    except SystemExit as ending:
        assert not ending.code, sys.argv
    check(sys.argv)
"""


def places():
    for name in app.eyrie.commands.keys() - ON_TRIO:
        command = app.eyrie.commands[name]
        yield from ([name, it] for it in command.commands) if isinstance(command, click.Group) else [[name]]


def test_commands_that_only_ask_the_daemon_import_no_heavy_library(eyrie):
    with connect_sync(env=eyrie.env) as client:
        session = client.session.get(client.run("write", provider_id="demo", cwd=eyrie.work)["sessionId"])
        lines = [
            *(f"{noun} list" for noun in ("session", "task", "project", "repo", "worktree", "provider")),
            *["queue add later --not-before 1d", "queue list", "queue resume", "inbox", "usage", "storage"],
            *["search write", "raw", "call initialize", "session fork", "session export -", "session close"],
            *["session create -p demo", "session update --title New", "session archive", "session ls --json"],
            *[f"task show {session['taskId']}", f"project show {session['projectId']}"],
        ]

        def program(*more):
            commands = [line.split() for line in [*more, *lines]]
            return [sys.executable, "-P", "-c", PROGRAM, json.dumps([HEAVY, list(places()), commands])]

        assert session["id"] in eyrie.run(program("session show")).stdout
        eyrie.env["PAGER"] = ""
        with eyrie.terminal(program=program()) as terminal:  # There, `session show` draws Markdown with rich.
            assert terminal.finish() == 0
