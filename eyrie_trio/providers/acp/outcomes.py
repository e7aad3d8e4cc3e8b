"""How a turn ended, and what it used."""

import re
from contextlib import suppress
from typing import Final

import orjson

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import RunCompleted
from eyrie_trio.providers.acp.profiles import Profile
from eyrie_trio.providers.jsonrpc import Fields, RpcError

NOT_FOUND: Final = -32002
_LOGIN_NEEDED: Final = -32000
_REQUEST_CANCELLED: Final = -32800

_STOP_REASONS: Final[dict[str, shapes.StopReason]] = {
    "end_turn": "endTurn",
    "max_tokens": "maxTokens",
    "max_turn_requests": "maxTurns",
    "refusal": "refusal",
}

# ACP has no code for the failure of a model's API. Agents give its status as the code, or only its words.
_REFUSED_KEY: Final = re.compile(r"^401\b|unauthori[sz]ed|authentication|api[ _-]?key", re.IGNORECASE)
_OUT_OF_QUOTA: Final = re.compile(r"^429\b|rate[ _-]?limit|quota|too many requests", re.IGNORECASE)


def failure(agent_name: str, profile: Profile, error: RpcError) -> EyrieError:
    match error.details:
        case {"details": str(cause)} | str(cause) if cause:
            pass
        case _:
            cause = error.reason.removeprefix("Internal error: ")
    with suppress(ValueError, LookupError, TypeError):  # Gemini CLI passes on the API's whole reply.
        cause = str(orjson.loads(cause)["error"]["message"])
    if error.rpc_code == 429 or _OUT_OF_QUOTA.search(cause):
        return EyrieError("provider.rateLimited", f"{agent_name} is rate limited: {cause}")
    if error.rpc_code in (_LOGIN_NEEDED, 401) or _REFUSED_KEY.search(cause):
        message = f"{agent_name} is not logged in: {cause.rstrip('.')}. {profile.login_hint}"
        return EyrieError("provider.unauthenticated", message)
    return EyrieError("provider.failed", f"{agent_name} failed: {cause}")


def ending(
    agent_name: str, profile: Profile, reply: Fields | RpcError, *, is_cancelled: bool
) -> RunCompleted:
    """After a cancel, agents also reply with an error or with `end_turn`."""
    if isinstance(reply, RpcError):
        if is_cancelled or reply.rpc_code == _REQUEST_CANCELLED:
            return RunCompleted("interrupted")
        return RunCompleted("failed", error=failure(agent_name, profile, reply).to_wire())
    if is_cancelled or reply.get("stopReason") == "cancelled":
        return RunCompleted("interrupted")
    return RunCompleted("completed", _STOP_REASONS.get(str(reply.get("stopReason"))))


class Meter:
    """Adds up one turn's use. Cost comes as the conversation's total, which is unknown after a resume."""

    def __init__(self, *, is_new: bool) -> None:
        self._total_cost: float | None = 0.0 if is_new else None
        self._cost_before = self._total_cost
        self._input = self._output = self._cached = 0

    def begin(self) -> None:
        self._cost_before = self._total_cost
        self._input = self._output = self._cached = 0

    def on_cost(self, cost: object) -> None:
        match cost:
            case {"currency": "USD", "amount": int(amount) | float(amount)}:
                self._total_cost = amount

    def on_tokens(self, usage: object) -> None:
        if not isinstance(usage, dict):
            return
        counts: dict[str, int] = {name: count for name, count in usage.items() if isinstance(count, int)}
        sent, received = counts.get("inputTokens", 0), counts.get("outputTokens", 0)
        read, written = counts.get("cachedReadTokens", 0), counts.get("cachedWriteTokens", 0)
        # Some agents count the cache and reasoning apart and some do not. Only the total tells which.
        apart = counts.get("totalTokens", 0) - sent - received
        thought = counts.get("thoughtTokens", 0)
        self._input += sent + (read + written if apart in (read + written, read + written + thought) else 0)
        self._output += received + (thought if apart in (thought, read + written + thought) else 0)
        self._cached += read

    def has_tokens(self) -> bool:
        return bool(self._input or self._output)

    def usage(self) -> shapes.Usage | None:
        usage = shapes.Usage()
        if self._input:
            usage["inputTokens"] = self._input
        if self._output:
            usage["outputTokens"] = self._output
        if self._cached:
            usage["cachedTokens"] = self._cached
        if self._cost_before is not None and self._total_cost and self._total_cost > self._cost_before:
            usage["costUsd"] = round(self._total_cost - self._cost_before, 10)
        return usage or None
