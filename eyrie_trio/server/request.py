"""What a handler is given besides its parameters."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from eyrie_trio.board.service import Workspace
from eyrie_trio.history.search import Search
from eyrie_trio.maintenance.compactor import Compactor
from eyrie_trio.protocol import shapes
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.sessions.subscriptions import Subscription, Subscriptions
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import IdempotencyKey
from eyrie_trio.undo.service import Snapshots


class Parts(NamedTuple):
    """The daemon, as its handlers see it."""

    manager: SessionManager
    workspace: Workspace
    search: Search
    snapshots: Snapshots
    compactor: Compactor
    subscriptions: Subscriptions
    describe: Callable[[], shapes.DaemonInfo]
    request_stop: Callable[[], None]
    request_stop_when_idle: Callable[[], None]


class Caller(Protocol):
    """The client that sent a request."""

    environment: Mapping[str, str] | None
    """Its relay's or command's, for the agents that it starts. None is the daemon's own. Never stored."""

    def subscribe(self, subscription: Subscription) -> shapes.Subscribed:
        """Runs it to its end, once the reply is on its way."""

    def unsubscribe(self, subscription_id: str) -> None: ...


class Request:
    def __init__(self, parts: Parts, caller: Caller, key: IdempotencyKey | None) -> None:
        self.parts = parts
        self.caller = caller
        self.key = key  # Its `idempotencyKey`, with a digest of the other parameters.
        self.manager = parts.manager
        self.workspace = parts.workspace
        self.services = parts.manager.services
        self.db: Database = self.services.db
        self.catalog: Catalog = self.services.catalog.for_client(caller.environment)
