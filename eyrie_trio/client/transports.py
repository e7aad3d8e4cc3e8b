"""The ways to connect a client: through the stdio of a program, or over any stream."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any, Final

from eyrie_trio import host
from eyrie_trio.client.blocking import DescriptorLink, SyncClient, open_sync_client
from eyrie_trio.client.client import Client
from eyrie_trio.client.connection import lost

if TYPE_CHECKING:  # `connect_sync` imports no Trio.
    import trio

    from eyrie_trio.client.on_trio import OpenStream

_STDERR_TAIL_BYTES: Final = 2000
_SIDECAR_EXIT_SECONDS: Final = 20.0  # This is longer than a daemon's own deadline for stopping.
_RELAY_EXIT_SECONDS: Final = 2.0  # A relay has nothing to save, and would wait for unwanted replies.

_Path = str | os.PathLike[str]


def connect(
    *,
    home: _Path | None = None,
    shared: bool = True,
    command: Sequence[_Path] | None = None,
    env: Mapping[str, str] | None = None,
) -> AbstractAsyncContextManager[Client]:
    """Connects to the shared daemon of `home` (by default `$EYRIE_HOME`), and starts it if there is none.

    With `shared=False` the daemon is a sidecar that ends with the block. `command` is a program to run
    instead, such as `["ssh", "host", "eyrie", "serve", "--shared"]`. `env` replaces its whole environment.
    """
    return connect_over(_Program(home, shared, command, env).open_stream)


def connect_sync(
    *,
    home: _Path | None = None,
    shared: bool = True,
    command: Sequence[_Path] | None = None,
    env: Mapping[str, str] | None = None,
) -> AbstractContextManager[SyncClient]:
    """Connects as `connect` does, and gives a client whose methods block."""
    return open_sync_client(_Program(home, shared, command, env).open_link)


@asynccontextmanager
async def connect_over(open_stream: OpenStream) -> AsyncIterator[Client]:
    """Connects over any transport. `open_stream()` is entered for each connection and gives a Trio stream."""
    import trio

    from eyrie_trio.client.on_trio import LoopDriver, TrioDriver

    if trio.lowlevel.in_trio_task():
        driver: LoopDriver = TrioDriver(open_stream)
    else:
        from eyrie_trio.client.on_asyncio import AsyncioDriver

        driver = AsyncioDriver(open_stream)
    async with driver.client() as client:
        yield client


class _Program:
    """A program that speaks the protocol on its stdio. It is started anew for each connection.

    When a connection ends, the program's stdin is closed, and it has some time to exit before it is killed.
    """

    def __init__(
        self, home: _Path | None, shared: bool, command: Sequence[_Path] | None, env: Mapping[str, str] | None
    ) -> None:
        # Without -P, a `trio.py` or an `eyrie_trio/` in the current directory would be imported.
        serve = [sys.executable, "-P", "-m", "eyrie_trio", "serve", *(["--shared"] if shared else [])]
        variables = dict(os.environ if env is None else env)
        if home is not None:
            variables["EYRIE_HOME"] = os.path.abspath(os.path.expanduser(home))
        self._argv = [os.fspath(word) for word in command or serve]
        self._exit_seconds = _RELAY_EXIT_SECONDS if shared and not command else _SIDECAR_EXIT_SECONDS
        self._options: dict[str, Any] = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "env": variables,
        }
        if not command:  # Ctrl-C is for our caller, who may have more to send. But ssh needs the terminal.
            self._options |= host.away_from_terminal()

    @asynccontextmanager
    async def open_stream(self) -> AsyncIterator[trio.abc.Stream]:
        import trio

        with TemporaryFile() as stderr:
            process = await trio.lowlevel.open_process(self._argv, stderr=stderr, **self._options)
            assert process.stdio
            try:
                yield process.stdio
            finally:
                with trio.CancelScope(shield=True):
                    await process.stdio.aclose()
                    with trio.move_on_after(self._exit_seconds):
                        await process.wait()
                    process.kill()
                    await process.wait()
            self._check(process.returncode, stderr)

    @contextmanager
    def open_link(self) -> Iterator[DescriptorLink]:
        with TemporaryFile() as stderr:
            with subprocess.Popen(self._argv, stderr=stderr, **self._options) as process:
                assert process.stdin and process.stdout  # noqa: PT018
                try:
                    yield DescriptorLink(process.stdout.fileno(), process.stdin.fileno())
                finally:
                    process.stdin.close()
                    process.stdout.close()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(self._exit_seconds)
                    process.kill()
            self._check(process.returncode, stderr)

    def _check(self, status: int | None, stderr: IO[bytes]) -> None:
        """Raises an error that quotes the end of the program's stderr, if the program failed."""
        if status:
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES))
            ending = f"The daemon went away: `{shlex.join(self._argv)}` ended with status {status}."
            raise lost(f"{ending}\n{stderr.read().decode(errors='replace').strip()}".strip())
