"""The tree of commands."""

import sys
from typing import Final

import click

from eyrie_trio import __version__
from eyrie_trio.cli import daemon, doctor, history, output, providers, sessions, turns, workspace
from eyrie_trio.cli.command import explain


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
    "Work with an agent": [turns.run, turns.tail, sessions.session, history.search, history.history],
    "Organise": [workspace.project, workspace.task, workspace.worktree],
    "Look after it": [doctor.doctor, providers.provider, daemon.storage, daemon.raw, daemon.stop],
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
                formatter.write_dl([(f"{each.name:8}", each.get_short_help_str(70)) for each in commands])


@click.group(
    cls=_Root,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Try it with no account: eyrie run --provider demo hello",
)
@click.version_option(__version__, message="eyrie %(version)s")
def eyrie() -> None:
    """Run coding agents, and keep what they say.

    An id can be cut to its first few characters. Everything is kept in $EYRIE_HOME, by default ~/.eyrie.
    """


for _command in (history.fork, history.export, history.import_archive):
    sessions.session.add_command(_command)
