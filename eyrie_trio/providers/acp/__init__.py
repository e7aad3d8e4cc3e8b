"""Any agent that speaks version 1 of the Agent Client Protocol. Only `agent` waits or starts a process."""

from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.providers.acp.agent import connect, probe
from eyrie_trio.providers.acp.builtins import BUILTINS
from eyrie_trio.providers.acp.outgoing import capabilities
from eyrie_trio.providers.contract import Dialect, ProviderInfo, mode_field

DIALECT: Final = Dialect(
    connect=connect,
    probe=probe,
    declared=ProviderInfo(
        capabilities(images=True), shapes.SessionOptions(models=[], sessionConfig=[mode_field()], commands=[])
    ),
    builtins=BUILTINS,
    has_open_config=True,
)
