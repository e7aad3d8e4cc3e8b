"""Generated from `options.py` by `tools/generate`. Do not edit."""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

from eyrie_trio.protocol.options import ConfigValue
from eyrie_trio.protocol.options import McpServer
from eyrie_trio.protocol.scalars import Name

OptionName = Literal[
    "model",
    "sessionConfig",
    "mcpServers",
]


class GivenOptions(TypedDict, total=False):
    model: Name | None
    session_config: Mapping[str, ConfigValue] | None
    mcp_servers: Sequence[McpServer] | None


class ShownOptions(TypedDict):
    model: NotRequired[str]
    sessionConfig: dict[str, ConfigValue]
    mcpServers: NotRequired[list[McpServer]]
