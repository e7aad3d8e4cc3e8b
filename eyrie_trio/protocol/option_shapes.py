"""Generated from `options.py` by `tools/generate`. Do not edit."""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

from eyrie_trio.protocol.scalars import ClientTool, ConfigValue, ContinueCause, McpServer, Name, NativeOptions, PathText, Policy, RunLimits

OptionName = Literal[
    "model",
    "sessionConfig",
    "mcpServers",
    "instructions",
    "env",
    "additionalDirs",
    "limits",
    "tools",
    "policy",
    "autoContinue",
    "native",
    "ephemeral",
]


class GivenOptions(TypedDict, total=False):
    model: Name | None
    session_config: Mapping[str, ConfigValue] | None
    mcp_servers: Sequence[McpServer] | None
    instructions: str | None
    env: Mapping[str, str] | None
    additional_dirs: Sequence[PathText] | None
    limits: RunLimits | None
    tools: Sequence[ClientTool] | None
    policy: Policy | None
    auto_continue: Sequence[ContinueCause] | None
    native: NativeOptions | None
    ephemeral: bool | None


class ShownOptions(TypedDict):
    model: NotRequired[str]
    sessionConfig: dict[str, ConfigValue]
    mcpServers: NotRequired[list[McpServer]]
    instructions: NotRequired[str]
    envNames: NotRequired[list[str]]
    additionalDirs: NotRequired[list[str]]
    limits: NotRequired[RunLimits]
    tools: NotRequired[list[ClientTool]]
    policy: NotRequired[Policy]
    autoContinue: NotRequired[list[ContinueCause]]
    ephemeral: NotRequired[bool]
