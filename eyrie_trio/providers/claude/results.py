"""What a `result` line says: how the turn ended, and what it used."""

from collections import Counter
from typing import Any, Final, cast

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, ContextUpdated, RunCompleted
from eyrie_trio.providers.claude.info import LOGIN_HINT
from eyrie_trio.providers.common.jsonrpc import amount_of, count_of, fields_of, string_of

_STOP_REASONS: Final[dict[str, shapes.StopReason]] = {
    "max_tokens": "maxTokens",
    "model_context_window_exceeded": "maxTokens",
    "refusal": "refusal",
}
_ERROR_CODES: Final[dict[str, str]] = {
    "authentication_failed": "provider.unauthenticated",
    "cloud_credential_error": "provider.unauthenticated",
    "401": "provider.unauthenticated",
    "billing_error": "provider.rateLimited",
    "rate_limit": "provider.rateLimited",
    "429": "provider.rateLimited",
}
_OVERFLOWS: Final = ("prompt_too_long", "blocking_limit")
_INPUT_KEYS: Final = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def ending(result: dict[str, Any], api_error: str | None, resets_at: int | None) -> RunCompleted:
    """`subtype` misleads: an API error is a `success`, and an interrupt an `error_during_execution`."""
    if str(result.get("terminal_reason")).startswith("aborted"):
        return RunCompleted("interrupted")
    if result.get("subtype") == "error_max_turns":
        return RunCompleted("completed", "maxTurns")
    if result.get("subtype") == "error_max_budget_usd":
        return RunCompleted("completed", "budget")
    if api_error == "max_output_tokens":
        return RunCompleted("completed", "maxTokens")
    stop_reason = _STOP_REASONS.get(str(result.get("stop_reason")), "endTurn")
    if not result.get("is_error") or stop_reason == "refusal":
        return RunCompleted("completed", stop_reason, output=result.get("structured_output"))
    status = str(result.get("api_error_status"))
    code = _ERROR_CODES.get(str(api_error)) or _ERROR_CODES.get(status, "provider.failed")
    message = failure_text(result)
    if code == "provider.unauthenticated":
        message += f"\n{LOGIN_HINT}"
    error = shapes.ErrorInfo(code=code, message=message)
    if code == "provider.rateLimited" and resets_at:
        error["data"] = {"resetsAt": resets_at}
    return RunCompleted("failed", "maxTokens" if result.get("terminal_reason") in _OVERFLOWS else None, error)


def require_output(ending: RunCompleted) -> None:
    """Claude Code reminds the model once, and then calls the turn a success."""
    if ending.stop_reason == "endTurn" and ending.output is None:
        message = "The model did not give the output that outputSchema asks for."
        ending.status, ending.stop_reason = "failed", None
        ending.error = shapes.ErrorInfo(code="provider.failed", message=message)


def failure_text(result: dict[str, Any]) -> str:
    text = "".join(texts_in([result.get("result")])) or "\n".join(texts_in(result.get("errors")))
    return text or f"Claude Code reported {result.get('subtype', 'an error')}."


def denials(result: dict[str, Any]) -> list[dict[str, Any]]:
    return [denial for denial in _members(result.get("permission_denials")) if isinstance(denial, dict)]


def total_cost_in(usage: dict[str, Any]) -> float:
    """Reads the reply to `get_usage`."""
    return amount_of(fields_of(usage.get("session")).get("total_cost_usd"))


def texts_in(value: object) -> list[str]:
    return [member for member in _members(value) if isinstance(member, str)]


def _members(value: object) -> list[Any]:
    """No other line ends the turn, so a result is read whatever the shape of its fields."""
    return value if isinstance(value, list) else []


class Spending:
    """What has been used since a run last ended. A steered turn has several results."""

    def __init__(self) -> None:
        self.total_cost: float | None = None  # Claude Code's own sum, which may carry over a resume.
        self._totals: Counter[str] = Counter()

    def cost_at(self, total_cost: float) -> float:
        """What has been spent, if Claude Code's own sum is now this."""
        before = total_cost if self.total_cost is None else self.total_cost
        return self._totals["costUsd"] + total_cost - (before if before <= total_cost else 0)  # Or cleared.

    def add(self, result: dict[str, Any]) -> None:
        cost: Any = self.cost_at(total := amount_of(result.get("total_cost_usd")))
        self.total_cost = total
        # Older versions have only that sum, and `usage`, which leaves out sub-agents.
        if "model_usage_since_last_result" not in result:
            usage = fields_of(result.get("usage"))
            self._totals.update(
                inputTokens=_input_tokens(usage),
                outputTokens=count_of(usage.get("output_tokens")),
                cachedTokens=count_of(usage.get("cache_read_input_tokens")),
                costUsd=cost - self._totals["costUsd"],
            )
            return
        for usage in map(fields_of, fields_of(result["model_usage_since_last_result"]).values()):
            cost = amount_of(usage.get("costUSD"))
            cached = count_of(usage.get("cacheReadInputTokens"))
            uncached = count_of(usage.get("inputTokens")) + count_of(usage.get("cacheCreationInputTokens"))
            self._totals.update(
                inputTokens=uncached + cached,
                outputTokens=count_of(usage.get("outputTokens")),
                cachedTokens=cached,
                costUsd=cost,
            )

    def take(self) -> shapes.Usage | None:
        known = {name: round(total, 9) for name, total in self._totals.items() if total > 0}
        self._totals.clear()
        return cast(shapes.Usage, known) or None


class ContextFill:
    """The size of the latest request. A result tells the model's window, but Claude Code may use less."""

    def __init__(self) -> None:
        self.is_window_asked = False
        self._model = ""
        self._used = 0
        self._windows: dict[str, int] = {}
        self._usable: dict[str, int] = {}
        self._reported: ContextUpdated | None = None

    def requested(self, message: dict[str, Any]) -> list[Body]:
        self._model = string_of(message.get("model"))
        return self.resize(_input_tokens(fields_of(message.get("usage"))))

    def learn_windows(self, result: dict[str, Any]) -> list[Body]:
        for model, usage in fields_of(result.get("modelUsage")).items():
            if window := count_of(fields_of(usage).get("contextWindow")):
                self._windows[_plain_name(model)] = window
        return self.resize(self._used)

    def learn_usable_window(self, usage: dict[str, Any], _error: str | None) -> list[Body]:
        """From the reply to `get_context_usage`. Before a first turn, the smaller window is still ahead."""
        if windows := [
            size for key in ("maxTokens", "autoWindowAhead") if (size := count_of(usage.get(key)))
        ]:
            self._usable[_plain_name(usage.get("model", ""))] = min(windows)
        return self.resize(self._used)

    def resize(self, used: int) -> list[Body]:
        self._used = used
        fill = ContextUpdated(used, self._usable.get(self._model) or self._windows.get(self._model))
        if not used or fill == self._reported:
            return []
        self._reported = fill
        return [fill]


def _plain_name(model: str) -> str:
    return model.partition("[")[0]  # The model's replies leave out a suffix like `[1m]`.


def _input_tokens(usage: dict[str, Any]) -> int:
    return sum(count_of(usage.get(key)) for key in _INPUT_KEYS)
