"""What Claude Code may do without asking: the session's mode and grants, and the user's own rules.

The mode `full` is `acceptEdits`, with the daemon allowing what Claude Code still asks about. Claude Code's
`bypassPermissions` can be entered only by a process that was launched for it, and never by root.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Final

from eyrie_trio.concurrency import Reply
from eyrie_trio.git.layout import project_folders
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, Notice, SessionUpdated
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.claude.notices import StartupFailures
from eyrie_trio.providers.claude.tools import CLIENT_PREFIX, PATH_KEYS, SHELL_TOOLS, ReadText, text_at
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.common.notices import untrusted_project_notices
from eyrie_trio.providers.contract import Launch

PERMISSION_MODES: Final = {
    "ask": "default",
    "acceptEdits": "acceptEdits",
    "auto": "auto",
    "plan": "plan",
    "full": "acceptEdits",
}
_MODES: Final = {theirs: ours for ours, theirs in PERMISSION_MODES.items() if ours != "full"}

_RULE: Final = re.compile(r"([^(]+)(?:\((.*)\))?", re.DOTALL)
_CMDLET: Final = re.compile(r"^\w+-\w+")
_FILE_TOOLS: Final = ("Edit", "NotebookEdit", "Read", "Write")  # A rule for one may cover the others.

_PROJECT_SETTINGS: Final = (
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/agents",
    ".claude/commands",
    ".claude/skills",
    ".mcp.json",
)
_PROJECT_INSTRUCTIONS: Final = (
    "CLAUDE.md",
    "CLAUDE.local.md",
    "AGENTS.md",
    ".claude/CLAUDE.md",
    ".claude/rules",
)

# These settings only forbid, so they hold even in an untrusted project.
_RULE_LISTS: Final = (
    "permissions.deny",
    "permissions.ask",
    "sandbox.filesystem.denyRead",
    "sandbox.filesystem.denyWrite",
    "sandbox.network.deniedDomains",
)
_STRICT_VALUES: Final = {
    "disableAutoMode": "disable",
    "permissions.disableAutoMode": "disable",
    "permissions.disableBypassPermissionsMode": "disable",
    "permissions.blockReadsOutsideWorkingDirectories": True,
    "permissions.blockWritesOutsideWorkingDirectories": True,
    "sandbox.enabled": True,
    "sandbox.failIfUnavailable": True,
    "sandbox.autoAllowBashIfSandboxed": False,
    "sandbox.allowUnsandboxedCommands": False,
}


class OwnSettings:
    """The user's own settings. They may change at any time, so they are read before each prompt and call."""

    def __init__(self, reply: Fields, *, is_known: bool = True) -> None:
        """`reply` is the reply to `get_settings`."""
        effective = reply.get("effective") or {}
        permissions = effective.get("permissions") or {}
        self.model: str | None = effective.get("model")
        self.default_mode: str | None = permissions.get("defaultMode")
        self.deny_rules: tuple[str, ...] = tuple(permissions.get("deny", ()))
        self.ask_rules: tuple[str, ...] = tuple(permissions.get("ask", ()))
        self.asks_about_reads = not is_known or any(rule.startswith(("Read", "*")) for rule in self.ask_rules)
        self.forbids_full_access = permissions.get("disableBypassPermissionsMode") == "disable"
        self.forbids_auto = any(it.get("disableAutoMode") == "disable" for it in (effective, permissions))
        self.is_sandboxed = bool(_at(effective, "sandbox.enabled"))
        # An untrusted project's sandbox is in `flagSettings`, where the daemon has put it.
        users_own = [it["settings"] for it in reply.get("sources", ()) if it["source"] != "flagSettings"]
        self.is_sandboxed_by_user = any(_at(settings, "sandbox.enabled") for settings in users_own)

    def check_mode(self, mode: str) -> list[Body]:
        """Raises if these settings forbid the mode. Otherwise returns a notice of what it overrides."""
        if (mode == "full" and self.forbids_full_access) or (mode == "auto" and self.forbids_auto):
            setting = "disableAutoMode" if mode == "auto" else "disableBypassPermissionsMode"
            message = f"Claude Code's {setting} forbids the mode '{mode}'. Choose another."
            raise EyrieError("provider.unsupported", message)
        return self.overridden_by(mode)

    def overridden_by(self, mode: str) -> list[Body]:
        overridden = []
        if mode in ("acceptEdits", "auto", "full") and self.default_mode in ("plan", "dontAsk"):
            overridden.append(f"defaultMode ({self.default_mode})")
        if mode == "full" and self.is_sandboxed:
            overridden.append("sandbox, whenever a command asks to leave it or to reach another host")
        text = f"The mode '{mode}' overrides Claude Code's {' and '.join(overridden)}."
        return [Notice("warning", "mode.overrides", f"{text} Deny and ask rules hold.")] if overridden else []


class Permissions:
    """Keeps one running Claude Code's mode and rules in line with its session and the user's settings."""

    def __init__(
        self, launch: Launch, control: Control, failures: StartupFailures, read_text: ReadText
    ) -> None:
        self.mode = self.chosen_mode = launch.options.mode  # A choice becomes the mode once it is in force.
        self.folders = launch.options.additional_dirs
        self.own = OwnSettings({}, is_known=False)
        self._launch = launch
        self._control = control
        self._failures = failures
        self._read_text = read_text
        self._given_rules: Fields = {"permissions": _as_permissions((), ())}
        self._seen_permissions: object = None
        self._began_sandboxed = False

    def is_allowed_unasked(self, tool: str) -> bool:
        """Whether the mode allows a tool, though a rule may still ask. A client guards its own tools."""
        has_full_access = self.mode == "full" and not self.own.forbids_full_access
        return has_full_access or (bool(self._launch.options.tools) and tool.startswith(CLIENT_PREFIX))

    async def begin(self) -> list[Body]:
        """Gives a new process its rules. Returns notices of what is skipped or overridden."""
        await self._until_refreshed()
        self._began_sandboxed = self.own.is_sandboxed
        skipped = untrusted_project_notices(self._launch, _PROJECT_SETTINGS, _PROJECT_INSTRUCTIONS)
        return skipped + self.own.check_mode(self._launch.options.mode)

    async def change(self, options: AgentOptions) -> list[Body]:
        notices: list[Body] = []
        if options.mode != self.mode:
            if options.mode in ("auto", "full"):
                await self._until_refreshed()
            notices = self.own.check_mode(options.mode)
            self.mode = self.chosen_mode = options.mode
            await self._control.request("set_permission_mode", mode=PERMISSION_MODES[options.mode])
        if options.additional_dirs != self.folders:
            self.folders = options.additional_dirs
            await self._until_refreshed()
        return notices

    async def before_turn(self) -> bool:
        """Returns False if the sandbox has been turned on. Only a new process warns that it cannot start."""
        await self._until_refreshed()
        self.own.check_mode(self.mode)
        return self._began_sandboxed or not self.own.is_sandboxed

    def on_mode(self, permission_mode: str) -> list[Body]:
        """Follows a change of mode. Claude Code reports each one, whoever made it."""
        is_chosen = PERMISSION_MODES[self.chosen_mode] == permission_mode
        mode = self.chosen_mode if is_chosen else _MODES.get(permission_mode, self.mode)
        if mode == self.mode:
            return []
        self.mode = mode
        return [SessionUpdated(mode=mode), *self.own.overridden_by(mode)]

    def on_init(self, permission_mode: str) -> list[Body]:
        """Warns if `auto` was not entered. Claude Code silently leaves it if the model has no reviewer."""
        if self.mode != "auto" or permission_mode == "auto":
            return []
        text = "Claude Code does not offer the mode 'auto' with this model or account, so it asks instead."
        return [Notice("warning", "mode.limited", text), *self.on_mode(permission_mode)]

    def refresh(self, then: Callable[[str | None], None]) -> None:
        """Reads the settings, and makes Claude Code apply any change at once. Unprompted, it takes seconds.

        `then` is called afterwards, with the reason if Claude Code has refused the rules.
        """

        def compare(settings: Fields, error: str | None) -> list[Body]:
            if error is None:
                self.own = OwnSettings(settings)
            notices = self._failures.in_settings(settings)
            rules, seen = self._rules(), (settings.get("effective") or {}).get("permissions", {})
            before, self._seen_permissions = self._seen_permissions, seen
            if rules == self._given_rules and before in (None, seen):
                then(None)
            else:
                whole = dict.fromkeys(self._given_rules) | rules  # None takes a section away.
                self._control.ask("apply_flag_settings", {"settings": whole}, partial(check, rules))
            return notices

        def check(rules: Fields, _reply: Fields, error: str | None) -> list[Body]:
            if error is None:
                self._given_rules, self._seen_permissions = rules, None
                self._control.ask("get_settings", then=compare)
            else:
                then(f"{self._control.name} refused the session's permission rules: {error}")
            return []

        self._control.ask("get_settings", then=compare)

    async def _until_refreshed(self) -> None:
        refusal = Reply[str | None]()
        self.refresh(refusal.succeed)
        if reason := await refusal.wait():
            raise EyrieError("provider.failed", reason)

    def _rules(self) -> Fields:
        """Returns all the rules that the daemon adds, since each `permissions` replaces the last."""
        launch, rules = self._launch, {}
        if not launch.trusted:
            rules = _restrictions(launch.cwd, self._read_text, is_sandboxed=self.own.is_sandboxed_by_user)
        granted = _as_permissions(launch.grants, self.folders)
        return rules | {"permissions": rules.get("permissions", {}) | granted}


def may_match(rules: Sequence[str], tool: str, arguments: Fields) -> str | None:
    """Returns the first rule whose words are all in a call, and errs towards finding one.

    Claude Code does not check an edited call again, and does not always say that an `ask` rule was met.
    """
    subject = " ".join(text_at(arguments, key) for key in ("command", "url", *PATH_KEYS))
    tools = _FILE_TOOLS if tool in _FILE_TOOLS else SHELL_TOOLS if tool == "Monitor" else [tool]
    for found in filter(None, map(_RULE.fullmatch, rules)):
        pattern = (found[2] or "").removeprefix("domain:")
        if found[1] == "PowerShell":
            pattern = _CMDLET.sub("", pattern)  # The call may use an alias, as `del` for `Remove-Item`.
        words = (word if star else rf"\b{word}" for star, word in re.findall(r"(\*?)(\w+)", pattern))
        if found[1] in tools and all(re.search(word, subject, re.IGNORECASE) for word in words):
            return found[0]
    return None


def suggested_grants(request: Fields, folders: Sequence[str]) -> list[Fields]:
    """Returns the rules and folders that a request suggests allowing, limited to this session.

    As suggested, they would go into the project's settings, with a change of mode. Nothing in the session's
    `folders` is granted again, or it would stay open when the folder is taken away.
    """
    if request.get("suppress_always_allow_rule"):
        return []  # The rule would be wider than what is asked.
    grants = []
    for suggestion in request.get("permission_suggestions") or ():
        match suggestion:
            case {"type": "addRules", "behavior": "allow"}:
                grants.append({**suggestion, "destination": "session"})
            case {"type": "addDirectories", "directories": paths}:
                if new := [path for path in paths if not any(map(PurePath(path).is_relative_to, folders))]:
                    grants.append({**suggestion, "directories": new, "destination": "session"})
    return grants


def _as_permissions(grants: Sequence[Sequence[Fields]], folders: Sequence[str]) -> dict[str, list[str]]:
    """Turns earlier processes' grants and the session's further folders into Claude Code's `permissions`."""
    updates = [update for grant in grants for update in grant]
    rules = [rule_text(rule) for update in updates for rule in update.get("rules", ())]
    opened = [path for update in updates for path in update.get("directories", ())]
    return {"allow": rules, "additionalDirectories": [*folders, *opened]}


def rule_text(rule: dict[str, str]) -> str:
    content = re.sub(r"[\\()]", r"\\\g<0>", rule.get("ruleContent", ""))
    return f"{rule['toolName']}({content})" if content else rule["toolName"]


def _restrictions(cwd: str, read_text: ReadText, *, is_sandboxed: bool) -> Fields:
    """Returns the project's settings that only forbid. `is_sandboxed` is true if the user chose a sandbox."""
    kept: Fields = {}
    for settings in _settings_files(cwd, read_text):
        for key in _RULE_LISTS:
            if isinstance(rules := _at(settings, key), list):
                # A rule with `!` makes an exception to others.
                kept.setdefault(key, []).extend(r for r in rules if isinstance(r, str) and "(!" not in r)
        kept |= {key: strict for key, strict in _STRICT_VALUES.items() if _at(settings, key) == strict}
    if "sandbox.enabled" in kept and not is_sandboxed:
        kept["sandbox.autoAllowBashIfSandboxed"] = False  # Otherwise its commands would run unasked.
    nested: Fields = {}
    for key, value in kept.items():
        *parents, name = key.split(".")
        section = nested
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = value
    return nested


def _settings_files(cwd: str, read_text: ReadText) -> Iterator[object]:
    files = [(Path(cwd), "settings.json"), *((each, "settings.local.json") for each in project_folders(cwd))]
    for folder, name in files:
        with suppress(OSError, ValueError, RecursionError):  # Claude Code passes over such a file too.
            yield json.loads(read_text(str(folder / ".claude" / name)).removeprefix("\ufeff"))


def _at(settings: object, key: str) -> object:
    for name in key.split("."):
        settings = settings.get(name) if isinstance(settings, dict) else None
    return settings
