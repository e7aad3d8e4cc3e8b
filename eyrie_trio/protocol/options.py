"""A session's options, each declared once.

Parameters, checks, storage, what is sent back, forks and restarts all follow from `AgentOptions`. After a
change here, `tools/generate` rewrites `option_shapes.py`, which says the same to type checkers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Final, NamedTuple, NotRequired, TypedDict

import attrs

from eyrie_trio.protocol.scalars import Name
from eyrie_trio.protocol.validation import InvalidValueError, camel_case

ConfigValue = str | bool


class McpServer(TypedDict):
    """Has either `command` or `url`.

    `env` and `headers` are never sent back. An entry keeps those of the last entry of its name, unless it has
    its own; `{}` clears them.
    """

    name: str
    command: NotRequired[str]
    args: NotRequired[list[str]]
    env: NotRequired[dict[str, str]]
    url: NotRequired[str]
    headers: NotRequired[dict[str, str]]


_MCP_SECRETS: Final = {"env": "command", "headers": "url"}  # Each with the field that it goes with.


def _check_servers(servers: list[McpServer]) -> None:
    for index, server in enumerate(servers):
        if ("command" in server) == ("url" in server):
            raise InvalidValueError("must have either command or url", f"[{index}]")
        if not server["name"] or server["name"] in [earlier["name"] for earlier in servers[:index]]:
            raise InvalidValueError("must be given, and differ from the others", f"[{index}].name")


def _keeping_secrets(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A client that reads the list, adds one and writes it back has never seen the others' secrets."""
    before = {server["name"]: server for server in old}
    return [
        {key: value for key, value in before.get(each["name"], {}).items() if _MCP_SECRETS.get(key) in each}
        | each
        for each in new
    ]


def _without_secrets(servers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: value for key, value in server.items() if key not in _MCP_SECRETS} for server in servers]


class Rule(NamedTuple):
    """How the daemon treats one option."""

    is_live: bool = False
    """A running agent is asked to take a change. Otherwise a change takes a new process."""
    needs: Callable[[Any], str] | None = None
    """The capability that a value needs."""
    check: Callable[[Any], None] | None = None
    """What its type cannot say. Raises `InvalidValueError`."""
    merge: Callable[[Any, Any], Any] = lambda _old, new: new
    shown: Callable[[Any], Any] = lambda value: value
    """What clients are sent of it."""
    portable: Callable[[Any], Any] = lambda value: value
    """What a fork to another provider keeps of it. A fork to the same one keeps it all."""


def _option(default: Any, rule: Rule) -> Any:
    return attrs.field(default=default, metadata={Rule: rule})


@attrs.frozen
class AgentOptions:
    """How a session's agent is set up. An option that is not set has its default here."""

    model: Name | None = _option(None, Rule(is_live=True, portable=lambda _model: None))
    session_config: dict[str, ConfigValue] = _option(
        {"mode": "ask"},
        Rule(
            is_live=True,
            merge=lambda old, new: old | new,
            portable=lambda config: {"mode": config["mode"]},
        ),
    )
    mcp_servers: list[McpServer] = _option(
        [],
        Rule(needs=lambda _: "mcp", check=_check_servers, merge=_keeping_secrets, shown=_without_secrets),
    )

    @property
    def mode(self) -> str:
        return str(self.session_config["mode"])

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> AgentOptions:
        return cls(**{OPTIONS[name].attribute: value for name, value in stored.items()})

    def stored(self) -> dict[str, Any]:
        """Those that are set, by their wire names."""
        values = {name: getattr(self, option.attribute) for name, option in OPTIONS.items()}
        return {name: value for name, value in values.items() if value}

    def shown(self) -> dict[str, Any]:
        return {name: OPTIONS[name].rule.shown(value) for name, value in self.stored().items()}

    def differences(self, other: AgentOptions) -> set[str]:
        mine, others = self.stored(), other.stored()
        return {name for name in OPTIONS if mine.get(name) != others.get(name)}


class Option(NamedTuple):
    attribute: str
    hint: str
    default: Any
    rule: Rule


OPTIONS: Final = {
    camel_case(field.name): Option(field.name, str(field.type), field.default, field.metadata[Rule])
    for field in attrs.fields(AgentOptions)
}
"""By wire name."""
