"""Claude Code's recorded deltas, and what the reader makes of them in reads of any size."""

import orjson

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
