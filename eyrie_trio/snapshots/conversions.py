"""What a file holds on disk, when git holds it converted: other line endings, an encoding, a filter's work.

The index has each file's size on disk. If that is the object's own size, or its size with every line ending
as CRLF, the bytes follow from the object. Any other file has to be copied.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from eyrie_trio.protocol.limits import MIB
from eyrie_trio.snapshots.blobs import Content, chunks_of
from eyrie_trio.workspace.git import Git

BEYOND_LINE_ENDINGS: Final = ":(exclude,attr:!filter !ident !working-tree-encoding)"
"""The pathspec of files whose size proves nothing."""
MAY_GO_BEYOND_LINE_ENDINGS: Final = re.compile(rb"filter|ident|working-tree-encoding")
"""Without this in any file of attributes, there are none."""

_BATCH_BYTES: Final = 16 * MIB
_ENTRY: Final = re.compile(r"100\d+ (\w+) 0\t([^\0]*)\0(?:.*\n){4}  size: (\d+)")


class Sized(NamedTuple):
    object_id: str
    size_on_disk: int


def sized_files(listing: str) -> dict[str, Sized]:
    """From `ls-files -z --stage --debug`."""
    return {name: Sized(object_id, int(size)) for object_id, name, size in _ENTRY.findall(listing)}


def as_on_disk(stored: Content, size: int) -> Content | None:
    """None if neither the object nor its form with CRLF has that size."""
    if size == stored.size:
        return stored
    if size != stored.size + sum(chunk.count(b"\n") for chunk in stored.chunks()):
        return None
    return Content(size, lambda: (chunk.replace(b"\n", b"\r\n") for chunk in stored.chunks()))


async def with_other_size(git: Git, listing: str) -> dict[str, tuple[Sized, int]]:
    """The files whose object has another size, which is given. A missing object's is 0."""
    entries = _ENTRY.findall(listing)  # They are many, so they stay plain text.
    object_ids = "".join([f"{entry[0]}\n" for entry in entries])
    sizes = await git.run("cat-file", "--buffer", "--batch-check=%(objectsize)", stdin=object_ids)
    return {
        name: (Sized(object_id, int(on_disk)), int(stored) if stored.isdigit() else 0)
        for (object_id, name, on_disk), stored in zip(entries, sizes.splitlines(), strict=True)
        if on_disk != stored
    }


async def only_crlf(git: Git, stored_sizes: dict[Sized, int]) -> set[Sized]:
    """Those that differ from their object in nothing but having CRLF throughout."""
    possible = [file for file, size in stored_sizes.items() if size < file.size_on_disk <= 2 * size]
    found: set[Sized] = set()
    for batch in _batches(possible):
        output, end = await git.read("cat-file", "--buffer", "--batch", stdin=_lines(batch)), -1
        for file in batch:
            start = output.index(b"\n", end + 1) + 1
            end = start + stored_sizes[file]
            if stored_sizes[file] + output.count(b"\n", start, end) == file.size_on_disk:
                found.add(file)
    return found


def objects_in(output: Path) -> Iterator[Content | None]:
    """From a file that has the output of `cat-file --batch`. None is a missing one."""

    def chunks(start: int, size: int) -> Iterator[bytes]:
        with output.open("rb", buffering=0) as file:
            yield from chunks_of(file, start, size)

    with output.open("rb") as file:
        while header := file.readline():
            if (size := header.split()[-1]).isdigit():
                yield Content(int(size), partial(chunks, file.tell(), int(size)))
                file.seek(file.tell() + int(size) + 1)
            else:
                yield None


def _lines(files: Sequence[Sized]) -> bytes:
    return "".join(f"{file.object_id}\n" for file in files).encode()


def _batches(files: list[Sized]) -> Iterator[list[Sized]]:
    batch: list[Sized] = []
    room = _BATCH_BYTES
    for file in files:
        if file.size_on_disk <= _BATCH_BYTES:  # A larger one is copied instead.
            batch.append(file)
            room -= file.size_on_disk
        if room <= 0:
            yield batch
            batch, room = [], _BATCH_BYTES
    if batch:
        yield batch
