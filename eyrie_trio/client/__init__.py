"""A typed client of the daemon, for Trio, asyncio and plain scripts.

async with connect() as eyrie:
    result = await eyrie.run("hello", provider_id="demo", cwd=os.getcwd())
    print(result["text"])
"""

from typing import TYPE_CHECKING

from eyrie_trio import imports
from eyrie_trio.client.blocking import SyncClient
from eyrie_trio.client.client import Client
from eyrie_trio.client.tools import Tool, ToolCall
from eyrie_trio.client.turn import RunResult
from eyrie_trio.protocol import EyrieError

if TYPE_CHECKING:
    from eyrie_trio.client.transports import connect, connect_over, connect_sync
    from eyrie_trio.protocol import Timeline
else:  # These are slow to import, and a short command needs none of them.
    _HOMES = dict.fromkeys(["connect", "connect_over", "connect_sync"], "eyrie_trio.client.transports")
    __getattr__, __dir__ = imports.on_first_use(__name__, Timeline="eyrie_trio.protocol", **_HOMES)

__all__ = [
    "Client",
    "EyrieError",
    "RunResult",
    "SyncClient",
    "Timeline",
    "Tool",
    "ToolCall",
    "connect",
    "connect_over",
    "connect_sync",
]
