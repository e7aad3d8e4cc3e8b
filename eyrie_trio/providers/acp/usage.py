"""What a turn used."""

from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.signals import Remember
from eyrie_trio.providers.contract import Launch
from eyrie_trio.providers.jsonrpc import fields_of
from eyrie_trio.providers.values import amount_of, count_of

_TOTALS: Final = "totals"


class Meter:
    """Adds up one turn's use. Cost comes as the conversation's total, which is unknown after a resume."""

    def __init__(self, launch: Launch, *, may_be_cumulative: bool) -> None:
        self._total_cost: float | None = None if launch.resume else 0.0
        self._cost_before = self._total_cost
        self._input = self._output = self._cached = 0
        totals = launch.memo.get(_TOTALS, {}) if launch.resume else {}
        self._may_be_cumulative = may_be_cumulative and totals is not False
        self._last_reply: dict[str, int] = totals or {}
        self._may_have_restarted = bool(totals)  # Some count from the start of their process.

    def begin(self) -> None:
        self._cost_before = self._total_cost
        self._input = self._output = self._cached = 0

    def on_cost(self, cost: object) -> None:
        match cost:
            case {"currency": "USD", "amount": int(amount) | float(amount)}:
                self._total_cost = amount_of(amount)

    def on_reply(self, usage: object, context_tokens: int) -> list[Remember]:
        """ACP says that these are the conversation's totals, and most agents send the turn's.

        They are taken for totals until they behave as totals cannot: every turn adds some output, and sends
        the whole context to the model again.
        """
        counts = _counts(usage)
        if not (self._may_be_cumulative and any(counts.values())):
            self.on_tokens(counts)
            return []
        added = {name: count - self._last_reply.get(name, 0) for name, count in counts.items()}
        sent = sum(added.get(name, 0) for name in ("inputTokens", "cachedReadTokens", "cachedWriteTokens"))
        has_grown = min(added.values()) >= 0 and bool(added.get("outputTokens")) and 4 * sent > context_tokens
        self._may_be_cumulative = has_grown or not self._last_reply or self._may_have_restarted
        self._last_reply, self._may_have_restarted = counts, False
        self.on_tokens(added if has_grown else counts)
        return [Remember(_TOTALS, self._may_be_cumulative and counts)]

    def on_tokens(self, usage: object) -> None:
        counts = _counts(usage)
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


def _counts(usage: object) -> dict[str, int]:
    return {name: count_of(count) for name, count in fields_of(usage).items() if isinstance(count, int)}
