"""Idempotency keys, committed in the same transaction as the effect that they guard."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple, Self

import orjson

from eyrie_trio.protocol.errors import conflict
from eyrie_trio.store.db.database import Database

KEPT_MS: Final = 7 * 24 * 60 * 60 * 1000


class IdempotencyKey(NamedTuple):
    """A client's key, with a digest of the request that carried it."""

    key: str
    digest: bytes

    @classmethod
    def of_request(cls, key: str, method: str, params: dict[str, Any]) -> Self:
        import hashlib  # It loads OpenSSL, which most daemons never need.

        return cls(key, hashlib.sha256(orjson.dumps([method, params], option=orjson.OPT_SORT_KEYS)).digest())


def once(db: Database, key: IdempotencyKey | None, create: Callable[[], str]) -> str:
    """The id that `create` returns, or returned when this key was first used. Call it in a transaction."""
    if key is None:
        return create()
    db.execute("DELETE FROM idempotency_keys WHERE created_at < ?", (db.now() - KEPT_MS,))
    match db.execute("SELECT digest, entity_id FROM idempotency_keys WHERE key = ?", (key.key,)).fetchone():
        case (key.digest, str(entity_id)):
            return entity_id
        case None:
            entity_id = create()
            db.execute("INSERT INTO idempotency_keys VALUES (?, ?, ?, ?)", (*key, entity_id, db.now()))
            return entity_id
    raise conflict(f"The idempotency key {key.key!r} was used for a different request. Use a new one.")
