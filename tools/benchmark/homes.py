"""Homes that are already full. Their events go through the store's own append, and are indexed for search."""

import random
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from eyrie_trio.protocol import events
from eyrie_trio.store.db.database import Database, open_database
from eyrie_trio.store.log.append import appending
from eyrie_trio.store.tables.queue import UserPrompt
from tools.benchmark.consumers import Daemon, database_path, open_daemon
from tools.benchmark.lab import Lab
from tools.benchmark.streams import prose

EVENTS_PER_MESSAGE = 10
RARE_TEXTS = ("gzi", "retry_budget", "the connection was refused")

_RARE_EVERY = 5000  # Messages.
_TURN_EVENTS = 1000


class Home(NamedTuple):
    path: Path
    longest: dict[str, Any]  # Its longest session, as it was before it had events.


def fill(lab: Lab, lengths: list[int]) -> Home:
    """A home with a session of each length, the longest first."""
    with open_daemon(lab, sessions=0) as daemon:
        sessions = [daemon.create_session() for _ in lengths]
    steps = _steps()
    with closing(open_database(database_path(daemon.home))) as db:
        for session, length in zip(sessions, lengths, strict=True):
            for done in range(0, length, _TURN_EVENTS):
                _append_turn(db, session["id"], min(_TURN_EVENTS, length - done), steps)
    with Daemon(daemon.home) as daemon:
        daemon.call("search.query", text="anything")
    return Home(daemon.home, sessions[0])


def _append_turn(db: Database, session_id: str, length: int, steps: Iterator[list[events.Body]]) -> None:
    with appending(db, session_id) as log:
        run_id = log.begin(UserPrompt("Go on."))
        for _ in range(length // EVENTS_PER_MESSAGE):
            log.append(next(steps))
        log.append([events.RunCompleted("completed", run_id=run_id)])


def _steps() -> Iterator[list[events.Body]]:
    """Ten events at a time: a message in seven deltas, its completion, and a tool call."""
    chance = random.Random(0)
    for number in count():
        chunks = [prose(chance, 8) for _ in range(7)]
        if number % _RARE_EVERY == 0:
            chunks[0] += " ".join(RARE_TEXTS)
        yield [
            *(events.MessageDelta("assistant", chunk, f"msg_{number}") for chunk in chunks),
            events.MessageCompleted("assistant", "".join(chunks), f"msg_{number}"),
            events.ToolStarted(f"toolu_{number}", "Bash", "execute", f"cat docs/page-{number}.txt"),
            events.ToolCompleted(f"toolu_{number}", "completed", prose(chance, 40)),
        ]
