"""Translates the lines that only inform the user: retries, warnings, failures and usage limits."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, LimitsUpdated, Notice
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.common.notices import ToldOnce, remark

LOGIN_COMMAND: Final = "claude auth login"
LOGIN_HINT: Final = f"Run `{LOGIN_COMMAND}`, or set ANTHROPIC_API_KEY."

_DROPPED: Final = re.compile(r"\[(Image could not .*)\]", re.DOTALL)

_NAMES: Final = {
    "five_hour": "5-hour limit",
    "seven_day": "Weekly limit",
    "seven_day_opus": "Weekly limit for Opus",
    "seven_day_sonnet": "Weekly limit for Sonnet",
    "overage": "Extra usage",
}
_NEAR: Final = ("provider.rateLimited", "The account is close to its usage limit.")
_OVERAGE: Final = ("provider.overage", "The plan's limit is reached. Further use is paid for as extra usage.")


def _retry(line: Fields) -> list[Body]:
    """Reports a retry. Otherwise the ten retries of a bad key would look like a hang."""
    status = line.get("error_status")
    problem = f"answered {status} ({line.get('error')})" if status else "could not be reached, or hung up"
    seconds = line.get("retry_delay_ms", 0) / 1000
    attempt = f"Retry {line.get('attempt')} of {line.get('max_retries')} in {seconds:.1f} s."
    return [Notice("warning", "provider.retrying", f"The model's API {problem}. {attempt}")]


def _hook(line: Fields) -> list[Body]:
    if line.get("outcome") != "error":
        return []
    # A hook objects by exiting with status 2.
    code, what = ("hook.blocked", "objected") if line.get("exit_code") == 2 else ("hook.failed", "failed")
    hook, reason = line["hook_name"], line.get("stderr") or line.get("output") or ""
    return [Notice("warning", code, f"The hook {hook} {what}. {reason}".strip())]


def _remark(text: str | None, *, warns: bool = True) -> list[Body]:
    return [remark(text, "warning" if warns else "info")] if text else []


def _explained(line: Fields) -> str:
    content, explanation = line.get("content") or "", line.get("api_refusal_explanation") or ""
    return content if explanation in content else f"{content}\n{explanation}".strip()


def _fallback(line: Fields) -> list[Body]:
    return [Notice("warning", "model.fallback", _explained(line) or f"{line['fallback_model']} answered.")]


def _failure(what: str, line: Fields) -> list[Body]:
    return _remark(line.get("error") and f"{what} failed: {line['error']}")


NOTICES: Final[dict[str, Callable[[Fields], list[Body]]]] = {
    "api_retry": _retry,
    "auth_status": lambda line: _failure("Logging in", line) or _remark("\n".join(line["output"][-1:])),
    "hook_response": _hook,
    "informational": lambda line: _remark(line["content"], warns=line.get("level") == "warning"),
    "local_command_output": lambda line: _remark(line["content"], warns=False),
    "model_fallback": _fallback,
    "model_refusal_fallback": _fallback,
    "model_refusal_no_fallback": lambda line: _remark(_explained(line)),
    "notification": lambda line: _remark(line["text"], warns=line["priority"] in ("high", "immediate")),
    "plugin_install": lambda line: _failure(f"Installing the plugin {line.get('name')}", line),
    "session_writes_lost": lambda line: _remark(
        f"The disk is full, and Claude Code could not save its {' or '.join(line['lost'])}."
    ),
}
"""The translation for each type of line or, for a `system` line, its subtype."""


def dropped_attachments(line: Fields) -> list[Body]:
    """Warns of images that Claude Code could not read. Its echo of the prompt has a note in their place."""
    if not line.get("isReplay") or isinstance(content := line["message"]["content"], str):
        return []
    notes = [_DROPPED.fullmatch(it.get("text", "")) for it in content]
    return [Notice("warning", "input.skipped", note[1]) for note in notes if note]


class StartupFailures(ToldOnce):
    """Reports servers, plugins and settings that did not load. Each is reported only once."""

    def of_server(self, name: str, reason: str) -> list[Body]:
        text = f"The MCP server {name} did not start: {reason}"
        return self.tell(Notice("warning", "mcp.failed", text), name)

    def in_init(self, init: Fields) -> list[Body]:
        reasons = {"failed": "it could not be reached.", "needs-auth": "it needs a login."}
        notices: list[Body] = []
        for server in init.get("mcp_servers", ()):
            if reason := reasons.get(server["status"]):
                notices += self.of_server(server["name"], server.get("error") or reason)
        for error in init.get("plugin_errors", ()):
            text = f"The plugin {error['plugin']} did not load: {error['message']}"
            notices += self.tell(remark(text), error["plugin"])
        return notices

    def in_settings(self, reply: Fields) -> list[Body]:
        """Reports settings files with a wrong value, since Claude Code skips such a file and its rules."""
        notices: list[Body] = []
        for error in reply.get("errors", ()):
            fault = ": ".join(filter(None, (error.get(key) for key in ("file", "path", "message"))))
            text = f"Claude Code skips settings that it cannot read, so their rules may not hold. {fault}"
            notices += self.tell(remark(text), fault)
        return notices


class Quotas:
    """Follows a subscription's usage limits, which come with each reply of the model."""

    def __init__(self) -> None:
        self.resets_at: int | None = None  # When the limit that now refuses requests is reset.
        self._warning: tuple[str, str] | None = None

    def on_limits(self, line: Fields) -> list[Body]:
        info = line["rate_limit_info"]
        windows = dict(info.get("unifiedWindows") or {})
        is_reached = info["status"] == "rejected"
        if kind := info.get("rateLimitType"):
            windows[kind] = ({"utilization": 1} if is_reached else {}) | info | windows.get(kind, {})
        limits = []
        for kind, window in windows.items():
            share = window.get("utilization")
            limits.append(_limit(kind, share and share * 100, window.get("resetsAt")))
        bodies: list[Body] = [LimitsUpdated(limits)] if limits else []
        is_paying = info.get("isUsingOverage")
        is_refusing = is_reached and not is_paying and info.get("resetsAt")
        self.resets_at = round(info["resetsAt"] * 1000) if is_refusing else None
        warning = _OVERAGE if is_paying else _NEAR if info["status"] == "allowed_warning" else None
        if warning and warning != self._warning:
            bodies.append(Notice("warning", *warning))
        self._warning = warning
        return bodies


def limits_in(usage: Fields) -> list[shapes.UsageLimit]:
    """Reads the reply to `get_usage`."""
    windows = dict(usage.get("rate_limits") or {})
    for window in windows.pop("model_scoped", None) or ():
        windows[f"seven_day_{window['display_name'].lower().replace(' ', '_')}"] = window
    limits = []
    for kind, window in windows.items():
        if isinstance(window, dict) and (window.get("resets_at") or "display_name" in window):
            resets_at = window.get("resets_at") and datetime.fromisoformat(window["resets_at"]).timestamp()
            limits.append(_limit(kind, window.get("utilization"), resets_at))
            if "display_name" in window:
                limits[-1]["name"] = f"Weekly limit for {window['display_name']}"
    return limits


def _limit(kind: str, percent: float | None, resets_at_seconds: float | None) -> shapes.UsageLimit:
    limit = shapes.UsageLimit(id=kind, name=_NAMES.get(kind) or kind.replace("_", " ").capitalize())
    if percent is not None:
        limit["usedPercent"] = round(percent, 2)
    if resets_at_seconds:
        limit["resetsAt"] = round(resets_at_seconds * 1000)
    return limit
