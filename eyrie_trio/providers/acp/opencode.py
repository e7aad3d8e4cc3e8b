"""OpenCode's profile. OpenCode rarely asks, so the profile adds rules that do, and keeps the user's own.

The last rule that matches wins, and settings are merged key by key, ours after the user's. So each of our
rules has a pattern for its key, which replaces none of theirs. One that is also named in `tools` is moved
ahead of all of their `permission`, and so only counts where they have none. Their own `tools` still come
before it, so what those switch off is switched off again after it.
"""

from collections.abc import Iterator
from fnmatch import fnmatch, fnmatchcase
from functools import partial
from pathlib import Path
from typing import Final

import orjson

from eyrie_trio import host
from eyrie_trio.git.layout import project_folders
from eyrie_trio.providers.acp.profile import (
    Edit,
    Profile,
    Trust,
    parse_settings,
    read_settings,
    read_text,
)
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of
from eyrie_trio.providers.contract import Launch, Program

PROGRAM: Final = Program(
    "OpenCode", "opencode", ["acp"], install_hint="npm install -g opencode-ai", minimum_version="1.18.21"
)

_Rule = tuple[str, str, str]  # A pattern for tools, a pattern for their subjects, and an action.

_VARIABLE: Final = "OPENCODE_CONFIG_CONTENT"
_NO_SHARED_SKILLS: Final = "OPENCODE_DISABLE_EXTERNAL_SKILLS"
_FILES: Final = ("config.json", "opencode.json", "opencode.jsonc")
_TERMINAL_COMMANDS: Final = """
    agents clear connect continue copy debug diff editor exit export fork help mcps models move new org orgs q
    quit redo rename resume sessions share skills status summarize switch-org themes thinking timeline
    timestamps toggle-thinking toggle-timestamps undo unshare variants warp workspaces
"""

_EDITS: Final = {"edi?": "ask"}
# An MCP tool's name is `server_tool`. OpenCode's own `plan_` tools fit that too, and are for its terminal.
_OTHER_TOOLS: Final = {"bas?": "ask", "webfetc?": "ask", "*_*": "ask", "plan_*": "deny"}
# OpenCode passes on no request of a sub-agent, which then waits for ever.
_NO_SUB_AGENTS: Final = {"tas?": "deny"}


def profile(launch: Launch, scratch: Path) -> Profile:
    given = parse_settings(launch.env.get(_VARIABLE, ""), _VARIABLE)
    folders = _settings_folders(launch)
    layers = [*map(read_settings, _settings_files(launch, folders)), given]
    chosen = next((layer["default_agent"] for layer in reversed(layers) if "default_agent" in layer), None)
    agent_name = "build" if chosen in (None, "plan") else str(chosen)
    settings, env = given | _rules(launch, given, layers), {}
    if text := launch.options.instructions:
        (path := scratch / "instructions.md").write_text(text, encoding="utf-8")
        settings["instructions"] = [*given.get("instructions", ()), str(path)]
    if not launch.trusted:
        env = {"OPENCODE_DISABLE_PROJECT_CONFIG": "1", _NO_SHARED_SKILLS: "1"}
        settings["skills"] = fields_of(given.get("skills")) | {"paths": _own_skill_folders(launch, layers)}
    env[_VARIABLE] = orjson.dumps(settings).decode()
    if launch.options.ephemeral:
        env["OPENCODE_DB"] = ":memory:"
    acting_agent = "plan" if launch.options.mode == "plan" else agent_name
    own_rules = list(_own_rules(launch, folders, layers, acting_agent))
    denied = {"bash" if "command" in rule else "edit" for rule in launch.options.policy.get("deny", ())}
    allowed = [tool for tool in denied if _patterns(own_rules, tool, "allow")]
    return Profile(
        env=env,
        handled_options=["instructions", "additionalDirs", "ephemeral"],
        login_command="opencode auth login",
        login_hint="Run `opencode auth login`.",
        trust=Trust(
            ["opencode.json", "opencode.jsonc", ".opencode"],
            ["AGENTS.md", "CLAUDE.md", ".agents/skills", ".claude/skills"],
        ),
        stops_commands=True,
        asking_mode=agent_name,
        launch_modes=["plan", "full"],
        rule_asks_about=partial(_rule_asks_about, _patterns(own_rules, "edit", "ask")),
        rule_asks_about_tool=lambda tool, command, _always: any(
            fnmatch(command, f"*{pattern.rstrip(' *')}*") for pattern in _patterns(own_rules, tool, "ask")
        ),
        bypasses_deny=f"a `permission` in its own settings allows {allowed[0]} unasked" if allowed else None,
        session_options=["always"],
        tool_name_in="title",
        todo_tool="todowrite",
        agent_tool="task",
        delete_args=["session", "delete"],
        replays_before_reply=True,
        unlisted_commands=["compact"],
        terminal_commands=_TERMINAL_COMMANDS.split(),
        idle_requests={"fs/write_text_file": {}},  # OpenCode writes the file itself too.
        counts_last_call_only=True,
    )


def _rules(launch: Launch, given: Fields, layers: list[Fields]) -> Fields:
    options = launch.options
    mode = "ask" if options.mode == "full" and options.policy.get("deny") else options.mode
    # A rule for edits would outrank the one by which its plan mode forbids them.
    fallbacks: Fields = {"full": {}, "plan": _OTHER_TOOLS}.get(mode, _EDITS | _OTHER_TOOLS)
    if opened := {f"{Path(folder).as_posix()}/*": "allow" for folder in options.additional_dirs}:
        fallbacks = fallbacks | {"external_director?": opened}
    switches = {name: is_on for layer in layers for name, is_on in fields_of(layer.get("tools")).items()}
    off = ["edit" if name in ("write", "patch") else name for name, is_on in switches.items() if not is_on]
    tools = dict.fromkeys(fallbacks, True) | {f"{name}**": False for name in off if fallbacks}
    rules = fallbacks if mode == "full" else fallbacks | _NO_SUB_AGENTS
    permission = _by_pattern(given.get("permission")) | rules
    return {"permission": permission, "tools": tools | fields_of(given.get("tools"))}


def _own_skill_folders(launch: Launch, layers: list[Fields]) -> list[str]:
    """Lists the user's skill folders, since the switch that hides a repository's skills hides these too."""

    def is_set(*names: str) -> bool:
        return any(launch.env.get(name, "").lower() in ("1", "true", "yes", "on") for name in names)

    hides_claude = is_set("OPENCODE_DISABLE_CLAUDE_CODE", "OPENCODE_DISABLE_CLAUDE_CODE_SKILLS")
    shared = ["~/.agents/skills"] if hides_claude else ["~/.claude/skills", "~/.agents/skills"]
    named = [skills["paths"] for layer in layers if "paths" in (skills := fields_of(layer.get("skills")))]
    return [*([] if is_set(_NO_SHARED_SKILLS) else shared), *(named[-1] if named else [])]


def _rule_asks_about(patterns: list[str], edit: Edit) -> bool:
    """A pattern is for the path from the repository's top, so every tail of the path is tried."""
    parts = Path(edit.path).parts
    tails = [Path(*parts[start:]).as_posix() for start in range(len(parts))]
    return any(fnmatch(tail, pattern.replace("[", "[[]")) for pattern in patterns for tail in tails)


def _patterns(rules: list[_Rule], tool: str, action: str) -> list[str]:
    found = (pattern for name, pattern, does in rules if does == action and fnmatchcase(tool, name))
    return [pattern.removeprefix("~/").removeprefix("$HOME/") for pattern in found]


def _own_rules(launch: Launch, folders: list[Path], layers: list[Fields], name: str) -> Iterator[_Rule]:
    """Yields the user's own rules, with those of the agent of this name."""
    agents = [fields_of(layer.get(key)).get(name) for layer in layers for key in ("agent", "mode")]
    permissions = [fields_of(owner).get("permission") for owner in (*layers, *agents)]
    permissions.append(parse_settings(launch.env.get("OPENCODE_PERMISSION", ""), "OPENCODE_PERMISSION"))
    for permission in permissions:
        for tool, rules in _by_pattern(permission).items():
            yield from ((tool, pattern, action) for pattern, action in _by_pattern(rules).items())
    for folder in folders:  # An agent may also be written in Markdown, whose rules are not read here.
        for kind in ("agent", "agents", "mode", "modes"):
            words = set(read_text(folder / kind / f"{name}.md").split())
            yield from (("*", "*", action) for action in words & {"ask", "allow"})


def _by_pattern(rules: object) -> Fields:
    return {"*": rules} if isinstance(rules, str) else fields_of(rules)


def _settings_folders(launch: Launch) -> list[Path]:
    home = host.user_home(launch.env)
    folders = [Path(launch.env.get("XDG_CONFIG_HOME") or home / ".config", "opencode")]
    folders += [project / ".opencode" for project in _project_folders(launch)]
    folders += [home / ".opencode", *map(Path, filter(None, [launch.env.get("OPENCODE_CONFIG_DIR")]))]
    return [*folders, host.machine_settings_folder("opencode", on_macos="opencode")]


def _settings_files(launch: Launch, folders: list[Path]) -> list[Path]:
    """Lists the settings files. A later file overrides an earlier one."""
    named = [Path(launch.cwd, path) for path in [launch.env.get("OPENCODE_CONFIG")] if path]
    others = [folder / name for folder in (*_project_folders(launch), *folders[1:]) for name in _FILES[1:]]
    return [*(folders[0] / name for name in _FILES), *named, *others]


def _project_folders(launch: Launch) -> list[Path]:
    return project_folders(launch.cwd)[::-1] if launch.trusted else []
