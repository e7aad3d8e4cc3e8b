"""Each reader of an agent's own files imports a few entries of a sample, some of them damaged.

- The file is refused with an `OSError`, has no conversation, or gives a title and a whole log. All of
  these can be sent.
- A damaged entry costs only itself: a good turn at the end of the file is imported.
"""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import msgpack
import orjson

from eyrie_trio.history import native
from eyrie_trio.history.native import NativeLog
from eyrie_trio.protocol import framing
from eyrie_trio.providers.claude.history import HISTORY as CLAUDE
from eyrie_trio.providers.codex.history import HISTORY as CODEX
from eyrie_trio.store.db.database import open_database
from eyrie_trio.store.files.uploads import Uploads
from eyrie_trio.store.log import copy
from eyrie_trio.store.log.effects import title_from
from tests.reliability.damage import damaged, pick, window
from tests.support.invariants import check_log

SAMPLES = Path(__file__).parents[1] / "history/samples"
WINDOW_ENTRIES = 5

_CLAUDE_LAST = b'{"type":"user","uuid":"last","parentUuid":"torn","message":{"content":"Last"}}'
_CODEX_LAST = b'{"type":"event_msg","payload":{"type":"user_message","message":"Last"}}'

_stored = set()  # Storing takes most of the time, and much damage changes nothing that is stored.


def claude_history(data):
    _fuzz(CLAUDE, "claude", _CLAUDE_LAST, iter(data))


def codex_history(data):
    _fuzz(CODEX, "codex", _CODEX_LAST, iter(data))


def _fuzz(history, dialect, last, choices):
    first, *rest = pick(choices, _samples(dialect))
    lines = damaged(choices, [first, *window(choices, rest, WINDOW_ENTRIES)])
    has_last = next(choices, 0) % 4 < 3
    _services, path, _folder = _home()
    path.unlink(missing_ok=True)  # Some file systems sync a file that is overwritten.
    path.write_bytes(b"\n".join([*lines, last] if has_last else lines))

    try:
        entries = [entry for batch in native.entries_of(history, path) for entry in batch]
    except FileNotFoundError as error:
        framing.encode_frame({"message": error.strerror})
        return
    native.survey(reader := history.reader(), entries)
    assert reader.title or not has_last, "a conversation is not found"
    if not reader.title:
        return
    title = history.name("id", path) or title_from(reader.title)
    framing.encode_frame({"title": title, "cwd": native.cwd_of(reader)})

    meanings = [native.events_of(reader, entry) for entry in entries]
    outcome = hash(repr((title, meanings, has_last)))
    if outcome not in _stored:
        texts = [event.get("text") for event in _whole_log(title, meanings)]
        assert "Last" in texts or not has_last, "a good prompt is lost"
        _stored.add(outcome)


def _whole_log(title, meanings):
    services, path, _folder = _home()
    db = services.db
    try:
        log = NativeLog(services, copy.begin_draft(db, "fuzzed"), "id", title)
        log.add(meanings)
        log.finish(path)
        events = [msgpack.unpackb(body) for (body,) in db.execute("SELECT body FROM events ORDER BY seq")]
    finally:
        db.execute("DELETE FROM events; DELETE FROM open_items; DELETE FROM uploads; DELETE FROM runs")
        db.execute("DELETE FROM sessions; DELETE FROM reaped_sessions")
    check_log(events)
    return events


@cache
def _samples(dialect):
    """Each line of the file is a conversation, as a list of its entries."""
    conversations = map(orjson.loads, (SAMPLES / f"{dialect}.jsonl").read_bytes().splitlines())
    return [[orjson.dumps(entry) for entry in entries] for entries in conversations]


@cache
def _home():
    """The folder lasts as long as it is cached here."""
    folder, db = TemporaryDirectory(), open_database(":memory:")
    path = Path(folder.name, "sessions/2026/01/01/conversation.jsonl")
    path.parent.mkdir(parents=True)
    return SimpleNamespace(db=db, uploads=Uploads(db, Path(folder.name))), path, folder
