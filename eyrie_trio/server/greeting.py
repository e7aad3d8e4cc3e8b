"""What the shared daemon and a relay tell each other before the client's first request.

The daemon speaks first: `GREETING` once it counts the connection as a client, or `{error}` if it cannot
start. The relay answers with its environment. A daemon of the first release does not ask for that, and a
relay of the first release does not send it.
"""

import os
from collections.abc import Mapping
from typing import Any, Final

from eyrie_trio import __version__
from eyrie_trio.protocol.framing import encode_frame

GREETING: Final = {"wantsEnvironment": True, "version": __version__}
FIRST_RELEASE: Final = "0.1.0"  # Its greeting is empty.


def asks_for_environment(greeting: Mapping[str, Any]) -> bool:
    return bool(greeting.get("wantsEnvironment"))


def environment_frame() -> bytes:
    """As bytes, since a variable need not be text."""
    return encode_frame({"environment": [list(map(os.fsencode, pair)) for pair in os.environ.items()]})


def read_environment(message: Mapping[str, Any]) -> dict[str, str] | None:
    """None unless the message is an `environment_frame`."""
    try:
        return {os.fsdecode(name): os.fsdecode(value) for name, value in message["environment"]}
    except (KeyError, TypeError, ValueError):
        return None
