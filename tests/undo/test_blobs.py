import os

import pytest

from eyrie_trio.protocol.limits import MIB
from eyrie_trio.undo.blobs import Content


@pytest.mark.parametrize("size", [0, MIB - 13, 2 * MIB - 13, 3 * MIB])
def test_bytes_come_back_whole_or_not_at_all_wherever_a_piece_ends(blobs, size):
    with blobs.lease() as lease:
        blob = lease.put(bytes(size))

    assert (blobs.read(blob), blobs.size(blob)) == (bytes(size), size)
    os.truncate(blobs.path(blob), os.path.getsize(blobs.path(blob)) - 1)
    with pytest.raises(OSError, match="damaged"):
        blobs.read(blob)


def test_a_file_that_changes_between_two_readings_is_stored_under_the_id_of_what_was_stored(blobs):
    readings = iter([b"one", b"two"])
    with blobs.lease() as lease:
        assert lease.put(Content(3, lambda: [next(readings)])) == lease.put(b"two")
