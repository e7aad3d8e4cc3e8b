import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eyrie_trio.protocol.events import MessageDelta, Notice
from eyrie_trio.providers import lines
from eyrie_trio.providers.lines import LineReader
from eyrie_trio.sessions.coalescer import FLUSH_BYTES


def read(*chunks):
    """Each line's raw form, and the texts that it was translated to."""
    reader = LineReader(lambda message: [Notice("info", "said", message["text"])])
    found = [line for chunk in chunks for line in reader.feed(chunk)] + reader.finish()
    return [(raw, [body.text for body in bodies]) for raw, bodies in found]


def texts(*chunks):
    return [text for _raw, said in read(*chunks) for text in said]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text()), st.integers(1, 20))
def test_only_a_newline_ends_a_line_wherever_the_reads_are_cut(said, size):
    data = "\n".join(json.dumps({"text": text}, ensure_ascii=False) for text in said).encode()

    assert texts(*(data[start : start + size] for start in range(0, len(data), size))) == said


def test_lone_surrogates_and_bad_bytes_are_replaced():
    assert texts(b'{"text": "a\\ud83db"}\n{"text": "a\xffb"}\r\n') == ["a\ufffdb"] * 2


def test_what_cannot_be_translated_is_kept_as_json():
    assert read(b'Hello \xff\n[1]\n\n{"other": 1}\n') == [
        ('"Hello \ufffd"'.encode(), []),
        (b"[1]", []),
        (b'{"other": 1}', []),
    ]


def test_a_line_may_reach_the_limit_and_one_past_it_gets_one_notice(monkeypatch):
    monkeypatch.setattr(lines, "AGENT_LINE_BYTES_MAX", 14)
    fitting, notice, after = texts(b'{"text": ', b'"ab"}\n{"text": ', b'"abcdef', b'g"}\n{"text": "c"}')

    assert (fitting, after) == ("ab", "c")
    assert "skipped" in notice


@pytest.mark.parametrize("text", ["," * 50, '",' * 50, "\\" + ",[{" * 50, '\\",' * 50])
def test_what_is_inside_a_string_is_not_counted_as_values(monkeypatch, text):
    monkeypatch.setattr(lines, "AGENT_LINE_VALUES_MAX", 10)

    assert texts(json.dumps({"path": "C:\\", "text": text}).encode()) == [text]
    assert "10 values" in texts(json.dumps({"path": "C:\\", "text": text, "more": [0] * 10}).encode())[0]


def delta_or_more_text(message):
    """A list begins an item, a string adds to it, and a number is a boundary."""
    match message["said"]:
        case [item_id, text]:
            return [MessageDelta("assistant", text, item_id)]
        case str(text):
            return text
    return [Notice("info", "boundary", "|")]


TEXT = st.text(min_size=1, max_size=5) | st.just("é" * 700)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(TEXT | st.tuples(st.sampled_from("ab"), TEXT) | st.just(0)), st.integers(1, 20_000))
def test_joined_text_keeps_its_characters_its_item_and_its_place(said, size):
    said = [("a", "First"), *said]
    data = "".join(json.dumps({"said": each}) + "\n" for each in said).encode()
    expected, item_id = [], None
    for each in said:
        item_id, text = each if isinstance(each, tuple) else (item_id, each)
        expected += [(item_id, char) for char in text] if text else [(None, "|")]

    reader, found = LineReader(delta_or_more_text), []
    for start in range(0, len(data), size):
        for _raw, bodies in reader.feed(data[start : start + size]):
            found += [(getattr(body, "item_id", None), char) for body in bodies for char in body.text]

    assert found == expected


def test_joined_text_stays_far_below_the_size_of_a_flush():
    data = b'{"said": ["a", "x"]}\n' + b'{"said": "x"}\n' * FLUSH_BYTES
    sizes = [len(body.text) for _raw, bodies in LineReader(delta_or_more_text).feed(data) for body in bodies]

    assert sum(sizes) == FLUSH_BYTES + 1
    assert 1 < max(sizes) <= FLUSH_BYTES // 16
