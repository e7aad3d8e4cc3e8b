"""What the MCP server of a session's `tools` answers, however its messages travel."""

from collections.abc import Iterable, Mapping
from typing import Any, Final

from eyrie_trio import __version__
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.common.native import refuse
from eyrie_trio.providers.contract import ToolAnswer

SERVER_NAME: Final = "eyrie"


def check_name_is_free(options: AgentOptions) -> None:
    if options.tools:
        names = [server["name"] for server in options.mcp_servers]
        refuse("mcpServers", names, {"the session's tools are served under that name": SERVER_NAME})


def plain_result(method: object, params: Fields, tools: Iterable[Mapping[str, Any]]) -> Fields | None:
    """For a request that needs no client. None for any other."""
    match method:
        case "initialize":  # Tools are the same in every version, so any will do.
            return {
                "protocolVersion": params.get("protocolVersion"),
                "serverInfo": {"name": SERVER_NAME, "version": __version__},
                "capabilities": {"tools": {}},
            }
        case "ping":
            return {}
        case "tools/list":
            return {"tools": list(tools)}
    return None


def call_result(answer: ToolAnswer) -> Fields:
    return {"content": [{"type": "text", "text": answer.output}], "isError": answer.is_error}
