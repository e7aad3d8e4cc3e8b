"""Serves Claude Code's own control requests: its hooks, its requests for the user and its MCP messages."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final

import attrs

from eyrie_trio.protocol.events import BACKGROUND, Body, ClientToolRequested, Notice
from eyrie_trio.protocol.signals import NoRaw, Scheduled
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.claude.requests import Requests
from eyrie_trio.providers.claude.results import Limiter
from eyrie_trio.providers.claude.rules import Permissions
from eyrie_trio.providers.claude.subagents import ForkedCommand, Tasks, UnstreamedCalls
from eyrie_trio.providers.claude.tools import CLIENT_PREFIX, OUTPUT_TOOL, SHELL_TOOLS, call_of
from eyrie_trio.providers.claude.turns import NOBODY, PromptTracker
from eyrie_trio.providers.common.approvals import UNCLEAR_TO_PERSON
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of, string_of
from eyrie_trio.providers.common.lines import check_repeatable
from eyrie_trio.providers.common.tool_server import ToolServer

_SCHEDULING_TOOLS: Final = {"CronCreate", "ScheduleWakeup"}
_ENDED: Final = "the work that it belongs to has ended"

_logger = logging.getLogger(__name__)


@attrs.define
class Callbacks:
    _control: Control
    _turns: PromptTracker
    _tasks: Tasks
    _permissions: Permissions
    _requests: Requests
    _tool_server: ToolServer
    _forked: ForkedCommand
    _limiter: Limiter
    _unstreamed: UnstreamedCalls
    _callers: dict[str | None, str] = attrs.Factory(dict)  # The sub-agent behind a call of a client's tool.
    has_schedule: bool = False
    shell_folder: str = ""  # Where the main agent's last `cd` has left it.

    @property
    def handlers(self) -> dict[object, Callable[[str, Fields], list[Body]]]:
        return {
            "can_use_tool": self._ask_user,
            "elicitation": self._ask_user,
            "hook_callback": self._hook,
            "mcp_message": self._mcp_message,
        }

    def serve(self, line: Fields) -> list[Body]:
        request_id, request = line["request_id"], fields_of(line.get("request"))
        if not (handler := self.handlers.get(string_of(request.get("subtype")))):
            return self._refuse(request_id, request, "this client does not support it")
        try:
            check_repeatable(request)
            return handler(request_id, request)
        except Exception:  # Without a reply, Claude Code would wait for ever.
            _logger.exception("A request could not be read")
            return self._refuse(request_id, request, "it could not be read")

    def lines_in(self, line: Fields) -> list[Fields]:
        """Returns the lines that a hook stands for, if its call has no lines of its own."""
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

    def _refuse(self, request_id: str, request: Fields, reason: str) -> list[Body]:
        what = string_of(request.get("tool_name")) or string_of(request.get("subtype")) or "unnamed"
        text = f"Claude Code's request ({what}) was refused, because {reason}."
        self._control.refuse(request_id, text)
        return [NoRaw(), Notice("warning", "request.refused", text)]

    def _ask_user(self, request_id: str, request: Fields) -> list[Body]:
        run_id, _parent = self._place_of(agent_id := request.get("agent_id"))
        if run_id == NOBODY:
            return self._refuse(request_id, request, _ENDED)
        workdir = None if agent_id else self.shell_folder
        return self.placed(self._requests.open(request_id, request, run_id, workdir), agent_id)

    def _mcp_message(self, request_id: str, request: Fields) -> list[Body]:
        """Serves the session's `tools`, whose MCP messages travel inside control requests."""
        message = request["message"]

        def send(response: Mapping[str, Any]) -> None:
            self._control.reply(request_id, {"mcp_response": response})

        if not (message.get("method") and "id" in message):  # Claude Code wants a reply to anything.
            send({"jsonrpc": "2.0", "id": message.get("id", 0), "result": {}})
        if message.get("method") != "tools/call":
            return self._tool_server.receive(self, send, message, request_id)
        tool_call_id = message["params"].get("_meta", {}).get("claudecode/toolUseId")
        run_id, _parent = self._place_of(agent_id := self._callers.pop(tool_call_id, None))
        if run_id == NOBODY:
            return self._refuse(request_id, request, _ENDED)
        match self._tool_server.receive(self, send, message, request_id, run_id):
            case [ClientToolRequested() as call]:
                call.tool_call_id = tool_call_id
                return self.placed([call], agent_id)
        return []

    def placed(self, bodies: list[Body], agent_id: str | None) -> list[Body]:
        for body in bodies:
            body.run_id, body.parent_tool_call_id = self._place_of(agent_id)
        return bodies

    def _place_of(self, agent_id: str | None) -> tuple[str, str | None]:
        """Returns the run and the parent call of a sub-agent's work, or else of the main agent's."""
        parent = self._tasks.call_of(agent_id)
        return (self._tasks.owner_beneath(parent, agent_id) if parent else self._turns.owner), parent

    def _hook(self, request_id: str, request: Fields) -> list[Body]:
        event, decide = request["input"], partial(self._control.reply, request_id)
        has_schedule = self.has_schedule
        if not event.get("agent_id"):
            self.shell_folder = string_of(event.get("cwd"))
        match request["callback_id"]:
            case "PreToolUse":
                return [NoRaw(), *self._before_tool(request_id, event, decide)]
            case "PostToolBatch":
                names = {call["tool_name"] for call in event["tool_calls"]}
                has_schedule |= bool(names & _SCHEDULING_TOOLS)  # `Stop` is skipped at an interrupt.
                if OUTPUT_TOOL in names:  # That tool ends the turn.
                    decide({})
                else:
                    self._limiter.check(not event.get("agent_id"), decide)
            case _:
                has_schedule = bool(event.get("session_crons", has_schedule))
                decide({})
        news = [Scheduled(has_schedule)] if has_schedule != self.has_schedule else []
        self.has_schedule = has_schedule
        return [NoRaw(), *news]  # A hook repeats a tool's input, which may be a question.

    def _before_tool(self, request_id: str, event: Fields, decide: Callable[[Fields], None]) -> list[Body]:
        """Applies the policy's deny rules, and then allows a call that the mode allows.

        The user's rules and the safety checks outrank a hook's `allow`. Only a command and a forked command's
        call need it: a request for a command does not say whether a rule was met, and a fork cannot ask.
        """
        tool, agent_id = event["tool_name"], event.get("agent_id")
        gate, call = self._requests.gate, call_of(tool, fields_of(event.get("tool_input")), event.get("cwd"))
        if (is_stopped := gate.stops(call)) and (reason := gate.refusal(call)):
            decide(_verdict("deny", permissionDecisionReason=reason))
            return self.placed(self._requests.log_refusal(request_id, event), agent_id)
        if agent_id and tool.startswith(CLIENT_PREFIX):
            self._callers[event["tool_use_id"]] = agent_id
        if is_forked := agent_id and self._is_forked(agent_id):
            self._forked.attempt(event["tool_use_id"])
        needs_verdict = is_forked or (tool in SHELL_TOOLS and event.get("permission_mode") != "dontAsk")

        def judge(error: str | None) -> None:
            if error:
                decide(_verdict("deny", permissionDecisionReason=error))
            elif is_stopped:
                decide(_verdict("ask", permissionDecisionReason=UNCLEAR_TO_PERSON))
            else:
                is_allowed = needs_verdict and self._permissions.is_allowed_unasked(tool)
                decide(_verdict("allow") if is_allowed else {})

        self._permissions.refresh(judge)
        return []

    def _is_forked(self, agent_id: str) -> bool:
        """Whether a sub-agent is a forked command, which does all its work before its turn's `init`."""
        return not self._turns.has_begun and self._place_of(agent_id)[0] not in (NOBODY, BACKGROUND)


def _verdict(decision: str, **more: str) -> Fields:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision, **more}}
