"""Codex's failures, retries, limits and warnings, as error codes and notices."""

from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Notice, RunCompleted
from eyrie_trio.providers.jsonrpc import Fields, fields_of

LOGIN_HINT: Final = "Run `codex login`, or check the API key."
NEARLY_USED_PERCENT: Final = 90

_RATE_LIMITS: Final = (
    429,
    "rateLimitExceeded",
    "usageLimitExceeded",
    "apiKeySpendLimitExceeded",
    "projectSpendLimitExceeded",
    "organizationSpendLimitExceeded",
)
_STOP_REASONS: Final[dict[object, shapes.StopReason]] = {
    "contextWindowExceeded": "maxTokens",
    "cyberPolicy": "refusal",
    "bioPolicy": "refusal",
    "misalignmentPolicyViolation": "refusal",
}
# Codex falls back on a bubblewrap of its own, and warns about trust before it has been told of ours.
_NEEDLESS_WARNINGS: Final = ("Codex could not find bubblewrap", "Project-local config")


def ending_of(turn: Fields) -> RunCompleted:
    """How one of Codex's turns ended."""
    match turn.get("status"):
        case "completed":
            return RunCompleted("completed", "endTurn")
        case "interrupted":
            return RunCompleted("interrupted")
    error = fields_of(turn.get("error"))
    code, message = "provider.failed", error.get("message")
    if not message or not isinstance(message, str):
        message = "Codex failed, and gave no reason."
    if (cause := _cause(error)) in (401, "unauthorized"):
        code, message = "provider.unauthenticated", f"{message}\n{LOGIN_HINT}"
    elif cause in _RATE_LIMITS:
        code = "provider.rateLimited"
    return RunCompleted("failed", _STOP_REASONS.get(cause), shapes.ErrorInfo(code=code, message=message))


def retry_notice(error: Fields) -> Notice:
    """While Codex retries, its `message` is only a count. The cause is in the details."""
    cause = error.get("additionalDetails") or error["message"]
    return Notice("warning", "provider.retrying", f"Codex is retrying: {cause}")


def warning_notices(method: str, params: Fields) -> list[Notice]:
    """The notice, if any, for a notification that only has something to tell."""
    match method, params:
        case "warning" | "guardianWarning", {"message": text}:
            return [Notice("warning", "provider.message", text)]
        case "configWarning" | "deprecationNotice", {"summary": text}:
            if not text.startswith(_NEEDLESS_WARNINGS):
                details = params.get("details") or ""
                return [Notice("warning", "provider.message", f"{text}\n{details}".strip())]
        case "model/rerouted", {"fromModel": asked, "toModel": used}:
            return [Notice("info", "model.fallback", f"{used} is answering in place of {asked}.")]
        case "model/verification", {"verifications": [*wanted]} if wanted:
            text = f"The account needs a verification for this work: {', '.join(wanted)}."
            return [Notice("warning", "provider.message", text)]
        case "modelProvider/authRecoveryStarted" | "modelProvider/authRecoveryCompleted", {"message": text}:
            return [Notice("info", "provider.message", text)]
        case "windows/worldWritableWarning", {"samplePaths": paths}:
            text = f"The sandbox cannot protect folders that everyone may write to: {', '.join(paths)}"
            return [Notice("warning", "provider.message", text)]
        case "hook/completed", {"run": hook}:
            return _hook_notices(hook)
    return []


def _hook_notices(hook: Fields) -> list[Notice]:
    """A hook's `context` is for the model."""
    said = "\n".join(entry["text"] for entry in hook["entries"] if entry["kind"] != "context")
    name, reason = f"The {hook['eventName']} hook", f": {said}" if said else "."
    if hook["status"] == "failed":
        return [Notice("warning", "hook.failed", f"{name} failed{reason}")]
    if hook["status"] in ("blocked", "stopped"):
        return [Notice("warning", "hook.blocked", f"{name} {hook['status']} this{reason}")]
    return [Notice("info", "provider.message", f"{name} says{reason}")] if said else []


class StandingTroubles:
    """What Codex reports again and again for as long as it lasts. The user is told once."""

    def __init__(self) -> None:
        self._nearly_used: set[tuple[str | None, str]] = set()
        self._failed_servers: set[str] = set()

    def mcp_status(self, server: Fields) -> list[Notice]:
        name = server["name"]
        if server["status"] == "ready":
            self._failed_servers.discard(name)
        if server["status"] != "failed" or name in self._failed_servers:
            return []
        self._failed_servers.add(name)
        return [Notice("warning", "mcp.failed", f"The MCP server {name} failed: {server.get('error')}")]

    def rate_limits(self, limits: Fields) -> list[Notice]:
        notices = []
        for name in ("primary", "secondary"):
            if not (window := limits.get(name)):
                continue
            key = limits.get("limitId"), name
            if window["usedPercent"] < NEARLY_USED_PERCENT:
                self._nearly_used.discard(key)
            elif key not in self._nearly_used:
                self._nearly_used.add(key)
                minutes = window.get("windowDurationMins")
                quota = f"{minutes / 60:g}-hour limit" if minutes else "limit"
                text = f"{window['usedPercent']}% of Codex's {quota} is used."
                notices.append(Notice("warning", "provider.rateLimited", text))
        return notices


def _cause(error: Fields) -> str | int | None:
    """`codexErrorInfo` is a name, or a one-key object round an HTTP status."""
    info = error.get("codexErrorInfo")
    if isinstance(info, dict):
        info = next((fields_of(details).get("httpStatusCode") for details in info.values()), None)
    return info if isinstance(info, str | int) else None
