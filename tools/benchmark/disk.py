"""The room that a compacted home takes, beside Claude Code's own transcripts of the same turns."""

import re
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

from tests.support.mock_model import Call, Run, Say, Think
from tests.support.sandbox import Sandbox
from tools.benchmark import real_claude
from tools.benchmark.lab import Figure, Lab, require

_FILE_CHARS = 30_000
_ANSWER_CHARS = 2500
_CHUNK = re.compile(r"(?:\S*\s){1,2}|\S+")  # About as much as the API streams at a time.
_RESERVE = "eyrie.reserve"  # Filler of one size, whatever the home holds.


def compacted_home(lab: Lab) -> Iterator[Figure]:
    with real_claude.open_claude_daemon() as daemon:
        sandbox, session_id = daemon.sandbox, daemon.new_session()
        prompts = list(_prompts(sandbox, lab.sizes.edited_files))
        for prompt in prompts:
            for event in daemon.turn(session_id, prompt):
                require(event.get("status") != "failed", f"A call failed: {event}")
        require(daemon.call("search.query", text="statement")["items"], "The search index is empty.")
        before = _home_bytes(sandbox)
        daemon.call("storage.compact")
        ours = _home_bytes(sandbox)
        daemon.call("session.close", sessionId=session_id)  # Claude Code has then written all of its own.
        theirs = _bytes_of((sandbox.home / ".claude/projects").rglob("*.jsonl"))
    work = f"The home after `storage.compact`, against Claude Code's transcripts of its {len(prompts)} turns"
    measured = (
        f"{ours / 1000:,.0f} KB, and {before / 1000:,.0f} KB before; transcripts {theirs / 1000:,.0f} KB"
    )
    yield Figure(work, measured, ours / theirs, at_most=1.2)


def _prompts(sandbox: Sandbox, rounds: int) -> Iterator[str]:
    """Three a round. The text is Python's manual and library: made-up text compresses too well."""
    prose = " ".join(" ".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))).split())
    position = 0

    def words(chars: int) -> list[str]:
        nonlocal position
        position += chars
        return _CHUNK.findall(prose[position - chars : position])

    library = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    for source in [path for path in library if path.stat().st_size > _FILE_CHARS][:rounds]:
        text = source.read_text(encoding="utf-8")[:_FILE_CHARS]
        (file := sandbox.work / source.name).write_text(text, encoding="utf-8")
        line = next(line for line in text[_FILE_CHARS // 2 :].split("\n")[1:] if text.count(line) == 1)
        edit = {"file_path": str(file), "old_string": line, "new_string": f"{line}  # Checked."}
        yield sandbox.script([Think(*words(500)), Say(*words(_ANSWER_CHARS))])
        yield sandbox.script(
            [Say(*words(100)), Call("Read", {"file_path": str(file)})], Call("Edit", edit), Say(*words(400))
        )
        yield sandbox.script(Run(f"ls -l; grep -n 'def ' {file.name}"), Say(*words(400)))


def _home_bytes(sandbox: Sandbox) -> int:
    return _bytes_of(path for path in sandbox.eyrie_home.rglob("*") if path.name != _RESERVE)


def _bytes_of(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())
