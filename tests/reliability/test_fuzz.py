import random

import msgpack
import pytest

from tests.reliability.fuzz_targets import TARGETS, frames

EXAMPLES = {"frames": 2000, "parameters": 5000, "raw_files": 2000}


@pytest.mark.parametrize("name", TARGETS)
def test_no_bytes_break_it(name):
    rng = random.Random(0)
    for _ in range(EXAMPLES.get(name, 500)):
        TARGETS[name](rng.randbytes(rng.randrange(200)))


def test_no_damage_to_a_request_breaks_the_decoder():
    rng = random.Random(0)
    request = msgpack.packb({"id": 1, "method": "turn.start", "params": {"parts": [{"type": "text"}] * 20}})
    for _ in range(2000):
        damaged = bytearray(request)
        damaged[rng.randrange(len(request))] = rng.randrange(256)
        frames(bytes(damaged))
