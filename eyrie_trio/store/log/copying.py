"""Copying a log into a draft by replaying its events.

Each event has the effect that it had the first time, so runs, open items and numbers come out the same. An
event that comes out otherwise is one that no log could have held, which is how an archive is checked.
"""

from collections.abc import Callable, Iterable
from typing import Final

from eyrie_trio.protocol.ids import new_id
from eyrie_trio.protocol.limits import COPY_OPEN_ITEMS_MAX
from eyrie_trio.protocol.shapes import Event, RunKind
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log import drafts
from eyrie_trio.store.log.effects import EFFECTS
from eyrie_trio.store.log.tail import OpenRun, Tail

AfterRun = Callable[[str, str], None]
"""It is given the ids of a finished run and of its copy, in the transaction that copies the run's end."""

_OPENINGS: Final[dict[str, RunKind]] = {
    "message.user": "turn",
    "control.requested": "control",
    "run.started": "background",
}


class BrokenLogError(Exception):
    """The events are not a log that the daemon could have written."""


class LogCopy:
    def __init__(self, db: Database, draft_id: str, after_run: AfterRun | None = None) -> None:
        self.last_seq = 0
        self._db = db
        self._draft_id = draft_id
        self._after_run = after_run
        self._run: OpenRun | None = None  # The table has it only from its second event on.

    def add(self, events: Iterable[Event]) -> None:
        """Copies a batch, in one transaction."""
        with drafts.writing(self._db, self._draft_id) as log:
            log.tail.run = self._run
            for event in events:
                self._replay(log.tail, event)
            if len(log.tail.items) > COPY_OPEN_ITEMS_MAX:
                raise BrokenLogError(f"over {COPY_OPEN_ITEMS_MAX} items are open at once")
        self._run, self.last_seq = log.tail.run, log.tail.last_seq

    def finish(self) -> None:
        if self._run and _start_seq(self._run) > self.last_seq:
            raise BrokenLogError("the last run never starts")
        drafts.close_log(self._db, self._draft_id)

    def _replay(self, tail: Tail, event: Event) -> None:
        seq, name, original_run_id = tail.next_seq, event["type"], event["runId"]
        if event["sessionSeq"] != seq:
            raise BrokenLogError(f"event {seq} is missing")
        if tail.run is None and name in _OPENINGS:
            tail.run = OpenRun(new_id(), _OPENINGS[name], tail.last_seq)
        run = tail.run
        if run is None:
            raise BrokenLogError(f"event {seq} ({name}) lies outside any run")
        is_start = name == "run.started"
        if is_start != (seq == _start_seq(run)) or (is_start and event["kind"] != run.kind):
            raise BrokenLogError(f"a run starts wrongly at event {seq}")

        opened_seq = event.pop("openedSeq", None)
        tail.now, tail.provider_id = event["createdAt"], event["providerId"]
        if name in EFFECTS:
            EFFECTS[name](tail, event, False)
        else:  # A later version's.
            tail.write(event)
        if tail.last_seq != seq or event["runId"] != run.id or event.get("openedSeq") != opened_seq:
            raise BrokenLogError(f"event {seq} ({name}) does not follow from those before it")
        if name == "run.completed" and self._after_run:
            self._after_run(original_run_id, run.id)


def _start_seq(run: OpenRun) -> int:
    """Where its `run.started` belongs: after the request, if it has one."""
    return run.after_seq + (1 if run.kind == "background" else 2)
