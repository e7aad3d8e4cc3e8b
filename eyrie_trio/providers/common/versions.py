"""Refusing an agent that is older than its `Program.minimum_version`, in words that say how to upgrade."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Final

from eyrie_trio.protocol.errors import EyrieError, ProviderError
from eyrie_trio.providers.common.process import AgentProcess
from eyrie_trio.providers.contract import Launch, Line

_VERSION: Final = re.compile(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})")
_BUILT_FROM_SOURCE: Final = (0, 0, 0)


def numbers(version: str | None) -> tuple[int, ...] | None:
    """For comparing. None if the text does not tell how old the program is."""
    found = _VERSION.search(version or "")
    parts = tuple(map(int, found.groups())) if found else None
    return None if parts == _BUILT_FROM_SOURCE else parts


async def require(launch: Launch, reported: str | None = None) -> str | None:
    """The version that the handshake reported, or else that `--version` prints. Raises if it is too old."""
    program = launch.program
    if not (minimum := numbers(program.minimum_version)):
        return reported
    version = reported or await _ask(launch)
    if (found := numbers(version)) and found < minimum:
        how = f" with `{program.install_hint}`" if program.install_hint else ""
        message = f"{program.name} is version {version}, and {program.minimum_version} or later is needed."
        data = {"version": version, "minimumVersion": program.minimum_version}
        raise EyrieError("provider.unavailable", f"{message} Upgrade it{how}.", data)
    return version


@asynccontextmanager
async def checking_version_on_failure(launch: Launch) -> AsyncIterator[None]:
    """Goes round `AgentProcess.running`: an old program may die on a flag before it can tell its version."""
    try:
        yield
    except ProviderError as error:
        if error.code == "provider.failed":
            await require(launch)
        raise


async def _ask(launch: Launch) -> str | None:
    printed: list[bytes] = []

    async def hear(lines: Sequence[Line]) -> None:
        if not printed:
            printed.extend(raw for line in lines for raw in line.raws)

    # Its input is closed at once, so a program that does not know the flag ends too.
    with suppress(EyrieError):
        async with AgentProcess(launch._replace(), hear).running(["--version"], lambda _line: ()):
            pass
    found = _VERSION.search(printed[0].decode()) if printed else None
    return found[0] if found else None
