"""The small values of the wire: bounded texts and numbers, ids, and the parts of a session's options."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Final, Literal, NotRequired, TypedDict

from eyrie_trio.protocol import limits
from eyrie_trio.protocol.validation import Between

Fields = dict[str, Any]
"""A JSON object whose shape has not been checked."""

Id = Annotated[str, Between(1, limits.NAME_CHARS_MAX)]
Name = Annotated[str, Between(1, limits.NAME_CHARS_MAX)]
LongText = Annotated[str, Between(0, limits.SETUP_CHARS_MAX)]
Seq = Annotated[int, Between(0, 2**53)]
ListLimit = Annotated[int, Between(1, limits.LIST_ITEMS_MAX)]
PageLimit = Annotated[int, Between(1, limits.PAGE_EVENTS_MAX)]
Metadata = Mapping[str, object]
ConfigValue = str | bool
ContinueCause = Literal["limit", "restart"]

ID_PATTERN: Final = "[0-9a-f]{20}"
if TYPE_CHECKING:  # The Python client takes a `Path` too, while a handler always gets text.
    PathText = Any
else:
    PathText = Annotated[str, Between(1, limits.PATH_CHARS_MAX)]


class McpServer(TypedDict):
    """An MCP server, which has either `command` or `url`.

    `env` and `headers` are never sent back. An entry keeps those of the last entry of its name, unless it has
    its own; `{}` clears them.
    """

    name: str
    command: NotRequired[str]
    args: NotRequired[list[str]]
    env: NotRequired[dict[str, str]]
    url: NotRequired[str]
    headers: NotRequired[dict[str, str]]


class RunLimits(TypedDict):
    """Limits on each run. `maxTurns` counts the model's requests, and `maxCostUsd` needs `costLimit`."""

    maxTurns: NotRequired[int]
    maxCostUsd: NotRequired[float]


class ClientTool(TypedDict):
    """A tool that a client carries out. `inputSchema` is a JSON Schema of type `object`."""

    name: str
    description: str
    inputSchema: dict[str, Any]


class NativeOptions(TypedDict):
    """Settings in the agent's own format. The daemon never sends them back.

    `args` are for its program, `start` and `turn` are merged into its own requests, and `events` names the
    messages of its own that are logged as `native` events.
    """

    args: NotRequired[list[str]]
    start: NotRequired[dict[str, Any]]
    turn: NotRequired[dict[str, Any]]
    events: NotRequired[list[str]]


class PolicyRule(TypedDict):
    """Has one pattern: for a `command`, for the path of an `edit` from `cwd`, or for the name of a `tool`."""

    command: NotRequired[Name]
    edit: NotRequired[Name]
    tool: NotRequired[Name]


class Policy(TypedDict):
    """Rules by which the daemon answers approvals. `otherwise` decides what would be put to a person."""

    allow: NotRequired[list[PolicyRule]]
    deny: NotRequired[list[PolicyRule]]
    otherwise: NotRequired[Literal["ask", "deny"]]


def new_id() -> str:
    """Makes an id. It is safe as a file name, and random from its start so that short prefixes are unique."""
    return os.urandom(10).hex()


def without_absent(**fields: Any) -> Any:
    """Makes a map for the wire, leaving out each field whose value is None."""
    return {name: value for name, value in fields.items() if value is not None}
