"""What the commands have in common: a client, `--json`, shared options, and errors as exit codes."""

import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from enum import IntEnum
from functools import wraps
from typing import Any, Final, TextIO, TypeVar

import click
import trio

from eyrie_trio import host
from eyrie_trio.cli.completion import ids_of
from eyrie_trio.cli.connecting import connect_here
from eyrie_trio.cli.errors import in_commands, in_flags
from eyrie_trio.cli.terminal import output
from eyrie_trio.client import EyrieError

_Name = TypeVar("_Name")


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    NOT_FOUND = 3
    CONFLICT = 4
    CUT_SHORT = 5
    INTERRUPTED = 130
    PIPE_CLOSED = 141


AsyncCommand = Callable[..., Awaitable[Exit | None]]

_EXITS: Final = {
    "validation.failed": Exit.USAGE,
    "resource.conflict": Exit.CONFLICT,
    "home.busy": Exit.CONFLICT,
}

ADVICE: Final = {
    "method.notFound": "If the daemon is older than this command, `eyrie stop` makes way for a new one.",
    "provider.unavailable": "`eyrie doctor` checks every agent. The demo needs none: --provider demo.",
}


class UserPath(click.Path):
    """Absolute, since the daemon has a current directory of its own, and with a quoted `~` expanded."""

    def __init__(self, *, resolve_path: bool = True, **checks: Any) -> None:
        super().__init__(resolve_path=resolve_path, **checks)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


DIRECTORY: Final = UserPath(exists=True, file_okay=False)
FILE: Final = UserPath(exists=True, dir_okay=False)

json_option: Final = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _option, value: context.meta.update(json=value),
    help="Print JSON, for scripts.",
)
provider_option: Final = click.option(
    "-p",
    "--provider",
    metavar="ID",
    shell_complete=ids_of("provider"),
    help="The agent. `eyrie provider list` names them.",
)
trust_option: Final = click.option(
    "--trust",
    is_flag=True,
    help="Trust the project from now on: its own instructions, hooks and MCP servers count.",
)
session_argument: Final = click.argument(
    "prefix", metavar="[SESSION]", required=False, shell_complete=ids_of("session")
)
archived_option: Final = click.option("--archived", is_flag=True, help="Include what is archived.")
limit_option: Final = click.option(
    "-n", "--limit", type=click.IntRange(1), metavar="N", help="At most N. By default 50; all with --json."
)


def ids_argument(noun: str, *, required: bool = True) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command `prefixes`, for `for_each`."""
    metavar = f"{noun.upper()}..." if required else f"[{noun.upper()}]..."
    return click.argument(
        "prefixes", metavar=metavar, nargs=-1, required=required, shell_complete=ids_of(noun)
    )


def async_command(function: AsyncCommand) -> Callable[..., None]:
    """Runs a command under Trio, and exits with what it returns."""

    @json_option
    @wraps(function)
    def invoke(**parameters: Any) -> None:
        context = click.get_current_context()
        context.meta["flags"] = [name for each in context.command.params for name in each.opts]
        sys.exit(trio.run(lambda: function(**parameters)))

    return invoke


def client_command(function: AsyncCommand) -> Callable[..., None]:
    """An `async_command` whose first argument is a client of the shared daemon."""

    @wraps(function)
    async def with_client(**parameters: Any) -> Exit | None:
        async with connect_here() as eyrie:
            return await function(eyrie, **parameters)

    return async_command(with_client)


async def for_each(names: Sequence[_Name], act: Callable[[_Name], Awaitable[tuple[object, str]]]) -> Exit:
    """Reports what `act` gives for each name: a value for a script, and a text. A failure stops no other."""
    results, outcome = [], Exit.OK
    for name in dict.fromkeys(names):
        try:
            result, text = await act(name)
        except EyrieError as error:
            outcome = explain(error)
        else:
            results.append(result)
            if len(names) == 1 or not output.wants_json():
                output.report(result, text)
    if len(names) > 1 and output.wants_json():
        output.print_json(results)
    return outcome


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise click.UsageError("The current directory no longer exists.") from None


def explain(error: BaseException) -> Exit:
    """Says what went wrong and gives the exit code. What it does not know is raised again."""
    match error:
        case BaseExceptionGroup():
            return explain(error.exceptions[0])
        case KeyboardInterrupt():
            return Exit.INTERRUPTED
        case OSError() if host.is_closed_pipe(error):
            _abandon(sys.stdout, sys.stderr)
            return Exit.PIPE_CLOSED
        case EyrieError():
            print_error(error)
            return Exit.NOT_FOUND if error.code.endswith(".notFound") else _EXITS.get(error.code, Exit.FAILED)
        case OSError():
            _abandon(sys.stdout)
            output.say(output.err, output.styled("Error: ", "bold red"), str(error))
            return Exit.FAILED
    raise error


def _abandon(*streams: TextIO) -> None:
    """Python flushes them as it exits, and would complain again of a write that failed."""
    for stream in streams:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_error(error: EyrieError) -> None:
    if output.wants_json():
        print(output.as_json({"error": error.to_wire()}), file=sys.stderr)
    else:
        code = output.styled(f" ({error.code})", "dim")
        message = error.message
        if click.get_current_context().find_root().invoked_subcommand != "call":  # Its words are methods.
            message = in_commands(in_flags(message, error.data))
        output.say(output.err, output.styled("Error: ", "bold red"), message, code)
        if error.code in ADVICE:
            output.hint(ADVICE[error.code])
