"""Works out how a turn ended, and how many tokens and dollars it used."""

import re
from collections import Counter
from contextlib import suppress
from typing import Final, cast

import orjson

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, RunCompleted
from eyrie_trio.protocol.signals import Used
from eyrie_trio.providers.acp.profile import Profile
from eyrie_trio.providers.common.jsonrpc import Fields, RpcError, amount_of, count_of, fields_of
from eyrie_trio.providers.contract import Launch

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
# These are the APIs' own phrases. A lone word, such as "quota", may be about anything.
_REFUSED_KEY: Final = re.compile(
    r"^(401|unauthori[sz]ed|authentication (required|failed|error))\b|\b401 unauthori[sz]ed\b"
    r"|\bauthentication_error\b|\b(incorrect|invalid|missing|expired|no) (x-)?api[ -]key\b"
    r"|\bapi[ -]key (is |was |has )?(not (valid|set|found)|invalid|missing|expired)\b",
    re.IGNORECASE,
)
_OUT_OF_QUOTA: Final = re.compile(
    r"^429\b|\btoo many requests\b|\brate[ _-]limit(ed|[ _](reached|exceeded|error))\b"
    r"|\b(exceed|exceeded|exhausted|reached|hit) (\S+ ){0,3}(quota|rate limit|usage limit)\b"
    r"|\b(insufficient[ _]quota|quota (exceeded|exhausted)|resource has been exhausted)\b",
    re.IGNORECASE,
)
_OVERFLOW: Final = re.compile(
    r"context[ _](length|window)|prompt is too long|input token count", re.IGNORECASE
)
_OUT_OF_ROOM: Final = re.compile(r"EDQUOT|\b(disk|disc|storage|inode|file ?system)[ _-]?quota", re.IGNORECASE)
# Paths, URLs and text about an MCP server are ignored, since they say nothing about the model's API.
_UNRELATED: Final = re.compile(r"\S*[/\\]\S*|\bMCP\b.*")


def cause_of(error: RpcError) -> str:
    """Returns the agent's own message, without the wrappers around it."""
    match error.details:
        case {"details": str(cause)} | {"message": str(cause)} | str(cause) if cause:
            pass
        case _:
            cause = error.reason.removeprefix("Internal error: ")
    with suppress(ValueError, LookupError, TypeError):  # Gemini CLI passes on the API's whole reply.
        cause = str(orjson.loads(cause)["error"]["message"])
    return cause


def failure(agent_name: str, profile: Profile, error: RpcError) -> EyrieError:
    cause = cause_of(error)
    words = _UNRELATED.sub("", cause)
    if error.rpc_code == 429 or (_OUT_OF_QUOTA.search(words) and not _OUT_OF_ROOM.search(cause)):
        return EyrieError("provider.rateLimited", f"{agent_name} is rate limited: {cause}")
    if error.rpc_code in (_LOGIN_NEEDED, 401) or _REFUSED_KEY.search(words):
        message = f"{agent_name} is not logged in: {cause.rstrip('.')}. {profile.login_hint}"
        return EyrieError("provider.unauthenticated", message)
    return EyrieError("provider.failed", f"{agent_name} failed: {cause}")


def ending(
    agent_name: str, profile: Profile, reply: Fields | RpcError, *, is_cancelled: bool
) -> RunCompleted:
    """Converts the reply to a prompt. After a cancel, an error or `end_turn` also means interrupted."""
    if isinstance(reply, RpcError):
        if is_cancelled or reply.rpc_code == _REQUEST_CANCELLED:
            return RunCompleted("interrupted")
        error = failure(agent_name, profile, reply)
        is_overflow = error.code == "provider.failed" and _OVERFLOW.search(error.message)
        return RunCompleted("failed", "maxTokens" if is_overflow else None, error.to_wire())
    if is_cancelled or reply.get("stopReason") == "cancelled":
        return RunCompleted("interrupted")
    return RunCompleted("completed", _STOP_REASONS.get(str(reply.get("stopReason"))))


class Meter:
    """Reads what is used. Cost comes as the conversation's total, which is unknown after a resume."""

    def __init__(self, launch: Launch) -> None:
        self.has_tokens = False  # Whether the latest turn's tokens have been reported.
        self._total_cost: float | None = None if launch.resume else 0.0

    def on_cost(self, cost: object, model: str | None) -> list[Body]:
        match cost:
            case {"currency": "USD", "amount": int(amount) | float(amount)}:
                before, self._total_cost = self._total_cost, amount_of(amount)
                if before is not None and self._total_cost > before:
                    return [Used({"costUsd": self._total_cost - before}, model)]
        return []

    def on_tokens(self, usage: object, model: str | None) -> list[Body]:
        """Reads a report of tokens. Real agents count the turn's own, never the conversation's total."""
        counts = Counter({name: count_of(n) for name, n in fields_of(usage).items() if isinstance(n, int)})
        sent, received, thought = counts["inputTokens"], counts["outputTokens"], counts["thoughtTokens"]
        cache = counts["cachedReadTokens"] + counts["cachedWriteTokens"]
        # Some agents count the cache and reasoning apart and some do not. Only the total tells which.
        apart = counts["totalTokens"] - sent - received
        tokens = +Counter(
            inputTokens=sent + (cache if apart in (cache, cache + thought) else 0),
            outputTokens=received + (thought if apart in (thought, cache + thought) else 0),
            cachedTokens=counts["cachedReadTokens"],
        )
        self.has_tokens |= bool(tokens)
        return [Used(cast(shapes.Usage, dict(tokens)), model)] if tokens else []
