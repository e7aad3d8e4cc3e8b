"""What we ask of Codex, in its own words: models, trust, MCP servers, prompts and reviews."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.codex.modes import Modes
from eyrie_trio.providers.contract import Image, Launch, Prompt, Resource, mode_field
from eyrie_trio.providers.jsonrpc import Fields

CAPABILITIES: Final = shapes.Capabilities(
    images=True, steer=True, fork=True, mcp=True, controls=["compact", "review"]
)

_REVIEW_TARGETS: Final = {"instructions": "custom", "branch": "baseBranch", "sha": "commit"}


def thread_params(launch: Launch, modes: Modes) -> Fields:
    """What starting, resuming and forking all take. Codex does not bring all of it back by itself."""
    return {
        "cwd": launch.cwd,
        "model": launch.options.model,
        **modes.for_opening(launch.options.mode),
        "config": {
            "tools.update_plan.enabled": True,
            "projects": _trust(launch),
            "mcp_servers": {server["name"]: _mcp_server(server) for server in launch.options.mcp_servers},
            **modes.config(),
        },
    }


def model_params(options: AgentOptions, own: Fields) -> Fields:
    """For `thread/settings/update`. `own` is the user's Codex configuration, which fills in what we leave."""
    model = {
        "model": options.model or own["model"],
        "reasoning_effort": options.session_config.get("effort") or own.get("model_reasoning_effort"),
        "developer_instructions": None,
    }
    return {
        "collaborationMode": {"mode": "plan" if options.mode == "plan" else "default", "settings": model},
        "summary": own.get("model_reasoning_summary") or "auto",  # The bundled models ask for none.
    }


def offered_options(catalogue: Sequence[Fields], default_model: str | None = None) -> shapes.SessionOptions:
    """The options for a `model/list`. The user's own model may be one that the list does not have."""
    names = {model["id"]: model["displayName"] for model in catalogue}
    if default_model:
        names.setdefault(default_model, default_model)
    models = [shapes.Model(id=model_id, name=name) for model_id, name in names.items()]
    for model in models:
        if model["id"] == default_model:
            model["default"] = True

    effort = shapes.ConfigField(id="effort", name="Reasoning effort", type="string")
    levels = [level["reasoningEffort"] for model in catalogue for level in model["supportedReasoningEfforts"]]
    if levels:
        effort["type"] = "select"
        effort["choices"] = [{"value": level, "name": level.title()} for level in dict.fromkeys(levels)]
    return shapes.SessionOptions(models=models, sessionConfig=[mode_field(), effort], commands=[])


def user_input(prompt: Prompt) -> list[Fields]:
    """Images go inline, since Codex would show an upload's path to the model."""
    parts = []
    for part in prompt:
        if isinstance(part, Image):
            url = f"data:{part.mime_type};base64,{base64.b64encode(part.data).decode()}"
            parts.append({"type": "image", "url": url})
        else:
            parts.append({"type": "text", "text": part.as_text() if isinstance(part, Resource) else part})
    return parts


def review_target(args: Mapping[str, Any]) -> Fields:
    """With no arguments, the uncommitted changes."""
    match list(args.items()):
        case []:
            return {"type": "uncommittedChanges"}
        case [(name, str(value))] if name in _REVIEW_TARGETS:
            return {"type": _REVIEW_TARGETS[name], name: value}
    raise invalid("args", f"of review must be empty, or one string named {' or '.join(_REVIEW_TARGETS)}")


def _trust(launch: Launch) -> Fields:
    """Left undecided, Codex trusts the repository and writes that to the user's `config.toml`.

    It decides folder by folder, so each one that could hold a `.codex` is named.
    """
    level = {"trust_level": "trusted" if launch.trusted else "untrusted"}
    spellings = (Path(launch.cwd), Path(launch.cwd).resolve())
    return {str(folder): level for cwd in spellings for folder in (cwd, *cwd.parents)}


def _mcp_server(server: shapes.McpServer) -> Fields:
    if "url" in server:
        return {"url": server["url"], "http_headers": server.get("headers", {})}
    return {"command": server["command"], "args": server.get("args", []), "env": server.get("env", {})}
