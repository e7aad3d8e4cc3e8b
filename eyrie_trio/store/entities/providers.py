"""Providers that were added, and changes to the built-in ones."""

from typing import NamedTuple

from eyrie_trio.protocol.shapes import ProviderConfig
from eyrie_trio.store.db.database import Database, from_json, setting_to_json


class ProviderRow(NamedTuple):
    id: str
    kind: str
    name: str | None
    config: ProviderConfig


def stored(db: Database) -> dict[str, ProviderRow]:
    rows = db.execute("SELECT id, kind, name, config FROM providers ORDER BY id")
    return {row_id: ProviderRow(row_id, kind, name, from_json(config)) for row_id, kind, name, config in rows}


def save(db: Database, row: ProviderRow) -> None:
    config = setting_to_json("config", row.config)
    with db.transaction():
        db.execute("REPLACE INTO providers VALUES (?, ?, ?, ?)", (row.id, row.kind, row.name, config))


def remove(db: Database, provider_id: str) -> None:
    with db.transaction():
        db.execute("DELETE FROM providers WHERE id = ?", (provider_id,))
