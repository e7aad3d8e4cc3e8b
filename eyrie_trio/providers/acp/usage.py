"""What a turn used."""

from eyrie_trio.protocol import shapes
from eyrie_trio.providers.contract import Launch
from eyrie_trio.providers.jsonrpc import fields_of
from eyrie_trio.providers.values import amount_of, count_of


class Meter:
    """Adds up one turn's use. Cost comes as the conversation's total, which is unknown after a resume."""

    def __init__(self, launch: Launch) -> None:
        self._total_cost: float | None = None if launch.resume else 0.0
        self._cost_before = self._total_cost
        self._input = self._output = self._cached = 0

    def begin(self) -> None:
        self._cost_before = self._total_cost
        self._input = self._output = self._cached = 0

    def on_cost(self, cost: object) -> None:
        match cost:
            case {"currency": "USD", "amount": int(amount) | float(amount)}:
                self._total_cost = amount_of(amount)

    def on_tokens(self, usage: object) -> None:
        """Counts are never taken for the conversation's totals: real agents report the turn's own."""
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
