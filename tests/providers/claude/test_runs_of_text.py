"""A run of deltas is decoded in one go, and gives exactly what its lines give one at a time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.providers.claude.runs_of_text import deltas_of, read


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
