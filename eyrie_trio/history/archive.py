"""The archive: a zip file of a session's description, log and uploads, with a manifest of digests."""

import hashlib
import zipfile
from collections.abc import Iterable, Sequence
from typing import BinaryIO, Final, NotRequired, TypedDict

import orjson

from eyrie_trio.concurrency import yield_to_others
from eyrie_trio.history.draft import Excerpt, uploads_in
from eyrie_trio.protocol import limits
from eyrie_trio.protocol.errors import EyrieError, over_limit
from eyrie_trio.protocol.scalars import Id, Name, PathText
from eyrie_trio.sessions.live.services import Services
from eyrie_trio.store.db.rows import without_absent
from eyrie_trio.store.tables.sessions import SessionRow

FORMAT: Final = "eyrie-session"
VERSION: Final = 1

MANIFEST: Final = "manifest.json"
SESSION: Final = "session.json"
EVENTS: Final = "events.jsonl"
UPLOADS: Final = "uploads/"

CHUNK_BYTES: Final = 256 * limits.KIB


class Manifest(TypedDict):
    format: str
    version: int
    sha256: dict[str, str]


class Description(TypedDict):
    """An archived session. Modes and MCP servers are left out: they hold secrets and local permissions."""

    providerId: Id
    cwd: PathText
    title: NotRequired[Name]
    model: NotRequired[Name]


async def write_archive(
    services: Services, session: SessionRow, file: BinaryIO, *, include_rewound: bool
) -> None:
    description: Description = without_absent(
        providerId=session.provider_id,
        cwd=session.cwd,
        title=session.title or session.suggested_title or None,
        model=(session.agent_options.model or "")[: limits.NAME_CHARS_MAX] or None,
    )
    excerpt = Excerpt(services.db, session, session.last_seq, include_rewound=include_rewound)
    upload_ids: set[str] = set()

    def lines() -> Iterable[bytes]:
        for events in excerpt.batches():
            upload_ids.update(upload["uploadId"] for upload in uploads_in(events))
            yield b"".join(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE) for event in events)

    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        digests = {
            SESSION: await _write_entry(archive, SESSION, [orjson.dumps(description)]),
            EVENTS: await _write_entry(archive, EVENTS, lines()),
        }
        for upload_id in sorted(upload_ids):
            data = services.uploads.get(session.id, upload_id)["data"]
            digests[UPLOADS + upload_id] = await _write_entry(archive, UPLOADS + upload_id, [data])
        manifest = Manifest(format=FORMAT, version=VERSION, sha256=digests)
        await _write_entry(archive, MANIFEST, [orjson.dumps(manifest)])
        check_size(archive.infolist())  # Refuse now what an import would refuse.


async def _write_entry(archive: zipfile.ZipFile, name: str, pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    with archive.open(name, "w", force_zip64=name == EVENTS) as entry:
        for piece in pieces:
            for start in range(0, len(piece), CHUNK_BYTES):
                chunk = piece[start : start + CHUNK_BYTES]
                digest.update(chunk)
                entry.write(chunk)
                await yield_to_others()
            if not piece:  # A long stretch that is left out must not hold up the daemon.
                await yield_to_others()
    return digest.hexdigest()


def check_size(entries: Sequence[zipfile.ZipInfo]) -> None:
    """Checks the sizes that the archive claims. `zipfile` never reads more than is claimed."""
    if len(entries) > limits.ARCHIVE_ENTRIES_MAX:
        raise too_large(f"{limits.ARCHIVE_ENTRIES_MAX} entries")
    if sum(entry.file_size for entry in entries) > limits.ARCHIVE_BYTES_MAX:
        raise too_large(f"{limits.ARCHIVE_BYTES_MAX // limits.MIB} MiB when unpacked")
    if any(entry.file_size > limits.UPLOAD_BYTES_MAX for entry in entries if entry.filename != EVENTS):
        raise too_large(f"{limits.UPLOAD_BYTES_MAX // limits.MIB} MiB in any entry but its log")


def too_large(limit: str) -> EyrieError:
    return over_limit(f"An archive holds at most {limit}.")
