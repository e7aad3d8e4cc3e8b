"""The tree of commands."""

import copy
import sys
from functools import partial
from itertools import chain
from typing import Final

import click

from eyrie_trio import __version__
from eyrie_trio.cli import output
from eyrie_trio.cli.command import explain, trust_option
from eyrie_trio.cli.loading import LazyCommands, load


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
    from eyrie_trio.acp import serve

    sys.exit(serve(provider, trusts=trust))


@click.command()
def schema() -> None:
    """Print the protocol as JSON Schema."""
    from eyrie_trio.protocol.schema import json_schema

    output.print_json(json_schema())


_SECTIONS: Final = {
    "Work with an agent": [
        "turns.run",
        "undo.diff",
        "undo.undo",
        "reading.tail",
        "sessions.session",
        "history.search",
        "history.history",
    ],
    "Organise": ["workspace.project", "workspace.task", "worktrees.worktree", "repos.repo"],
    "Look after it": [
        "doctor.doctor",
        "providers.provider",
        "daemon.storage",
        "daemon.raw",
        "daemon.stop",
        "completion.completion",
    ],
    "For programs": ["app.serve", "app.acp", "daemon.call", "app.schema"],
}
_MORE_SESSION_COMMANDS: Final = {
    "show": "reading.show",
    "approve": "answers.approve",
    "answer": "answers.answer",
    "fork": "history.fork",
    "export": "archives.export",
    "import": "archives.import_archive",
}


def _name_in(place: str) -> str:
    return place.partition(".")[2]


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
                commands[short_name] = _hidden_copy(commands[name])
        if group.name == "session":
            commands.update({name: partial(load, place) for name, place in _MORE_SESSION_COMMANDS.items()})
    return group


def _hidden_copy(command: click.Command) -> click.Command:
    alias = copy.copy(command)
    alias.hidden = True
    return alias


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
