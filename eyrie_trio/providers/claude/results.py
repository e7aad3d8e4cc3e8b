"""Reads how a turn ended and what it used, and stops a turn that reaches the session's `limits`."""

import math
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, Final, cast

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, ContextUpdated, Notice, RunCompleted
from eyrie_trio.protocol.signals import BackgroundEnded, Used
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.claude.notices import LOGIN_HINT
from eyrie_trio.providers.common.jsonrpc import Fields, amount_of, count_of, fields_of, string_of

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
_STOP: Final = {"continue": False, "stopReason": "The run has reached its limit."}
# `/login` works only in Claude Code's own terminal. This matches a clause that says no more than to run it.
_LOGIN_CLAUSE: Final = re.compile(r"(please )?run /login\.?", re.IGNORECASE)
_OVERFLOWS: Final = ("prompt_too_long", "blocking_limit")
_TOKENS: Final = ("inputTokens", "outputTokens", "cachedTokens")


def ending(result: Fields, api_error: str | None, resets_at: int | None) -> RunCompleted:
    """Reads a `result`. Its `subtype` misleads: an API error is a `success`, and an interrupt is an error."""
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
    """Fails a turn without its output. Claude Code reminds the model once, and then reports success."""
    if ending.stop_reason == "endTurn" and ending.output is None:
        message = "The model did not give the output that outputSchema asks for."
        ending.status, ending.stop_reason = "failed", None
        ending.error = shapes.ErrorInfo(code="provider.failed", message=message)


def failure_text(result: Fields) -> str:
    text = "".join(texts_in([result.get("result")])) or "\n".join(texts_in(result.get("errors")))
    text = " · ".join(clause for clause in text.split(" · ") if not _LOGIN_CLAUSE.fullmatch(clause))
    text = re.sub(r"(?<=[Rr]un )/login\b( in Claude Code)?", "`claude auth login`", text)
    return text or f"Claude Code reported {result.get('subtype', 'an error')}."


def total_cost_in(usage: Fields) -> float:
    """Reads the reply to `get_usage`."""
    return amount_of(fields_of(usage.get("session")).get("total_cost_usd"))


def texts_in(value: object) -> list[str]:
    """Returns the strings in a list. It never raises, since an unread result would not end its turn."""
    return [member for member in value if isinstance(member, str)] if isinstance(value, list) else []


class Spending:
    """Reports what is used, as soon as it is known.

    The model's messages give early counts of their tokens. A `result` replaces those with Claude Code's own,
    which have the cost, and the requests that are not shown, such as a compaction's.
    """

    def __init__(self, *, is_resumed: bool) -> None:
        self.total_cost: float | None = None  # Claude Code's own sum, which may carry over a resume.
        self.run_cost = 0.0  # Since a run last ended. A steered turn has several results.
        self._totals: dict[str, Counter[str]] | None = None if is_resumed else {}  # Its own sums, by model.
        self._model = ""
        self._streamed: Fields = {}
        self._messages: dict[str, tuple[int, ...]] = {}  # By id. A message's lines repeat its counts.
        self._early = defaultdict[str, Counter[str]](Counter)  # By model.

    def cost_at(self, total_cost: float) -> float:
        """Returns the run's cost, given Claude Code's own sum. That sum starts again after `/clear`."""
        before = total_cost if self.total_cost is None else self.total_cost
        return self.run_cost + total_cost - (before if before <= total_cost else 0)

    def on_init(self, line: Fields) -> list[Body]:
        self._model = _plain_name(string_of(line.get("model")))
        return [Used({}, self._model)]

    def on_stream(self, event: Fields) -> list[Body]:
        """Reads a `message_start`, or a `message_delta`, which has only the new counts."""
        self._streamed = fields_of(event.get("message")) or self._streamed | {"usage": event.get("usage")}
        return self.on_message(self._streamed)

    def on_message(self, message: Fields) -> list[Body]:
        tokens = more = _tokens_in(message)
        if counted := self._messages.get(message_id := string_of(message.get("id"))):
            tokens = tuple(map(max, tokens, counted))
            more = tuple(map(operator.sub, tokens, counted))
        if not any(more):
            return []
        model = _plain_name(string_of(message.get("model")))
        used: Any = {}
        self._messages[message_id], early = tokens, self._early[model]
        for index, name in enumerate(_TOKENS):  # A Counter's own methods would slow a flood of calls by 5%.
            if count := more[index]:
                used[name] = count
                early[name] += count
        return [Used(used, model)]

    def on_result(self, result: Fields) -> list[Body]:
        cost: Any = self.cost_at(total := amount_of(result.get("total_cost_usd"))) - self.run_cost
        self.total_cost = total
        before, self._totals = self._totals, _by_model(result.get("modelUsage"))
        changes = _by_model(result.get("model_usage_since_last_result"))
        if "model_usage_since_last_result" not in result and before is not None:  # An older version.
            changes |= {model: sums - before.get(model, Counter()) for model, sums in self._totals.items()}
        if changes:
            for model, tokens in self._early.items():
                changes[model].subtract(tokens)
        else:  # The earlier sums are unknown, which leaves `usage`. It has no sub-agents.
            counts = Counter(dict(zip(_TOKENS, _tokens_in(result), strict=True)))
            changes[self._model].update(counts - sum(self._early.values(), Counter[str]()), costUsd=cost)
        self._early.clear()
        self._messages.clear()
        self.run_cost += sum(change["costUsd"] for change in changes.values())
        return [_used(change, model) for model, change in changes.items() if any(change.values())]


class Limiter:
    """Checks the session's `limits` whenever the model is about to be asked again.

    Claude Code's own budget is for the life of its process, and could not change without a new one.
    """

    def __init__(self, limits: shapes.RunLimits, control: Control, spending: Spending) -> None:
        self.limits = limits
        self._control = control
        self._spending = spending
        self._requests = 0
        self._reached: shapes.StopReason | None = None

    def check(self, is_main_agent: bool, decide: Callable[[Fields], None]) -> None:
        """Gives `decide` the verdict for a `PostToolBatch` hook, at once or when the cost is known."""

        def weigh(usage: Fields, _error: str | None) -> list[Body]:
            if is_spent := self._is_spent(self._spending.cost_at(total_cost_in(usage))):
                self._reached = "budget"
            decide(_STOP if is_spent else {})
            return []

        self._requests += is_main_agent
        if is_main_agent and self._requests >= self.limits.get("maxTurns", math.inf):
            self._reached = "maxTurns"
            decide(_STOP)
        elif "maxCostUsd" in self.limits:
            self._control.ask("get_usage", {"skip_behaviors": True}, weigh)
        else:
            decide({})

    def end_run(self, ending: RunCompleted | BackgroundEnded) -> list[Body]:
        """Names a reached limit as the run's stop reason, or in a notice if it stopped background work."""
        reached, self._reached, self._requests = self._reached, None, 0
        cost, self._spending.run_cost = round(self._spending.run_cost, 9), 0
        if isinstance(ending, BackgroundEnded):
            text = f"Background work was stopped at the session's limit ({reached})."
            return [Notice("warning", "limit.exceeded", text)] if reached else []
        if ending.stop_reason == "endTurn":
            ending.stop_reason = reached or ("budget" if self._is_spent(cost) else "endTurn")
        return []

    def _is_spent(self, cost: float) -> bool:
        return cost >= self.limits.get("maxCostUsd", math.inf)


class ContextFill:
    """Tracks how full the context is. A result gives the model's window, but Claude Code may use less."""

    def __init__(self) -> None:
        self.is_window_asked = False
        self._model = ""
        self._used = 0
        self._windows: dict[str, int] = {}
        self._usable: dict[str, int] = {}
        self._reported: ContextUpdated | None = None

    def requested(self, message: Fields) -> list[Body]:
        self._model = string_of(message.get("model"))
        return self.resize(_tokens_in(message)[0])

    def learn_windows(self, result: Fields) -> list[Body]:
        for model, usage in fields_of(result.get("modelUsage")).items():
            if window := count_of(fields_of(usage).get("contextWindow")):
                self._windows[_plain_name(model)] = window
        return self.resize(self._used)

    def learn_usable_window(self, usage: Fields, _error: str | None) -> list[Body]:
        """Reads the reply to `get_context_usage`. Before a first turn, `autoWindowAhead` has the window."""
        sizes = [count_of(usage.get(key)) for key in ("maxTokens", "autoWindowAhead")]
        if windows := list(filter(None, sizes)):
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


def _tokens_in(message: Fields) -> tuple[int, ...]:
    """Reads the counts that `_TOKENS` names, from a `usage` in the form of the model's API."""
    usage = fields_of(message.get("usage"))
    cached = count_of(usage.get("cache_read_input_tokens"))
    uncached = count_of(usage.get("input_tokens")) + count_of(usage.get("cache_creation_input_tokens"))
    return uncached + cached, count_of(usage.get("output_tokens")), cached


def _by_model(usages: object) -> defaultdict[str, Counter[str]]:
    """Reads each model's counts and cost, in Claude Code's own form."""
    found = defaultdict[str, Counter[str]](Counter)
    for model, fields in fields_of(usages).items():
        counts = Counter({name: count_of(count) for name, count in fields_of(fields).items()})
        cached = counts["cacheReadInputTokens"]
        cost: Any = amount_of(fields_of(fields).get("costUSD"))
        found[_plain_name(model)].update(
            inputTokens=counts["inputTokens"] + counts["cacheCreationInputTokens"] + cached,
            outputTokens=counts["outputTokens"],
            cachedTokens=cached,
            costUsd=cost,
        )
    return found


def _used(amounts: Counter[str], model: str) -> Used:
    return Used(cast(shapes.Usage, {name: amount for name, amount in amounts.items() if amount}), model)
