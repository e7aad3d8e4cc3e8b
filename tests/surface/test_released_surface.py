"""A program written against any release keeps working."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.doc_examples import CHECKOUT

HERE = Path(__file__).parent
RELEASES = sorted((HERE / "released").iterdir())
# The record of 0.2.0 has this constructor, which only `connect_sync` could call: its arguments were private.
NEVER_OFFERED = {"python client.SyncClient()"}


def parse(text):
    lines = (line.partition(":") for line in text.splitlines())
    return {thing: set(facts.split()) for thing, _, facts in lines}


def surface_of(tree):
    argv = [sys.executable, "-P", HERE / "describe.py", tree]
    return parse(subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout)


def breaks(now):
    for release in RELEASES:
        for thing, facts in parse(release.read_text()).items():
            if thing in NEVER_OFFERED:
                continue
            if thing not in now:
                yield f"{thing} is gone"
                continue
            yield from (f"{thing} has lost {fact}" for fact in facts - now[thing] if fact[0] != "!")
            for fact in now[thing] - facts:
                # Within a map that the release did not take, a demand is on nobody.
                within = fact[1:].rpartition(".")[0]
                if fact[0] == "!" and (not within or any(old.startswith(f"{within}.") for old in facts)):
                    yield f"{thing} now needs {fact[1:]}"


def test_all_that_was_released_is_still_offered():
    assert RELEASES
    assert sorted(breaks(surface_of(CHECKOUT))) == []


def test_a_break_of_each_kind_is_noticed(tmp_path):
    for folder in ("eyrie_trio", "tools/typescript", "tools/neovim"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("node_modules"))
    edits = [
        ("eyrie_trio/protocol/shapes.py", r"snippet: str", "snippet: NotRequired[str]"),
        ("eyrie_trio/protocol/errors.py", r'"git.failed":', '"git.broke":'),
        ("eyrie_trio/protocol/methods/daemon.py", r"refresh: bool \| None = None", "refresh: bool"),
        ("eyrie_trio/cli/commands/daemon.py", r'"--after"', '"--from", "after"'),
        ("eyrie_trio/testing/kit.py", r"def agents_running", "def running"),
        ("tools/typescript/src/client.ts", r"async close\(", "async end("),
    ]
    for path, old, new in edits:
        (tmp_path / path).write_text(re.sub(old, new, (tmp_path / path).read_text()))

    assert set(breaks(surface_of(tmp_path))) >= {
        "type SearchHit has lost +snippet",
        "error codes has lost git.failed",
        "method provider.get now needs refresh",
        "python client.provider.get() now needs refresh",
        "command eyrie raw has lost --after=",
        "python kit object has lost agents_running",
        "typescript . Eyrie has lost close",
    }
