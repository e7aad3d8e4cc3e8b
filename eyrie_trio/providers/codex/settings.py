"""Converts options, prompts and skills to Codex's parameters, and refuses what Codex cannot take."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers import contract
from eyrie_trio.providers.codex.permissions import Modes, check_rules, merged
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RpcError, fields_of
from eyrie_trio.providers.common.lines import Base64
from eyrie_trio.providers.common.native import CONVERSATION, MODE, STREAM, TURNS, NativeRules, refuse
from eyrie_trio.providers.common.notices import remark
from eyrie_trio.providers.contract import Image, Launch, Prompt, Resource, slash_command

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

_MODE_FIELDS: Final = "approvalPolicy approvalsReviewer sandbox* permissions collaborationMode"

NATIVE_RULES: Final = NativeRules(
    args={STREAM: "--listen --help -h help daemon proxy generate-* --startup-oauth --print-startup-config"},
    start={
        CONVERSATION: "threadId cwd path history excludeTurns *TurnId",
        MODE: _MODE_FIELDS,
        "use ephemeral": "ephemeral",
        "use tools": "dynamicTools",
    },
    turn={
        CONVERSATION: "threadId cwd",
        TURNS: "input toolOutput clientUserMessageId *TurnId",
        MODE: _MODE_FIELDS,
    },
    methods={
        STREAM: "initialize thread/unsubscribe",
        CONVERSATION: "thread/start thread/resume thread/fork thread/archive thread/delete thread/revert "
        "thread/rollback",
        TURNS: "turn/* review/start thread/compact/start thread/shellCommand thread/queue/add "
        "thread/queue/start",
        "use session.update": "thread/settings/update",
    },
)

CAPABILITIES: Final = contract.FULL_CAPABILITIES | {
    "controls": ["compact", "review"],
    "costLimit": False,
    "editInput": False,
}

_IMAGE_START: Final = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP", re.DOTALL)
_REVIEW_TARGETS: Final = {"instructions": "custom", "branch": "baseBranch", "sha": "commit"}
_HARMLESS_SERVER_FIELDS: Final = frozenset(
    {"environment_id", "disabled_tools", "required", "startup_timeout_sec", "tool_timeout_sec"}
)
# Codex would refuse a client's tool with such a name, or leave it out without a word.
_OWN_TOOLS: Final = re.compile(
    "mcp|mcp__.*|exec|exec_command|shell_command|write_stdin|wait|apply_patch|view_image|update_plan"
    "|request_user_input(_async)?|tool_search|list_mcp_resource(s|_templates)|read_mcp_resource"
)


class Skills:
    """Codex's slash commands: the two that its server carries out, and its skills, which it calls `$name`."""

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


def check_options(options: AgentOptions) -> None:
    NATIVE_RULES.check_options(options.native)
    config = fields_of(options.native.get("start", {}).get("config"))
    refuse("native.start.config", config, {"trust the project instead": "projects projects.*"})
    if options.policy.get("deny"):
        refuse("native.start.config", config, {"a hook keeps the policy's deny rules": "hooks hooks.*"})
        check_rules(options)
    for index, tool in enumerate(options.tools):
        if _OWN_TOOLS.fullmatch(tool["name"]):
            raise invalid(f"tools[{index}].name", f"may not be {tool['name']}, which Codex keeps for its own")


def thread_params(launch: Launch, own: Fields, modes: Modes, skills: Skills) -> Fields:
    """Returns the parameters for a start, a resume or a fork, since Codex does not restore them all.

    `own` is the user's Codex configuration.
    """
    options = launch.options
    params = {
        "cwd": launch.cwd,
        "runtimeWorkspaceRoots": [launch.cwd, *options.additional_dirs],
        "model": options.model,
        # Passing `modelProvider` makes Codex choose a resumed thread's model and effort again.
        "modelProvider": own.get("model_provider") or "openai",
        "ephemeral": options.ephemeral,
        "dynamicTools": [{"type": "function", **tool} for tool in options.tools],
        **modes.for_opening(options.mode),
        "config": {
            "tools.update_plan.enabled": True,
            "projects": _trust(launch),
            "mcp_servers": _mcp_servers(launch, own),
            "shell_environment_policy": _environment_policy(options.env, own),
            **modes.config(),
            **skills.config(),
        },
    }
    params = merged(params, options.native.get("start", {}))
    # The session's instructions would replace the user's own, so both are sent.
    texts = [params.get("developerInstructions") or own.get("developer_instructions"), options.instructions]
    return params | {"developerInstructions": "\n\n".join(str(text) for text in texts if text) or None}


def renamed_server_notices(launch: Launch, own: Fields) -> list[Notice]:
    text = "Codex's own MCP server {0} is off here. The session's server {0} replaces it, under the name {1}."
    renamed = _renamed_servers(launch, own)
    return [Notice("info", "mcp.renamed", text.format(*names)) for names in renamed.items()]


def model_params(options: AgentOptions, own: Fields, offered: shapes.SessionOptions) -> Fields:
    """Returns the model's parameters. The effort is checked here, since Codex accepts any value."""
    model_id, effort = options.model or own["model"], options.session_config.get("effort")
    efforts = next((model.get("efforts") for model in offered["models"] if model["id"] == model_id), None)
    if effort and efforts and effort not in efforts:
        raise invalid("sessionConfig.effort", f"must be one of {', '.join(efforts)} for {model_id}")
    if not effort and (not options.model or not efforts or own.get("model_reasoning_effort") in efforts):
        effort = own.get("model_reasoning_effort")
    model = {"model": model_id, "reasoning_effort": effort, "developer_instructions": None}
    return {
        "collaborationMode": {"mode": "plan" if options.mode == "plan" else "default", "settings": model},
        "summary": own.get("model_reasoning_summary") or "auto",  # The bundled models ask for none.
    }


def offered_options(catalogue: Sequence[Fields], default_model: str | None = None) -> shapes.SessionOptions:
    """Builds the options from `model/list`, and adds the user's own model if the list lacks it."""
    models = {listed["id"]: _model(listed) for listed in catalogue}
    if default_model:
        models.setdefault(default_model, shapes.Model(id=default_model, name=default_model))["default"] = True

    effort = shapes.ConfigField(id="effort", name="Reasoning effort", type="string")
    if levels := [level for model in models.values() for level in model.get("efforts", ())]:
        effort["type"] = "select"
        effort["choices"] = contract.choices_of({level: level.title() for level in levels})
    settings = [contract.mode_field(contract.ALL_MODES), effort]
    return shapes.SessionOptions(models=[*models.values()], sessionConfig=settings, commands=[])


def input_part(part: str | Image | Resource) -> Fields:
    """Converts part of a prompt. An image is sent inline, since Codex would show its path to the model."""
    if isinstance(part, Image):
        return {"type": "image", "url": Base64(part.data, f"data:{part.mime_type};base64,")}
    return {"type": "text", "text": part if isinstance(part, str) else part.as_text()}


def unseen_images(prompt: Prompt, model: Fields) -> list[Notice]:
    """Warns of images that Codex cannot use. It replaces them with a note that only the model sees."""
    images = [part for part in prompt if isinstance(part, Image)]
    if images and "image" not in model.get("inputModalities", ["image"]):
        return [Notice("warning", "input.skipped", f"The model {model['id']} cannot see images.")]
    text = "An image was left out: whatever its type says, it is not a PNG, JPEG, GIF or WebP."
    return [Notice("warning", "input.skipped", text) for it in images if not _IMAGE_START.match(it.data)]


def review_target(args: Mapping[str, Any]) -> Fields:
    """Returns what to review. With no arguments, that is the uncommitted changes."""
    match list(args.items()):
        case []:
            return {"type": "uncommittedChanges"}
        case [(name, str(value))] if name in _REVIEW_TARGETS:
            return {"type": _REVIEW_TARGETS[name], name: value}
    raise invalid("args", f"of review must be empty, or one string named {' or '.join(_REVIEW_TARGETS)}")


def _model(listed: Fields) -> shapes.Model:
    return shapes.Model(
        id=listed["id"],
        name=listed["displayName"],
        description=listed["description"],
        efforts=[level["reasoningEffort"] for level in listed["supportedReasoningEfforts"]],
        defaultEffort=listed["defaultReasoningEffort"],
    )


def _trust(launch: Launch) -> Fields:
    """Sets the project's trust. Otherwise Codex trusts it, and saves that in the user's `config.toml`.

    It decides folder by folder, so each one that could hold a `.codex` is named.
    """
    level = {"trust_level": "trusted" if launch.trusted else "untrusted"}
    spellings = (Path(launch.cwd), Path(launch.cwd).resolve())
    return {str(folder): level for cwd in spellings for folder in (cwd, *cwd.parents)}


def _environment_policy(env: Mapping[str, str], own: Fields) -> Fields:
    """Lets the session's variables reach commands, even if the user's policy allows only some names."""
    policy, passing = fields_of(own.get("shell_environment_policy")), Fields(set=env)
    if policy.get("include_only"):
        passing["include_only"] = [*policy["include_only"], *env]
    if "include" in fields_of(policy.get("filters")).values():
        passing["filters"] = dict.fromkeys(env, "include")
    return passing


def _mcp_servers(launch: Launch, own: Fields) -> Fields:
    servers = {server["name"]: _mcp_server(server) for server in launch.options.mcp_servers}
    for name, new_name in _renamed_servers(launch, own).items():
        barred = own["mcp_servers"][name].get("disabled_tools") or []
        servers[new_name], servers[name] = servers[name] | {"disabled_tools": barred}, {"enabled": False}
    return servers


def _renamed_servers(launch: Launch, own: Fields) -> dict[str, str]:
    """Renames each of the session's MCP servers that would inherit a key or a setting from the user's.

    Codex merges two servers of one name field by field, and has no way to unset a field.
    """
    theirs, new_names = fields_of(own.get("mcp_servers")), {}
    taken = {*theirs, *(server["name"] for server in launch.options.mcp_servers)}
    for server in launch.options.mcp_servers:
        name, ours = server["name"], _mcp_server(server)
        other = {key: value for key, value in fields_of(theirs.get(name)).items() if value}
        inherited = {key for key, value in merged(other, ours).items() if value != ours.get(key)}
        if other.keys() & {"command", "url"} and inherited - _HARMLESS_SERVER_FIELDS:
            new_name = f"{name}_session"
            while new_name in taken:
                new_name += "_2"
            taken.add(new_name)
            new_names[name] = new_name
    return new_names


def _mcp_server(server: shapes.McpServer) -> Fields:
    if "url" in server:
        return {"url": server["url"], "http_headers": server.get("headers", {}), "enabled": True}
    args, env = server.get("args", []), server.get("env", {})
    return {"command": server["command"], "args": args, "env": env, "enabled": True}
