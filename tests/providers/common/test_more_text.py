"""A translator may answer a line with just text, which the reader joins to the delta before it."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from eyrie_trio.protocol.events import MessageDelta, Notice
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.providers.common.lines import LineReader
from eyrie_trio.providers.contract import MoreText
from eyrie_trio.sessions.live.coalescer import FLUSH_BYTES
from eyrie_trio.sessions.live.output import RawCapture
from eyrie_trio.store.files.raw import RawFiles
from tests.support.kit import rig_of


def following(raws):
    for line in map(json.loads, raws):
        if "more" not in line:
            raise ValueError
        yield line["more"]


def translate(line):
    match line:
        case {"begin": item_id}:
            return [MessageDelta("assistant", "<", item_id)]
        case {"more": text}:
            return MoreText(text, following)
    return [Notice("info", "said", "!")]


def read(said, size=2**20):
    data = "".join(json.dumps(line) + "\n" for line in said).encode()
    reader = LineReader(translate)
    return [reader.feed(data[start : start + size]) for start in range(0, len(data), size)]


LINES = st.sampled_from([{"begin": "a"}, {"begin": "b"}, {"more": "x"}, {"more": "yé"}, {}])
LONG_LINES = st.sampled_from("éz").map(lambda letter: {"more": letter * 700})


@settings(derandomize=True, deadline=None)
@given(st.lists(LINES | LONG_LINES), st.integers(1, 200) | st.integers(10_000, 20_000))
def test_each_letter_keeps_its_item_and_its_place_wherever_the_reads_are_cut(rest, size):
    said, expected, item_id = [{"begin": "a"}, *rest], [], None
    for line in said:
        item_id = line.get("begin", item_id)
        expected += [(item_id, letter) for letter in line.get("more", "<")] if line else [(None, "!")]

    lines = [line for batch in read(said, size) for line in batch]

    assert [json.loads(raw) for raws, _bodies in lines for raw in raws] == said
    bodies = [body for _raws, meaning in lines for body in meaning]
    assert [(getattr(body, "item_id", None), letter) for body in bodies for letter in body.text] == expected


def test_text_is_joined_only_up_to_a_small_size():
    [lines] = read([{"begin": "a"}, *[{"more": "x" * 512}] * 6])
    assert [len(body.text) for _raws, meaning in lines for body in meaning] == [1, KIB, KIB, KIB]


def test_joined_text_stays_far_below_the_size_of_a_flush():
    [lines] = read([{"begin": "a"}, *[{"more": "x"}] * FLUSH_BYTES])
    sizes = [len(body.text) for _raws, meaning in lines for body in meaning]

    assert sum(sizes) == FLUSH_BYTES + 1
    assert 1 < max(sizes) <= FLUSH_BYTES // 16


async def test_joined_lines_are_kept_raw_one_by_one_with_their_items_labels(eyrie_kit):
    session, rig = await eyrie_kit.session(), rig_of(eyrie_kit)
    run_id = (await eyrie_kit.turn(session))[0]["runId"]
    said = [{"begin": "a"}, *[{"more": "x"}] * 3, {"begin": "b"}, *[{"more": "y"}] * 3]
    files = RawFiles(rig.db, rig.home)
    files.append(session["id"], run_id, read(said)[0])
    files.close(session["id"])

    kept = (await eyrie_kit.client.debug.raw(session["id"], run_id))["items"][-len(said) :]
    assert [line["raw"] for line in kept] == said
    assert [(line["type"], line["itemId"]) for line in kept] == [("message.delta", id) for id in "aaaabbbb"]


async def test_of_joined_lines_only_the_one_with_a_secret_is_not_kept_raw(eyrie_kit):
    session, rig = await eyrie_kit.session(), rig_of(eyrie_kit)
    run_id = (await eyrie_kit.turn(session))[0]["runId"]
    said = [{"begin": "a"}, {"more": "before"}, {"more": "hunter2"}, {"more": "after"}]
    capture = RawCapture(RawFiles(rig.db, rig.home), session["id"], ["hunter2"])
    capture.run_id = run_id
    capture.keep(read(said)[0])
    capture.stop()

    kept = (await eyrie_kit.client.debug.raw(session["id"], run_id))["items"][-3:]
    assert [line["raw"] for line in kept] == [{"begin": "a"}, {"more": "before"}, {"more": "after"}]
