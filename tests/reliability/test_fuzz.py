import random

import msgpack
import pytest

from eyrie_trio.protocol.events import RunCompleted
from tests.providers.claude.replaying import Replay
from tests.reliability.fuzz_targets import ODD_VALUES, TARGETS, frames
from tests.support.transcripts import load

EXAMPLES = {"frames": 2000, "parameters": 5000, "raw_files": 2000, "translators": 400}


@pytest.mark.parametrize("name", TARGETS)
def test_no_bytes_break_it(name):
    rng = random.Random(0)
    for _ in range(EXAMPLES[name]):
        TARGETS[name](rng.randbytes(rng.randrange(200)))


def test_no_odd_field_of_claude_codes_result_keeps_its_run_open():
    result = next(
        line for way, line in load("claude", "api_errors") if way == "out" and line["type"] == "result"
    )
    for field in [*result.keys() - {"type"}, "errors"]:
        for value in ODD_VALUES:
            replay = Replay()
            replay.translator.turns.sent("prompt", "run")
            replay.feed({**result, field: value})

            assert [ending.run_id for ending in replay.only(RunCompleted)] == ["run"], (field, value)


def test_no_damage_to_a_request_breaks_the_decoder():
    rng = random.Random(0)
    request = msgpack.packb({"id": 1, "method": "turn.start", "params": {"parts": [{"type": "text"}] * 20}})
    for _ in range(2000):
        damaged = bytearray(request)
        damaged[rng.randrange(len(request))] = rng.randrange(256)
        frames(bytes(damaged))
