"""The session's `limits`, checked whenever the model is about to be asked again.

Claude Code's own budget is for the life of its process, and its flags could not change without a new one.
"""

import math
from collections.abc import Callable
from typing import Any, Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, Notice, RunCompleted
from eyrie_trio.protocol.signals import BackgroundEnded
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.claude.results import Spending, total_cost_in

_STOP: Final = {"continue": False, "stopReason": "The run has reached its limit."}


class Limiter:
    def __init__(self, control: Control, spending: Spending) -> None:
        self.limits: shapes.RunLimits = {}
        self._control = control
        self._spending = spending
        self._requests = 0
        self._reached: shapes.StopReason | None = None

    def check(self, is_main_agent: bool, decide: Callable[[dict[str, Any]], None]) -> None:
        """`decide` is given the verdict of a `PostToolBatch` hook, at once or when the cost is known."""

        def stop(reason: shapes.StopReason) -> None:
            self._reached = reason
            decide(_STOP)

        def weigh(usage: dict[str, Any], _error: str | None) -> list[Body]:
            if self._is_spent(self._spending.cost_at(total_cost_in(usage))):
                stop("budget")
            else:
                decide({})
            return []

        self._requests += is_main_agent
        if is_main_agent and self._requests >= self.limits.get("maxTurns", math.inf):
            stop("maxTurns")
        elif "maxCostUsd" in self.limits:
            self._control.ask("get_usage", {"skip_behaviors": True}, weigh)
        else:
            decide({})

    def end_run(self, ending: RunCompleted | BackgroundEnded) -> list[Body]:
        """Gives a limit as the reason for an ending whose usage is known, or in a notice if it has none."""
        reached, self._reached, self._requests = self._reached, None, 0
        if isinstance(ending, BackgroundEnded):
            text = f"Background work was stopped at the session's limit ({reached})."
            return [Notice("warning", "limit.exceeded", text)] if reached else []
        if ending.stop_reason == "endTurn":
            is_spent = self._is_spent((ending.usage or {}).get("costUsd", 0))
            ending.stop_reason = reached or ("budget" if is_spent else "endTurn")
        return []

    def _is_spent(self, cost: float) -> bool:
        return cost >= self.limits.get("maxCostUsd", math.inf)
