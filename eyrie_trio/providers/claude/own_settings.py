"""What the user's own Claude Code settings say about the choices that we make for it."""

import re
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol.events import Notice
from eyrie_trio.providers.claude.tools import PATH_KEYS, SHELL_TOOLS, text_at

_RULE: Final = re.compile(r"([^(]+)(?:\((.*)\))?", re.DOTALL)
_CMDLET: Final = re.compile(r"^\w+-\w+")
_FILE_TOOLS: Final = ("Edit", "NotebookEdit", "Read", "Write")  # A rule for one may cover the others.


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
