"""What all sessions of a daemon share."""

from typing import NamedTuple

from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.sessions.pacing import Pacer
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.files.raw import RawFiles
from eyrie_trio.store.files.uploads import Uploads


class Services(NamedTuple):
    db: Database
    catalog: Catalog
    uploads: Uploads
    raw_files: RawFiles
    idle_seconds: float
    pacer: Pacer
