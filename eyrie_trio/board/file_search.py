"""`file.search`: finding files in a session's directory from a part of their name, for a client's `@`."""

import os
import re
from collections.abc import Iterator
from itertools import islice

import trio

from eyrie_trio.board.places import BoardRequest
from eyrie_trio.git.command import Git
from eyrie_trio.git.layout import checkout_of
from eyrie_trio.protocol.limits import LIST_ITEMS_DEFAULT, SEARCHED_FILES_MAX
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.protocol.shapes import FoundFiles
from eyrie_trio.store.tables import sessions
from eyrie_trio.text import repaired


async def search_files(
    request: BoardRequest, session_id: str, text: str, limit: int | None = None
) -> FoundFiles:
    cwd = request.places.check_stored("cwd", sessions.require(request.db, session_id).cwd)
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--deduplicate")
    known_to_git = await Git(cwd).names(*listing) if checkout_of(cwd) else []

    def search() -> FoundFiles:
        names = list(islice(known_to_git or _walk(cwd), SEARCHED_FILES_MAX + 1))
        paths = (os.path.normpath(os.path.join(cwd, name)) for name in _matches(names, text))
        # Git still lists a file that was deleted, and the wire cannot carry a name that is not UTF-8.
        usable = (path for path in paths if path == repaired(path) and os.path.lexists(path))
        items = list(islice(usable, limit or LIST_ITEMS_DEFAULT))
        found: FoundFiles = without_absent(items=items, truncated=len(names) > SEARCHED_FILES_MAX or None)
        return found

    return await trio.to_thread.run_sync(search, abandon_on_cancel=True)


def _walk(top: str) -> Iterator[str]:
    """Yields the files under a folder that git does not know, without hidden folders and `node_modules`."""
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "node_modules"]
        prefix = os.path.relpath(folder, top).replace(os.sep, "/") + "/" if folder != top else ""
        yield from (prefix + name for name in files)


def _matches(names: list[str], text: str) -> list[str]:
    """Returns the names that have the text's characters in order, with the best match first."""
    wanted = text.replace(os.sep, "/").removeprefix("./").casefold()
    in_order = re.compile("".join(f"[^{char}]*+{char}" for char in map(re.escape, wanted)))

    def rank(name: str) -> tuple[int, int, int, str]:
        path = name.casefold()
        base = path.rpartition("/")[2]
        is_exact, is_start = wanted in (base, path), base.startswith(wanted) or path.startswith(wanted)
        tests = [is_exact, is_start, wanted in base, wanted in path, bool(in_order.match(base)), True]
        return tests.index(True), path.count("/"), len(path), name

    return sorted((name for name in names if in_order.match(name.casefold())), key=rank)
