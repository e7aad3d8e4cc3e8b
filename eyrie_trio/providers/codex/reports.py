"""Reads what Codex reports about its work: tokens used, usage limits, how a turn ended, and warnings."""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Final, cast

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, ContextUpdated, LimitsUpdated, Notice, RunCompleted
from eyrie_trio.protocol.signals import Used
from eyrie_trio.providers.common.approvals import POLICY_SAYS
from eyrie_trio.providers.common.jsonrpc import Fields, amount_of, count_of, fields_of, string_of
from eyrie_trio.providers.common.notices import remark

NEARLY_USED_PERCENT: Final = 90

_MINUTES_IN_A_DAY: Final = 24 * 60
_TRY_AGAIN: Final = re.compile(r"try again at (?:(\w+ \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)", re.IGNORECASE)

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


class Meter:
    """Turns each thread's running total into what it has newly used, and knows which model used it."""

    def __init__(self) -> None:
        self.model: str | None = None  # The model of the session's next turn.
        self._totals: dict[str, Counter[str]] = {}
        self._models: dict[str, str | None] = {}

    def note_model(self, thread_id: str, model: object) -> None:
        """Notes a thread's model. A sub-agent that names none has the session's."""
        self._models[thread_id] = string_of(model) or self.model

    def newly_used(self, thread_id: str, token_usage: Fields) -> Used:
        before = self._totals.get(thread_id)
        total = self._totals[thread_id] = _counts(token_usage["total"])
        # A thread's first total may include what the thread that it was forked from used.
        tokens = _counts(token_usage["last"]) if before is None else total - before
        return Used(cast(shapes.Usage, dict(+tokens)), self._models.get(thread_id, self.model))


def context_fill(token_usage: Fields, compacts_at: int | None) -> ContextUpdated:
    """Measures the context against the model's window, or the size at which Codex compacts if smaller."""
    window = min(filter(None, (token_usage.get("modelContextWindow"), compacts_at)), default=None)
    return ContextUpdated(token_usage["last"]["totalTokens"], window)


def _counts(counts: Fields) -> Counter[str]:
    return Counter(
        inputTokens=count_of(counts.get("inputTokens")),
        outputTokens=count_of(counts.get("outputTokens")),
        cachedTokens=count_of(counts.get("cachedInputTokens")),
    )


class Quota:
    """The account's usage limits, which Codex repeats after every request. Only changes are logged."""

    def __init__(self) -> None:
        self._limits: dict[str, shapes.UsageLimit] = {}

    def update(self, snapshot: Fields) -> list[Body]:
        news = [limit for limit in limits_in(snapshot) if limit != self._limits.get(limit["id"])]
        bodies: list[Body] = [LimitsUpdated(news)] if news else []
        has_credits = fields_of(snapshot.get("credits")).get("hasCredits")
        for limit in news:
            used = limit["usedPercent"]
            before = self._limits.get(limit["id"], {"usedPercent": 0})["usedPercent"]
            self._limits[limit["id"]] = limit
            if has_credits and before < 100 <= used:
                text = f"Codex's {limit['name']} is used up, so it now spends the account's paid credits."
                bodies.append(Notice("warning", "provider.overage", text))
            elif before < NEARLY_USED_PERCENT <= used:
                text = f"{used}% of Codex's {limit['name']} is used."
                bodies.append(Notice("warning", "provider.rateLimited", text))
        return bodies

    def resets_at(self, message: str, now: datetime) -> int | None:
        """Returns when the limit that was just hit resets. Codex's error gives that time only in words."""
        used_up = [limit for limit in self._limits.values() if limit["usedPercent"] >= 100]
        latest = max((limit.get("resetsAt", 0) for limit in used_up), default=0)
        return latest if latest > now.timestamp() * 1000 else _time_in(message, now)


def limits_in(snapshot: Fields) -> list[shapes.UsageLimit]:
    windows = {name: window for name in ("primary", "secondary") if (window := snapshot.get(name))}
    if spend := snapshot.get("individualLimit"):
        windows["spend"] = spend | {"usedPercent": 100 - spend["remainingPercent"]}
    limits = []
    for name, window in windows.items():
        words = [snapshot.get("limitName"), _span(window.get("windowDurationMins")) or name, "limit"]
        limit = shapes.UsageLimit(
            id=f"{snapshot.get('limitId') or 'codex'}/{name}", name=" ".join(filter(None, words))
        )
        limit["usedPercent"] = amount_of(window["usedPercent"])
        if seconds := count_of(window.get("resetsAt")):
            limit["resetsAt"] = seconds * 1000
        limits.append(limit)
    return limits


def _span(minutes: int | None) -> str | None:
    if not minutes:
        return None
    return f"{minutes / 60:g}-hour" if minutes < _MINUTES_IN_A_DAY else f"{minutes / _MINUTES_IN_A_DAY:g}-day"


def _time_in(message: str, now: datetime) -> int | None:
    """Parses "try again at ...", which is in local time, has no date for today, and omits the seconds."""
    if found := _TRY_AGAIN.search(message):
        day = f"{found[1]} {found[2]}" if found[1] else now.strftime("%b %d %Y")
        with suppress(ValueError):
            minute = datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p")
            return int((minute + timedelta(minutes=1)).timestamp()) * 1000
    return None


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
