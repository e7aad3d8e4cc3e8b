"""Answering an agent's approvals, questions and calls of client tools.

The first answer to be committed wins. It goes to the agent straight after its commit, so it is logged before
anything that it causes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import conflict, invalid, not_found
from eyrie_trio.protocol.events import ApprovalResolved, ClientToolReleased, ClientToolResolved, InputResolved
from eyrie_trio.protocol.requests import ApprovalAnswer, ToolAnswer
from eyrie_trio.sessions.live.session import ToolClaim
from eyrie_trio.sessions.live.state import Life
from eyrie_trio.sessions.manager import Request, SessionManager
from eyrie_trio.store.log import read
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.log.secrets import REDACTED, holds_secret
from eyrie_trio.store.log.tail import OpenRun, item_key
from eyrie_trio.store.tables import agents, sessions


async def respond_to_approval(
    request: Request,
    session_id: str,
    approval_id: str,
    decision: shapes.Decision | None = None,
    option_id: str | None = None,
    message: str | None = None,
    input: Mapping[str, Any] | None = None,
) -> shapes.Empty:
    def resolve(log: Log) -> tuple[OpenRun | None, ApprovalAnswer]:
        session, asked = sessions.require(request.db, session_id), _pending(log, "approval", approval_id)
        answer = _chosen(asked["options"], decision, option_id)._replace(message=message, input=input)
        if input is not None:
            request.catalog.require_capability(session.provider_id, "editInput", "run an edited input")
            if asked["kind"] != "tool" or not answer.decision.startswith("allow"):
                raise invalid("input", "goes only with an answer that allows a tool")
        waiting = live.agent.pending.get(approval_id) if live.agent else None
        if reason := waiting.refusal(answer) if waiting and answer.decision.startswith("allow") else None:
            answer = ApprovalAnswer("deny", message=reason)
        if waiting and answer.decision == "allowSession":
            grant = waiting.grant(answer)
            if not holds_secret(grant, live.memory.secrets):  # A secret is never stored.
                agents.grant(request.db, session, grant)
        # Cancelling a background job's approval must not stop a turn that happens to be open.
        items = log.tail.items
        is_the_runs_own = log.is_free or not items.outlives_turn(items[item_key("approval", approval_id)])
        resolved = ApprovalResolved(approval_id, "resolved", answer.decision, answer.option_id, input)
        resolved.by, resolved.reason = "policy" if reason else "client", reason
        log.append([resolved])
        return (log.run if is_the_runs_own else None), answer

    async with request.manager.get_or_start(session_id) as live:
        await request.before_answer(session_id)
        run, answer = await live.submit(resolve, lambda done: live.answer(approval_id, done[1]))
        if answer.decision != "cancel" or live.state.life is not Life.OPEN:
            return {}
        run = await live.interrupt(lambda log: run if log.run == run else None)
    await live.until_ended(run)
    return {}


async def respond_to_input(
    request: Request, session_id: str, input_id: str, answers: Mapping[str, Sequence[str]]
) -> shapes.Empty:
    def resolve(log: Log) -> list[str]:
        questions = {question["id"]: question for question in _pending(log, "input", input_id)["questions"]}
        _check_answers(questions, answers)
        logged = {
            name: [REDACTED if questions[name]["secret"] else value for value in values]
            for name, values in answers.items()
        }
        log.append([InputResolved(input_id, "resolved", logged)])
        return [value for name in answers if questions[name]["secret"] for value in answers[name]]

    async with request.manager.get_or_start(session_id) as live:
        await request.before_answer(session_id)
        await live.submit(resolve, lambda secrets: live.answer(input_id, answers, secrets))
    return {}


async def claim_client_tool(request: Request, session_id: str, call_id: str) -> shapes.Claimed:
    """Claims are kept only in memory, since a call does not outlive its session's agent."""

    def claim(log: Log) -> int:
        opened_seq = _pending(log, "clientTool", call_id)["sessionSeq"]
        still_open = {item.opened_seq for item in log.tail.items.values()}
        live.tool_claims = {seq: each for seq, each in live.tool_claims.items() if seq in still_open}
        earlier = live.tool_claims.get(opened_seq, ToolClaim(call_id, None, 0))
        if earlier.holder:
            raise conflict(f"The call {call_id!r} is claimed already. Wait for clientTool.released.")
        live.tool_claims[opened_seq] = ToolClaim(call_id, request.connection, earlier.attempt + 1)
        return earlier.attempt + 1

    async with request.manager.get_or_start(session_id) as live:
        return {"attempt": await live.submit(claim)}


async def release_claims(manager: SessionManager, connection: object) -> None:
    """Lets the claims of a connection that has ended lapse, and says so in each session's log."""
    for live in manager.live_sessions():
        held = {seq: each for seq, each in live.tool_claims.items() if each.holder is connection}
        if held:
            live.tool_claims |= {seq: each._replace(holder=None) for seq, each in held.items()}
            await live.send([ClientToolReleased(each.call_id) for each in held.values()])


async def respond_to_client_tool(
    request: Request, session_id: str, call_id: str, output: str, is_error: bool | None = None
) -> shapes.Empty:
    def resolve(log: Log) -> ToolAnswer:
        _pending(log, "clientTool", call_id)
        log.append([ClientToolResolved(call_id, "resolved")])
        return ToolAnswer(output, bool(is_error))

    async with request.manager.get_or_start(session_id) as live:
        await request.before_answer(session_id)
        await live.submit(resolve, lambda answer: live.answer(call_id, answer))
    return {}


def _pending(log: Log, kind: str, request_id: str) -> shapes.Event:
    """Returns the event that opened the agent's request, and raises unless that still awaits an answer."""
    session = sessions.require(log.db, log.session_id)
    key = item_key(kind, request_id)
    if item := log.tail.items.get(key):
        return read.event_at(log.db, session, item.opened_seq)
    if log.tail.last_ending(key):
        raise conflict(f"The {kind} {request_id!r} has already been answered or cancelled.")
    raise not_found(kind, request_id)


def _chosen(
    options: list[shapes.ApprovalOption], decision: shapes.Decision | None, option_id: str | None
) -> ApprovalAnswer:
    if option_id is not None:
        chosen = next((option for option in options if option["id"] == option_id), None)
        if chosen is None:
            raise invalid("optionId", f"must be one of {', '.join(option['id'] for option in options)}")
        if decision not in (None, chosen["decision"]):
            raise invalid("decision", f"contradicts that option, whose decision is {chosen['decision']}")
        return ApprovalAnswer(chosen["decision"], option_id)
    if decision is None:
        raise invalid("decision", "or optionId is required")
    # An option that also changes the mode is chosen only if no other has this decision.
    fitting = [option for option in options if option["decision"] == decision]
    fitting.sort(key=lambda option: "mode" in option)
    if not fitting and decision not in ("deny", "cancel"):
        offered = ", ".join(dict.fromkeys(option["decision"] for option in options))
        raise invalid("decision", f"is not offered for this approval, which takes {offered}")
    return ApprovalAnswer(decision, fitting[0]["id"] if fitting else None)


def _check_answers(questions: Mapping[str, shapes.Question], answers: Mapping[str, Sequence[str]]) -> None:
    """Refuses answers that do not fit the questions. No error quotes an answer, since it may be secret."""
    for name, values in answers.items():
        if name not in questions:
            raise invalid(f"answers.{name}", f"is not one of the questions: {', '.join(questions)}")
        if len(values) > 1 and not questions[name]["multiple"]:
            raise invalid(f"answers.{name}", "takes one answer")
        option_ids = [option["id"] for option in questions[name]["options"]]
        if not questions[name]["freeText"] and not set(values) <= set(option_ids):
            raise invalid(f"answers.{name}", f"must be among {', '.join(option_ids)}")
