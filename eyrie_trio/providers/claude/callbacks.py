"""Claude Code's own requests. Each goes to the part that answers it, or is refused with a notice."""

import logging
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final

import attrs

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import (
    BACKGROUND,
    Body,
    ClientToolRequested,
    Notice,
    RunCompleted,
)
from eyrie_trio.protocol.signals import BackgroundEnded, NoRaw, Scheduled
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.claude.requests import Requests
from eyrie_trio.providers.claude.results import Spending, total_cost_in
from eyrie_trio.providers.claude.subagents import BackgroundJobs, ForkedCommand, UnstreamedCalls
from eyrie_trio.providers.claude.tools import CLIENT_PREFIX, OUTPUT_TOOL, SHELL_TOOLS
from eyrie_trio.providers.claude.turns import NOBODY, PromptTracker
from eyrie_trio.providers.common.jsonrpc import fields_of, string_of
from eyrie_trio.providers.common.lines import check_repeatable
from eyrie_trio.providers.common.tool_server import SERVER_NAME, ToolServer

_STOP: Final = {"continue": False, "stopReason": "The run has reached its limit."}

# A client may answer after a restart of its app, so a call neither times out nor moves to the background.
SERVER_CONFIG: Final = {
    "type": "sdk",
    "name": SERVER_NAME,
    "timeout": 2**31 - 1,
    "disableAutoBackground": True,
}

HOOKS: Final = {
    event: [{"hookCallbackIds": [event]}]
    for event in ("PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch", "Stop")
}

_SCHEDULING_TOOLS: Final = {"CronCreate", "ScheduleWakeup"}
_ENDED: Final = "the work that it belongs to has ended"

_logger = logging.getLogger(__name__)


# The session's `limits`, checked whenever the model is about to be asked again.
# Claude Code's own budget is for the life of its process, and its flags could not change without a new one.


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


@attrs.define
class Callbacks:
    _control: Control
    _turns: PromptTracker
    _tasks: BackgroundJobs
    _requests: Requests
    _tool_server: ToolServer
    _forked: ForkedCommand
    _limiter: Limiter
    _unstreamed: UnstreamedCalls
    _callers: dict[str | None, str] = attrs.Factory(dict)  # The sub-agent behind a call of a client's tool.
    has_schedule: bool = False
    shell_folder: str = ""  # Where the main agent's last `cd` has left it.
    refresh_rules: Callable[[Callable[[str | None], None]], None] = lambda then: then(None)
    """Brings the user's rules up to date, and then calls back with the reason if it could not."""

    @property
    def handlers(self) -> dict[object, Callable[[str, dict[str, Any]], list[Body]]]:
        return {
            "can_use_tool": self._ask_user,
            "elicitation": self._ask_user,
            "hook_callback": self._hook,
            "mcp_message": self._mcp_message,
        }

    def answer(self, line: dict[str, Any]) -> list[Body]:
        request_id, request = line["request_id"], fields_of(line.get("request"))
        if not (handler := self.handlers.get(string_of(request.get("subtype")))):
            return self._refuse(request_id, request, "this client does not support it")
        try:
            check_repeatable(request)
            return handler(request_id, request)
        except Exception:  # Claude Code would wait for ever.
            _logger.exception("A request could not be read")
            return self._refuse(request_id, request, "it could not be read")

    def lines_in(self, line: dict[str, Any]) -> list[dict[str, Any]]:
        """What a hook tells of a call that has no lines of its own."""
        match line.get("request"):
            case {"callback_id": "PreToolUse", "input": {"agent_id": str(agent_id)} as event}:
                is_unstreamed = self._tasks.is_in_workflow(agent_id) or self._is_forked(agent_id)
                if is_unstreamed and not self._tasks.is_open(event["tool_use_id"]):
                    return [self._unstreamed.begin(event, self._tasks.call_of(agent_id))]
            case {"callback_id": "PostToolUse" | "PostToolUseFailure", "input": event}:
                self._unstreamed.ran(event)
            case {"callback_id": "PostToolBatch", "input": event}:
                return self._unstreamed.end(event)
        return []

    def _refuse(self, request_id: str, request: dict[str, Any], reason: str) -> list[Body]:
        what = string_of(request.get("tool_name")) or string_of(request.get("subtype")) or "unnamed"
        text = f"Claude Code's request ({what}) was refused, because {reason}."
        self._control.refuse(request_id, text)
        return [NoRaw(), Notice("warning", "request.refused", text)]

    def _ask_user(self, request_id: str, request: dict[str, Any]) -> list[Body]:
        run_id, parent = self._place_of(request.get("agent_id"))
        if run_id == NOBODY:
            return self._refuse(request_id, request, _ENDED)
        return _placed(self._requests.open(request_id, request, run_id), run_id, parent)

    def _mcp_message(self, request_id: str, request: dict[str, Any]) -> list[Body]:
        """Serves the session's `tools`, whose MCP messages travel inside control requests."""
        message = request["message"]

        def send(response: Mapping[str, Any]) -> None:
            self._control.reply(request_id, {"mcp_response": response})

        if not (message.get("method") and "id" in message):  # Claude Code wants a reply to anything.
            send({"jsonrpc": "2.0", "id": message.get("id", 0), "result": {}})
        if message.get("method") != "tools/call":
            return self._tool_server.receive(self, send, message, request_id)
        tool_call_id = message["params"].get("_meta", {}).get("claudecode/toolUseId")
        run_id, parent = self._place_of(self._callers.pop(tool_call_id, None))
        if run_id == NOBODY:
            return self._refuse(request_id, request, _ENDED)
        match self._tool_server.receive(self, send, message, request_id, run_id):
            case [ClientToolRequested() as call]:
                call.tool_call_id = tool_call_id
                return _placed([call], run_id, parent)
        return []

    def _place_of(self, agent_id: str | None) -> tuple[str, str | None]:
        """The run and the parent call of a sub-agent's work, or else of the main agent's."""
        parent = self._tasks.call_of(agent_id)
        return (self._tasks.owner_beneath(parent, agent_id) if parent else self._turns.owner), parent

    def _hook(self, request_id: str, request: dict[str, Any]) -> list[Body]:
        event, decide = request["input"], partial(self._control.reply, request_id)
        has_schedule = self.has_schedule
        if not event.get("agent_id"):
            self.shell_folder = string_of(event.get("cwd"))
        match request["callback_id"]:
            case "PreToolUse":
                self._before_tool(event, decide)
            case "PostToolBatch":
                names = {call["tool_name"] for call in event["tool_calls"]}
                has_schedule |= bool(names & _SCHEDULING_TOOLS)  # An interrupted turn has no `Stop`.
                if OUTPUT_TOOL in names:  # It ends the turn.
                    decide({})
                else:
                    self._limiter.check(not event.get("agent_id"), decide)
            case _:
                has_schedule = bool(event.get("session_crons", has_schedule))
                decide({})
        news = [Scheduled(has_schedule)] if has_schedule != self.has_schedule else []
        self.has_schedule = has_schedule
        return [NoRaw(), *news]  # It repeats a tool's input, which may be a question.

    def _before_tool(self, event: dict[str, Any], decide: Callable[[dict[str, Any]], None]) -> None:
        """Allows a call that the mode allows, and so leaves it to Claude Code to apply the user's rules.

        Those rules and its safety checks outrank a hook. Only a command and a forked command's call need
        this: its request for a command does not say whether a rule was met, and a forked command cannot ask.
        """
        tool, agent_id = event["tool_name"], event.get("agent_id")
        if agent_id and tool.startswith(CLIENT_PREFIX):
            self._callers[event["tool_use_id"]] = agent_id
        if is_forked := agent_id and self._is_forked(agent_id):
            self._forked.attempt(event["tool_use_id"])
        needs_verdict = is_forked or (tool in SHELL_TOOLS and event.get("permission_mode") != "dontAsk")

        def judge(error: str | None) -> None:
            if error:
                decide(_verdict("deny", permissionDecisionReason=error))
            else:
                decide(_verdict("allow") if needs_verdict and self._requests.is_allowed_unasked(tool) else {})

        self.refresh_rules(judge)

    def _is_forked(self, agent_id: str) -> bool:
        """A forked command does all its work before its turn's `init`."""
        return not self._turns.has_begun and self._place_of(agent_id)[0] not in (NOBODY, BACKGROUND)


def _verdict(decision: str, **more: str) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision, **more}}


def _placed(bodies: list[Body], run_id: str, parent: str | None) -> list[Body]:
    for body in bodies:
        body.run_id, body.parent_tool_call_id = run_id, parent
    return bodies
