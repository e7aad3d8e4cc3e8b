"""A subscription's usage limits: as each reply of the model tells them, and as `get_usage` does."""

from datetime import datetime
from typing import Any, Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, LimitsUpdated, Notice

_NAMES: Final = {
    "five_hour": "5-hour limit",
    "seven_day": "Weekly limit",
    "seven_day_opus": "Weekly limit for Opus",
    "seven_day_sonnet": "Weekly limit for Sonnet",
    "overage": "Extra usage",
}
_NEAR: Final = ("provider.rateLimited", "The account is close to its usage limit.")
_OVERAGE: Final = (
    "provider.overage",
    "The plan's usage limit is reached. Further use is paid for as extra usage.",
)


class Quotas:
    def __init__(self) -> None:
        self.resets_at: int | None = None  # Of the limit that now refuses requests.
        self._warning: tuple[str, str] | None = None

    def hear(self, line: dict[str, Any]) -> list[Body]:
        info = line["rate_limit_info"]
        windows = dict(info.get("unifiedWindows") or {})
        is_reached = info["status"] == "rejected"
        if kind := info.get("rateLimitType"):
            windows[kind] = ({"utilization": 1} if is_reached else {}) | info | windows.get(kind, {})
        limits = [
            _limit(kind, _times(100, window.get("utilization")), _times(1000, window.get("resetsAt")))
            for kind, window in windows.items()
        ]
        bodies: list[Body] = [LimitsUpdated(limits)] if limits else []
        is_paying = info.get("isUsingOverage")
        self.resets_at = (
            round(info["resetsAt"] * 1000) if is_reached and not is_paying and info.get("resetsAt") else None
        )
        warning = _OVERAGE if is_paying else _NEAR if info["status"] == "allowed_warning" else None
        if warning and warning != self._warning:
            bodies.append(Notice("warning", *warning))
        self._warning = warning
        return bodies


def limits_in(usage: dict[str, Any]) -> list[shapes.UsageLimit]:
    windows = dict(usage.get("rate_limits") or {})
    for window in windows.pop("model_scoped", None) or ():
        windows[f"seven_day_{window['display_name'].lower().replace(' ', '_')}"] = window
    limits = []
    for kind, window in windows.items():
        if isinstance(window, dict) and (window.get("resets_at") or "display_name" in window):
            resets_at = window.get("resets_at") and datetime.fromisoformat(window["resets_at"]).timestamp()
            limits.append(_limit(kind, window.get("utilization"), _times(1000, resets_at or None)))
            if "display_name" in window:
                limits[-1]["name"] = f"Weekly limit for {window['display_name']}"
    return limits


def _times(factor: int, value: float | None) -> float | None:
    return None if value is None else value * factor


def _limit(kind: str, percent: float | None, resets_at: float | None) -> shapes.UsageLimit:
    limit = shapes.UsageLimit(id=kind, name=_NAMES.get(kind) or kind.replace("_", " ").capitalize())
    if percent is not None:
        limit["usedPercent"] = round(percent, 2)
    if resets_at:
        limit["resetsAt"] = round(resets_at)
    return limit
