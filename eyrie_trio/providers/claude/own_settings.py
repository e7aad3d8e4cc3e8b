"""What the user's own Claude Code settings say about the choices that we make for it."""

import re
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol.events import Notice

_BASH_RULE: Final = re.compile(r"Bash(?:\((.*)\))?", re.DOTALL)


class OwnSettings(NamedTuple):
    """The defaults are for a version that does not tell: any command may be one to ask about."""

    model: str | None = None
    ask_rules: tuple[str, ...] = ("Bash",)
    forbids_full_access: bool = False
    is_sandboxed: bool = False
    default_mode: str | None = None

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
        """Whether the command has all the words of an `ask` rule. It errs towards asking."""
        patterns = [found[1] or "" for rule in self.ask_rules if (found := _BASH_RULE.fullmatch(rule))]
        return any(all(word in command for word in re.findall(r"\w+", pattern)) for pattern in patterns)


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
    )
