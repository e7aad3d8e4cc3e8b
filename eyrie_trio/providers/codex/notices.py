"""Codex's failures, retries and warnings, as error codes and notices."""

import re
from datetime import datetime
from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Notice, RunCompleted
from eyrie_trio.providers.codex.usage import Quota
from eyrie_trio.providers.common.approvals import POLICY_SAYS
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of, string_of
from eyrie_trio.providers.common.notices import remark

LOGIN_HINT: Final = "Run `codex login`, or check the API key."

_RATE_LIMITS: Final = (
    429,
    "rateLimitExceeded",
    "usageLimitExceeded",
    "apiKeySpendLimitExceeded",
    "projectSpendLimitExceeded",
    "organizationSpendLimitExceeded",
)
_HTTP_STATUS: Final = re.compile(r"unexpected status (\d{3})")
_STOP_REASONS: Final[dict[object, shapes.StopReason]] = {
    "contextWindowExceeded": "maxTokens",
    "cyberPolicy": "refusal",
    "bioPolicy": "refusal",
    "misalignmentPolicyViolation": "refusal",
}
_APPROVED: Final = "Automatic approval review approved"  # The review is logged as an approval.
# Codex falls back on a bubblewrap of its own, and warns about trust before the daemon has set it.
_NEEDLESS_WARNING: Final = re.compile(
    r"Codex could not find bubblewrap on PATH\. .* Codex will use the bundled bubblewrap in the meantime\."
    r"|Project-local config, hooks, and exec policies are disabled in the following folders .*(\n +.*)*\n?"
)


def ending_of(turn: Fields, quota: Quota) -> RunCompleted:
    """Converts the status and error of a finished turn to `run.completed`."""
    match turn.get("status"):
        case "completed":
            return RunCompleted("completed", "endTurn")
        case "interrupted":
            return RunCompleted("interrupted")
    error = fields_of(turn.get("error"))
    message = string_of(error.get("message")) or "Codex failed, and gave no reason."
    info = shapes.ErrorInfo(code="provider.failed", message=message)
    if (cause := _cause(error)) in (401, "unauthorized"):
        info = shapes.ErrorInfo(code="provider.unauthenticated", message=f"{message}\n{LOGIN_HINT}")
    elif cause in _RATE_LIMITS:
        info["code"] = "provider.rateLimited"
        if resets_at := quota.resets_at(message, datetime.now()):
            info["data"] = {"resetsAt": resets_at}
    return RunCompleted("failed", _STOP_REASONS.get(cause), info)


def warning_notices(method: str, params: Fields) -> list[Notice]:
    """Converts a notification that only informs the user. Any other notification gives no notice."""
    match method, params:
        case "warning" | "guardianWarning", {"message": text} if not text.startswith(_APPROVED):
            return [remark(text)]
        case "configWarning" | "deprecationNotice", {"summary": text}:
            if not _NEEDLESS_WARNING.fullmatch(text):
                return [remark("\n".join([text, params.get("details") or ""]).strip())]
        case "model/rerouted", {"fromModel": asked, "toModel": used}:
            return [Notice("info", "model.fallback", f"{used} is answering in place of {asked}.")]
        case "model/verification", {"verifications": [*wanted]} if wanted:
            return [remark(f"The account needs a verification for this work: {', '.join(wanted)}.")]
        case "modelProvider/authRecoveryStarted" | "modelProvider/authRecoveryCompleted", {"message": text}:
            return [remark(text, "info")]
        case "windows/worldWritableWarning", {"samplePaths": paths}:
            return [remark(f"The sandbox cannot protect folders that all may write to: {', '.join(paths)}")]
        case "hook/completed", {"run": hook}:
            return _hook_notices(hook)
    return []


def unused_hook_notices(listing: Fields) -> list[Notice]:
    """Warns of the hooks in `hooks/list` that Codex will not run, as they are broken or not yet reviewed."""
    texts = []
    for folder in listing["data"]:
        texts += [f"Codex skipped the hooks in {it['path']}: {it['message']}" for it in folder["errors"]]
        texts += [
            f"Codex does not run a hook in {hook['sourcePath']} until you review it, with /hooks in `codex`."
            for hook in folder["hooks"]
            if hook["enabled"] and hook["trustStatus"] in ("untrusted", "modified")
        ]
    return [Notice("warning", "hook.failed", text) for text in dict.fromkeys(texts)]


def _hook_notices(hook: Fields) -> list[Notice]:
    """Reports a finished hook. Its `context` entries are left out, since they are meant for the model."""
    said = "\n".join(entry["text"] for entry in hook["entries"] if entry["kind"] != "context")
    name, reason = f"The {hook['eventName']} hook", f": {said}" if said else "."
    if said.startswith(POLICY_SAYS):  # The log has the denial already.
        return []
    if hook["status"] == "failed":
        return [Notice("warning", "hook.failed", f"{name} failed{reason}")]
    if hook["status"] in ("blocked", "stopped"):
        return [Notice("warning", "hook.blocked", f"{name} {hook['status']} this{reason}")]
    return [remark(f"{name} says{reason}", "info")] if said else []


def _cause(error: Fields) -> str | int | None:
    """Returns the error's name or HTTP status. Older versions give the status only in the message."""
    info = error.get("codexErrorInfo")
    if isinstance(info, dict):
        info = next((fields_of(details).get("httpStatusCode") for details in info.values()), None)
    if info == "other" and (status := _HTTP_STATUS.match(str(error.get("message")))):
        return int(status[1])
    return info if isinstance(info, str | int) else None
