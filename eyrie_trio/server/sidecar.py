"""`eyrie serve`: the daemon on its own stdio, for the one client that started it."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.framing import FrameSplitter, decode_body, encode_frame
from eyrie_trio.protocol.limits import FRAME_BYTES_MAX
from eyrie_trio.providers.registry import DIALECTS
from eyrie_trio.server.config import Config
from eyrie_trio.server.connection import read_id
from eyrie_trio.server.daemon import Daemon, open_daemon
from eyrie_trio.server.home import own_home
from eyrie_trio.store.database import open_database

_FIRST_REQUEST_SECONDS: Final = 1.0


def run_sidecar() -> int:
    return trio.run(_serve_stdio)


async def _serve_stdio() -> int:
    stdio = host.take_stdio()
    try:
        async with daemon_at(host.default_home()) as daemon:
            daemon.accept(stdio, is_owner=True)
            await daemon.stop_requested.wait()
    except EyrieError as error:
        await refuse(stdio, error)
        return 1
    return 0


@asynccontextmanager
async def daemon_at(home: Path) -> AsyncIterator[Daemon]:
    """The real daemon of a home, which the usual signals ask to stop."""
    host.raise_open_file_limit()
    with host.stop_signals() as signals, own_home(home):
        config = Config()
        with closing(
            open_database(str(home / "eyrie.db"), survives_power_loss=config.survives_power_loss)
        ) as db:
            async with open_daemon(db, home, config, DIALECTS) as daemon, trio.open_nursery() as nursery:
                nursery.start_soon(_stop_on_signal, signals, daemon)
                yield daemon
                nursery.cancel_scope.cancel()


async def _stop_on_signal(signals: AsyncIterator[int], daemon: Daemon) -> None:
    await anext(signals)
    daemon.stop_requested.set()


async def refuse(stdio: trio.abc.Stream, error: EyrieError) -> None:
    """Says why there is no daemon: on stderr, and as the reply to the first request if one comes soon."""
    print(f"eyrie: {error.code}: {error.message}", file=sys.stderr)
    request_id = None
    with trio.move_on_after(_FIRST_REQUEST_SECONDS), suppress(EyrieError, trio.BrokenResourceError):
        splitter = FrameSplitter(FRAME_BYTES_MAX)
        async for chunk in stdio:
            if (body := next(splitter.feed(chunk), None)) is not None:
                request_id = read_id(decode_body(body))
                break
    with trio.move_on_after(_FIRST_REQUEST_SECONDS), suppress(trio.BrokenResourceError):
        await stdio.send_all(encode_frame({"id": request_id, "error": error.to_wire()}))
