"""What the commands have in common: a client, `--json`, shared options, and errors as exit codes."""

import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from enum import IntEnum
from functools import wraps
from typing import Any, Final, get_args

import click
import trio

from eyrie_trio import host
from eyrie_trio.cli import output
from eyrie_trio.client import EyrieError, connect_over
from eyrie_trio.protocol.shapes import Mode
from eyrie_trio.server.relay import connect_or_start


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    NOT_FOUND = 3
    CONFLICT = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


AsyncCommand = Callable[..., Awaitable[Exit | None]]

_EXITS: Final = {
    "validation.failed": Exit.USAGE,
    "resource.conflict": Exit.CONFLICT,
    "home.busy": Exit.CONFLICT,
}

ADVICE: Final = {
    "provider.notFound": "`eyrie provider list` names them.",
    "provider.unavailable": "`eyrie doctor` checks every agent. The demo needs none: --provider demo.",
}

# The daemon has a current directory of its own, so every path is made absolute here.
DIRECTORY: Final = click.Path(exists=True, file_okay=False, resolve_path=True)
FILE: Final = click.Path(exists=True, dir_okay=False, resolve_path=True)

json_option: Final = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _option, value: context.meta.update(json=value),
    help="Print JSON, for scripts.",
)
provider_option: Final = click.option(
    "-p", "--provider", metavar="ID", help="The agent. `eyrie provider list` names them."
)
model_option: Final = click.option("--model", metavar="ID", help="One of the agent's models.")
mode_option: Final = click.option(
    "--mode", type=click.Choice(get_args(Mode)), help="What the agent may do without asking."
)
archived_option: Final = click.option("--archived", is_flag=True, help="Include what is archived.")
limit_option: Final = click.option(
    "-n", "--limit", type=click.IntRange(1), metavar="N", help="At most N. By default 50; all with --json."
)


def async_command(function: AsyncCommand) -> Callable[..., None]:
    """Runs a command under Trio, and exits with what it returns."""

    @json_option
    @wraps(function)
    def invoke(**parameters: Any) -> None:
        sys.exit(trio.run(lambda: function(**parameters)))

    return invoke


def client_command(function: AsyncCommand) -> Callable[..., None]:
    """An `async_command` whose first argument is a client of the shared daemon."""

    @wraps(function)
    async def with_client(**parameters: Any) -> Exit | None:
        async with connect_over(_open_socket) as eyrie:
            return await function(eyrie, **parameters)

    return async_command(with_client)


@asynccontextmanager
async def _open_socket() -> AsyncIterator[trio.abc.Stream]:
    """A command is its own relay, which saves starting a second interpreter."""
    async with await connect_or_start(host.default_home()) as stream:
        yield stream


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
        case BrokenPipeError():
            _abandon_stdout()
            return Exit.PIPE_CLOSED
        case EyrieError():
            print_error(error)
            return Exit.NOT_FOUND if error.code.endswith(".notFound") else _EXITS.get(error.code, Exit.FAILED)
        case OSError():
            _abandon_stdout()
            output.say(output.err, output.styled("Error: ", "bold red"), str(error))
            return Exit.FAILED
    raise error


def _abandon_stdout() -> None:
    """Python flushes it as it exits, and would complain again of a write that failed."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_error(error: EyrieError) -> None:
    if output.wants_json():
        print(output.as_json({"error": error.to_wire()}), file=sys.stderr)
    else:
        code = output.styled(f" ({error.code})", "dim")
        output.say(output.err, output.styled("Error: ", "bold red"), error.message, code)
        if error.code in ADVICE:
            output.hint(ADVICE[error.code])
