import traceback
from contextlib import contextmanager

import apsw
import pytest

from eyrie_trio.sessions.live import coalescer
from eyrie_trio.store.db.database import Commit, Database, storage_error
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.tables import queue
from eyrie_trio.testing.kit import Rig
from eyrie_trio.undo.rewind import Rewinder
from tests.simulation.world import simulate

# In 501 and 1509, a session is cancelled while it is writing. In 2393, a daemon dies as one is archived.
SEEDS = [*range(30), 501, 1509, 2393]
# A sabotage is tried until a world shows it, which for the rarest is one in fifty. The first two save time.
SABOTAGE_SEEDS = [17, 23, *range(500)]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_invariant_holds(seed):
    simulate(seed)


def test_a_seed_replays_its_world():
    def story(seed):
        return [
            [(event["type"], event["runId"], event["createdAt"]) for event in log]
            for log in simulate(seed).values()
        ]

    assert story(3) == story(3) != story(4)


def remove_the_seal(monkeypatch):
    admits = Log._is_for_open_run
    monkeypatch.setattr(Log, "_is_for_open_run", lambda log, body: admits(log, body) or log.run is not None)


def remove_the_boundary_flush(monkeypatch):
    add = coalescer._Group.add

    def add_without_flushing(group, bodies):
        is_delta = [hasattr(body, "text") and body.declared.tier == "delta" for body in bodies]
        return add(group, bodies) if any(is_delta) else list(bodies)

    monkeypatch.setattr(coalescer._Group, "add", add_without_flushing)


def keep_the_agents_memory(monkeypatch):
    monkeypatch.setattr(Rewinder, "_branch_conversation", lambda *_: None)


def ignore_the_limit(monkeypatch):
    monkeypatch.setattr(queue, "has_free_place", lambda *_: True)


def jump_the_line(monkeypatch):
    monkeypatch.setattr(queue, "has_its_turn", lambda db, _id, limit: queue.has_free_place(db, limit))


def publish_before_the_commit(monkeypatch):
    @contextmanager
    def commit_late(db):
        """What it wrote is announced at once, and committed only when the next transaction begins."""
        db.connection.set_commit_hook(None)
        if db.connection.in_transaction:
            db.execute("COMMIT")
        commit = db._pending = Commit({}, {})
        try:
            db.execute("BEGIN")
            with db.connection:
                yield
        except apsw.Error as error:
            raise storage_error(error) from error
        db.after_commit(commit)

    async def kill(rig, *, crash):
        if crash and rig.daemon and rig.db.connection.in_transaction:
            rig.db.execute("ROLLBACK")
        await restart(rig, crash=True)

    restart = Rig.restart
    monkeypatch.setattr(Database, "transaction", commit_late)
    monkeypatch.setattr(Rig, "restart", kill)


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (remove_the_seal, "passed the seal"),
        (remove_the_boundary_flush, "lost or reordered"),
        (keep_the_agents_memory, "from before a rewind"),
        (ignore_the_limit, "without a free place"),
        (jump_the_line, "passed an older one"),
        (publish_before_the_commit, "sent what is not stored"),
    ],
)
def test_it_catches_a_broken_guarantee(monkeypatch, sabotage, complaint):
    sabotage(monkeypatch)

    assert any(complaint in failure_of(seed) for seed in SABOTAGE_SEEDS)


def failure_of(seed):
    try:
        simulate(seed)
    except Exception:
        return " ".join(line for line in traceback.format_exc().splitlines() if "AssertionError" in line)
    return ""
