"""One simulated world: the real daemon on a virtual clock, and a record of all that went in and came out.

A seed fixes the actions, the ids and the order of Trio's tasks, so it replays a failure.
"""

import json
import logging
import random
import tempfile
from collections import defaultdict
from contextlib import closing
from functools import cache
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import trio
from trio.testing import MockClock

from eyrie_trio.concurrency import yield_to_others
from eyrie_trio.protocol import EyrieError, events, scalars
from eyrie_trio.server.config import Config
from eyrie_trio.sessions import output_schemas
from eyrie_trio.sessions.live.agent import CALL_SECONDS
from eyrie_trio.sessions.live.context import Hook
from eyrie_trio.store.db.database import open_database
from eyrie_trio.store.log import compression
from eyrie_trio.testing.kit import open_kit_on
from tests.simulation import actions, checker
from tests.support.bare_log import connect_in_memory
from tests.support.kit import rig_of
from tests.support.system import folder_in_memory

ACTIONS_PER_WORLD = 60
REQUEST_SECONDS_MAX = 30
EXPECTED_REFUSALS = ("resource.conflict", "storage.failed", "daemon.crashed", ".notFound")


@cache
def _validator_of(text, build=output_schemas.validator_for):
    """Every world gives the same schema, and a validator is slow to build."""
    return build(json.loads(text))


class World:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.numbers = count(1)
        self.config = Config(running_max=[None, 1, 2][seed % 3])
        self.violations = []
        self.sessions = []
        self.deleted = set()
        self.sent = defaultdict(list)  # By session: every event that any client was sent.
        self.followed = []  # A session's id, and all that one follower of it received.
        self.said = defaultdict(list)  # By agent: the marks that it emitted, in order.
        self.may_have_lost_text = set()  # The agents of daemons that died.
        self.accepted_runs = []
        self.failing_commits = 0
        self.failed_commits = 0
        self.is_over = trio.Event()

    def open_db(self, now):
        db = open_database(self.db_name, now=now, vfs="memdb")
        db.connection.set_commit_hook(self._refuses_commit)
        checker.watch_the_line(self, db)
        return db

    async def add_hooks(self):
        """To each daemon, so that every phase of a run lasts long enough for things to happen in it."""
        while True:
            daemon = await self.rig.ready_daemon()
            for stage in daemon._manager.services.hooks:
                stage.append(Hook("take a while", 10, self.take_a_while))
            await daemon.stop_requested.wait()

    def _refuses_commit(self):
        # The disk is well again by the time that the next daemon starts.
        if not self.failing_commits or self.rig.daemon is None:
            return False
        self.failing_commits -= 1
        self.failed_commits += 1
        return True

    async def attempt(self, request):
        """Its result, or None if it was refused for a reason that a race or a fault explains."""
        with trio.fail_after(REQUEST_SECONDS_MAX):
            try:
                return await request
            except EyrieError as error:
                if not error.code.endswith(EXPECTED_REFUSALS):
                    raise
                return None

    async def attempt_of_agent(self, request):
        """The agent may also fail to start, die or be deaf."""
        with trio.fail_after(CALL_SECONDS + REQUEST_SECONDS_MAX):
            try:
                await request
            except EyrieError as error:
                if not error.code.endswith((*EXPECTED_REFUSALS, "provider.failed", "provider.crashed")):
                    raise

    async def take_a_while(self, _session_id, _run_id):
        await trio.sleep(self.rng.choice([0, 0, 0.05, 1]))
        return []

    async def handshake(self, _launch):
        await trio.sleep(self.rng.choice([0, 0, 0, 0.3, 2]))
        if self.rng.random() < 0.05:
            raise EyrieError("provider.failed", "It would not start.")

    def record(self, agent, bodies):
        for body in bodies:
            if isinstance(body, events.MessageDelta | events.ToolDelta):
                self.said[agent] += body.text.split()
            elif isinstance(body, events.ToolStarted):
                self.said[agent].append(body.title)

    async def live(self, folder):
        self.db_name = f"/{folder.name}"
        with closing(connect_in_memory(self.db_name)):
            async with (
                open_kit_on(folder, self.config, self.open_db) as self.kit,
                self.kit.connect() as other,
            ):
                self.rig, self.clients = rig_of(self.kit), [self.kit.client, other]
                self.rig.provider.handshake = self.handshake
                async with trio.open_nursery() as self.watchers:
                    self.watchers.start_soon(self.add_hooks)
                    await self._act()
                    await actions.wind_down(self)
                    self.is_over.set()
                    await trio.sleep(REQUEST_SECONDS_MAX)
                    self.watchers.cancel_scope.cancel()
                return await checker.check(self)

    async def _act(self):
        await actions.create_session(self, self.kit.client, None)
        async with trio.open_nursery() as nursery:
            for action in self.rng.choices(
                list(actions.WEIGHTS), actions.WEIGHTS.values(), k=ACTIONS_PER_WORLD
            ):
                living = [session_id for session_id in self.sessions if session_id not in self.deleted]
                session_id = self.rng.choice(living if living and self.rng.random() < 0.95 else self.sessions)
                nursery.start_soon(action, self, self.rng.choice(self.clients), session_id)
                if self.rng.random() < 0.7:
                    await trio.sleep(self.rng.choice([0, 0, 0.01, 0.1, 0.25, 0.5, 1, 3, 5, 1800]))


class _Faults(logging.Handler):
    """Errors that the daemon logs, other than the failed writes that the world gives it."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.found = []

    def emit(self, record):
        if not record.exc_info or getattr(record.exc_info[1], "code", None) != "storage.failed":
            self.found.append(self.format(record))


def simulate(seed):
    """Runs one world and checks it. Returns its logs."""
    faults, logger = _Faults(), logging.getLogger("eyrie_trio")
    with (
        tempfile.TemporaryDirectory(dir=folder_in_memory()) as folder,
        mock.patch.object(scalars, "os", SimpleNamespace(urandom=random.Random(seed).randbytes)),
        mock.patch.multiple("trio._core._run", _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=random.Random(seed)),
        # So that its short events are packed too, and share their texts.
        mock.patch.object(compression, "_PACKED_BYTES_MIN", 200),
        mock.patch.object(compression, "_TEXT_BYTES_MIN", 5),
        # So that a request meets several batches of long work, and few rounds are idle.
        mock.patch.object(yield_to_others, "__defaults__", (2,)),
        mock.patch.object(output_schemas, "validator_for", lambda schema: _validator_of(json.dumps(schema))),
        mock.patch("os.fsync"),
        mock.patch.multiple(logger, handlers=[faults], propagate=False),
    ):
        try:
            return trio.run(World(seed).live, Path(folder), clock=MockClock(autojump_threshold=0))
        finally:
            assert not faults.found, faults.found[0]
