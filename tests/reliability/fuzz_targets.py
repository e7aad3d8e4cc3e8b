"""What is fuzzed. Each target takes any bytes, and raises only if a promise is broken."""

import io
import json
import logging
from contextlib import suppress
from functools import cache
from unittest import mock

import msgpack
import trio

from eyrie_trio.protocol import EyrieError, framing
from eyrie_trio.protocol.methods import METHODS
from eyrie_trio.providers.claude.translator import Translator as ClaudeTranslator
from eyrie_trio.providers.jsonrpc import JsonRpc
from eyrie_trio.providers.lines import LineReader
from eyrie_trio.store.db.database import open_database
from eyrie_trio.store.entities.queue import UserPrompt
from eyrie_trio.store.files.raw import read_page, render
from eyrie_trio.store.log import drafts
from eyrie_trio.store.log.append import appending
from tests.providers.acp.fake import Fake
from tests.providers.codex.replay import translator_for
from tests.support.invariants import check_log
from tests.support.transcripts import DIALECT_TESTS, WORK, load

NESTED = json.loads("[" * 300 + "]" * 300)
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2**63,
    0.5,
    "",
    " ",
    "id",
    "\0",
    "\udc80",
    [],
    [None],
    {},
    {"type": 1},
    NESTED,
]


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
    method = _pick(choices, list(METHODS.values()))
    values = [*ODD_VALUES, b"id", *["id"] * 20]
    with suppress(EyrieError):
        values += framing.decode_body(data[12:]).values()
    params = {field.name: _pick(choices, values) for field in method.params.values()}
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


def translators(data):
    """A real transcript, with values replaced and lines moved, still gives a whole log and a raw file."""
    choices = iter(data)
    dialect, recorded = _pick(choices, _transcripts())
    lines = json.loads(recorded)
    for _ in range(len(data) // 8 + 1):
        _replace_a_value(choices, _pick(choices, lines))
        if next(choices, 0) > 200:
            lines.insert(next(choices, 0), lines.pop(next(choices, 0) % len(lines)))
    with mock.patch.object(logging.getLogger("eyrie_trio.providers.lines"), "disabled", True):
        trio.run(_log_all, dialect, "".join(json.dumps(line) + "\n" for line in lines).encode())


def _pick(choices, options):
    return options[next(choices, 0) % len(options)]


def _replace_a_value(choices, owner):
    key = _pick(choices, list(owner))
    while isinstance(owner[key], dict | list) and owner[key] and next(choices, 0) % 4:
        owner = owner[key]
        key = _pick(choices, list(owner) if isinstance(owner, dict) else range(len(owner)))
    owner[key] = json.loads(json.dumps(_pick(choices, ODD_VALUES)))


@cache
def _transcripts():
    found = []
    for path in sorted(DIALECT_TESTS.glob("*/transcripts/*.jsonl")):
        dialect = path.parent.parent.name
        printed = [line for direction, line in load(dialect, path.stem) if direction == "out"]
        found.append((dialect, json.dumps([line for line in printed if line.keys() & {"type", "method"}])))
    return found


@cache
def _database():
    return open_database(":memory:")


async def _translator_in_turn(dialect, run_id):
    if dialect == "claude":
        claude = ClaudeTranslator(WORK, "ask", lambda _line: None, lambda _path: "")
        claude.turns.sent("prompt", run_id)
        return claude.translate
    if dialect == "codex":
        codex = translator_for(JsonRpc(lambda _line: None))
        codex.prompt(run_id, ["Go"])
        return lambda line: codex.translate(_adopting_thread(codex, line))
    acp = await Fake().open()
    await acp.agent.prompt(run_id, ["Go"])
    return acp.agent.receive


def _adopting_thread(codex, line):
    codex.lifecycle.thread_id = codex.lifecycle.thread_id or line["params"].get("threadId")
    return line


async def _log_all(dialect, printed):
    db = _database()
    session_id = drafts.begin(db, dialect)
    with appending(db, session_id) as log:
        lines = LineReader(await _translator_in_turn(dialect, log.begin(UserPrompt("Go")))).feed(printed)
        log.append(body for _raws, bodies in lines for body in bodies)
        log.abort(None, "idle")
    stored = db.execute("DELETE FROM events RETURNING seq, body").fetchall()
    check_log([msgpack.unpackb(body) for _seq, body in sorted(stored)])
    framing.encode_frame(read_page(io.BytesIO(render(lines, 0)[0]), 0, 10_000))


TARGETS = {target.__name__: target for target in (frames, parameters, raw_files, translators)}
