import random

from tests.reliability.kill_sweep import Sweep
from tests.reliability.killed_merges import KilledMerges
from tests.support.daemon import Daemon


def test_a_killed_daemon_loses_nothing_and_leaves_nothing(tmp_path):
    tally = Sweep(tmp_path, seed=0).run(kills=6)

    assert tally["with a run open"]
    assert tally["events compared"]


def test_a_merge_whose_daemon_is_killed_is_finished_or_taken_back(tmp_path):
    merges, taken_back = KilledMerges(tmp_path, random.Random(0)), []
    for victims in ("the daemon, for long", "the daemon", "git too"):
        with Daemon.at(tmp_path) as daemon:
            taken_back.append(merges.interrupt_one(daemon, Daemon.kill, victims))

    assert not taken_back[0]
