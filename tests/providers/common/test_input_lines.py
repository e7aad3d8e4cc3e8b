import base64
import random
import tracemalloc

import orjson
import pytest

from eyrie_trio.protocol.limits import KIB, MIB
from eyrie_trio.providers.common.lines import Base64, InputLine


def written(message):
    return b"".join(InputLine(message).pieces())


def test_a_message_without_images_is_one_piece():
    assert list(InputLine({"text": 'a "存"\n'}).pieces()) == ['{"text":"a \\"存\\"\\n"}\n'.encode()]


@pytest.mark.parametrize("size", [0, 1, 2, 3, 192 * KIB - 1, 192 * KIB, 192 * KIB + 1, 600 * KIB + 2])
def test_the_line_is_the_same_as_if_its_images_were_encoded_first(size):
    one, other = random.Random(size).randbytes(size), b"\xff\xfe"

    def message(encoded):
        return {"parts": [encoded(one, ""), "text", {"url": encoded(other, 'data:"é";')}, encoded(one, "")]}

    whole = orjson.dumps(message(lambda data, prefix: prefix + base64.b64encode(data).decode())) + b"\n"
    assert written(message(Base64)) == whole
    assert InputLine(message(Base64)).size == pytest.approx(len(whole), abs=100)


def test_an_image_is_never_held_whole_in_base64():
    image = Base64(bytes(20 * MIB))
    tracemalloc.start()
    try:
        size = sum(map(len, InputLine({"data": image}).pieces()))
        _now, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size > 26 * MIB
    assert peak < 2 * MIB


def test_what_is_not_json_is_refused_before_any_of_the_line_is_written():
    with pytest.raises(TypeError):
        InputLine({"image": Base64(b"a"), "other": b"bytes"})
