import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eyrie_trio.protocol.events import Notice
from eyrie_trio.providers.common import lines
from eyrie_trio.providers.common.lines import LineReader


def read(*chunks):
    """Each line's raw form, and the texts that it was translated to."""
    reader = LineReader(lambda message: [Notice("info", "said", message["text"])])
    found = [line for chunk in chunks for line in reader.feed(chunk)] + reader.finish()
    return [(b"".join(raws), [body.text for body in bodies]) for raws, bodies in found]


def texts(*chunks):
    return [text for _raws, said in read(*chunks) for text in said]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text()), st.integers(1, 20))
def test_only_a_newline_ends_a_line_wherever_the_reads_are_cut(said, size):
    data = "\n".join(json.dumps({"text": text}, ensure_ascii=False) for text in said).encode()

    assert texts(*(data[start : start + size] for start in range(0, len(data), size))) == said


def test_lone_surrogates_and_bad_bytes_are_replaced():
    assert texts(b'{"text": "a\\ud83db"}\n{"text": "a\xffb"}\r\n') == ["a\ufffdb"] * 2


def test_what_is_no_json_object_is_kept_as_json():
    assert read(b"Hello \xff\n[1]\n\n") == [('"Hello \ufffd"'.encode(), []), (b"[1]", [])]


def test_lines_that_cannot_be_translated_are_kept_and_the_user_is_told_once():
    (_, [notice]), *rest = read(b'{"other": 1}\n{"other": 2}\n{"text": "a"}\n')

    assert "not understood" in notice
    assert rest == [(b'{"other": 1}', []), (b'{"other": 2}', []), (b'{"text": "a"}', ["a"])]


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
