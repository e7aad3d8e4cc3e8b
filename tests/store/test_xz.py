import io
import random

import pytest

from eyrie_trio.protocol.limits import KIB
from eyrie_trio.store.files import xz
from eyrie_trio.store.files.raw import read_page


def line(number):
    torn = b'{"rawSeq":1,"ty\n' * (number % 7 == 0)
    return torn + b'{"rawSeq":%d,"type":"x","raw":"%b"}\n' % (number, b"x" * (number % 100) ** 2)


PLAIN = b"".join(map(line, range(1, 1001)))
CUT = len(PLAIN) - 50 * KIB


@pytest.fixture(scope="module")
def compressed():
    return b"".join(xz.compress(PLAIN[at : min(at + 16 * KIB, CUT)]) for at in range(0, CUT, 16 * KIB))


def reader_of(compressed):
    file = io.BytesIO(compressed)
    file.name = "the file"
    return io.BufferedReader(xz.Reader(file, xz.streams_in(file), io.BytesIO(PLAIN[CUT:])))


@pytest.mark.parametrize("after", [0, 1, 6, 7, 499, 500, 980, 995, 1000, 3000])
def test_any_page_is_the_plain_files_and_inflates_only_a_few_blocks(compressed, monkeypatch, after):
    inflated, text_of = [], xz._text_of
    monkeypatch.setattr(xz, "_text_of", lambda *args: inflated.append(args) or text_of(*args))

    assert read_page(reader_of(compressed), after, 10) == read_page(io.BytesIO(PLAIN), after, 10)
    assert 0 < len(inflated) < CUT // (16 * KIB) // 10


@pytest.mark.parametrize("size", [1, 127, 128, 16_383, 16_384, xz.BLOCK_BYTES])
def test_a_stream_of_any_size_is_found(size):
    blocks = [xz.compress(bytes(size)), xz.compress(random.Random(0).randbytes(size))]
    first, both = len(blocks[0]), sum(map(len, blocks))

    assert xz.streams_in(io.BytesIO(b"".join(blocks))) == [(0, first, size), (first, both, size)]


def test_a_damaged_block_costs_only_its_own_lines(compressed):
    page = read_page(reader_of(compressed[:40] + bytes(8) + compressed[48:]), 0, 100)

    assert [item["rawSeq"] for item in page["items"]] == list(range(37, 137))


@pytest.mark.parametrize("kept", [slice(-1), slice(5), slice(5, None)])
def test_a_file_that_is_cut_short_is_refused(compressed, kept):
    with pytest.raises(OSError, match="the file is damaged"):
        reader_of(compressed[kept])
