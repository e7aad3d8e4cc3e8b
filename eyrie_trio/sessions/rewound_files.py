"""Telling an agent that the user has rewound files, but not the turns in which it changed them."""

from contextlib import closing
from typing import Final

from eyrie_trio.providers.contract import Resource
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log import ancestry
from eyrie_trio.store.log.read import event_at
from eyrie_trio.store.log.rewinds import rewound_in, runs_before
from eyrie_trio.store.tables import sessions
from eyrie_trio.store.tables.sessions import SessionRow

_PATHS_NAMED_MAX: Final = 100
_PREAMBLE: Final = (
    "Since your last turn, the user has rewound these files, so they are not as you left them. "
    "That was on purpose: do not make the changes again unless you are asked to."
)


def rewound_files_for(db: Database, session_id: str, run_id: str) -> list[Resource]:
    """What the prompt of this run must carry. It is read from the log, so a restart cannot lose it."""
    paths = sorted(_untold(db, sessions.require(db, session_id), ancestry.start_of_run(db, run_id)))
    rest = [f"and {len(paths) - _PATHS_NAMED_MAX:,} more"] * (len(paths) > _PATHS_NAMED_MAX)
    text = "\n".join([_PREAMBLE, *paths[:_PATHS_NAMED_MAX], *rest])
    return [Resource("eyrie:rewound-files", "Rewound files", text)] if paths else []


def _untold(db: Database, session: SessionRow, end_seq: int) -> set[str]:
    """Back to the last turn that the agent answered and remembers."""
    is_rewound, paths = rewound_in(db, session.id, end_seq), set[str]()
    with closing(runs_before(db, session.id, end_seq)) as earlier:
        for after_seq, kind, has_rewound_conversation in earlier:
            if not (has_rewound_conversation or is_rewound(after_seq + 1)):
                if kind == "turn" and ancestry.has_answer(db, session, after_seq, end_seq):
                    return paths
                if kind == "control" and event_at(db, session, after_seq + 1).get("command") == "rewind":
                    events = (event_at(db, session, seq) for seq in range(after_seq + 1, end_seq + 1))
                    paths.update(file["path"] for event in events for file in event.get("files", ()))
            end_seq = after_seq
    return set()
