"""Builds what is sent to an agent, and refuses what the agent has not said that it can take."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from eyrie_trio import __version__
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import Remember
from eyrie_trio.providers.acp.profile import Profile
from eyrie_trio.providers.common import tool_server
from eyrie_trio.providers.common.approvals import cannot_deny
from eyrie_trio.providers.common.jsonrpc import Fields, objects_in
from eyrie_trio.providers.common.lines import Base64
from eyrie_trio.providers.common.native import CONVERSATION, STREAM, TURNS, NativeRules
from eyrie_trio.providers.contract import FULL_CAPABILITIES, File, Image, Launch, Program, Prompt, Resource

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

CAPABILITIES: Final = FULL_CAPABILITIES | {
    "steer": False,
    "fork": False,
    "limits": False,
    "costLimit": False,
    "outputSchema": False,
    "editInput": False,
    "stopTool": False,
    "policy": False,
}
"""All that an ACP agent can do at best. Its reply to `initialize` may rule out more, but no image type."""

NOT_A_COMMAND: Final = "[The message follows.]\n"

_SENT: Final = "instructions"

NATIVE_RULES: Final = NativeRules(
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


def unsupported(agent_name: str, what: str) -> EyrieError:
    return EyrieError("provider.unsupported", f"{agent_name} cannot {what}.")


class Abilities:
    """What an agent can do, according to its reply to `initialize` and its profile."""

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
        self.takes_system_prompt = takes_one and "instructions" not in profile.handled_options
        takes_dirs = self._has("sessionCapabilities", "additionalDirectories")
        self.capabilities = CAPABILITIES | {
            "images": self._has("promptCapabilities", "image"),
            "additionalDirs": "additionalDirs" in profile.handled_options or takes_dirs,
            "ephemeral": "ephemeral" in profile.handled_options or self.deletes,
            "policy": profile.bypasses_deny is None,
        }

    def login_command(self, program: Program) -> str | None:
        for method in self._auth_methods:
            if method.get("type") == "terminal" and not method.get("env"):
                return shlex.join([program.executable, *program.args, *map(str, method.get("args") or ())])
        return self._profile.login_command

    def opening(self, launch: Launch, servers: Sequence[shapes.McpServer]) -> Fields:
        """Returns the parameters that open a conversation."""
        options = launch.options
        params: Fields = {"cwd": launch.cwd, "mcpServers": [self._mcp_server(server) for server in servers]}
        if options.ephemeral and not self.capabilities["ephemeral"]:
            raise unsupported(self._name, "keep an ephemeral session out of its history")
        if options.additional_dirs and "additionalDirs" not in self._profile.handled_options:
            if not self.capabilities["additionalDirs"]:
                raise unsupported(self._name, "take additionalDirs")
            params["additionalDirectories"] = options.additional_dirs
        if options.instructions and self.takes_system_prompt:
            params["systemPrompt"] = {"mode": "append", "content": self.content([options.instructions])}
        return params | options.native.get("start", {})

    def content(self, prompt: Prompt) -> list[Fields]:
        """Converts a prompt. A PDF's path is sent too, since agents drop a PDF that the model cannot read."""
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
                pass  # A file is sent as its text, or else as a path for the agent's tools to open.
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
        headers = _pairs(server.get("headers", {}))
        return {"type": "http", "name": name, "url": server["url"], "headers": headers}


def _embedded(file: File) -> Fields:
    blob = {"mimeType": file.mime_type, "blob": Base64(file.data)}
    return {"type": "resource", "resource": {"uri": Path(file.path).as_uri(), **blob}}


def _pairs(values: Mapping[str, str]) -> list[Fields]:
    return [{"name": name, "value": value} for name, value in values.items()]


class Instructions:
    """Puts the instructions before a prompt, once and after each change, if the agent has no other way."""

    def __init__(self, launch: Launch) -> None:
        self._text = launch.options.instructions or ""
        self._digest = hashlib.sha256(self._text.encode()).hexdigest() if self._text else None
        self._sent = launch.memo.get(_SENT) if launch.resume else None

    def unsent(self) -> str | None:
        if self._sent == self._digest:
            return None
        earlier = "These replace the earlier instructions.\n" if self._sent else ""
        text = f"{earlier}{self._text}" if self._text else "The earlier instructions no longer apply."
        return f"<instructions>\n{text}\n</instructions>\n\n"

    def mark_sent(self) -> Remember:
        self._sent = self._digest
        return Remember(_SENT, self._sent)

    def mark_forgotten(self) -> Remember:
        self._sent = None
        return Remember(_SENT, None)


def check_options(options: AgentOptions) -> None:
    NATIVE_RULES.check_options(options.native)
    if deny := options.policy.get("deny"):
        if any("tool" in rule for rule in deny):
            raise cannot_deny("An ACP agent", "it asks only about some tools. Deny commands and edits")
        if options.mode not in ("ask", "acceptEdits", "plan", "full") or options.native.get("args"):
            raise cannot_deny("An ACP agent", "a mode of its own or native.args may keep it from asking")
    tool_server.check_name_is_free(options)
