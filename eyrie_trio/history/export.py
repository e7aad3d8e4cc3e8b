"""`session.export`, which writes a session to a new file, whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Literal

import trio

from eyrie_trio.board.places import host_path
from eyrie_trio.history.archive import write_archive
from eyrie_trio.history.markdown import write_markdown
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, conflict, invalid
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.sessions.manager import Request
from eyrie_trio.store.tables import sessions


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
                await write_archive(request.services, session, file, include_rewound=bool(include_rewound))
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
        with open(partial, "xb", opener=_open_privately) as file:
            yield file
        open(target, "xb").close()  # Claims the name: a rename would replace a file that came meanwhile.
        os.replace(partial, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
