"""`session.export` and `session.import`.

An archive is a zip file of a session's description, log and uploads, with a manifest of their digests.
"""

import hashlib
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Annotated, Any, BinaryIO, Final, Literal, NotRequired, TypedDict, cast

import orjson
import trio

from eyrie_trio.board.places import BoardRequest, host_path
from eyrie_trio.concurrency import yield_to_others
from eyrie_trio.history import draft
from eyrie_trio.history.draft import BATCH_EVENTS, Excerpt, uploads_in
from eyrie_trio.history.markdown import write_markdown
from eyrie_trio.protocol import limits, shapes, validation
from eyrie_trio.protocol.errors import EyrieError, conflict, invalid, over_limit
from eyrie_trio.protocol.events import EVENT_TYPES
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.scalars import Id, Metadata, Name, PathText, Seq, new_id, without_absent
from eyrie_trio.providers.common.lines import has_more_json_values
from eyrie_trio.sessions.live.context import Services
from eyrie_trio.sessions.manager import Request
from eyrie_trio.store.db.database import setting_to_json, to_json
from eyrie_trio.store.log.copy import BrokenLogError
from eyrie_trio.store.tables import sessions
from eyrie_trio.store.tables.sessions import SessionRow
from eyrie_trio.store.tables.visibility import metadata_to_json

FORMAT: Final = "eyrie-session"
VERSION: Final = 1

MANIFEST: Final = "manifest.json"
SESSION: Final = "session.json"
EVENTS: Final = "events.jsonl"
UPLOADS: Final = "uploads/"

CHUNK_BYTES: Final = 256 * limits.KIB

_ENTRY_NAME: Final = re.compile("|".join([*map(re.escape, (MANIFEST, SESSION, EVENTS)), rf"{UPLOADS}\w*"]))
_METHODS: Final = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # The others unpack without bound.
_DIRECTORY_BYTES_MAX: Final = 256 * limits.ARCHIVE_ENTRIES_MAX

_ENVELOPE: Final = [
    validation.Field("type", Name, True),
    validation.Field("sessionId", str, False),
    validation.Field("runId", str, True),
    validation.Field("providerId", Id, True),
    validation.Field("sessionSeq", Seq, True),
    validation.Field("seq", Seq, False),
    validation.Field("openedSeq", Seq, False),
    validation.Field("createdAt", Annotated[int, validation.Between(0, limits.TIME_MS_MAX)], True),
]

# All that `zipfile` raises for a file that is not what it says.
_DAMAGE: Final = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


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
    instructions: NotRequired[str]
    metadata: NotRequired[Metadata]


# Exporting


async def export(
    request: Request,
    session_id: str,
    path: str,
    format: Literal["archive", "markdown"] | None = None,
    include_rewound: bool | None = None,
) -> shapes.Exported:
    session = sessions.require(request.db, session_id)
    target = host_path("path", path)
    if not os.path.isdir(os.path.dirname(target)):
        raise invalid("path", f"lies in a folder that does not exist: {target}")
    try:
        with _new_file(target) as file:
            if format == "markdown":
                await write_markdown(request.db, session, file, include_rewound=bool(include_rewound))
            else:
                await _write_archive(request.services, session, file, include_rewound=bool(include_rewound))
            file.flush()
            await trio.to_thread.run_sync(os.fsync, file)  # Or a power cut could leave it empty.
    except FileExistsError:
        raise conflict(f"{target} exists, and an export never overwrites. Choose another path.") from None
    except OSError as error:
        raise EyrieError("storage.failed", f"{target} could not be written: {error.strerror}.") from None
    return {"path": target}


@contextmanager
def _new_file(target: str) -> Iterator[BinaryIO]:
    """Opens a temporary file that becomes `target` at the end, so a crash leaves no half-written export."""
    if os.path.lexists(target):
        raise FileExistsError
    partial = os.path.join(os.path.dirname(target), f".eyrie-{new_id()}.partial")
    try:
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            yield file
        open(target, "xb").close()  # Claims the name: a rename would replace a file that came meanwhile.
        os.replace(partial, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


async def _write_archive(
    services: Services, session: SessionRow, file: BinaryIO, *, include_rewound: bool
) -> None:
    description: Description = without_absent(
        providerId=session.provider_id,
        cwd=session.cwd,
        title=session.title or session.suggested_title or None,
        model=(session.agent_options.model or "")[: limits.NAME_CHARS_MAX] or None,
        instructions=session.agent_options.instructions,
        metadata=sessions.get(services.db, session.id).get("metadata"),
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
        _check_size(archive.infolist())  # Refuse now what an import would refuse.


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


def _check_size(entries: Sequence[zipfile.ZipInfo]) -> None:
    """Checks the sizes that the archive claims. `zipfile` never reads more than is claimed."""
    if len(entries) > limits.ARCHIVE_ENTRIES_MAX:
        raise _too_large(f"{limits.ARCHIVE_ENTRIES_MAX} entries")
    if sum(entry.file_size for entry in entries) > limits.ARCHIVE_BYTES_MAX:
        raise _too_large(f"{limits.ARCHIVE_BYTES_MAX // limits.MIB} MiB when unpacked")
    if any(entry.file_size > limits.UPLOAD_BYTES_MAX for entry in entries if entry.filename != EVENTS):
        raise _too_large(f"{limits.UPLOAD_BYTES_MAX // limits.MIB} MiB in any entry but its log")


def _too_large(limit: str) -> EyrieError:
    return over_limit(f"An archive holds at most {limit}.")


# Importing. Nothing in an archive is trusted, and none of its names ever becomes a path.


class _UnusableError(Exception):
    """Says why an archive cannot be used, in words that follow "The archive …"."""


async def import_archive(
    request: BoardRequest, path: str, task_id: str | None = None, cwd: str | None = None
) -> shapes.Session:
    source = host_path("path", path)
    if not os.path.isfile(source):  # Opening a pipe would block the daemon.
        raise invalid("path", f"is not a file: {source}")
    try:
        with _BoundedFile(source) as file, zipfile.ZipFile(file) as zipped:
            await _verify(zipped)
            return await _import(request, zipped, task_id, cwd)
    except _UnusableError as error:
        problem = str(error)
    except BrokenLogError as error:
        problem = f"holds a broken log: {error}"
    except _DAMAGE as error:
        problem = f"is cut short, damaged or not an archive at all ({error})"
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    message = f"The archive {source} {problem}. Nothing was imported."
    raise EyrieError("validation.failed", message, {"field": "path"})


class _BoundedFile(io.FileIO):
    """A file that refuses huge reads. `zipfile` reads the list of entries at once, at any claimed size."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > max(_DIRECTORY_BYTES_MAX, 2 * limits.UPLOAD_BYTES_MAX):
            raise _too_large(f"{limits.ARCHIVE_ENTRIES_MAX} entries")
        return super().read(size)


async def _import(
    request: BoardRequest, zipped: zipfile.ZipFile, task_id: str | None, cwd: str | None
) -> shapes.Session:
    check = validation.check_for(Description, keeps_unknown=True)
    described: Description = _checked(SESSION, check, _json(zipped, SESSION))
    place = draft.place_import(request, task_id, cwd, "archive", described["cwd"])
    options = AgentOptions(model=described.get("model"), instructions=described.get("instructions"))
    setting_to_json("instructions", options.instructions)
    with draft.begin(request, described["providerId"]) as draft_id:
        last_seq = await draft.copy_log(
            request, draft_id, _batches(zipped), lambda upload_id: _read_entry(zipped, UPLOADS + upload_id)
        )
        return draft.reveal(
            request,
            draft_id,
            place,
            title=described.get("title"),
            options=to_json(options.stored()),
            metadata=metadata_to_json(described.get("metadata", {})),
            inherited_seq=last_seq,
            updated_at=request.db.now(),
        )


async def _verify(zipped: zipfile.ZipFile) -> None:
    _check_size(zipped.infolist())
    if any(entry.compress_type not in _METHODS for entry in zipped.infolist()):
        raise _UnusableError("is compressed with a method other than deflate")
    digests = _manifest(zipped)["sha256"]
    names = zipped.namelist()
    for name in (*names, *digests):
        if not _ENTRY_NAME.fullmatch(name):
            raise _UnusableError(f"has an entry that names a path outside it, or is unknown: {name[:200]!r}")
    if sorted([*digests, MANIFEST]) != sorted(name for name in names if name != UPLOADS):
        raise _UnusableError("was altered: its entries are not those that its manifest lists")
    for name, expected in digests.items():
        digest = hashlib.sha256()
        with zipped.open(name) as entry:
            while chunk := entry.read(CHUNK_BYTES):
                digest.update(chunk)
                await yield_to_others()
        if digest.hexdigest() != expected:
            raise _UnusableError(f"was altered: {name} does not match its digest")


def _manifest(zipped: zipfile.ZipFile) -> Manifest:
    match _json(zipped, MANIFEST):
        case {"format": name, "version": version} as fields if (name, version) == (FORMAT, VERSION):
            check = validation.check_for(Manifest, keeps_unknown=True)
            return cast(Manifest, _checked(MANIFEST, check, fields))
        case {"format": name, "version": int(version)} if name == FORMAT and version > VERSION:
            raise _UnusableError(
                f"is newer than this program: it has version {version}, and this one reads up to "
                f"{VERSION}. Upgrade eyrie-trio"
            )
    raise _UnusableError("is not a session's archive")


def _require_entry(zipped: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    try:
        return zipped.getinfo(name)
    except KeyError:
        raise _UnusableError(f"has no {name[:200]}") from None


def _read_entry(zipped: zipfile.ZipFile, name: str) -> bytes:
    with zipped.open(_require_entry(zipped, name)) as entry:
        return entry.read(limits.UPLOAD_BYTES_MAX)


def _json(zipped: zipfile.ZipFile, name: str) -> Any:
    return _checked(name, _parsed, _read_entry(zipped, name))


def _parsed(text: bytes) -> Any:
    """Parses JSON after counting its values: a few kilobytes can unpack to gigabytes of empty lists."""
    most = limits.ARCHIVE_VALUES_MAX
    if len(text) > most and has_more_json_values(text, most):
        raise _too_large(f"{most} values in one event")
    return orjson.loads(text)


def _checked(what: str, check: validation.Check, value: Any) -> Any:
    try:
        return check(value)
    except orjson.JSONDecodeError as error:
        raise _UnusableError(f"is invalid: {what} is not JSON ({error})") from None
    except validation.InvalidValueError as error:
        path = error.path[:200] or "the value"
        raise _UnusableError(f"is invalid: in {what}, {path} {error.problem}") from None


# The archive's events


def _batches(zipped: zipfile.ZipFile) -> Iterator[list[shapes.Event]]:
    batch: list[shapes.Event] = []
    size = 0
    with zipped.open(_require_entry(zipped, EVENTS)) as entry:
        file = io.BufferedReader(cast(io.RawIOBase, entry))  # Its own `readline` is slow when given a limit.
        lines = iter(lambda: file.readline(limits.ARCHIVE_EVENT_BYTES_MAX + 1), b"")
        for number, line in enumerate(lines, 1):
            if len(line) > limits.ARCHIVE_EVENT_BYTES_MAX:
                raise _too_large(f"{limits.ARCHIVE_EVENT_BYTES_MAX // limits.MIB} MiB in one event")
            batch.append(_checked(f"event {number}", _event, line))
            size += len(line)
            if len(batch) == BATCH_EVENTS or size >= limits.PAGE_BYTES_MAX:
                yield batch
                batch, size = [], 0
    yield batch


def _event(line: bytes) -> shapes.Event:
    """Checks one event. A type or field that only a later version knows is kept as it is."""
    match _parsed(line):
        case {"type": str(name)} as fields if name in EVENT_TYPES:
            event: shapes.Event = _check_of(name)(fields)
        case dict(fields):
            event = _check_of(None)(fields)
        case _:
            raise validation.InvalidValueError("must be a map")
    if any("mimeType" not in upload for upload in uploads_in([event])):
        raise validation.InvalidValueError("names an upload without its mimeType")
    return event


@cache
def _check_of(event_type: str | None) -> validation.Check:
    own = EVENT_TYPES[event_type].fields.values() if event_type else ()
    return validation.check_fields([*_ENVELOPE, *own], keeps_unknown=True)
