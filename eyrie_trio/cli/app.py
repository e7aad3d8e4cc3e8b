"""The tree of commands."""

import copy
import sys
from collections.abc import Mapping
from typing import Final

import click

from eyrie_trio import __version__
from eyrie_trio.cli import (
    answers,
    archives,
    daemon,
    doctor,
    history,
    output,
    providers,
    reading,
    repos,
    sessions,
    turns,
    undo,
    workspace,
    worktrees,
)
from eyrie_trio.cli.command import explain
from eyrie_trio.cli.completion import completion


@click.command()
@click.option("--shared", is_flag=True, help="Relay to the home's shared daemon, starting it if need be.")
def serve(shared: bool) -> None:
    """Speak the protocol on stdin and stdout, for an app."""
    from eyrie_trio.server import serve

    sys.exit(serve(shared=shared))


@click.command()
@click.option("-p", "--provider", metavar="ID", required=True, help="The agent behind it.")
@sessions.trust_option
def acp(provider: str, trust: bool) -> None:
    """Be an ACP agent on stdin and stdout, for an editor."""
    from eyrie_trio.acp import serve

    sys.exit(serve(provider, trusts=trust))


@click.command()
def schema() -> None:
    """Print the protocol as JSON Schema."""
    from eyrie_trio.protocol.schema import json_schema

    output.print_json(json_schema())


_SECTIONS: Final[dict[str, list[click.Command]]] = {
    "Work with an agent": [
        turns.run,
        undo.diff,
        undo.undo,
        reading.tail,
        sessions.session,
        history.search,
        history.history,
    ],
    "Organise": [workspace.project, workspace.task, worktrees.worktree, repos.repo],
    "Look after it": [doctor.doctor, providers.provider, daemon.storage, daemon.raw, daemon.stop, completion],
    "For programs": [serve, acp, daemon.call, schema],
}


class _Root(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BaseException as error:
            sys.exit(explain(error))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:10}", each.get_short_help_str(70)) for each in commands])


@click.group(
    cls=_Root,
    commands=[command for commands in _SECTIONS.values() for command in commands],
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


def _add_short_names(group: click.Group, commands: Mapping[str, click.Command]) -> None:
    group.add_command(_help)
    for name, short_name in [("list", "ls"), ("delete", "rm"), ("remove", "rm")]:
        if name in commands:
            alias = copy.copy(commands[name])
            alias.hidden = True
            group.add_command(alias, short_name)


for _command in (
    reading.show,
    answers.approve,
    answers.answer,
    history.fork,
    archives.export,
    archives.import_archive,
):
    sessions.session.add_command(_command)
for _group in eyrie.commands.values():
    if isinstance(_group, click.Group):
        _add_short_names(_group, _group.commands)
_add_short_names(eyrie, sessions.session.commands)
