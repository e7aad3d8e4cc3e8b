"""Codex's skills, offered as slash commands. Codex itself calls one `$name`."""

import re

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body
from eyrie_trio.providers.jsonrpc import Fields, JsonRpc, RpcError


class Skills:
    def __init__(self, rpc: JsonRpc) -> None:
        self._rpc = rpc
        self._query: Fields = {}
        self._is_trusted = False
        self._by_name: dict[str, Fields] = {}
        self._barred_paths: list[str] = []

    async def load(self, cwd: str, *, trusted: bool) -> None:
        self._query, self._is_trusted = {"cwds": [cwd]}, trusted
        await self._rpc.request("skills/list", self._query, self._on_list)

    def reload(self) -> None:
        self._rpc.call("skills/list", self._query, self._on_list)

    def config(self) -> Fields:
        """For the thread. Codex shows the model a repository's skills even if it does not trust it."""
        barred = [{"path": path, "enabled": False} for path in self._barred_paths]
        return {"skills": {"config": barred}} if barred else {}

    def commands(self) -> list[shapes.SlashCommand]:
        return [{"name": name, "description": skill["description"]} for name, skill in self._by_name.items()]

    def invoked(self, parts: list[Fields]) -> list[Fields]:
        """These parts of a prompt, with a text that begins `/name` turned into a call of that skill."""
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
            # Of two with one name, the first wins.
            self._by_name = {skill["name"]: skill for skill in reversed(skills) if skill not in barred}
        return []
