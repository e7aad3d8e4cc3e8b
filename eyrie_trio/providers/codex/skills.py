"""Codex's slash commands: the two that its server carries out, and its skills, which it calls `$name`."""

import re
from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RpcError
from eyrie_trio.providers.common.notices import remark
from eyrie_trio.providers.contract import Launch, slash_command

_SKIPPED: Final = "Codex skipped the skill {path}: {message}"

OWN_COMMANDS: Final[dict[str, shapes.SlashCommand]] = {
    "compact": {"name": "compact", "description": "Replace the conversation with a summary"},
    "review": {"name": "review", "description": "Review the uncommitted changes", "hint": "what to review"},
}
_TERMINAL_COMMANDS: Final = """
    agent agents app approvals approve apps archive btw cd clean clear compact config copy cwd daemon daybreak
    debug-config delete diff exit experimental export fast feedback fork goal hooks ide import init keymap
    logout mcp memories mention model new permissions personality pet pets plan plugins presets ps pwd quit
    raw rc recap remote-control rename resume review rollout sandbox-add-read-dir setup-default-sandbox side
    skills status statusline stop subagents theme title tui usage vim voice warnings worktree
"""
TERMINAL_COMMANDS: Final = frozenset(_TERMINAL_COMMANDS.split())
"""The commands of Codex's terminal. Its server does not know them, and would send them to the model."""


class Skills:
    def __init__(self, rpc: JsonRpc, launch: Launch) -> None:
        self._rpc = rpc
        self._query = {"cwds": [launch.cwd]}
        self._is_trusted = launch.trusted
        self._by_name: dict[str, Fields] = {}
        self._barred_paths: list[str] = []
        self.warnings: list[Notice] = []

    async def load(self) -> None:
        await self._rpc.request("skills/list", self._query, self._on_list)

    def reload(self) -> None:
        self._rpc.call("skills/list", self._query, self._on_list)

    def config(self) -> Fields:
        """Disables an untrusted repository's skills, which Codex would otherwise show to the model."""
        barred = [{"path": path, "enabled": False} for path in self._barred_paths]
        return {"skills": {"config": barred}} if barred else {}

    def commands(self) -> list[shapes.SlashCommand]:
        skills = [skill for name, skill in self._by_name.items() if name not in OWN_COMMANDS]
        return [*OWN_COMMANDS.values(), *map(slash_command, skills)]

    def invoked(self, parts: list[Fields]) -> list[Fields]:
        """Returns the prompt's parts, with a text that begins `/name` turned into a call of that skill."""
        for at, part in enumerate(parts):
            command = re.match(r"\s*/(\S+)", part.get("text", ""))
            if command and (skill := self._by_name.get(command[1])):
                text = part | {"text": part["text"].replace("/", "$", 1)}
                call = {"type": "skill", "name": skill["name"], "path": skill["path"]}
                return [*parts[:at], text, call, *parts[at + 1 :]]
        return parts

    def _on_list(self, reply: Fields | RpcError) -> list[Body]:
        if not isinstance(reply, RpcError):
            skills = [skill for folder in reply["data"] for skill in folder["skills"] if skill["enabled"]]
            barred = [skill for skill in skills if skill["scope"] == "repo" and not self._is_trusted]
            self._barred_paths = [skill["path"] for skill in barred]
            # If two skills share a name, the first wins.
            self._by_name = {skill["name"]: skill for skill in reversed(skills) if skill not in barred}
            errors = [error for folder in reply["data"] for error in folder.get("errors", ())]
            self.warnings = [remark(_SKIPPED.format_map(error)) for error in errors]
        return []
