"""An app's own map on a project, a task or a session. The daemon never looks inside it."""

from collections.abc import Mapping, Sequence

import orjson

from eyrie_trio.protocol.errors import EyrieError, invalid
from eyrie_trio.protocol.limits import KIB, METADATA_BYTES_MAX
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, from_json
from eyrie_trio.store.entities.visibility import Owner


def merge_metadata(
    db: Database,
    entity: Owner,
    entity_id: str,
    given: Mapping[str, object] | None,
    clear: Sequence[str] | None = None,
) -> None:
    """A key that is given replaces the stored one, and nil removes it. Call it in a transaction."""
    is_cleared = "metadata" in (clear or ())
    if not given and not is_cleared:
        return
    (stored,) = rows.require(db, entity, entity_id, "metadata")
    both = {**({} if is_cleared else from_json(stored) or {}), **(given or {})}
    merged = {key: value for key, value in both.items() if value is not None}
    encoded = orjson.dumps(merged)
    if len(encoded) > METADATA_BYTES_MAX:
        message = f"metadata holds at most {METADATA_BYTES_MAX // KIB} KiB. Remove a key, by giving it nil."
        raise EyrieError("limit.exceeded", message, {"field": "metadata"})
    if orjson.loads(encoded) != merged:
        raise invalid("metadata", "must hold only finite numbers")
    rows.change(db, entity, entity_id, metadata=encoded.decode() if merged else None)
