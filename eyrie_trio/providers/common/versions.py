"""Refuses an agent that is older than its `Program.minimum_version`, and says how to upgrade it."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final

from eyrie_trio.protocol.errors import EyrieError, ProviderError
from eyrie_trio.providers.common.process import run_briefly
from eyrie_trio.providers.contract import Launch

_VERSION: Final = re.compile(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})")
_VERSION_SECONDS: Final = 3.0
_BUILT_FROM_SOURCE: Final = (0, 0, 0)


def numbers(version: str | None) -> tuple[int, ...] | None:
    """Parses a version for comparing. Returns None if the text does not tell how old the program is."""
    found = _VERSION.search(version or "")
    parts = tuple(map(int, found.groups())) if found else None
    return None if parts == _BUILT_FROM_SOURCE else parts


async def require(launch: Launch, reported: str | None = None) -> str | None:
    """Returns the reported version, or else the one that `--version` prints. Raises if it is too old."""
    program = launch.program
    if not (minimum := numbers(program.minimum_version)):
        return reported
    if not (version := reported):
        printed = await run_briefly(launch, ["--version"], _VERSION_SECONDS)
        version = named[0] if (named := _VERSION.search(printed.lstrip().partition("\n")[0])) else None
    if (found := numbers(version)) and found < minimum:
        how = f" with `{program.install_hint}`" if program.install_hint else ""
        message = f"{program.name} is version {version}, and {program.minimum_version} or later is needed."
        data = {"version": version, "minimumVersion": program.minimum_version}
        raise EyrieError("provider.unavailable", f"{message} Upgrade it{how}.", data)
    return version


@asynccontextmanager
async def checking_version_on_failure(launch: Launch) -> AsyncIterator[None]:
    """Checks the version if the agent fails, since an old one may die on a flag before its handshake."""
    try:
        yield
    except ProviderError as error:
        if error.code == "provider.failed":
            await require(launch)
        raise
