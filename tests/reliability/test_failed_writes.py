"""Every single write of a whole turn is failed in its turn, beneath SQLite."""

from contextlib import asynccontextmanager
from itertools import count

import apsw
import pytest
import trio

from eyrie_trio.protocol import EyrieError
from eyrie_trio.server.config import Config
from eyrie_trio.sessions.live.session import WRITE_HELD_RETRY_SECONDS
from eyrie_trio.store.db.database import open_database
from eyrie_trio.testing import Ask, Say, Tool, Wait
from eyrie_trio.testing.kit import open_kit_on
from tests.support.invariants import check_log
from tests.support.kit import only, refused, rig_of, types

STEPS = (Say("One, ", "two.", every=0.3), Tool("ls", "a.txt", 0.3), Ask("rm", "gone"), Say("Done."))
SETTLED_SECONDS = 60


class FaultyDisk(apsw.VFS):
    """It fails `failures` writes, after letting `writes_left` through."""

    def __init__(self):
        super().__init__("faulty", "")
        self.writes_left, self.failures, self.has_failed = 0, 0, False

    def xOpen(self, name, flags):  # noqa: N802
        return _FaultyFile(self, name, flags)

    def before_write(self):
        self.writes_left -= 1
        if self.writes_left < 0 < self.failures:
            self.failures -= 1
            self.has_failed = True
            raise apsw.IOError("the test failed this write")


class _FaultyFile(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("", name, flags)
        self._disk = disk

    def xWrite(self, data, offset):  # noqa: N802
        self._disk.before_write()
        super().xWrite(data, offset)

    def xSync(self, flags):  # noqa: N802
        """No test cuts the power, and hundreds of real syncs would take long."""


@pytest.fixture
def disk():
    disk = FaultyDisk()
    yield disk
    disk.unregister()


@asynccontextmanager
async def kit_on_disk(folder):
    def open_db(now):
        return open_database(str(folder / "eyrie.db"), now=now, vfs="faulty")

    async with open_kit_on(folder, Config(), open_db) as kit:
        yield kit


class Attempt:
    """One turn, by a user who allows what is asked. It has all that was `sent`, and any `refusals`."""

    def __init__(self, kit, session):
        self.sent, self.refusals, self.run = [], [], None
        self._kit, self._id = kit, session["id"]

    async def play(self):
        self.run = await self._try(self._kit.client.turn.start(self._id, self._kit.script(*STEPS)))
        with trio.move_on_after(SETTLED_SECONDS):
            async for event in self._kit.client.follow(self._id, view="full"):
                self.sent.append(event)
                if event["type"] == "approval.requested":
                    await self._allow(event["approvalId"])

    async def _allow(self, approval_id):
        for _ in range(2):
            if await self._try(self._kit.client.approval.respond(self._id, approval_id, "allow")) is not None:
                return

    async def _try(self, request):
        try:
            return await request
        except EyrieError as error:
            self.refusals.append(error.code)
            return None


async def each_failed_write(kit, disk, failures):
    """Yields a session and its attempt for each write of the turn, with the disk still as that left it."""
    for number in count():
        disk.failures = 0
        session = await kit.session()
        rig_of(kit).db.connection.pragma("wal_checkpoint", "TRUNCATE")  # So that each turn writes alike.
        disk.writes_left, disk.failures, disk.has_failed = number, failures, False
        attempt = Attempt(kit, session)
        await attempt.play()
        if not disk.has_failed:
            print(f"{number} writes were failed")
            disk.failures = 0
            assert number > 100
            return
        assert set(attempt.refusals) <= {"storage.failed"}
        yield session, attempt
        await kit.client.session.delete(session["id"])
        await trio.sleep(SETTLED_SECONDS)


async def whole_log(kit, session, attempt):
    stored = await kit.events(session)
    check_log(stored)
    assert stored[: len(attempt.sent)] == attempt.sent
    assert bool(stored) == bool(attempt.run), "a refused turn left something, or an accepted one nothing"
    assert rig_of(kit).db.connection.pragma("integrity_check") == "ok"
    return stored


async def test_one_failed_write_costs_nothing(tmp_path, disk, autojump_clock):
    async with kit_on_disk(tmp_path) as kit:
        expected = types(await kit.turn(await kit.session(), *STEPS[:2], Tool("rm", "gone"), STEPS[3]))
        async for session, attempt in each_failed_write(kit, disk, failures=1):
            stored = await whole_log(kit, session, attempt)
            if attempt.run:
                assert [name for name in types(stored) if not name.startswith("approval.")] == expected
                assert stored[-1]["status"] == "completed"


@pytest.mark.parametrize("relief", ["disk mends", "next start"])
async def test_a_disk_that_fails_for_good_fails_the_run_and_still_serves_reads(
    tmp_path, disk, autojump_clock, relief
):
    async with kit_on_disk(tmp_path) as kit:
        async for session, attempt in each_failed_write(kit, disk, failures=10**9):
            assert await kit.events(session) == attempt.sent
            with refused("storage.failed"):
                await kit.client.queue.add(session["id"], "More")
            is_open = attempt.run and not only(attempt.sent, "run.completed")
            if is_open and not attempt.refusals:
                assert kit.agents_running == 0

            disk.failures = 0
            if relief == "next start":
                await kit.restart(crash=True)
            elif is_open and attempt.refusals:  # Only its answer was refused, so the agent is still asking.
                await kit.client.turn.interrupt(session["id"])
            await trio.sleep(WRITE_HELD_RETRY_SECONDS + 1)
            stored = await whole_log(kit, session, attempt)
            assert not is_open or stored[-1]["status"] != "completed"
            if is_open and not attempt.refusals and relief == "disk mends":
                assert stored[-1]["error"]["code"] == "storage.failed"


async def test_what_was_held_is_written_once_the_disk_mends(tmp_path, disk, autojump_clock):
    async with kit_on_disk(tmp_path) as kit:
        session = await kit.session()
        await kit.client.turn.start(session["id"], kit.script(Wait(1), Say("Held."), Wait()))
        await trio.sleep(0.5)
        disk.failures = 10**9
        await trio.sleep(SETTLED_SECONDS)
        assert only(await kit.events(session), "message.completed") == []
        disk.failures = 0
        await trio.sleep(WRITE_HELD_RETRY_SECONDS)

        *_, said, ending = await kit.events(session)
        assert (said["text"], ending["status"]) == ("Held.", "failed")


async def test_a_failed_read_as_an_agent_starts_is_no_internal_fault(eyrie_kit):
    session, rig = await eyrie_kit.session(), rig_of(eyrie_kit)

    async def handshake(_launch):
        raise apsw.IOError("disk I/O error")

    rig.provider.handshake = handshake
    assert (await eyrie_kit.turn(session))[-1]["error"]["code"] == "storage.failed"
