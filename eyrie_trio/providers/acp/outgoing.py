"""What is sent to an agent, within what it has said that it takes."""

import hashlib
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Final

from eyrie_trio import __version__
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, Native
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import Remember
from eyrie_trio.providers.acp.profile import Profile
from eyrie_trio.providers.common import tool_server
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of, objects_in
from eyrie_trio.providers.common.lines import Base64
from eyrie_trio.providers.common.native import CONVERSATION, STREAM, TURNS, NativeRules
from eyrie_trio.providers.contract import File, Image, Launch, Program, Prompt, Resource

PROTOCOL_VERSION: Final = 1

# With no `fs` or `terminal` on offer, agents use their own tools.
INITIALIZE: Final = {
    "protocolVersion": PROTOCOL_VERSION,
    "clientInfo": {"name": "eyrie-trio", "version": __version__},
    "clientCapabilities": {
        "auth": {"terminal": True},
        "elicitation": {"form": {}},
        "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}},
    },
}

CAPABILITIES: Final = shapes.Capabilities(
    images=True,
    imageTypes=["image/png", "image/jpeg", "image/gif", "image/webp"],  # ACP has no way to ask.
    files=True,
    steer=False,
    fork=False,
    mcp=True,
    controls=[],
    instructions=True,
    env=True,
    additionalDirs=True,
    limits=False,
    costLimit=False,
    tools=True,
    outputSchema=False,
    ephemeral=True,
    native=True,
    editInput=False,
    stopTool=False,
)
"""The most that an agent can have. Its greeting tells what it lacks."""

NOT_A_COMMAND: Final = "[The message follows.]\n"

_TOLD: Final = "instructions"
_OPENING_CHARS: Final = 30

_DOOR: Final = NativeRules(
    args={
        STREAM: "--acp --no-acp --input-format --output-format",
        TURNS: "--prompt --prompt-interactive",
        CONVERSATION: "--resume --continue",
    },
    start={CONVERSATION: "sessionId cwd", "use the session's option": "mcpServers additionalDirectories"},
    turn={TURNS: "sessionId prompt"},
    methods={
        STREAM: "initialize",
        CONVERSATION: "session/new session/load session/resume session/fork session/close session/delete",
        TURNS: "session/prompt session/cancel",
        "use session.update": "session/set_mode session/set_model session/set_config_option",
    },
)
check_method: Final = _DOOR.check_method


def unsupported(agent_name: str, what: str) -> EyrieError:
    return EyrieError("provider.unsupported", f"{agent_name} cannot {what}.")


class Abilities:
    """An agent's reply to `initialize`, and what its profile adds."""

    def __init__(self, agent_name: str, profile: Profile, greeting: Fields) -> None:
        self._name = agent_name
        self._profile = profile
        if (version := greeting.get("protocolVersion")) != PROTOCOL_VERSION:
            problem = f"speaks version {version} of ACP, and version {PROTOCOL_VERSION} is needed"
            raise EyrieError("provider.failed", f"{agent_name} {problem}.")
        self._offered: Fields = greeting.get("agentCapabilities") or {}
        self._auth_methods = objects_in(greeting.get("authMethods"))
        self.version: str | None = (greeting.get("agentInfo") or {}).get("version")
        self._embeds = self._has("promptCapabilities", "embeddedContext")
        self.resumes = self._has("sessionCapabilities", "resume")
        self.lists = self._has("sessionCapabilities", "list")
        self.deletes = self._has("sessionCapabilities", "delete")
        self.loads = bool(self._offered.get("loadSession"))
        self.tells_account = self._has("auth", "status")
        takes_one = self._has("sessionCapabilities", "systemPrompt")
        self.takes_system_prompt = takes_one and "instructions" not in profile.carries
        takes_dirs = self._has("sessionCapabilities", "additionalDirectories")
        self.capabilities: shapes.Capabilities = {
            **CAPABILITIES,
            "images": self._has("promptCapabilities", "image"),
            "additionalDirs": "additionalDirs" in profile.carries or takes_dirs,
            "ephemeral": "ephemeral" in profile.carries or self.deletes,
        }

    def login_command(self, program: Program) -> str | None:
        for method in self._auth_methods:
            if method.get("type") == "terminal" and not method.get("env"):
                return shlex.join([program.executable, *program.args, *map(str, method.get("args") or ())])
        return self._profile.login_command

    def opening(self, launch: Launch, servers: Sequence[shapes.McpServer]) -> Fields:
        """The parameters that open a conversation."""
        options = launch.options
        params: Fields = {"cwd": launch.cwd, "mcpServers": [self._mcp_server(server) for server in servers]}
        if options.ephemeral and not self.capabilities["ephemeral"]:
            raise unsupported(self._name, "keep an ephemeral session out of its history")
        if options.additional_dirs and "additionalDirs" not in self._profile.carries:
            if not self.capabilities["additionalDirs"]:
                raise unsupported(self._name, "take additionalDirs")
            params["additionalDirectories"] = options.additional_dirs
        if options.instructions and self.takes_system_prompt:
            params["systemPrompt"] = {"mode": "append", "content": self.content([options.instructions])}
        return params | options.native.get("start", {})

    def content(self, prompt: Prompt) -> list[Fields]:
        """A PDF is also named by its path, since a model that takes none is not given it, in silence."""
        pdfs = [part for part in prompt if isinstance(part, File) and part.mime_type == "application/pdf"]
        return [*map(self._block, prompt), *(map(_embedded, pdfs) if self._embeds else ())]

    def _has(self, group: str, name: str) -> bool:
        """A capability is `true`, or a map that may be empty."""
        return (self._offered.get(group) or {}).get(name) not in (None, False)

    def _block(self, part: str | Image | Resource) -> Fields:
        match part:
            case str():
                return {"type": "text", "text": part}
            case Image(data, mime_type):
                if not self.capabilities["images"]:
                    raise unsupported(self._name, "read images")
                return {"type": "image", "mimeType": mime_type, "data": Base64(data)}
            case File():
                pass  # Its text, or else its path, for the agent's tools to open.
            case Resource(uri, name, None):
                return {"type": "resource_link", "uri": uri, "name": name}
            case Resource(uri, _, text) if self._embeds and not self._profile.forgets_resources:
                return {"type": "resource", "resource": {"uri": uri, "text": text}}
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


def _embedded(file: File) -> Fields:
    blob = {"mimeType": file.mime_type, "blob": Base64(file.data)}
    return {"type": "resource", "resource": {"uri": Path(file.path).as_uri(), **blob}}


def _pairs(values: Mapping[str, str]) -> list[Fields]:
    return [{"name": name, "value": value} for name, value in values.items()]


# What goes ahead of a prompt, or around its attachments.


class Echoes:
    """An agent may take a prompt's text for a title. With our additions, that is not what the user wrote."""

    def __init__(self) -> None:
        self._openings: set[str] = set()

    def expect(self, content: Sequence[Fields]) -> None:
        self._openings.add(_opening(" ".join(block.get("text", "")[:1000] for block in content)))

    def has(self, title: str) -> bool:
        return _opening(title) in self._openings


def _opening(text: str) -> str:
    return " ".join(text.split())[:_OPENING_CHARS]


class Instructions:
    """For an agent that has no place for them. They are said once in a conversation, and when they change."""

    def __init__(self, launch: Launch) -> None:
        self._text = launch.options.instructions or ""
        self._digest = hashlib.sha256(self._text.encode()).hexdigest() if self._text else None
        self._told = launch.memo.get(_TOLD) if launch.resume else None

    def owed(self) -> str | None:
        if self._told == self._digest:
            return None
        earlier = "These replace the earlier instructions.\n" if self._told else ""
        text = f"{earlier}{self._text}" if self._text else "The earlier instructions no longer apply."
        return f"<instructions>\n{text}\n</instructions>\n\n"

    def were_heard(self) -> Remember:
        self._told = self._digest
        return Remember(_TOLD, self._told)

    def were_forgotten(self) -> Remember:
        self._told = None
        return Remember(_TOLD, None)


# The native door: what may go through it, and which of the agent's messages come back.


def check_options(options: AgentOptions) -> None:
    _DOOR.check_options(options.native)
    tool_server.check_name_is_free(options)


def events_in(message: Fields, wanted: Collection[str]) -> list[Body]:
    """A message is named by its method, and an update also by its kind."""
    params = message.get("params")
    kind = fields_of(fields_of(params).get("update")).get("sessionUpdate")
    name = next((name for name in (kind, message.get("method")) if name in wanted), None)
    return [Native(name, params)] if name else []
