"""The settings of an untrusted project that only forbid. They hold, though all else is skipped."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from eyrie_trio.git.layout import project_folders
from eyrie_trio.providers.claude.edits import ReadText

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
