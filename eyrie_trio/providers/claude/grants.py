"""What an approval allows beyond its one call, in Claude Code's terms."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any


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
