"""The test kit: an in-memory daemon, a client of it, and the scripts of its agent."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from pathlib import Path
from typing import Any, Final, ParamSpec, TypeVar, Unpack

import trio
from trio.testing import MockClock, lockstep_stream_pair, wait_all_tasks_blocked

from eyrie_trio.client import Client, SyncClient, connect_over
from eyrie_trio.client.blocking import open_sync_client
from eyrie_trio.client.iterators import event_pages
from eyrie_trio.client.on_asyncio import AsyncioDriver, bridged
from eyrie_trio.client.portal import Portal, StreamLink, entered
from eyrie_trio.concurrency import Pulse
from eyrie_trio.maintenance.compactor import RunBlocking
from eyrie_trio.protocol.errors import ConnectionLostError
from eyrie_trio.protocol.option_shapes import GivenOptions
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.shapes import Event, Session, View
from eyrie_trio.server.config import Config
from eyrie_trio.server.daemon import Daemon
from eyrie_trio.server.startup import open_daemon
from eyrie_trio.store.db.database import Clock, Database, open_database
from eyrie_trio.testing.agent import PROVIDER_ID, ScriptedProvider, Step
from eyrie_trio.testing.steps import Hang, Say, Wait

_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")

_EPOCH_MS: Final = 1_767_225_600_000  # 2026-01-01: a test's times are the same on every run.

_NEVER_INTERRUPTED: Final = (
    "The turn lasts until it is interrupted, and nothing interrupts it. "
    "Start it with client.turn.start, which does not wait for its end."
)


async def _run_without_a_thread(work: Callable[[], Any]) -> Any:
    await trio.lowlevel.checkpoint()
    return work()


class Rig:
    """A daemon that is started, stopped and killed inside one Trio run, with clients on in-memory streams."""

    def __init__(self, home: Path, config: Config, open_db: Callable[[Clock], Database]) -> None:
        self.home = home
        is_virtual = isinstance(trio.lowlevel.current_clock(), MockClock)
        # A virtual clock would jump ahead while the daemon waited for git or for a thread.
        self.config = config._replace(snapshots=False) if is_virtual else config
        self.provider = ScriptedProvider(self.now, [Say("OK.")])
        self.db: Database
        self.daemon: Daemon | None = None
        self._open_db = open_db
        self._run_blocking: RunBlocking = _run_without_a_thread if is_virtual else trio.to_thread.run_sync
        self._began = trio.current_time()
        self._life = trio.CancelScope()
        self._changed = Pulse()

    def now(self) -> int:
        return _EPOCH_MS + round((trio.current_time() - self._began) * 1000)

    async def run(self) -> None:
        """Runs one daemon after another, as clients of a shared daemon would start them."""
        dialects = {PROVIDER_ID: self.provider.dialect}
        while True:
            self.db, self._life = self._open_db(self.now), trio.CancelScope()
            with closing(self.db), self._life:
                async with open_daemon(
                    self.db, self.home, self.config, dialects, self._run_blocking
                ) as self.daemon:
                    self.db = self.daemon.db
                    self._changed.fire()
                    await self.daemon.stop_requested.wait()
            self.daemon = None

    async def restart(self, *, crash: bool) -> None:
        daemon = await self.ready_daemon()
        if crash:
            self.db.connection.pragma("query_only", True)  # Like a killed process, it writes nothing more.
            self._life.cancel()
        daemon.stop_requested.set()
        await self.ready_daemon()
        await wait_all_tasks_blocked()  # Clients have then seen the old one go, and will reconnect.

    async def ready_daemon(self) -> Daemon:
        while self.daemon is None or self.daemon.stop_requested.is_set():
            await self._changed.wait()
        return self.daemon

    @asynccontextmanager
    async def open_stream(self) -> AsyncIterator[trio.abc.Stream]:
        """Connects to the daemon with no buffer, so a client that stops reading is felt at once."""
        ours, theirs = lockstep_stream_pair()
        (await self.ready_daemon()).accept(theirs)
        async with ours:
            yield ours


class Kit:
    """A daemon with a scripted agent, and its `client`. `open_kit` or the `eyrie_kit` fixture makes one."""

    def __init__(self, rig: Rig, client: Client, cwd: Path) -> None:
        self.client = client
        self.cwd = cwd
        self._rig = rig

    def script(self, *steps: Step) -> str:
        """Returns a prompt that makes the agent play these steps. Any other prompt gets "OK."."""
        return self._rig.provider.add_script(steps)

    async def session(self, **options: Unpack[GivenOptions]) -> Session:
        """Creates a session of the provider `scripted`, in `cwd`."""
        return await self.client.session.create(PROVIDER_ID, cwd=str(self.cwd), **options)

    async def turn(self, session: Session, *steps: Step) -> list[Event]:
        """Plays these steps as one turn, and returns its events."""
        run = await self.client.turn.start(session["id"], self.script(*steps))
        is_endless = any(isinstance(step, Hang) or step == Wait() for step in steps)
        with self._rig.provider.watchdog.watching(_NEVER_INTERRUPTED) if is_endless else nullcontext():
            return [event async for event in self.client.follow_run(run)]

    async def events(self, session: Session, view: View = "full") -> list[Event]:
        """Returns all the events that the session's log holds now."""
        pages = event_pages(self.client, session["id"], view=view)
        return [event async for page in pages for event in page["events"]]

    @property
    def agents_running(self) -> int:
        return sum(agent.is_running for agent in self._rig.provider.agents)

    def connect(self) -> AbstractAsyncContextManager[Client]:
        """Connects another client to the same daemon."""
        return connect_over(self._rig.open_stream)

    async def restart(self, *, crash: bool = False) -> None:
        """Replaces the daemon with a new one on the same home. With `crash`, the old one is killed."""
        await self._rig.restart(crash=crash)


class _AsyncioKit(Kit):
    """The kit under asyncio. The daemon runs on the real clock, in the portal's thread."""

    def __init__(self, portal: Portal, kit: Kit) -> None:
        super().__init__(kit._rig, kit.client, kit.cwd)
        self._portal, self._kit = portal, kit

    async def turn(self, session: Session, *steps: Step) -> list[Event]:
        return await asyncio.wrap_future(self._portal.submit(partial(self._kit.turn, session, *steps)))

    def connect(self) -> AbstractAsyncContextManager[Client]:
        return AsyncioDriver(self._rig.open_stream, self._portal).client()

    async def restart(self, *, crash: bool = False) -> None:
        await asyncio.wrap_future(self._portal.submit(partial(self._kit.restart, crash=crash)))
        with suppress(ConnectionLostError):  # The client may not have seen the old daemon go yet.
            await self.client.initialize()


class SyncKit:
    """A `Kit` whose methods block, made by `open_kit_sync`. The daemon runs in a thread of its own."""

    client: SyncClient

    def __init__(self, portal: Portal, kit: Kit) -> None:
        self.cwd, self.script = kit.cwd, kit.script
        self.session = _waiting(portal, kit.session)
        self.turn = _waiting(portal, kit.turn)
        self.events = _waiting(portal, kit.events)
        self.restart = _waiting(portal, kit.restart)
        self._portal, self._kit = portal, kit

    @property
    def agents_running(self) -> int:
        return self._kit.agents_running

    def connect(self) -> AbstractContextManager[SyncClient]:
        return open_sync_client(lambda: entered(self._kit._rig.open_stream(), StreamLink, self._portal))


def _waiting(portal: Portal, method: Callable[_Params, Awaitable[_Result]]) -> Callable[_Params, _Result]:
    return lambda *args, **params: portal.wait(partial(method, *args, **params))


@contextmanager
def open_kit_sync(folder: str | os.PathLike[str]) -> Iterator[SyncKit]:
    """Opens a kit as `open_kit` does, for a plain script or test. It runs on the real clock."""
    with entered(open_kit(folder), SyncKit) as kit, kit.connect() as kit.client:
        yield kit


@asynccontextmanager
async def open_kit(folder: str | os.PathLike[str]) -> AsyncIterator[Kit]:
    """Starts a daemon with its database in memory, and its files and `cwd` in an empty `folder`.

    Under Trio it runs on the caller's clock, and under asyncio on the real one.
    """
    if not trio.lowlevel.in_trio_task():
        async with (
            bridged(open_kit(folder), _AsyncioKit) as asyncio_kit,
            asyncio_kit.connect() as asyncio_kit.client,
        ):
            yield asyncio_kit
        return
    name = f"/{new_id()}"

    def open_db(now: Clock) -> Database:
        return open_database(name, now=now, vfs="memdb")

    with closing(open_db(int)):  # It keeps the database alive from one daemon to the next.
        async with open_kit_on(Path(folder), Config(), open_db) as kit:
            yield kit


@asynccontextmanager
async def open_kit_on(
    folder: Path, config: Config, open_db: Callable[[Clock], Database]
) -> AsyncIterator[Kit]:
    """Opens a kit with a chosen config and database, for the project's own tests."""
    home, cwd = folder.resolve() / "home", folder.resolve() / "work"
    for directory in (home, cwd):
        directory.mkdir(parents=True, exist_ok=True)
    rig = Rig(home, config, open_db)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rig.run)
        nursery.start_soon(rig.provider.watchdog.run)
        async with connect_over(rig.open_stream) as client:
            yield Kit(rig, client, cwd)
        nursery.cancel_scope.cancel()
