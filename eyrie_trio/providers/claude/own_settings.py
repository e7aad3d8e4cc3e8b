"""What the user's own Claude Code settings say about the choices that we make for it."""

import re
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol.events import Notice
from eyrie_trio.providers.claude.tools import PATH_KEYS, text_at

_RULE: Final = re.compile(r"([^(]+)(?:\((.*)\))?", re.DOTALL)
_FILE_TOOLS: Final = ("Edit", "NotebookEdit", "Read", "Write")  # A rule for one may cover the others.


class OwnSettings(NamedTuple):
    """The defaults are for a version that does not tell: any command may be one to ask about."""

    model: str | None = None
    ask_rules: tuple[str, ...] = ("Bash",)
    forbids_full_access: bool = False
    is_sandboxed: bool = False
    default_mode: str | None = None
    deny_rules: tuple[str, ...] = ()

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

    def may_ask_about(self, command: str) -> bool:
        return _likely_rule(self.ask_rules, ["Bash"], command) is not None

    def may_deny(self, tool: str, arguments: dict[str, Any]) -> str | None:
        """The rule that may forbid a call. Claude Code does not check again one that the user has edited."""
        subject = " ".join(text_at(arguments, key) for key in ("command", "url", *PATH_KEYS))
        return _likely_rule(self.deny_rules, _FILE_TOOLS if tool in _FILE_TOOLS else [tool], subject)


def _likely_rule(rules: Sequence[str], tools: Sequence[str], subject: str) -> str | None:
    """The first rule for these tools whose words are all in the subject. It errs towards finding one."""
    for found in filter(None, map(_RULE.fullmatch, rules)):
        words = re.findall(r"(\*?)(\w+)", (found[2] or "").removeprefix("domain:"))
        if found[1] in tools and all(
            re.search(word if star else rf"\b{word}", subject) for star, word in words
        ):
            return found[0]
    return None


def own_settings_in(reply: dict[str, Any]) -> OwnSettings:
    """Reads the reply to `get_settings`."""
    effective = reply.get("effective") or {}
    permissions = effective.get("permissions") or {}
    return OwnSettings(
        effective.get("model"),
        tuple(permissions.get("ask", ())),
        permissions.get("disableBypassPermissionsMode") == "disable",
        bool((effective.get("sandbox") or {}).get("enabled")),
        permissions.get("defaultMode"),
        tuple(permissions.get("deny", ())),
    )
