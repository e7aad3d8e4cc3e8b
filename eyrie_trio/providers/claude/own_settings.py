"""What the user's own Claude Code settings say about the choices that we make for it."""

import re
from typing import Any, Final, NamedTuple

_BASH_RULE: Final = re.compile(r"Bash(?:\((.*)\))?", re.DOTALL)


class OwnSettings(NamedTuple):
    """The defaults are for a version that does not tell: any command may be one to ask about."""

    model: str | None = None
    ask_rules: tuple[str, ...] = ("Bash",)
    forbids_full_access: bool = False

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
    )
