"""What the native door refuses: the daemon would lose its hold on the thread, its turns or its mode."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Final

from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.options import NativeOptions
from eyrie_trio.providers.jsonrpc import fields_of

_ARGS: Final = ["--listen", "--listen=*", "--help", "-h", "help", "daemon", "proxy", "generate-*"]
_EITHER: Final = ["threadId", "cwd", "approvalPolicy", "approvalsReviewer", "sandbox*", "permissions"]
_START: Final = [*_EITHER, "ephemeral", "dynamicTools", "path", "history", "excludeTurns", "*TurnId"]
_TURN: Final = [*_EITHER, "input", "toolOutput", "clientUserMessageId", "collaborationMode", "*TurnId"]
_METHODS: Final = [
    "initialize",
    "turn/*",
    "review/start",
    "thread/start",
    "thread/resume",
    "thread/fork",
    "thread/archive",
    "thread/delete",
    "thread/unsubscribe",
    "thread/revert",
    "thread/rollback",
    "thread/compact/start",
    "thread/shellCommand",
    "thread/queue/add",
    "thread/queue/start",
    "thread/settings/update",
]


def check_options(native: NativeOptions) -> None:
    start = native.get("start", {})
    _refuse("native.args", native.get("args", ()), _ARGS)
    _refuse("native.start", start, _START)
    _refuse("native.start.config", fields_of(start.get("config")), ["projects", "projects.*"])
    _refuse("native.turn", native.get("turn", ()), _TURN)


def check_method(method: str) -> None:
    _refuse("method", [method], _METHODS)


def _refuse(field: str, names: Iterable[str], patterns: Sequence[str]) -> None:
    for name in names:
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            raise invalid(field, f"may not have {name}: the daemon itself decides that for Codex")
