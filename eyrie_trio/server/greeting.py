"""The shared daemon's greeting, and the quick way to a daemon that is running. Nothing here imports Trio.

The daemon speaks first. It sends its version, or `{error}` if it cannot start, and the client answers with
its environment. No request is sent before the greeting, so a retry never repeats one.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from eyrie_trio import __version__, host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.framing import FrameSplitter, decode_body, encode_frame
from eyrie_trio.protocol.limits import KIB

SOCKET_NAME: Final = "socket"
GREETING: Final[dict[str, Any]] = {"wantsEnvironment": True, "version": __version__}

_PATIENCE_SECONDS: Final = 1.0


def environment_frame() -> bytes:
    """Encodes the answer to the greeting. The variables go as bytes, since they need not be text."""
    return encode_frame({"environment": [list(map(os.fsencode, pair)) for pair in os.environ.items()]})


def connect_if_running(home: Path) -> int | None:
    """Returns a blocking descriptor that leads to the shared daemon, if one of this version answers at once.

    In any other case it returns None, and `relay.connect_or_start` knows what to do.
    """
    if (descriptor := host.connect_at_once(home / SOCKET_NAME)) is None:
        return None
    with suppress(OSError, EyrieError):
        chunk = os.read(descriptor, KIB) if host.wait_readable(descriptor, _PATIENCE_SECONDS) else b""
        if list(map(decode_body, FrameSplitter().feed(chunk))) == [GREETING]:
            with open(descriptor, "wb", closefd=False) as daemon:
                daemon.write(environment_frame())
            return descriptor
    os.close(descriptor)
    return None
