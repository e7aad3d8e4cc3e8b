"""A session's options, each declared once.

Parameters, checks, storage, what is sent back, forks and restarts all follow from `AgentOptions`. After a
change here, `tools/generate` rewrites `option_shapes.py`, which says the same to type checkers.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, Final, Literal, NamedTuple

import attrs

from eyrie_trio.protocol.limits import ADDITIONAL_DIRS_MAX, CLIENT_TOOLS_MAX, POLICY_RULES_MAX
from eyrie_trio.protocol.scalars import (
    ClientTool,
    ConfigValue,
    ContinueCause,
    McpServer,
    Name,
    NativeOptions,
    PathText,
    Policy,
    RunLimits,
)
from eyrie_trio.protocol.validation import InvalidValueError, camel_case

_TYPES: Final = ("object", "array", "string", "number", "integer", "boolean", "null")

_TOOL_NAME: Final = re.compile(r"[A-Za-z0-9_-]{1,64}")

_MCP_SECRETS: Final = {"env": "command", "headers": "url"}  # Each with the field that it goes with.


# The JSON Schemas that clients bring. Here only their form is checked, with no library to load.


def check_object_schema(schema: Mapping[str, Any], path: str = "") -> None:
    """Checks that a schema describes an object. Models' APIs take no other, for tools or for output."""
    if schema.get("type") != "object":
        raise InvalidValueError('must be a JSON Schema whose type is "object"', path)
    _check(schema, path)


def _check(schema: object, path: str) -> None:
    if isinstance(schema, bool):
        return
    if not isinstance(schema, Mapping):
        raise InvalidValueError("must be a JSON Schema", path)
    inside = f"{path}." if path else ""
    types, required = schema.get("type", []), schema.get("required", [])
    if not all(name in _TYPES for name in (types if isinstance(types, list) else [types])):
        raise InvalidValueError(f"must be among {', '.join(_TYPES)}", f"{inside}type")
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        raise InvalidValueError("must be a list of names", f"{inside}required")
    if not isinstance(properties := schema.get("properties", {}), Mapping):
        raise InvalidValueError("must be a map", f"{inside}properties")
    for name, member in properties.items():
        _check(member, f"{inside}properties.{name}")
    if not isinstance(items := schema.get("items", True), list):
        _check(items, f"{inside}items")


def _check_policy(policy: Policy) -> None:
    for name, rules in (("allow", policy.get("allow", [])), ("deny", policy.get("deny", []))):
        if len(rules) > POLICY_RULES_MAX:
            raise InvalidValueError(f"must have at most {POLICY_RULES_MAX} rules", name)
        for index, rule in enumerate(rules):
            if len(rule) != 1 or not all(str(pattern).strip() for pattern in rule.values()):
                raise InvalidValueError("must have one pattern: command, edit or tool", f"{name}[{index}]")
            unquoted = re.sub(r"""\\.|'[^']*'|"[^"]*\"""", "", rule.get("command", ""))
            if re.search(r"[;&|<>()\n]", unquoted):  # Such a rule would never match what it means to.
                problem = "must be one plain command, such as `git push *`. Quote ; & | < > ( ) to match them"
                raise InvalidValueError(problem, f"{name}[{index}].command")


def _check_servers(servers: list[McpServer]) -> None:
    for index, server in enumerate(servers):
        if ("command" in server) == ("url" in server):
            raise InvalidValueError("must have either command or url", f"[{index}]")
        if not server["name"] or server["name"] in [earlier["name"] for earlier in servers[:index]]:
            raise InvalidValueError("must be given, and differ from the others", f"[{index}].name")


def _keeping_secrets(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Keeps the stored secrets of servers that a client sends back without them, as it never saw them."""
    before = {server["name"]: server for server in old}
    return [
        {key: value for key, value in before.get(each["name"], {}).items() if _MCP_SECRETS.get(key) in each}
        | each
        for each in new
    ]


def _without_secrets(servers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: value for key, value in server.items() if key not in _MCP_SECRETS} for server in servers]


def _check_limits(limits: Mapping[str, float]) -> None:
    for name, value in limits.items():
        if value <= 0:
            raise InvalidValueError("must be above 0", name)


def _check_tools(tools: list[ClientTool]) -> None:
    for index, tool in enumerate(tools):
        if not _TOOL_NAME.fullmatch(tool["name"]) or tool["name"] in [each["name"] for each in tools[:index]]:
            problem = "must be up to 64 letters, digits, - and _, and differ from the others"
            raise InvalidValueError(problem, f"[{index}].name")
        check_object_schema(tool["inputSchema"], f"[{index}].inputSchema")


def _check_native(native: NativeOptions) -> None:
    if any("\0" in arg for arg in native.get("args", ())):
        raise InvalidValueError("holds a NUL character, which no program can be given", "args")


def _check_env(env: Mapping[str, str]) -> None:
    if any(not name or "=" in name or "\0" in name + value for name, value in env.items()):
        raise InvalidValueError("has a name that is empty or holds =, or a NUL character")


class Rule(NamedTuple):
    """How the daemon treats one option."""

    is_live: bool = False
    """Whether a running agent can take a change. If not, a change needs a new process."""
    needs: str | Callable[[Any], str | None] | None = None
    """The capability that the option needs, or a function that finds it from the value."""
    check: Callable[[Any], None] | None = None
    """A further check that the option's type cannot express. Raises `InvalidValueError`."""
    merge: Callable[[Any, Any], Any] = lambda _old, new: new
    shown: Callable[[Any], Any] = lambda value: value
    """Converts the value to what clients are sent."""
    secret: Literal["values", "whole"] | None = None
    """What is never sent back: the `whole` option, or a map's `values`, whose keys go as `<name>Names`."""
    is_fixed: bool = False
    """Whether the option can be set only when the session is made."""
    lists_folders: bool = False
    """Whether the values are directories, which are checked and resolved as a `cwd` is."""
    count_max: int | None = None
    portable: Callable[[Any], Any] = lambda value: value
    """The part of the value that a fork to another provider keeps. Other forks keep all of it."""


def _option(default: Any, rule: Rule) -> Any:
    return attrs.field(default=default, metadata={Rule: rule})


@attrs.frozen
class AgentOptions:
    """How a session's agent is set up. An option that is not set has its default here."""

    model: Name | None = _option(None, Rule(is_live=True, portable=lambda _model: None))
    session_config: dict[str, ConfigValue] = _option(
        {"mode": "ask"}, Rule(is_live=True, merge=operator.or_, portable=lambda it: {"mode": it["mode"]})
    )
    mcp_servers: list[McpServer] = _option(
        [], Rule(needs="mcp", check=_check_servers, merge=_keeping_secrets, shown=_without_secrets)
    )
    instructions: str | None = _option(None, Rule(needs="instructions"))
    env: dict[str, str] = _option({}, Rule(needs="env", check=_check_env, secret="values"))
    additional_dirs: list[PathText] = _option(
        [], Rule(needs="additionalDirs", lists_folders=True, count_max=ADDITIONAL_DIRS_MAX)
    )
    limits: RunLimits = _option(
        {}, Rule(needs=lambda it: "costLimit" if "maxCostUsd" in it else "limits", check=_check_limits)
    )
    tools: list[ClientTool] = _option([], Rule(needs="tools", check=_check_tools, count_max=CLIENT_TOOLS_MAX))
    policy: Policy = _option(
        {}, Rule(is_live=True, needs=lambda it: "policy" if it.get("deny") else None, check=_check_policy)
    )
    auto_continue: list[ContinueCause] = _option([], Rule(is_live=True))
    native: NativeOptions = _option(
        {}, Rule(needs="native", check=_check_native, secret="whole", portable=lambda _native: None)
    )
    ephemeral: bool = _option(False, Rule(needs="ephemeral", is_fixed=True))

    @property
    def mode(self) -> str:
        return str(self.session_config["mode"])

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> AgentOptions:
        return cls(**{OPTIONS[name].attribute: value for name, value in stored.items()})

    def stored(self) -> dict[str, Any]:
        """Returns the options that are set, by their wire names."""
        values = {name: getattr(self, option.attribute) for name, option in OPTIONS.items()}
        return {name: value for name, value in values.items() if value}

    def shown(self) -> dict[str, Any]:
        shown = {}
        for name, value in self.stored().items():
            if (rule := OPTIONS[name].rule).secret is None:
                shown[name] = rule.shown(value)
            elif rule.secret == "values":
                shown[f"{name}Names"] = sorted(value)
        return shown

    def differences(self, other: AgentOptions) -> set[str]:
        mine, others = self.stored(), other.stored()
        return {name for name in OPTIONS if mine.get(name) != others.get(name)}


class TurnOptions(NamedTuple):
    """The options of one turn."""

    output_schema: dict[str, Any] | None = None


class Option(NamedTuple):
    attribute: str
    hint: str
    default: Any
    rule: Rule


OPTIONS: Final = {
    camel_case(field.name): Option(field.name, str(field.type), field.default, field.metadata[Rule])
    for field in attrs.fields(AgentOptions)
}
"""Each option, by its wire name."""
