import os

import pytest
import trio

from eyrie_trio.host.common import ThreadedStream
from tests.support.daemon import PATIENCE_SECONDS


@pytest.mark.parametrize("cancelled_reads", [1, 3])
async def test_a_cancelled_read_of_a_threaded_stream_loses_nothing(cancelled_reads):
    reading, writing = os.pipe()
    stream = ThreadedStream(reading)
    for _ in range(cancelled_reads):
        with trio.move_on_after(0.05):
            await stream.receive_some()
    os.write(writing, b"abc")
    os.close(writing)

    with trio.fail_after(PATIENCE_SECONDS):
        assert [await stream.receive_some(2) for _ in range(3)] == [b"ab", b"c", b""]
    os.close(reading)
