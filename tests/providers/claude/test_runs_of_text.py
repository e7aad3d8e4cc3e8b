"""A run of deltas is decoded in one go, and gives exactly what its lines give one at a time."""

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eyrie_trio.protocol.events import MessageDelta
from eyrie_trio.providers.common.lines import LineReader
from tests.providers.claude.replaying import translator_for
from tests.support.transcripts import DIALECT_TESTS, load

RECORDED = [
    line
    for path in sorted(DIALECT_TESTS.glob("claude/transcripts/*.jsonl"))
    for direction, line in load("claude", path.stem)
    if direction == "out" and line["type"] == "stream_event" and not line["parent_tool_use_id"]
]


def deltas_of(key):
    return [orjson.dumps(line) for line in RECORDED if line["event"].get("delta", {}).get(key)]


def read(key, reads):
    """Returns the raw lines, each letter with its item, the other bodies, and how many lines were parsed."""
    translator, parsed = translator_for(lambda _line: None), []
    reader = LineReader(lambda line: parsed.append(line) or translator.translate(line))
    start = {"type": "content_block_start", "index": 0, "content_block": {"type": key}}
    reads = [orjson.dumps({"type": "stream_event", "event": start}), *reads]
    raws, said = [], []
    for line in [line for chunk in reads for line in reader.feed(chunk + b"\n")]:
        raws += line.raws
        for body in line.bodies:
            is_text = type(body) is MessageDelta and type(body.text) is str
            said += [(body.role, body.item_id, letter) for letter in body.text] if is_text else [body]
    return raws, said, len(parsed)


@pytest.mark.parametrize("key", ["text", "thinking"])
def test_every_recorded_delta_joins_a_run(key):
    """If this fails, Claude Code's deltas have a new field, which `_text_reader` must learn."""
    deltas = deltas_of(key) * 2
    raws, said, parsed = read(key, [b"\n".join(deltas)])

    assert (raws, said) == read(key, deltas)[:2]
    assert parsed == 3 < len(deltas)


GOOD = deltas_of("text")[0]
ODD_VALUES = [b"1e999", b"9" * 400, b"[" * 1100 + b"]" * 1100, b"null", b"true", b"NaN", b"-1", b'""', b'"x"']
ODD_VALUES += [b'"\\ud800"', b'"\\ud83d\\ude00"', b'"\xff"', b'"\xed\xa0\x80"', b'"\x01"']
KEYS = [b"type", b"text", b"index", b"uuid", b"parent_tool_use_id", b"new", b"\xff"]
ENDS = [index for index, byte in enumerate(GOOD) if byte == ord("}")]
PLACES = st.integers(0, len(GOOD))
LINES = (
    st.just(GOOD)
    | st.builds(
        lambda at, key, value: b'%b,"%b":%b%b' % (GOOD[:at], key, value, GOOD[at:]),
        *map(st.sampled_from, (ENDS, KEYS, ODD_VALUES)),
    )
    | st.builds(lambda at, junk: GOOD[:at] + junk + GOOD[at + 1 :], PLACES, st.binary(max_size=2))
    | PLACES.map(lambda at: GOOD[:at])
)


@settings(derandomize=True, deadline=None)
@given(st.lists(LINES, min_size=3))
def test_damaged_lines_give_the_same_in_a_run_as_alone(lines):
    lines = [GOOD, GOOD, *b"\n".join(lines).split(b"\n")]
    assert read("text", [b"\n".join(lines)])[:2] == read("text", lines)[:2]
