"""The dialect for any agent that speaks version 1 of the Agent Client Protocol (ACP)."""

from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.providers.acp.agent import connect, probe
from eyrie_trio.providers.acp.builtins import BUILTINS
from eyrie_trio.providers.acp.outgoing import CAPABILITIES, check_options
from eyrie_trio.providers.contract import Dialect, ProviderInfo, mode_field

_DECLARED: Final = ProviderInfo(
    CAPABILITIES, shapes.SessionOptions(models=[], sessionConfig=[mode_field()], commands=[])
)

DIALECT: Final = Dialect(
    connect=connect,
    probe=probe,
    declared=_DECLARED,
    declared_by_id={
        "gemini": _DECLARED._replace(capabilities={**CAPABILITIES, "ephemeral": False}),
        "opencode": _DECLARED._replace(capabilities={**CAPABILITIES, "policy": True}),
    },
    builtins=BUILTINS,
    has_open_config=True,
    check_options=check_options,
    # Agents put the server's name before a tool's. Qwen Code's `mcp__eyrie__` leaves the least room.
    tool_name_chars_max=lambda provider_id: {"opencode": 58, "gemini": 53}.get(provider_id, 51),
)
