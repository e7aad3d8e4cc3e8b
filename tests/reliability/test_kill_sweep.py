import pytest

from tests.reliability.kill_sweep import Sweep


@pytest.mark.parametrize("seed", [0, 1])
def test_a_killed_daemon_loses_nothing_and_leaves_nothing(tmp_path, seed):
    tally = Sweep(tmp_path, seed).run(kills=6)

    assert tally["with a run open"]
    assert tally["events compared"]
