"""The client, and the two ways to get one."""

import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Final

import trio

from eyrie_trio.client.connection import Connection, OpenStream
from eyrie_trio.client.followers import ChangeFollower, EventFollower, Follower, RunFollower
from eyrie_trio.client.process import open_process_stream
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.shapes import Change, DaemonInfo, Event, Run, View

_SIDECAR_EXIT_SECONDS: Final = 20.0  # Longer than its own deadline for draining.
_RELAY_EXIT_SECONDS: Final = 2.0  # It has nothing to drain, and would wait for replies that nobody wants.


class Client(Api):
    """Every method of the protocol, and subscriptions as async iterators. Any number of tasks may share it.

    If the daemon goes away, the requests in flight fail with `daemon.crashed` and the next one reconnects.
    """

    info: DaemonInfo
    """What `initialize` answered on the latest connection."""

    def __init__(self, open_stream: OpenStream, nursery: trio.Nursery) -> None:
        super().__init__(self.call)
        self._open_stream = open_stream
        self._nursery = nursery
        self._connection: Connection | None = None
        self._connecting = trio.Lock()

    async def call(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Calls any method by its wire name, with parameters under theirs."""
        connection = await self._connect()
        return await connection.call(method, params or {})

    def follow(
        self,
        session_id: str,
        *,
        after_seq: int = 0,
        view: View = "settled",
        window_ms: int | None = None,
        until_shutdown: bool = False,
    ) -> Follower[Event]:
        """The session's events after `after_seq`, stored and then live, with none missed or repeated.

        With `until_shutdown` it ends when the daemon is told to stop, instead of starting another.
        """
        params = {"sessionId": session_id, "afterSeq": after_seq, "view": view, "windowMs": window_ms}
        return EventFollower(self._connect, params, until_shutdown=until_shutdown)

    def follow_run(self, run: Run, *, window_ms: int | None = None) -> Follower[Event]:
        """Every event of one run, deltas included, from its first to its `run.completed`."""
        return RunFollower(self._connect, run, window_ms)

    def follow_changes(self, *, project_id: str | None = None) -> Follower[Change | None]:
        """Changes to the board and its sessions.

        `None` means "list now": it comes first, and again whenever changes may have been missed.
        """
        return ChangeFollower(self._connect, project_id)

    async def _connect(self) -> Connection:
        if self._nursery.cancel_scope.cancel_called:
            raise trio.ClosedResourceError("This client's `async with` block has ended.")
        async with self._connecting:
            if self._connection is None or self._connection.closed.is_set():
                self._connection = await self._open()
            return self._connection

    async def _open(self) -> Connection:
        connection = Connection()
        self._nursery.start_soon(connection.run, self._open_stream)
        try:
            self.info = await connection.call("initialize", {})
        except BaseException:
            connection.close()
            raise
        return connection


def connect(
    *,
    home: str | os.PathLike[str] | None = None,
    shared: bool = True,
    command: Sequence[str] | None = None,
    env: Mapping[str, str] | None = None,
) -> AbstractAsyncContextManager[Client]:
    """Connects to the shared daemon of `home` (by default `$EYRIE_HOME`), and starts it if there is none.

    With `shared=False` the daemon is a sidecar that ends with the block. `command` is a program to run
    instead, such as `["ssh", "host", "eyrie", "serve", "--shared"]`. `env` replaces its whole environment.
    """
    # Without -P, a `trio.py` or an `eyrie_trio/` in the current directory would be imported.
    serve = [sys.executable, "-P", "-m", "eyrie_trio", "serve", *(["--shared"] if shared else [])]
    variables = dict(os.environ if env is None else env)
    if home is not None:
        variables["EYRIE_HOME"] = os.path.abspath(os.path.expanduser(home))
    seconds = _RELAY_EXIT_SECONDS if shared and not command else _SIDECAR_EXIT_SECONDS
    return connect_over(
        partial(
            open_process_stream,
            command or serve,
            variables,
            needs_terminal=bool(command),
            exit_seconds=seconds,
        )
    )


@asynccontextmanager
async def connect_over(open_stream: OpenStream) -> AsyncIterator[Client]:
    """Connects over any transport. `open_stream()` is entered for each connection and gives a Trio stream."""
    try:
        async with trio.open_nursery() as nursery:
            client = Client(open_stream, nursery)
            try:
                await client._connect()
                yield client
            finally:
                nursery.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        [error] = group.exceptions
    raise error  # Out here, so that `except EyrieError` catches it and the group is not its context.
