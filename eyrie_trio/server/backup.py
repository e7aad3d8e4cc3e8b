"""`storage.backup`: copying a home while its daemon runs. Threads do the copying, so no session waits."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.board.places import host_path
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, conflict, invalid
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.server.home import DATABASE_NAME, SESSION_ROOTS
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import STORAGE_ERRORS, Database, copy_database, open_database
from eyrie_trio.store.tables import queue, worktrees

_LEFT_OUT: Final = "Worktrees are left out. Their commits are in the repositories, but not uncommitted work."


async def write_backup(db: Database, home: Path, path: str) -> shapes.Backup:
    """Copies the database at one moment, and then its files. The caller keeps those from being removed."""
    target = Path(host_path("path", path))
    if os.path.lexists(target):
        raise conflict(f"{target} exists, and a backup never overwrites. Name a new folder.")
    if not target.parent.is_dir() or target.is_relative_to(host.real_path(home)):
        raise invalid("path", f"must lie in a folder that exists, outside the home: {target}")
    partial = target.with_name(f".eyrie-{new_id()}.partial")  # A crash must leave no half-written backup.
    try:
        partial.mkdir(mode=0o700)
        if db.connection.filename:
            await trio.to_thread.run_sync(copy_database, db.connection.filename, str(partial / DATABASE_NAME))
        else:  # The test kit's database is in memory.
            (partial / DATABASE_NAME).write_bytes(db.connection.serialize("main"))
        size = await trio.to_thread.run_sync(_complete, home, partial, target)
    except (OSError, STORAGE_ERRORS) as error:
        raise EyrieError("storage.failed", f"The backup {target} could not be written: {error}.") from None
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(host.remove_tree, partial, True)
    backup = shapes.Backup(path=str(target), bytes=size)
    if worktrees.every(db):
        backup["warnings"] = [_LEFT_OUT]
    return backup


def _complete(home: Path, partial: Path, target: Path) -> int:
    """Adds the files to the copied database, gives the folder its name, and returns its size."""
    with closing(open_database(str(partial / DATABASE_NAME), survives_power_loss=True)) as copy:
        _detach(copy, host.real_path(home / "worktrees"), str(target / "worktrees"))
        session_ids = rows.column(copy, "SELECT id FROM live_sessions WHERE NOT is_ephemeral")
    for source in _files(home, session_ids):
        trio.from_thread.check_cancelled()
        file = partial / source.relative_to(home)
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError), source.open("rb") as reader, file.open("xb") as writer:
            shutil.copyfileobj(reader, writer)
            writer.flush()
            os.fsync(writer)
    size = sum(file.stat().st_size for file in partial.rglob("*") if file.is_file())
    partial.rename(target)
    return size


def _detach(copy: Database, old_root: str, new_root: str) -> None:
    """Makes the copy forget the original's processes and worktrees, and start none of its waiting work."""
    with copy.transaction():
        copy.execute("DELETE FROM agent_processes")
        for row in worktrees.every(copy):
            worktrees.retire(copy, row.id)
            worktrees.forget(copy, row.id)
        worktrees.move_folder(copy, old_root, new_root)
        copy.execute("UPDATE sessions SET resumes_at = NULL, turn_options = NULL")
        for session_id in rows.column(copy, "SELECT DISTINCT session_id FROM queued_prompts"):
            queue.hold(copy, session_id)


def _files(home: Path, session_ids: list[str]) -> Iterator[Path]:
    """Yields the files to copy. The scratch folders of open runs are left out: they name live checkouts."""
    yield home / "config.toml"
    yield from home.glob("file-snapshots/objects/*/*")
    for root in SESSION_ROOTS:
        for session_id in session_ids:
            yield from filter(Path.is_file, (home / root / session_id).glob("*"))
