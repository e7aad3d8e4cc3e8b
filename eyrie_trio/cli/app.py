"""The tree of commands. A command is imported only when it is asked for, which keeps the start quick."""

import copy
import sys
from collections import UserDict
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any, Final

import click

from eyrie_trio import __version__, imports
from eyrie_trio.cli.errors import explain
from eyrie_trio.cli.options import trust_option
from eyrie_trio.cli.terminal import output

_SECTIONS: Final = {
    "Work with an agent": [
        "commands.run.run",
        "commands.undo.diff",
        "commands.undo.undo",
        "commands.run.tail",
        "commands.answers.inbox",
        "commands.sessions.session",
        "commands.queue.queue",
        "commands.history.search",
        "commands.history.history",
    ],
    "Organise": [
        "commands.board.project",
        "commands.board.task",
        "commands.worktrees.worktree",
        "commands.board.repo",
    ],
    "Look after it": [
        "commands.doctor.doctor",
        "commands.providers.provider",
        "commands.daemon.usage",
        "commands.daemon.storage",
        "commands.daemon.backup",
        "commands.daemon.raw",
        "commands.doctor.stop",
        "app.completion",
    ],
    "For programs": ["app.serve", "app.acp", "commands.daemon.call", "app.schema"],
}
_MORE_SESSION_COMMANDS: Final = {
    "approve": "commands.answers.approve",
    "answer": "commands.answers.answer",
    "fork": "commands.history.fork",
    "export": "commands.history.export",
    "import": "commands.history.import_archive",
}


class LazyCommands(UserDict[str, Any]):
    """A group's `commands`. A value may be a function, which is called for the command at its first use."""

    def __getitem__(self, name: str) -> click.Command:
        if not isinstance(self.data[name], click.Command):
            self.data[name] = self.data[name]()
        command: click.Command = self.data[name]
        return command


def load(place: str) -> click.Command:
    """Imports a command. `place` is its module in this package and its name, such as `commands.run.run`."""
    module, name = place.rsplit(".", 1)
    with imports.uncollected():
        command: click.Command = getattr(import_module(f"eyrie_trio.cli.{module}"), name)
    return command


@click.command()
@click.option("--shared", is_flag=True, help="Relay to the home's shared daemon, starting it if need be.")
def serve(shared: bool) -> None:
    """Speak the protocol on stdin and stdout, for an app."""
    from eyrie_trio.server import serve

    sys.exit(serve(shared=shared))


@click.command()
@click.option("-p", "--provider", metavar="ID", required=True, help="The agent behind it.")
@trust_option
def acp(provider: str, trust: bool) -> None:
    """Be an ACP agent on stdin and stdout, for an editor."""
    from eyrie_trio.acp.agent import serve

    sys.exit(serve(provider, trusts=trust))


@click.command()
def schema() -> None:
    """Print the protocol as JSON Schema."""
    from eyrie_trio.protocol.schema import json_schema

    output.print_json(json_schema())


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands, flags and ids.

    \b
    In ~/.bashrc:   eval "$(eyrie completion bash)"
    In ~/.zshrc:    eval "$(eyrie completion zsh)"
    For fish:       eyrie completion fish > ~/.config/fish/completions/eyrie.fish
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    print(script(context.find_root().command, {}, "eyrie", "_EYRIE_COMPLETE").source())


def _name_in(place: str) -> str:
    return place.rpartition(".")[2]


class _Root(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BaseException as error:
            sys.exit(explain(error))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, places in _SECTIONS.items():
            commands = [self.commands[_name_in(place)] for place in places]
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:10}", each.get_short_help_str(70)) for each in commands])


@click.group(
    cls=_Root,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Try it with no account: eyrie run --provider demo",
)
@click.version_option(__version__, message="eyrie %(version)s")
def eyrie() -> None:
    """Run coding agents, and keep what they say.

    `eyrie run` starts a conversation here, and `eyrie run -c` takes it up again. An id can be cut to its
    first few characters. `ls` and `rm` are short for `list` and `delete`. Everything is kept in $EYRIE_HOME,
    by default ~/.eyrie.
    """


@click.command("help", hidden=True)
@click.argument("names", metavar="[COMMAND]...", nargs=-1)
@click.pass_context
def _help(context: click.Context, names: tuple[str, ...]) -> None:
    """Show the help of a command."""
    assert context.parent
    context = context.parent
    for name in names:
        group = context.command
        if not (isinstance(group, click.Group) and name in group.commands):
            raise click.UsageError(f"No such command {name!r}.", context)
        context = click.Context(group.commands[name], context, info_name=name)
    click.echo(context.get_help())


def _load_with_short_names(place: str) -> click.Command:
    group = load(place)
    if isinstance(group, click.Group):
        commands = group.commands = LazyCommands(group.commands, help=_help)
        for name, short_name in [("list", "ls"), ("delete", "rm"), ("remove", "rm")]:
            if name in commands:
                alias = commands[short_name] = copy.copy(commands[name])
                alias.hidden = True
        if group.name == "session":
            commands.update({name: partial(load, place) for name, place in _MORE_SESSION_COMMANDS.items()})
    return group


def _session_command(name: str) -> click.Command:
    session = eyrie.commands["session"]
    assert isinstance(session, click.Group)
    return session.commands[name]


eyrie.commands = LazyCommands(
    {_name_in(place): partial(_load_with_short_names, place) for place in chain(*_SECTIONS.values())},
    help=_help,
    ls=partial(_session_command, "ls"),
    rm=partial(_session_command, "rm"),
)
