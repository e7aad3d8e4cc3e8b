"""What the terminal says names commands, and they work when pasted."""

import ast
import re
import shlex

import click

from eyrie_trio.cli import app
from eyrie_trio.cli.errors import in_commands
from eyrie_trio.protocol.methods import METHODS
from tests.support.doc_examples import CHECKOUT

METHOD = re.compile("|".join(rf"\b{re.escape(name)}\b" for name in METHODS if "." in name))
NEVER_IN_THE_TERMINAL = ("acp", "client", "testing", "protocol/limits.py", "cli/errors.py")


def sentences():
    """Every string of several words in the package, but for docstrings and SQL."""
    package = CHECKOUT / "eyrie_trio"
    for path in package.rglob("*.py"):
        if not path.relative_to(package).as_posix().startswith(NEVER_IN_THE_TERMINAL):
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
            docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
            texts = [
                node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
            ]
            yield from (
                text for text in texts if isinstance(text, str) and " " in text and "SELECT" not in text
            )


def parse(command_line):
    """Raises unless these are a command, its flags and enough arguments."""
    command, words = app.eyrie, shlex.split(command_line)[1:]
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    given, extra, _order = command.make_parser(click.Context(command)).parse_args(words)
    assert not extra, command_line
    assert all(isinstance(given[each.name], str | tuple) for each in command.params if each.required), (
        command_line
    )


def test_every_message_that_names_a_method_is_reworded_into_a_whole_command():
    with click.Context(app.eyrie):
        messages = [in_commands(text) for text in sentences() if METHOD.search(text)]
    assert len(messages) > 10
    assert [message for message in messages if METHOD.search(message)] == []
    for command_line in re.findall(r"`(eyrie [^`]+)`", " ".join(messages)):
        parse(command_line)


def test_the_users_own_words_are_left_alone():
    message = "/srv/task.bind and 'queue.add' and run.list.txt and my-turn.start"
    assert in_commands(message) == message


def test_the_hint_in_an_error_of_the_daemon_works_when_pasted(eyrie):
    eyrie("project", "create", "web")
    task = eyrie("task", "create", "web", "Notes").stdout.strip()
    hint = re.search("`(.+?)`", eyrie("run", "-p", "demo", "--task", task, "hello", code=1).stderr)[1]
    eyrie.run(["sh", "-c", hint])
    go_on = eyrie("run", "-p", "demo", "--task", task, "hello").stderr.rpartition("Go on with: ")[2]
    assert "Hello again!" in eyrie.run(["sh", "-c", go_on]).stdout
    assert "Error: --effort " in eyrie("run", "-c", "--effort", "high", "hello", code=2).stderr


def test_the_hint_after_making_a_worktree_works_for_a_task_that_has_a_directory_already(eyrie):
    eyrie.run(
        ["sh", "-c", "git init -q && git -c user.name=t -c user.email=t commit -q --allow-empty -m Start"]
    )
    eyrie("run", "-p", "demo", "ask")
    made = eyrie("worktree", "create", eyrie.json("task", "list")[0]["id"], "--branch", "notes")
    eyrie.run(["sh", "-c", made.stderr.partition("with: ")[2].splitlines()[0] + " -p demo"])
    assert eyrie.json("session", "list")[0]["cwd"] == made.stdout.strip()
