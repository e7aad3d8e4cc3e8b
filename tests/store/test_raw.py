import io
import shutil

import pytest

from eyrie_trio.protocol.events import MessageDelta
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.store.files import SessionFolders
from eyrie_trio.store.files.raw import RawFiles, read_page
from eyrie_trio.testing import Say
from tests.support.kit import Emit, refused, rig_of


async def test_lines_are_kept_unmerged_and_paged_without_echoes(eyrie_kit):
    session = await eyrie_kit.session()
    delta = MessageDelta("assistant", "x", "a", occurred_at=7)
    run_id = (await eyrie_kit.turn(session, Emit(delta, NoRaw(), delta, delta)))[0]["runId"]
    page = await eyrie_kit.client.debug.raw(session["id"], run_id, after_raw_seq=1, limit=2)

    labels = [{name: value for name, value in line.items() if name != "raw"} for line in page["items"]]
    label = {"type": "message.delta", "role": "assistant", "itemId": "a", "occurredAt": 7}
    assert labels == [{"rawSeq": 2, **label}, {"rawSeq": 3, **label}]
    with refused("run.notFound"):
        await eyrie_kit.client.debug.raw((await eyrie_kit.session())["id"], run_id)


async def test_a_torn_file_is_sealed_and_its_count_goes_on(eyrie_kit):
    session, rig = await eyrie_kit.session(), rig_of(eyrie_kit)
    run_id = (await eyrie_kit.turn(session))[0]["runId"]
    path = rig.home / "agent-events" / session["id"] / f"{run_id}.raw.jsonl"
    path.write_bytes(b'{"rawSeq":4,"type":"x","raw":1}\n{"rawSeq":"five"}\n[]\n{"rawSeq":5,"ty')
    files = RawFiles(rig.db, rig.home)
    files.append(session["id"], run_id, [([b'"a banner"'], ())])
    files.close(session["id"])

    page = await eyrie_kit.client.debug.raw(session["id"], run_id)
    assert page["items"][1:] == [{"rawSeq": 5, "type": "untranslated", "raw": "a banner"}]
    assert page["skipped"] == 3


class CountingFile(io.BytesIO):
    bytes_read = 0

    def readline(self, size=-1):
        line = super().readline(size)
        self.bytes_read += len(line)
        return line

    def __next__(self):
        return self.readline() or next(iter(()))


@pytest.mark.parametrize("after", [0, 1, 6, 7, 4999, 5000, 19_990, 20_000, 30_000])
def test_any_page_is_found_without_reading_those_before_it(after):
    def line(number):
        torn = b'{"rawSeq":1,"ty\n' * (number % 7 == 0)
        return torn + b'{"rawSeq":%d,"type":"x","raw":"%b"}\n' % (number, b"x" * (number % 100))

    file = CountingFile(b"".join(map(line, range(1, 20_001))))
    page = read_page(file, after, 10)

    expected = range(after + 1, min(after + 10, 20_000) + 1)
    assert [item["rawSeq"] for item in page["items"]] == list(expected)
    assert page["skipped"] == sum(number % 7 == 0 for number in expected)
    assert 0 < file.bytes_read < 20_000


@pytest.mark.parametrize("by_hand", [False, True])
async def test_the_count_stays_true_when_a_file_that_is_open_is_removed(eyrie_kit, tmp_path, by_hand):
    files = RawFiles(rig_of(eyrie_kit).db, tmp_path)
    files.append("session", "run", [([b"1", b"2"], ())])
    if by_hand:
        shutil.rmtree(files.root)
    else:
        files.remove_run("session", "run")
    files.append("session", "run", [([b"3"], ())])
    files.close("session")

    assert files.total_bytes == (files.root / "session/run.raw.jsonl").stat().st_size > 0


async def test_a_failure_is_counted_and_costs_no_event(eyrie_kit):
    rig = rig_of(eyrie_kit)
    (rig.home / "agent-events").write_text("in the way")
    events = await eyrie_kit.turn(await eyrie_kit.session(), Say("kept"))

    assert (events[-2]["text"], events[-1]["status"]) == ("kept", "completed")
    assert rig.db.counters.raw_failures > 0


@pytest.mark.parametrize("name", ["", ".", "..", "../kept", "a/b", "a\\b", "a\0", "link"])
def test_removal_refuses_a_doubtful_path(tmp_path, name):
    kept, root = tmp_path / "kept", tmp_path / "root"
    for folder in (kept, root):
        folder.mkdir()
    (root / "link").symlink_to(kept)

    with pytest.raises(OSError, match="not a plain name"):
        SessionFolders(root).remove(name)
    assert kept.exists()
