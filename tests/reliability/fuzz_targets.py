"""What is fuzzed. Each target takes any bytes, and raises only if a promise is broken."""

import io
from contextlib import suppress

import msgpack

from eyrie_trio.policy.rules import Call, judge
from eyrie_trio.protocol import EyrieError, framing
from eyrie_trio.protocol.methods import METHODS
from eyrie_trio.store.files.raw import read_page
from tests.providers.claude.runs_of_text import deltas_of, read
from tests.reliability.damage import ODD_VALUES, pick
from tests.reliability.fuzz_dialects import acp, claude, codex
from tests.reliability.fuzz_histories import claude_history, codex_history


def frames(data):
    """A body is decoded or refused, and its values are counted as decoding would find them."""
    with suppress(EyrieError):
        assert list(framing.FrameSplitter(2**16).feed(data)) == list(_byte_by_byte(data))
    framing.encode_frame({"id": framing.peek_id(data)})
    if not framing.has_more_values(data, 100):
        with suppress(EyrieError):
            request = framing.decode_body(data)
            assert _count(request) <= 100
            framing.encode_frame({"id": framing.read_id(request)})


def _byte_by_byte(data):
    splitter = framing.FrameSplitter(2**16)
    for byte in data:
        yield from splitter.feed(bytes([byte]))


def _count(value):
    members = [*value, *value.values()] if type(value) is dict else value if type(value) is list else []
    return 1 + sum(map(_count, members))


def parameters(data):
    """What passes can be stored, and a refusal can be sent."""
    choices = iter(data)
    method = pick(choices, list(METHODS.values()))
    values = [*ODD_VALUES, b"id", *["id"] * 20]
    with suppress(EyrieError):
        values += framing.decode_body(data[12:]).values()
    params = {field.name: pick(choices, values) for field in method.params.values()}
    try:
        msgpack.packb(method.parse({name: value for name, value in params.items() if next(choices, 1)}))
    except EyrieError as error:
        assert error.code == "validation.failed"  # noqa: PT017
        framing.encode_frame({"error": error.to_wire()})


def raw_files(data):
    """A good line after any damage is found, and the page can be sent."""
    good = b'{"rawSeq":1,"type":"last","raw":{}}\n'
    for damage in (data, b'{"rawSeq":1,"type":"odd","raw":%b}' % data):
        page = read_page(io.BytesIO(damage + b"\n" + good), 0, 10_000)
        assert page["items"][-1]["type"] == "last"
        framing.encode_frame(page)


def commands(data):
    """Any text gets a verdict as a command, a path or a rule, and cannot hide a denied command before it."""
    text = data.decode(errors="surrogateescape")
    rules = [{"command": text}, {"edit": text}, {"tool": text}]
    for policy in ({"allow": rules}, {"deny": rules}):
        judge(policy, Call("Bash", text, edited_paths=[text]), ".")
    policy = {"allow": [{"command": "*"}], "deny": [{"command": "git push *"}]}
    assert judge(policy, Call("Bash", f"git push\n{text}"), ".").kind in ("deny", "unclear")


DELTA = deltas_of("text")[0]


def lines(data):
    """Any bytes inside a delta give the same in a run of deltas as they do when each line is read alone."""
    start, length = int.from_bytes(data[:2]) % len(DELTA), sum(data[2:3]) % 16
    damaged = DELTA[:start] + data[3:] + DELTA[start + length :]
    printed = [DELTA, DELTA, DELTA, *damaged.split(b"\n"), DELTA]
    assert read("text", [b"\n".join(printed)])[:2] == read("text", printed)[:2]


_READERS = (lines, claude, codex, acp, claude_history, codex_history)
TARGETS = {target.__name__: target for target in (frames, parameters, raw_files, commands, *_READERS)}
