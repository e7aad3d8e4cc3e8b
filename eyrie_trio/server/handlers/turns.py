"""Giving a session work, stopping it, and answering what it asks."""

from collections.abc import Awaitable, Sequence

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods.turns import (
    ApprovalMethods,
    ControlMethods,
    InputMethods,
    QueueMethods,
    TurnMethods,
)
from eyrie_trio.server.handlers.table import handles
from eyrie_trio.server.request import Request
from eyrie_trio.sessions.answers import Answers
from eyrie_trio.sessions.turns import Turns

handles(TurnMethods.interrupt).by(lambda request: Turns(request.manager).interrupt)
handles(ControlMethods.run).by(lambda request: Turns(request.manager).control)
handles(QueueMethods.remove).by(lambda request: Turns(request.manager).dequeue)
handles(QueueMethods.resume).by(lambda request: Turns(request.manager).resume_queue)
handles(ApprovalMethods.respond).by(lambda request: Answers(request.manager).approve)
handles(InputMethods.respond).by(lambda request: Answers(request.manager).answer)


@handles(TurnMethods.start)
def _start(
    request: Request,
    session_id: str,
    text: str | None = None,
    parts: Sequence[shapes.Part] | None = None,
    client_message_id: str | None = None,
    recover: bool | None = None,
    idempotency_key: str | None = None,
) -> Awaitable[shapes.Run]:
    turns = Turns(request.manager)
    return turns.start(session_id, text, parts or (), client_message_id, bool(recover), request.key)


@handles(TurnMethods.steer)
def _steer(
    request: Request,
    session_id: str,
    text: str | None = None,
    parts: Sequence[shapes.Part] | None = None,
    client_message_id: str | None = None,
    run_id: str | None = None,
    idempotency_key: str | None = None,
) -> Awaitable[shapes.Run]:
    return Turns(request.manager).steer(session_id, text, parts or (), client_message_id, run_id, request.key)


@handles(QueueMethods.add)
def _enqueue(
    request: Request,
    session_id: str,
    text: str | None = None,
    parts: Sequence[shapes.Part] | None = None,
    client_message_id: str | None = None,
    idempotency_key: str | None = None,
) -> Awaitable[shapes.Session]:
    return Turns(request.manager).enqueue(session_id, text, parts or (), client_message_id, request.key)
