"""What is sent to an agent, within what it has said that it takes."""

import base64
from collections.abc import Mapping, Sequence
from typing import Final

from eyrie_trio import __version__
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.providers.contract import Image, Prompt, Resource
from eyrie_trio.providers.jsonrpc import Fields

PROTOCOL_VERSION: Final = 1

# With no `fs` or `terminal` on offer, agents use their own tools.
INITIALIZE: Final = {
    "protocolVersion": PROTOCOL_VERSION,
    "clientInfo": {"name": "eyrie-trio", "version": __version__},
    "clientCapabilities": {
        "elicitation": {"form": {}},
        "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}},
    },
}


def capabilities(*, images: bool) -> shapes.Capabilities:
    return shapes.Capabilities(images=images, steer=False, fork=False, mcp=True, controls=[])


def unsupported(agent_name: str, what: str) -> EyrieError:
    return EyrieError("provider.unsupported", f"{agent_name} cannot {what}.")


class Abilities:
    """An agent's reply to `initialize`."""

    def __init__(self, agent_name: str, greeting: Fields) -> None:
        self._name = agent_name
        if (version := greeting.get("protocolVersion")) != PROTOCOL_VERSION:
            problem = f"speaks version {version} of ACP, and version {PROTOCOL_VERSION} is needed"
            raise EyrieError("provider.failed", f"{agent_name} {problem}.")
        self._offered: Fields = greeting.get("agentCapabilities") or {}
        self.version: str | None = (greeting.get("agentInfo") or {}).get("version")
        self.takes_images = self._has("promptCapabilities", "image")
        self.resumes = self._has("sessionCapabilities", "resume")
        self.lists = self._has("sessionCapabilities", "list")
        self.deletes = self._has("sessionCapabilities", "delete")
        self.loads = bool(self._offered.get("loadSession"))

    def content(self, prompt: Prompt) -> list[Fields]:
        return [self._block(part) for part in prompt]

    def mcp_servers(self, servers: Sequence[shapes.McpServer]) -> list[Fields]:
        return [self._mcp_server(server) for server in servers]

    def _has(self, group: str, name: str) -> bool:
        """A capability is `true`, or a map that may be empty."""
        return (self._offered.get(group) or {}).get(name) not in (None, False)

    def _block(self, part: str | Image | Resource) -> Fields:
        match part:
            case str():
                return {"type": "text", "text": part}
            case Image(data, mime_type):
                if not self.takes_images:
                    raise unsupported(self._name, "read images")
                return {"type": "image", "mimeType": mime_type, "data": base64.b64encode(data).decode()}
            case Resource(uri, name, None):
                return {"type": "resource_link", "uri": uri, "name": name}
        if self._has("promptCapabilities", "embeddedContext"):
            return {"type": "resource", "resource": {"uri": part.uri, "text": part.text}}
        return self._block(part.as_text())

    def _mcp_server(self, server: shapes.McpServer) -> Fields:
        name = server["name"]
        if "url" not in server:
            env = _pairs(server.get("env", {}))
            return {"name": name, "command": server["command"], "args": server.get("args", []), "env": env}
        if not self._has("mcpCapabilities", "http"):
            raise unsupported(self._name, f"reach an MCP server by its URL, so give {name!r} a command")
        return {
            "type": "http",
            "name": name,
            "url": server["url"],
            "headers": _pairs(server.get("headers", {})),
        }


def _pairs(values: Mapping[str, str]) -> list[Fields]:
    return [{"name": name, "value": value} for name, value in values.items()]
