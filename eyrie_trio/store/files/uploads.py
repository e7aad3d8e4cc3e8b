"""The images and other files that prompts and tool results name by id."""

from contextlib import suppress
from pathlib import Path

from eyrie_trio.protocol.errors import EyrieError, invalid, not_found, over_limit
from eyrie_trio.protocol.limits import MIB, UPLOAD_BYTES_MAX
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.shapes import Upload
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import commit
from eyrie_trio.store.files import SessionFolders
from eyrie_trio.store.tables import sessions


class Uploads(SessionFolders):
    def __init__(self, db: Database, home: Path) -> None:
        super().__init__(home / "uploads", db.is_in_place)
        self._db = db

    def create(self, session_id: str, data: bytes, mime_type: str) -> Upload:
        sessions.require(self._db, session_id)
        return self.describe(session_id, self.store(session_id, data, mime_type))

    def store(self, session_id: str, data: bytes, mime_type: str) -> str:
        """Stores an upload for a session or a draft, and returns its id."""
        if not data:
            raise invalid("data", "is empty")
        if len(data) > UPLOAD_BYTES_MAX:
            raise over_limit(f"An upload holds at most {UPLOAD_BYTES_MAX // MIB} MiB. Shrink it.")
        upload_id = new_id()
        try:
            self._write(session_id, upload_id, data)  # First, so that a row always has its file.
            row = (upload_id, session_id, mime_type, len(data))
            commit(self._db, "INSERT INTO uploads VALUES (?, ?, ?, ?)", *row)
        except EyrieError:
            with suppress(OSError):
                self.file(session_id, upload_id).unlink()
            raise
        return upload_id

    def describe(self, session_id: str, upload_id: str) -> Upload:
        sessions.require(self._db, session_id)
        query = "SELECT mime_type, size FROM uploads WHERE id = ? AND session_id = ?"
        if (row := self._db.execute(query, (upload_id, session_id)).get) is None:
            raise not_found("upload", upload_id)
        return {"id": upload_id, "mimeType": row[0], "size": row[1]}

    def get(self, session_id: str, upload_id: str) -> Upload:
        upload = self.describe(session_id, upload_id)
        try:
            return {**upload, "data": self.file(session_id, upload_id).read_bytes()}
        except OSError as error:
            raise _failure("read", upload_id, error) from None

    def _write(self, session_id: str, upload_id: str, data: bytes) -> None:
        try:
            self.make(session_id)
            self.file(session_id, upload_id).write_bytes(data)
        except OSError as error:
            raise _failure("written", upload_id, error) from None


def _failure(verb: str, upload_id: str, error: OSError) -> EyrieError:
    return EyrieError("storage.failed", f"The upload {upload_id} could not be {verb}: {error.strerror}.")
