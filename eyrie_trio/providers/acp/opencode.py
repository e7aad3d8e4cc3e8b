"""Making OpenCode ask, which left to itself it hardly does, without undoing the user's own rules.

The last rule that matches wins, and settings are merged key by key, ours after the user's. So each of our
rules has a pattern for its key, which replaces none of theirs. One that is also named in `tools` is moved
ahead of all of theirs, and so only counts where they have none. Their own `tools` still come before it.
"""

from collections.abc import Mapping
from typing import Final

import orjson

from eyrie_trio.protocol.errors import EyrieError

_VARIABLE: Final = "OPENCODE_CONFIG_CONTENT"

_EDITS: Final = {"edi?": "ask"}
# An MCP tool's name is `server_tool`. OpenCode's own `plan_` tools fit that too, and are for its terminal.
_OTHER_TOOLS: Final = {"bas?": "ask", "webfetc?": "ask", "*_*": "ask", "plan_*": "deny"}
# OpenCode passes on no request of a sub-agent, which then waits for ever.
_NO_SUB_AGENTS: Final = {"tas?": "deny"}


def environment(mode: str, inherited: Mapping[str, str]) -> dict[str, str]:
    if mode == "full":
        return {}
    # A rule for edits would outrank the one by which its plan mode forbids them.
    fallbacks = _OTHER_TOOLS if mode == "plan" else _EDITS | _OTHER_TOOLS
    try:
        config = orjson.loads(inherited.get(_VARIABLE) or "{}")
        rules = config.get("permission", {})
        rules = {"*": rules} if isinstance(rules, str) else rules
        config["permission"] = rules | fallbacks | _NO_SUB_AGENTS
        config["tools"] = dict.fromkeys(fallbacks, True) | config.get("tools", {})
    except (ValueError, AttributeError, TypeError):
        message = f"{_VARIABLE} must be OpenCode's settings as plain JSON, with no comments."
        raise EyrieError("provider.failed", message) from None
    return {_VARIABLE: orjson.dumps(config).decode()}
