"""The session's mode, and Claude Code's permission mode that stands for it.

`full` is `acceptEdits` with the daemon allowing what Claude Code still asks about. Its own
`bypassPermissions` can be entered only by a process that was launched for it, and never by root.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, Final, NamedTuple

from eyrie_trio.git.layout import project_folders
from eyrie_trio.protocol.events import Body, Notice, SessionUpdated
from eyrie_trio.providers.claude.tools import PATH_KEYS, SHELL_TOOLS, ReadText, text_at

PERMISSION_MODES: Final = {
    "ask": "default",
    "acceptEdits": "acceptEdits",
    "plan": "plan",
    "full": "acceptEdits",
}
_MODES: Final = {"default": "ask", "acceptEdits": "acceptEdits", "plan": "plan"}

_RULE: Final = re.compile(r"([^(]+)(?:\((.*)\))?", re.DOTALL)
_CMDLET: Final = re.compile(r"^\w+-\w+")
_FILE_TOOLS: Final = ("Edit", "NotebookEdit", "Read", "Write")  # A rule for one may cover the others.

_RULE_LISTS: Final = (
    "permissions.deny",
    "permissions.ask",
    "sandbox.filesystem.denyRead",
    "sandbox.filesystem.denyWrite",
    "sandbox.network.deniedDomains",
)
_STRICT_VALUES: Final = {
    "permissions.disableBypassPermissionsMode": "disable",
    "permissions.blockReadsOutsideWorkingDirectories": True,
    "permissions.blockWritesOutsideWorkingDirectories": True,
    "sandbox.enabled": True,
    "sandbox.failIfUnavailable": True,
    "sandbox.autoAllowBashIfSandboxed": False,
    "sandbox.allowUnsandboxedCommands": False,
}


class Modes:
    def __init__(self, mode: str) -> None:
        self.current = self._chosen = mode

    def choose(self, mode: str) -> None:
        """The user's choice, which Claude Code is about to be told."""
        self.current = self._chosen = mode

    def expect(self, mode: str) -> None:
        """The user's choice in an approval. It becomes current when Claude Code reports the change."""
        self._chosen = mode

    def observe(self, permission_mode: str) -> list[Body]:
        """Claude Code reports every change, whoever made it."""
        is_chosen = PERMISSION_MODES[self._chosen] == permission_mode
        mode = self._chosen if is_chosen else _MODES.get(permission_mode, self.current)
        if mode == self.current:
            return []
        self.current = mode
        return [SessionUpdated(mode=mode)]


# What an approval allows beyond its one call, in Claude Code's terms.


def suggested_grants(request: dict[str, Any], folders: Sequence[str]) -> list[dict[str, Any]]:
    """For the session. As suggested, they would go into the project's settings, with a change of mode.

    Nothing in the session's `folders` is granted again, or it would stay open when the folder is taken away.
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


def as_permissions(
    grants: Sequence[Sequence[dict[str, Any]]], folders: Sequence[str]
) -> dict[str, list[str]]:
    """Earlier processes' grants and the session's further folders, as `permissions` in its settings."""
    updates = [update for grant in grants for update in grant]
    return {
        "allow": [rule_text(rule) for update in updates for rule in update.get("rules", ())],
        "additionalDirectories": [
            *folders,
            *(path for each in updates for path in each.get("directories", ())),
        ],
    }


def rule_text(rule: dict[str, str]) -> str:
    content = re.sub(r"[\\()]", r"\\\g<0>", rule.get("ruleContent", ""))
    return f"{rule['toolName']}({content})" if content else rule["toolName"]


# What the user's own Claude Code settings say about the choices that we make for it.


class OwnSettings(NamedTuple):
    """Read anew before each prompt and each tool call, since the user may change them at any time."""

    model: str | None = None
    asks_about_reads: bool = True
    forbids_full_access: bool = False
    is_sandboxed: bool = False
    default_mode: str | None = None
    deny_rules: tuple[str, ...] = ()
    is_sandboxed_by_user: bool = False  # And not just by what the daemon took from an untrusted project.

    def overridden_by(self, mode: str) -> list[Notice]:
        overridden = []
        if mode in ("acceptEdits", "full") and self.default_mode in ("plan", "dontAsk"):
            overridden.append(f"defaultMode ({self.default_mode})")
        if mode == "full" and self.is_sandboxed:
            overridden.append("sandbox, whenever a command asks to leave it or to reach another host")
        if not overridden:
            return []
        text = (
            f"The mode '{mode}' overrides Claude Code's {' and '.join(overridden)}. Deny and ask rules hold."
        )
        return [Notice("warning", "mode.overrides", text)]

    def may_deny(self, tool: str, arguments: dict[str, Any]) -> str | None:
        """The first deny rule whose words are all in a call. It errs towards finding one.

        Claude Code does not check again a call that the user has edited.
        """
        subject = " ".join(text_at(arguments, key) for key in ("command", "url", *PATH_KEYS))
        tools = _FILE_TOOLS if tool in _FILE_TOOLS else SHELL_TOOLS if tool == "Monitor" else [tool]
        for found in filter(None, map(_RULE.fullmatch, self.deny_rules)):
            pattern = (found[2] or "").removeprefix("domain:")
            if found[1] == "PowerShell":
                pattern = _CMDLET.sub("", pattern)  # The call may use an alias, as `del` for `Remove-Item`.
            if found[1] in tools and all(
                re.search(word if star else rf"\b{word}", subject, re.IGNORECASE)
                for star, word in re.findall(r"(\*?)(\w+)", pattern)
            ):
                return found[0]
        return None


def own_settings_in(reply: dict[str, Any]) -> OwnSettings:
    """Reads the reply to `get_settings`."""
    effective = reply.get("effective") or {}
    permissions = effective.get("permissions") or {}
    return OwnSettings(
        effective.get("model"),
        any(rule.startswith(("Read", "*")) for rule in permissions.get("ask", ())),
        permissions.get("disableBypassPermissionsMode") == "disable",
        _has_sandbox(effective),
        permissions.get("defaultMode"),
        tuple(permissions.get("deny", ())),
        any(
            _has_sandbox(it["settings"]) for it in reply.get("sources", ()) if it["source"] != "flagSettings"
        ),
    )


def _has_sandbox(settings: dict[str, Any]) -> bool:
    return bool((settings.get("sandbox") or {}).get("enabled"))


# The settings of an untrusted project that only forbid. They hold, though all else is skipped.


def restrictions(cwd: str, read_text: ReadText, *, is_sandboxed: bool) -> dict[str, Any]:
    """As settings of Claude Code's. `is_sandboxed` is whether the user's own turn its sandbox on."""
    kept: dict[str, Any] = {}
    for settings in _settings_files(cwd, read_text):
        for key in _RULE_LISTS:
            if isinstance(rules := _at(settings, key), list):
                # A rule with `!` makes an exception to others.
                kept.setdefault(key, []).extend(r for r in rules if isinstance(r, str) and "(!" not in r)
        kept |= {key: strict for key, strict in _STRICT_VALUES.items() if _at(settings, key) == strict}
    if "sandbox.enabled" in kept and not is_sandboxed:
        kept["sandbox.autoAllowBashIfSandboxed"] = False  # Or the repository could have commands run unasked.
    nested: dict[str, Any] = {}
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
