"""What `eyrie serve` becomes: the sidecar, a relay to the shared daemon, or the bearer of a refusal."""

import sys
from contextlib import suppress
from typing import Final

import trio

from eyrie_trio import host, imports
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.framing import decode_body, encode_frame, read_id
from eyrie_trio.server.home import Lock
from eyrie_trio.server.relay import connect_or_lock, connect_or_start, first_body, relay

_FIRST_REQUEST_SECONDS: Final = 1.0


async def serve_stdio(shared: bool) -> int:
    stdio, home = host.take_stdio(), host.default_home()
    try:
        reached = await (connect_or_start(home) if shared else connect_or_lock(home))
        if not isinstance(reached, Lock):
            return await relay(stdio, reached, home)
        reached.sign("sidecar")

        with imports.uncollected():  # A relay never pays for importing the daemon.
            from eyrie_trio.server.sidecar import run_sidecar

        await run_sidecar(stdio, home, reached)
    except EyrieError as error:
        await refuse(stdio, error)
        return 1
    return 0


async def refuse(stdio: trio.abc.Stream, error: EyrieError) -> None:
    """Says why there is no daemon: on stderr, and as the reply to the first request if one comes soon."""
    print(f"eyrie: {error.code}: {error.message}", file=sys.stderr)
    request_id = None
    with trio.move_on_after(_FIRST_REQUEST_SECONDS), suppress(EyrieError):
        if body := await first_body(stdio):
            request_id = read_id(decode_body(body))
    with trio.move_on_after(_FIRST_REQUEST_SECONDS), suppress(trio.BrokenResourceError):
        await stdio.send_all(encode_frame({"id": request_id, "error": error.to_wire()}))
