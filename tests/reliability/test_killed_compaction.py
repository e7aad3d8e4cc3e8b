"""A real daemon that dies at each step of compacting, and what the next one reads."""

import sys

import pytest

from tests.support.daemon import Daemon, Session, bare_environment
from tests.support.fake_agent import add_fake_agent

# `eyrie serve`, which kills itself when that function is called for the second time.
DYING = """
import itertools, pkgutil, runpy, sys, psutil
owner_name, name = sys.argv[1].rsplit(".", 1)
owner, calls = pkgutil.resolve_name(owner_name), itertools.count(1)
original = getattr(owner, name)
def dying(*args):
    if (name != "unlink" or args[-1].suffix == ".jsonl") and next(calls) == 2:
        psutil.Process().kill()
    return original(*args)
setattr(owner, name, dying)
sys.argv[1:] = ["serve"]
runpy.run_module("eyrie_trio", run_name="__main__")
"""


def read(session, run_ids):
    raw = [session.call("debug.raw", runId=run_id, limit=10_000) for run_id in run_ids]
    return session.stored(), raw


@pytest.mark.parametrize(
    ("step", "left"),
    [
        ("log.compression.store_packed", [".jsonl", ".xz"]),
        ("files.raw.RawCompression.write", [".jsonl", ".partial", ".xz"]),
        ("files.raw.RawCompression.finish", [".jsonl", ".partial", ".xz"]),
        ("files.raw.RawFiles.unlink", [".jsonl", ".xz", ".xz"]),
        ("log.compression.mark_compacted", [".xz", ".xz"]),
    ],
)
def test_nothing_is_lost_or_doubled_and_the_next_daemon_finishes(tmp_path, step, left):
    def files():
        return list(tmp_path.glob(".eyrie/agent-events/*/*"))

    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", tmp_path)
        run_ids = [session.finish(session.start(f"say('{word} ' * 1000)"))[0]["runId"] for word in "ab"]
        session.call("session.close")
        before = read(session, run_ids)

    argv = [sys.executable, "-P", "-c", DYING, f"eyrie_trio.store.{step}"]
    with Daemon(argv, bare_environment(tmp_path)) as daemon, pytest.raises(EOFError):
        daemon.call("storage.compact")
    assert sorted(file.suffix for file in files()) == left

    with Daemon.at(tmp_path) as daemon:
        session = Session(daemon, session.id)
        assert read(session, run_ids) == before
        info = daemon.call("storage.compact")
        assert read(session, run_ids) == before
    assert [file.suffix for file in files()] == [".xz", ".xz"]
    assert info["rawBytes"] == sum(file.stat().st_size for file in files())
