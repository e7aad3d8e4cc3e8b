"""From Codex's running totals, which it repeats and carries across resumes, to what each run used."""

from collections import Counter
from typing import Final, cast

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import ContextUpdated
from eyrie_trio.providers.jsonrpc import Fields
from eyrie_trio.providers.values import count_of

_NAMES: Final = {
    "inputTokens": "inputTokens",
    "outputTokens": "outputTokens",
    "cachedInputTokens": "cachedTokens",
}


class Meter:
    """Each thread's last totals."""

    def __init__(self) -> None:
        self._totals: dict[str, Counter[str]] = {}

    def spent(self, thread_id: str, token_usage: Fields) -> Counter[str]:
        """What the thread has used since it last reported."""
        total = _counts(token_usage["total"])
        before = self._totals.get(thread_id)
        self._totals[thread_id] = total
        # A thread's first total may include what the thread that it was forked from used.
        return _counts(token_usage["last"]) if before is None else total - before


def as_usage(tokens: Counter[str]) -> shapes.Usage | None:
    return cast(shapes.Usage, dict(+tokens)) or None


def context_fill(token_usage: Fields, compacts_at: int | None) -> ContextUpdated:
    """The user may have Codex compact well before the model's window is full."""
    window = min(filter(None, (token_usage.get("modelContextWindow"), compacts_at)), default=None)
    return ContextUpdated(token_usage["last"]["totalTokens"], window)


def _counts(counts: Fields) -> Counter[str]:
    return Counter({ours: count_of(counts.get(theirs)) for theirs, ours in _NAMES.items()})
